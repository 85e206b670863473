//! HTTP connections.

use std::convert::Infallible;
use std::io;

use axum::Router;
use axum::body::Body;
use basalt_proto::net::{self, MAX_CONNECTIONS, Occupant, Port, STALL};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tower::ServiceExt;

use crate::Door;

/// Each request carries its connection's `Visitor` and `Occupant`.
pub async fn serve_http(listener: TcpListener, door: &Door, router: Router) -> Infallible {
    let mut server = http1::Builder::new();
    // Some clients look for `Location` in that case only.
    server.timer(TokioTimer::new()).header_read_timeout(STALL).title_case_headers(true);
    let converse = |socket, occupant: Occupant| {
        let (server, gate, router) = (server.clone(), door.gate.clone(), router.clone());
        async move {
            let (socket, visitor) = gate.accept(socket, occupant.address).await?;
            let service = service_fn(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(visitor.clone());
                request.extensions_mut().insert(occupant.clone());
                router.clone().oneshot(request.map(Body::new))
            });
            server.serve_connection(TokioIo::new(socket), service).await.map_err(io::Error::other)
        }
    };
    // A request may go on to a data node.
    let port = Port::new("HTTP", MAX_CONNECTIONS).with_second_descriptor();
    net::serve(listener, &port, converse).await
}

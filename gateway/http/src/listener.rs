//! HTTP connections.

use std::convert::Infallible;
use std::io;

use axum::Router;
use axum::body::Body;
use basalt_proto::rpc::STALL;
use basalt_rpc::net::{self, MAX_CONNECTIONS, Occupant, Port};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tower::ServiceExt;

use crate::HttpAuth;

/// Each request carries its connection's `PeerIdentity` and `Occupant`.
pub async fn serve_http(listener: TcpListener, http_auth: &HttpAuth, router: Router) -> Infallible {
    let mut server = http1::Builder::new();
    // Some clients recognise the `Location` header only in title case.
    server.timer(TokioTimer::new()).header_read_timeout(STALL).title_case_headers(true);
    let converse = |socket, occupant: Occupant| {
        let (server, authenticator, router) =
            (server.clone(), http_auth.authenticator.clone(), router.clone());
        async move {
            let (socket, peer_identity) = authenticator.accept(socket, occupant.address).await?;
            let service = service_fn(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(peer_identity.clone());
                request.extensions_mut().insert(occupant.clone());
                router.clone().oneshot(request.map(Body::new))
            });
            server.serve_connection(TokioIo::new(socket), service).await.map_err(io::Error::other)
        }
    };
    // A request may need a second file descriptor, for a connection to a data node.
    let port = Port::new("HTTP", MAX_CONNECTIONS).with_second_descriptor();
    net::serve(listener, &port, converse).await
}

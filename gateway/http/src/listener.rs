//! HTTP connections.

use std::convert::Infallible;
use std::io;

use axum::Router;
use axum::body::Body;
use axum::response::Response;
use basalt_proto::rpc::STALL;
use basalt_rpc::net::{self, MAX_CONNECTIONS, Occupant, Port};
use basalt_rpc::security::{Authenticator, HANDSHAKE_BYTES, PeerIdentity};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tower::ServiceExt;

use crate::{HttpAuth, spnego};

/// The limit on a request's head in secure mode. The largest ticket takes half of it.
const HEAD_BYTES: usize = 2 * HANDSHAKE_BYTES;

/// Each request carries its connection's `PeerIdentity` and `Occupant`.
pub async fn serve_http(listener: TcpListener, http_auth: &HttpAuth, router: Router) -> Infallible {
    let mut server = http1::Builder::new();
    // Some clients recognise the `Location` header only in title case.
    server.timer(TokioTimer::new()).header_read_timeout(STALL).title_case_headers(true);
    if http_auth.authenticator.is_secure() {
        server.max_buf_size(HEAD_BYTES);
    }
    let converse = |socket, occupant: Occupant| {
        let (server, authenticator, router) =
            (server.clone(), http_auth.authenticator.clone(), router.clone());
        async move {
            let (socket, peer_identity) = authenticator.accept(socket, occupant.address).await?;
            let service = service_fn(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(occupant.clone());
                respond(authenticator.clone(), peer_identity.clone(), router.clone(), request)
            });
            server.serve_connection(TokioIo::new(socket), service).await.map_err(io::Error::other)
        }
    };
    // A request may need a second file descriptor, for a connection to a data node.
    let port = Port::new("HTTP", MAX_CONNECTIONS).with_second_descriptor();
    net::serve(listener, &port, converse).await
}

async fn respond(
    authenticator: Authenticator,
    peer_identity: PeerIdentity,
    router: Router,
    mut request: Request<Incoming>,
) -> Result<Response, Infallible> {
    let negotiated = spnego::negotiate(&authenticator, &peer_identity, request.headers()).await;
    request.extensions_mut().insert(peer_identity);
    let Some(negotiated) = negotiated else { return router.oneshot(request.map(Body::new)).await };
    // Hadoop's clients log in with this method, and then make their request with the cookie.
    let mut response = if request.method() == Method::OPTIONS && negotiated.subject.is_ok() {
        Response::default()
    } else {
        request.extensions_mut().insert(negotiated.clone());
        router.oneshot(request.map(Body::new)).await?
    };
    response.headers_mut().extend(negotiated.answer);
    Ok(response)
}

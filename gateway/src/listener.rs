//! HTTP connections.

use std::convert::Infallible;

use axum::Router;
use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use basalt_proto::net::{self, MAX_CONNECTIONS, Places, STALL};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

pub async fn serve_http(listener: TcpListener, router: Router) -> Infallible {
    let mut server = http1::Builder::new();
    // Some clients look for `Location` in that case only.
    server.timer(TokioTimer::new()).header_read_timeout(STALL).title_case_headers(true);
    let converse = |socket, _| {
        server.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router.clone()))
    };
    net::serve(listener, "HTTP", &Places::new(MAX_CONNECTIONS), converse).await
}

/// A browser would let any page that its user visits send a POST here, in anyone's name.
pub fn is_from_another_site(head: &Parts) -> bool {
    let Some(origin) = head.headers.get(ORIGIN) else { return false };
    let site = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    !matches!(site.zip(head.headers.get(HOST)), Some(((_, site), host)) if host == site)
}

//! Connections, and the limits on them.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use axum::Router;
use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// Further callers wait to be accepted.
const MAX_CONNECTIONS: usize = 4096;
/// How long a connection may take to send the head of its next request.
const HEAD_LIMIT: Duration = Duration::from_secs(60);
/// A body may pause for any time, as a log's does, so only probes reveal that its peer has gone.
const PROBE_EVERY: Duration = Duration::from_secs(15);
/// How long the listener rests after a failure, such as a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub type Ending = Result<(), Box<dyn Error + Send + Sync>>;

pub async fn serve<F: Future<Output = Ending> + Send + 'static>(
    listener: TcpListener,
    protocol: &'static str,
    converse: impl Fn(TcpStream) -> F,
) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
            Some(_) = connections.join_next() => continue,
        };
        match accepted {
            Ok((socket, peer)) => {
                let conversation = tune(&socket).map(|()| converse(socket));
                connections.spawn(async move {
                    if let Err(cause) = async { conversation?.await }.await {
                        tracing::debug!("{protocol} connection from {peer}: {cause}");
                    }
                });
            }
            Err(cause) => {
                tracing::warn!("cannot accept a connection for {protocol}: {cause}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

fn tune(socket: &TcpStream) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, PROBE_EVERY)?;
    Ok(sockopt::set_tcp_keepintvl(socket, PROBE_EVERY)?)
}

pub async fn serve_http(listener: TcpListener, router: Router) -> Infallible {
    let mut server = http1::Builder::new();
    // Some clients look for `Location` in that case only.
    server.timer(TokioTimer::new()).header_read_timeout(HEAD_LIMIT).title_case_headers(true);
    let converse = |socket| {
        let connection =
            server.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router.clone()));
        async { Ok(connection.await?) }
    };
    serve(listener, "HTTP", converse).await
}

/// A browser would let any page that its user visits send a POST here, in anyone's name.
pub fn is_from_another_site(head: &Parts) -> bool {
    let Some(origin) = head.headers.get(ORIGIN) else { return false };
    let site = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    !matches!(site.zip(head.headers.get(HOST)), Some(((_, site), host)) if host == site)
}

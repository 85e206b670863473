//! HTTP connections, and the limits on them.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// Further callers wait to be accepted.
const MAX_CONNECTIONS: usize = 1024;
/// How long a connection may take to send the head of its next request.
const HEAD_LIMIT: Duration = Duration::from_secs(60);
/// A body may pause for any time, as a log's does, so only probes reveal that its peer has gone.
const PROBE_EVERY: Duration = Duration::from_secs(15);
/// How long the listener rests after a failure, such as a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn serve(listener: TcpListener, router: Router) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
            Some(_) = connections.join_next() => continue,
        };
        match accepted {
            Ok((socket, peer)) => {
                let router = router.clone();
                connections.spawn(async move {
                    if let Err(cause) = converse(socket, router).await {
                        tracing::debug!("HTTP connection from {peer}: {cause}");
                    }
                });
            }
            Err(cause) => {
                tracing::warn!("cannot accept an HTTP connection: {cause}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn converse(socket: TcpStream, router: Router) -> Result<(), Box<dyn Error + Send + Sync>> {
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, PROBE_EVERY)?;
    sockopt::set_tcp_keepintvl(&socket, PROBE_EVERY)?;
    let mut server = http1::Builder::new();
    // Some clients look for `Location` in that case only.
    server.timer(TokioTimer::new()).header_read_timeout(HEAD_LIMIT).title_case_headers(true);
    Ok(server.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router)).await?)
}

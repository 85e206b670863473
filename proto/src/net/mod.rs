//! What every listener does to bound its connections, and the memory that they take.

mod intake;
mod networks;

use std::convert::Infallible;
use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;

pub use self::intake::{Arrival, Intake, read_in_steps};
pub use self::networks::{IpNet, Listener, Networks};
use crate::error;
use crate::security::audit_refusal;

pub const MAX_CONNECTIONS: usize = 4096;
/// How long a peer may take over its greeting, over one request, or to take a reply.
pub const STALL: Duration = Duration::from_secs(60);

/// How long the listener rests after a failure, such as a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const PROBE_EVERY: Duration = Duration::from_secs(15);
/// The kernel drops a peer that has neither taken a byte nor answered a probe for so long.
const DEAF_LIMIT: Duration = Duration::from_secs(5 * 60);

/// Room for so many peers at once.
#[derive(Clone)]
pub struct Places {
    free: Arc<Semaphore>,
    limit: usize,
}

impl Places {
    pub fn new(limit: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(limit)), limit }
    }

    pub fn take(&self) -> Option<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_owned().ok()
    }

    pub fn taken(&self) -> usize {
        self.limit - self.free.available_permits()
    }

    pub fn is_crowded(&self) -> bool {
        self.free.available_permits() < self.limit / 2
    }

    /// Waits for a peer for any time, but for no more than [`STALL`] if others may need its place.
    pub async fn bear_with<T>(&self, peer: impl Future<Output = T>) -> io::Result<T> {
        let mut peer = std::pin::pin!(peer);
        loop {
            match timeout(STALL, &mut peer).await {
                Err(_) if !self.is_crowded() => {}
                outcome => return Ok(outcome?),
            }
        }
    }
}

/// Runs `converse` for each connection that gets one of the `places`. Dropping the future closes all.
pub async fn serve<E: Display, F: Future<Output = Result<(), E>> + Send + 'static>(
    listener: impl Into<Listener>,
    protocol: &'static str,
    places: &Places,
    converse: impl Fn(TcpStream, IpAddr) -> F,
) -> Infallible {
    let Listener { socket: listener, only_from } = listener.into();
    let (mut tasks, mut is_full) = (JoinSet::new(), false);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = tasks.join_next() => continue,
        };
        let (socket, peer) = match accepted.and_then(|it| tune(&it.0).map(|()| it)) {
            Ok(accepted) => accepted,
            Err(cause) => {
                tracing::warn!("cannot accept a connection for {protocol}: {cause}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        if only_from.as_ref().is_some_and(|networks| !networks.has(peer.ip())) {
            let refusal = error!(PermissionDenied, "{protocol} is not open to that network");
            audit_refusal(peer.ip(), &refusal);
            continue;
        }
        let Some(place) = places.take() else {
            if !std::mem::replace(&mut is_full, true) {
                tracing::warn!(
                    "turning {peer} away: {} {protocol} connections are open",
                    places.limit
                );
            }
            continue;
        };
        is_full &= places.is_crowded();
        let conversation = converse(socket, peer.ip().to_canonical());
        tasks.spawn(async move {
            if let Err(cause) = conversation.await {
                tracing::debug!("{protocol} connection from {peer}: {cause}");
            }
            drop(place);
        });
    }
}

fn tune(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, PROBE_EVERY)?;
    sockopt::set_tcp_keepintvl(socket, PROBE_EVERY)?;
    #[cfg(target_os = "linux")]
    sockopt::set_tcp_user_timeout(socket, DEAF_LIMIT.as_millis() as u32)?;
    Ok(())
}

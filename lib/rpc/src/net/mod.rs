//! What every listener does to bound its connections, and the memory that they take.

mod connection_limit;
mod descriptors;
mod networks;
mod pool;
mod port;
mod request_budget;
mod table;

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt::Display;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::time::Duration;

use basalt_proto::error;
use basalt_proto::rpc::STALL;
use rustix::net::sockopt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use self::connection_limit::{ConnectionLimit, ConnectionPermit, Holder};
pub use self::descriptors::Descriptors;
pub use self::networks::{IpNet, Listener, Networks};
pub use self::pool::Pool;
pub use self::port::{Occupant, Port, Slot};
pub use self::request_budget::{MemoryBudget, RequestMemory, read_in_steps};
use crate::security::audit_refusal;

pub const MAX_CONNECTIONS: usize = 4096;

/// How long the listener rests after a failure, such as a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const PROBE_EVERY: Duration = Duration::from_secs(15);
/// The kernel drops a peer that has neither accepted a byte nor answered a probe for this long.
const DEAF_LIMIT: Duration = Duration::from_secs(5 * 60);

/// Runs `converse` for each connection that `port` admits. Dropping the future closes all.
pub async fn serve<E: Display, F: Future<Output = Result<(), E>> + Send + 'static>(
    listener: impl Into<Listener>,
    port: &Port,
    converse: impl Fn(TcpStream, Occupant) -> F,
) -> Infallible {
    let Listener { socket: listener, trusted, authenticates } = listener.into();
    let (mut tasks, protocol) = (JoinSet::new(), port.protocol());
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
        if !authenticates && !trusted.has(peer.ip()) {
            let refusal = error!(PermissionDenied, "{protocol} is not open to that network");
            audit_refusal(peer.ip(), &refusal);
            continue;
        }
        let displaced = CancellationToken::new();
        let displace = displaced.clone();
        let Some(slot) = port.admit(peer.ip(), move || displace.cancel()).await else { continue };
        let mut conversation = Box::pin(converse(socket, slot.clone()));
        tasks.spawn(async move {
            // Whatever happens on a connection wakes its task.
            let noting_use = poll_fn(|context| {
                slot.note_use();
                conversation.as_mut().poll(context)
            });
            if let Some(Err(cause)) = displaced.run_until_cancelled(noting_use).await {
                tracing::debug!("{protocol} connection from {peer}: {cause}");
            }
            drop((conversation, slot));
        });
    }
}

async fn bear_with<T>(
    peer: impl Future<Output = T>,
    is_crowded: impl Fn() -> bool,
) -> io::Result<T> {
    let mut peer = pin!(peer);
    loop {
        match timeout(STALL, &mut peer).await {
            Err(_) if !is_crowded() => {}
            outcome => return Ok(outcome?),
        }
    }
}

/// Lowers a count, and removes one that reaches zero.
fn subtract(counts: &mut HashMap<u64, usize>, key: u64, amount: usize) {
    if let Some(left @ 1..) = counts.remove(&key).map(|count| count - amount) {
        counts.insert(key, left);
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

//! Calls between processes: sockets, TLS, and the limits of listeners.
//!
//! A server implements [`Service`](basalt_proto::rpc::Service) for its protocol. A [`Router`] adapts
//! services to gRPC, and a [`Connection`] is the same trait at the other end of the wire.

mod address;
mod blocking;
mod caller;
mod connection;
mod exchange;
mod executor;
mod listener;
mod membership_watch;
pub mod multiplex;
pub mod net;
mod router;
pub mod security;
mod sessions;
pub mod wrapping;

use std::time::Duration;

pub use address::{host_and_port, is_address_of, with_port};
use basalt_proto::rpc::MAX_MESSAGE_BYTES;
use basalt_proto::{Result, bail};
pub use blocking::blocking;
pub use connection::{Connection, Connections, channel};
pub use executor::InlineExecutor;
use futures::Stream;
pub use listener::serve;
pub use membership_watch::next_membership;
pub use router::Router;
pub use sessions::{Session, Sessions};
use tokio::sync::mpsc;
pub use tonic::service::Routes;

tonic::include_proto!("basalt.rpc");

/// Waiting calls or answers are sent together until they pass this size.
const BATCH_BYTES: usize = 256 << 10;
const MAX_FRAME_BYTES: usize = MAX_MESSAGE_BYTES + 4 * BATCH_BYTES;
const WINDOW_BYTES: u32 = 8 << 20;
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(2);
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(10);

/// Streams whatever is waiting in `queue`, a batch at a time.
fn batches<T: Send>(
    queue: mpsc::Receiver<T>,
    size: fn(&T) -> usize,
) -> impl Stream<Item = Vec<T>> + Send {
    futures::stream::unfold(queue, move |mut queue| async move {
        let first = queue.recv().await?;
        let mut bytes = size(&first);
        let mut batch = vec![first];
        while bytes < BATCH_BYTES
            && let Ok(next) = queue.try_recv()
        {
            bytes += size(&next);
            batch.push(next);
        }
        Some((batch, queue))
    })
}

fn encode_within_limit(message: &impl prost::Message, what: &str) -> Result<bytes::Bytes> {
    let encoded = message.encode_to_vec();
    if encoded.len() > MAX_MESSAGE_BYTES {
        let size = encoded.len();
        bail!(InvalidArgument, "a {what} of {size} bytes is over the limit of {MAX_MESSAGE_BYTES}");
    }
    Ok(encoded.into())
}

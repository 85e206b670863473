//! HDFS's block-transfer protocol, version 28: the one data path of every client.
//!
//! A connection opens with the version, an operation code and that operation's message. Block data
//! then travels in [`Packet`]s, guarded by a [`Checksum`] of each chunk. Nothing here does I/O.

mod checksum;
mod compose;
mod frame;
mod messages;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use checksum::{Checksum, SUM_BYTES};
pub use compose::Joiner;
pub use frame::{
    OP_PREFIX_BYTES, Op, PACKET_PREFIX_BYTES, Packet, head_length, message_span, packet_length,
    put_message,
};
pub use messages::pool_id;

include!(concat!(env!("OUT_DIR"), "/basalt.transfer.rs"));

/// The sequence number of a packet that only proves the pipeline alive, and of its ack.
pub const HEARTBEAT: i64 = -1;
/// The sequence number of an ack that reports a failure and answers no packet.
pub const NO_PACKET: i64 = -2;

/// A data node closes a connection that has waited this long for another operation.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// A fence on a block with no replica is kept at least this long, so a writer must not trust a
/// pipeline that took anything like as long to set up.
pub const FENCE_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

/// How long to wait for a pipeline of `nodes` to be set up. Each node gives up before the one above
/// it does, so that the blame falls on the node that stalled.
pub fn setup_timeout(nodes: usize) -> Duration {
    Duration::from_secs(2 + 3 * nodes as u64)
}

/// How long a data node waits for an ack from the `nodes` below it, staggered likewise.
pub fn ack_timeout(nodes: usize) -> Duration {
    Duration::from_secs(15 + 5 * nodes as u64)
}

/// The same as [`setup_timeout`], when each node in turn must first sync a replica that it has.
pub fn resume_timeout(nodes: usize) -> Duration {
    Duration::from_secs(5 + 10 * nodes as u64)
}

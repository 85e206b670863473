//! Connections to data nodes, kept between reads.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use basalt_proto::transfer::IDLE_TIMEOUT;
use basalt_rpc::net::Descriptors;
use basalt_rpc::security::Socket;
use parking_lot::Mutex;

/// How long an idle socket is kept, which is well within the data node's idle timeout.
const LIFETIME: Duration = IDLE_TIMEOUT.checked_div(2).unwrap();

/// Idle sockets, oldest first. Each has just served a read whose outcome is yet to be sent.
#[derive(Default)]
pub(crate) struct Pool(Mutex<VecDeque<Idle>>);

struct Idle {
    address: String,
    socket: Socket,
    since: Instant,
}

impl Pool {
    /// Takes an idle socket to `address`. It may have been closed at the other end.
    pub(super) fn take(&self, address: &str) -> Option<Socket> {
        let mut idle = self.0.lock();
        while idle.pop_front_if(|oldest| oldest.since.elapsed() > LIFETIME).is_some() {}
        let newest = idle.iter().rposition(|idle| idle.address == address)?;
        idle.remove(newest).map(|idle| idle.socket)
    }

    pub(super) fn put(&self, address: String, socket: Socket) {
        let mut idle = self.0.lock();
        if idle.len() >= Descriptors::of_process().for_a_pool() {
            idle.pop_front();
        }
        idle.push_back(Idle { address, socket, since: Instant::now() });
    }
}

//! Block-transfer connections that are kept between operations.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use basalt_proto::transfer::IDLE_TIMEOUT;
use parking_lot::Mutex;

use super::Descriptors;

/// How long an idle connection is kept, which is well within the data node's idle timeout.
const LIFETIME: Duration = IDLE_TIMEOUT.checked_div(2).unwrap();

/// Idle connections, oldest first.
pub struct Pool<C>(Mutex<VecDeque<Idle<C>>>);

struct Idle<C> {
    address: String,
    connection: C,
    since: Instant,
}

impl<C> Default for Pool<C> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<C> Pool<C> {
    /// Takes an idle connection to `address`. It may have been closed at the other end.
    pub fn take(&self, address: &str) -> Option<C> {
        let mut idle = self.0.lock();
        while idle.pop_front_if(|oldest| oldest.since.elapsed() > LIFETIME).is_some() {}
        let newest = idle.iter().rposition(|idle| idle.address == address)?;
        idle.remove(newest).map(|idle| idle.connection)
    }

    pub fn put(&self, address: String, connection: C) {
        let mut idle = self.0.lock();
        if idle.len() >= Descriptors::of_process().for_a_pool() {
            idle.pop_front();
        }
        idle.push_back(Idle { address, connection, since: Instant::now() });
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

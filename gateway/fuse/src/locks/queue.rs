//! Those on this mount who wait for the same lock wait in line, so that a release wakes only one.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use fuser::LockType;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::Lock;

/// Whether it is `flock`'s, its first and last bytes, and its kind.
type Wanted = (bool, u64, u64, LockType);

/// Of one file.
#[derive(Default)]
pub struct Queues(parking_lot::Mutex<HashMap<Wanted, Weak<Mutex<()>>>>);

impl Queues {
    /// Only for an owner that holds nothing on the file, and so is not in the way of those ahead.
    pub async fn front(&self, lock: Lock) -> OwnedMutexGuard<()> {
        let queue = {
            let mut queues = self.0.lock();
            queues.retain(|_, queue| queue.strong_count() > 0);
            let place =
                queues.entry((lock.is_flock, lock.first, lock.last, lock.kind)).or_default();
            let queue = place.upgrade().unwrap_or_default();
            *place = Arc::downgrade(&queue);
            queue
        };
        queue.lock_owned().await
    }
}

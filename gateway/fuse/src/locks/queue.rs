//! Queues for this mount's waiters on the same lock, so that a release wakes only one of them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use fuser::LockType;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::Lock;

/// A queue's key: whether the lock is a `flock`, its first and last bytes, and its kind.
type Wanted = (bool, u64, u64, LockType);

/// The wait queues of one file.
#[derive(Default)]
pub struct Queues(parking_lot::Mutex<HashMap<Wanted, Weak<Mutex<()>>>>);

impl Queues {
    /// Waits to reach the front. The owner must hold no lock on the file, or it could block those
    /// ahead of it.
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

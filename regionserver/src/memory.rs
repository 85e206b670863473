//! The memory that all memstores share.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Notify;

pub struct Memory {
    limit: u64,
    used: AtomicU64,
    /// Wakes whoever chooses what to flush.
    pub pressure: Notify,
    /// Wakes writers that were held back, after a flush or a compaction.
    pub relief: Notify,
}

impl Memory {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: AtomicU64::new(0), pressure: Notify::new(), relief: Notify::new() }
    }

    /// Flushing starts here, so that writers carry on meanwhile.
    pub fn comfortable(&self) -> u64 {
        self.limit / 2
    }

    pub fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.used() >= self.limit
    }

    pub fn take(&self, bytes: u64) {
        if self.used.fetch_add(bytes, Ordering::Relaxed) + bytes > self.comfortable() {
            self.pressure.notify_one();
        }
    }

    pub fn give_back(&self, bytes: u64) {
        self.used.fetch_sub(bytes, Ordering::Relaxed);
        self.relief.notify_waiters();
    }
}

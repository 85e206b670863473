//! The memory budgets for memstores and for write requests in progress.

use std::sync::atomic::{AtomicU64, Ordering};

use basalt_proto::table::Mutation;
use basalt_proto::{Result, error};
use prost::Message;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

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

    /// The usage at which flushing starts. It is below the limit, so that writes go on meanwhile.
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

/// The memory budget for write requests in progress, counted in KiB.
pub struct Requests {
    free: Semaphore,
    limit: u32,
}

impl Requests {
    /// A request is held three times: as it arrived, as its WAL record, and in the WAL's queue.
    const COPIES: usize = 3;
    const CHANGE_BYTES: usize = 256;

    pub fn new(bytes: u64) -> Self {
        let limit = (bytes >> 10).try_into().unwrap_or(u32::MAX);
        Self { free: Semaphore::new(limit as usize), limit }
    }

    /// Reserves memory for a request. One that exceeds the limit is admitted when it is alone.
    pub fn admit(&self, mutations: &[Mutation]) -> Result<SemaphorePermit<'_>> {
        let changes: usize = mutations.iter().map(|mutation| mutation.changes.len()).sum();
        let bytes = Self::COPIES * mutations.iter().map(Message::encoded_len).sum::<usize>()
            + Self::CHANGE_BYTES * changes;
        let permit =
            self.free.try_acquire_many(bytes.div_ceil(1 << 10).min(self.limit as usize) as u32);
        permit.map_err(|_| error!(Busy, "the region server has too many writes under way"))
    }
}

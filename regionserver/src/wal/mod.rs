//! The write-ahead log: one per incarnation, shared by its regions, with group commit.
//!
//! It is also the server's proof of ownership. A fenced server cannot write to its log, so a recent
//! acknowledgement from the log's pipeline means that no one else has its regions yet.

mod format;
mod replay;
mod writer;

use std::mem::take;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use basalt_proto::Result;
use basalt_proto::layout::READ_LEASE;
use bytes::Bytes;
pub use format::Frames;
use parking_lot::Mutex;
pub use replay::read_fenced;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{Notify, watch};
pub use writer::LogWriter;

use crate::host::ended;

include!(concat!(env!("OUT_DIR"), "/basalt.log.rs"));

/// Reads renew the lease this long before it ends, so that steady readers never wait for it.
const RENEW_AHEAD: Duration = Duration::from_millis(READ_LEASE.as_millis() as u64 / 2);

/// A position in the WAL: the number of record bytes appended before it, across all its files.
pub type Position = u64;

#[derive(Default)]
pub struct Log {
    /// The records to write. The memstores' budget bounds it, since they hold the same data.
    queue: Mutex<Queue>,
    work: Notify,
    /// Published after every acknowledgement, even one that does not advance the position.
    progress: watch::Sender<Progress>,
    /// When the read lease ends, in nanoseconds since boot.
    lease_end: AtomicU64,
    /// WAL files that hold nothing beyond this position can be deleted.
    flushed: watch::Sender<Position>,
}

#[derive(Default)]
struct Queue {
    frames: Vec<u8>,
    end: Position,
    /// Whether the frames must be synced. Otherwise they need only reach the replicas.
    needs_sync: bool,
}

struct Batch {
    frames: Bytes,
    end: Position,
    needs_sync: bool,
}

#[derive(Default)]
struct Progress {
    acknowledged: Position,
    closed: bool,
}

impl Log {
    /// Queues a record, and returns where it starts and ends.
    pub fn append(&self, record: &Record, needs_sync: bool) -> std::ops::Range<Position> {
        let frame = format::frame(record);
        let mut queue = self.queue.lock();
        let start = queue.end;
        queue.needs_sync |= needs_sync;
        queue.end += frame.len() as u64;
        queue.frames.extend_from_slice(&frame);
        self.work.notify_one();
        start..queue.end
    }

    pub fn acknowledged(&self) -> Position {
        self.progress.borrow().acknowledged
    }

    /// Waits until everything before `position` is as durable as it asked to be.
    pub async fn reach(&self, position: Position) -> Result<()> {
        let mut progress = self.progress.subscribe();
        let _ = progress
            .wait_for(|progress| progress.acknowledged >= position || progress.closed)
            .await;
        if self.acknowledged() >= position { Ok(()) } else { Err(ended()) }
    }

    /// Waits for the read lease. Success means that, at some instant during the call, no other
    /// server could own this one's regions.
    pub async fn hold_lease(&self) -> Result<()> {
        let began = since_boot();
        if self.lease_outlasts(began + RENEW_AHEAD) {
            return Ok(());
        }
        let mut progress = self.progress.subscribe();
        while !progress.borrow_and_update().closed {
            self.work.notify_one();
            if self.lease_outlasts(began) {
                return Ok(());
            }
            let _ = progress.changed().await;
        }
        Err(ended())
    }

    /// Says that store files hold every record before `position`.
    pub fn trim(&self, position: Position) {
        // Publish it even if unchanged: a new file may have made the one before it deletable.
        self.flushed.send_replace(position);
    }

    pub fn close(&self) {
        self.progress.send_modify(|progress| progress.closed = true);
    }

    /// Waits for records to write, or for a reader that wants the lease renewed.
    async fn next_batch(&self) -> Batch {
        loop {
            self.work.notified().await;
            let mut queue = self.queue.lock();
            if !queue.frames.is_empty() || !self.lease_outlasts(since_boot() + RENEW_AHEAD) {
                let (frames, needs_sync) =
                    (take(&mut queue.frames).into(), take(&mut queue.needs_sync));
                return Batch { frames, end: queue.end, needs_sync };
            }
        }
    }

    fn lease_outlasts(&self, instant: Duration) -> bool {
        Duration::from_nanos(self.lease_end.load(Ordering::Acquire)) > instant
    }

    fn acknowledge(&self, end: Position, sent: Duration) {
        self.lease_end.store((sent + READ_LEASE).as_nanos() as u64, Ordering::Release);
        self.progress.send_modify(|progress| progress.acknowledged = end);
    }
}

/// Unlike `Instant`, this keeps counting while the machine is suspended.
fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or(Duration::ZERO)
}

//! `flock` and `fcntl` locks, which the name node keeps. As on NFS, taking one shows what others
//! have saved to the file, and giving one up saves it.

mod queue;
mod ranges;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use basalt_client::ErrorKind;
use basalt_client::internal::{LockKey, LockRequest};
use basalt_proto::namenode::LockRange;
use fuser::asynchronous::{LockResponse, RequestContext, Result};
use fuser::{Errno, LockOwner, LockType};
use tokio::time::timeout;

pub use self::queue::Queues;
use crate::errno::OrErrno;
use crate::file::OpenFile;
use crate::opening::Descriptor;
use crate::snapshots::is_read_only;
use crate::volume::Volume;

/// The kernel releases a `flock` only after `close` has returned, so one may be about to go.
const RELEASE_GRACE: Duration = Duration::from_millis(200);
/// The suffix of SQLite's WAL index. Processes share it through memory, which two machines cannot.
const WAL_INDEX: &str = "-shm";
const WAL: &str = "-wal";

/// One call that locks, unlocks or tests.
#[derive(Clone, Copy)]
pub struct Lock {
    pub owner: LockOwner,
    pub is_flock: bool,
    pub first: u64,
    pub last: u64,
    pub kind: LockType,
    pub pid: u32,
}

impl Lock {
    pub fn of_whole_file(owner: LockOwner, is_flock: bool, kind: LockType, pid: u32) -> Self {
        Self { owner, is_flock, first: 0, last: i64::MAX as u64, kind, pid }
    }

    fn key(self, file: &OpenFile) -> LockKey {
        LockKey { file: file.id, owner: self.owner.0, is_flock: self.is_flock }
    }

    /// Returns what the owner holds after this call.
    fn applied_to(self, held: &LockRequest, file: &OpenFile) -> LockRequest {
        LockRequest {
            ranges: ranges::with(&held.ranges, self.first, self.last, self.kind),
            pid: if self.kind == LockType::Unlock { held.pid } else { self.pid },
            is_confined: !self.is_flock && file.name.ends_with(WAL_INDEX),
        }
    }
}

impl Volume {
    pub async fn lock(
        &self,
        caller: &RequestContext,
        open: &Descriptor,
        lock: Lock,
        waits: bool,
    ) -> Result<()> {
        if is_read_only(open.file.id) {
            // With no exclusive locks in a snapshot, a shared one conflicts with nothing.
            return if lock.kind == LockType::Write { Err(Errno::EROFS) } else { Ok(()) };
        }
        if lock.kind == LockType::Unlock {
            return self.unlock(open, lock).await;
        }
        let key = lock.key(&open.file);
        let wanted = lock.applied_to(&LockRequest::default(), &open.file);
        open.lock_owners.lock().insert(key);
        if self.try_lock(open, lock).await? {
            return Ok(());
        }
        if !waits {
            let is_taken = lock.is_flock
                && timeout(RELEASE_GRACE, open.locks.wait(key, &wanted)).await.is_ok()
                && self.try_lock(open, lock).await?;
            return is_taken.then_some(()).ok_or(Errno::EAGAIN);
        }
        if lock.is_flock {
            // Unlock first, as Linux does, so that two owners upgrading a shared lock do not
            // deadlock.
            self.unlock(open, Lock { kind: LockType::Unlock, ..lock }).await?;
        }
        let _front = match open.locks.held(key).ranges.is_empty() {
            true => Some(caller.interruptible(open.file.lock_queues.front(lock)).await?),
            false => None,
        };
        loop {
            or_no_lock(caller.interruptible(open.locks.wait(key, &wanted)).await?)?;
            if self.try_lock(open, lock).await? {
                return Ok(());
            }
        }
    }

    pub async fn test_lock(&self, open: &Descriptor, lock: Lock) -> Result<Option<LockResponse>> {
        if is_read_only(open.file.id) {
            return Ok(None);
        }
        let key = lock.key(&open.file);
        let (range, pid) = if lock.kind == LockType::Unlock {
            // With `F_UNLCK`, `F_OFD_GETLK` asks what the owner itself holds.
            let held = open.locks.held(key);
            (ranges::overlapping(&held.ranges, lock.first, lock.last).next().copied(), held.pid)
        } else {
            let wanted = lock.applied_to(&LockRequest::default(), &open.file);
            let conflict = or_no_lock(open.locks.test(key, &wanted).await)?;
            (conflict.range, conflict.pid)
        };
        Ok(range.map(|LockRange { first, last, is_exclusive }| {
            let kind = if is_exclusive { LockType::Write } else { LockType::Read };
            LockResponse::new(first, last, kind, pid)
        }))
    }

    /// Closing any descriptor of a file releases its process's `fcntl` locks.
    pub async fn unlock_for_close(&self, open: &Descriptor, owner: LockOwner) -> Result<()> {
        let lock = Lock::of_whole_file(owner, false, LockType::Unlock, 0);
        let key = lock.key(&open.file);
        open.lock_owners.lock().remove(&key);
        if open.locks.held(key).ranges.is_empty() { Ok(()) } else { self.unlock(open, lock).await }
    }

    /// Releases the locks that belong to the open file itself: those of `flock` and `F_OFD_SETLK`.
    pub async fn unlock_for_release(&self, open: &Descriptor) {
        let keys = std::mem::take(&mut *open.lock_owners.lock());
        for LockKey { owner, is_flock, .. } in keys {
            let lock = Lock::of_whole_file(LockOwner(owner), is_flock, LockType::Unlock, 0);
            // No program is left to tell, and the cause has been logged.
            let _ = self.unlock(open, lock).await;
        }
    }

    /// Releases every lock when the mount ends.
    pub async fn unlock_all(&self) {
        let holders: Vec<_> = self.lock_holders.lock().values().cloned().collect();
        for outcome in futures::future::join_all(holders.iter().map(|it| it.close())).await {
            if let Err(cause) = outcome {
                tracing::warn!("locks are left to their lease: {cause}");
            }
        }
    }

    async fn try_lock(&self, open: &Descriptor, lock: Lock) -> Result<bool> {
        let (file, key) = (&open.file, lock.key(&open.file));
        let _turn = file.lock_turn.lock().await;
        let held = open.locks.held(key);
        let request = lock.applied_to(&held, file);
        file.is_locked.store(true, Ordering::Relaxed);
        // Save first: the request may downgrade a lock, and if it loses, the winner must find the
        // file closed.
        self.publish(open, &request).await?;
        let serving = self.while_serving().await?;
        if !or_no_lock(open.locks.acquire(key, request.clone()).await)? {
            return Ok(false);
        }
        drop(serving);
        if lock.first > 0 || lock.last < i64::MAX as u64 {
            file.remove_reader(&open.opener);
        }
        let refreshed = async {
            self.refresh(open).await?;
            if request.is_confined && held.ranges.is_empty() {
                for other in self.database_of(file) {
                    self.refresh(&other).await?;
                }
            }
            Ok(true)
        };
        let refreshed = refreshed.await;
        if refreshed.is_err() {
            let _ = open.locks.release(key, held).await;
        }
        refreshed
    }

    /// Releases the lock even if the file cannot be saved, and then returns that failure.
    async fn unlock(&self, open: &Descriptor, lock: Lock) -> Result<()> {
        let (file, key) = (&open.file, lock.key(&open.file));
        let _turn = file.lock_turn.lock().await;
        let held = open.locks.held(key);
        let request = lock.applied_to(&held, file);
        if request.ranges == held.ranges {
            return Ok(());
        }
        let mut published = self.publish(open, &held).await;
        if request.is_confined && request.ranges.is_empty() {
            for other in self.database_of(file) {
                published = published.and(other.file.save().await);
            }
        }
        published.and(or_no_lock(open.locks.release(key, request).await))
    }

    async fn publish(&self, open: &Descriptor, locks: &LockRequest) -> Result<()> {
        if locks.is_confined {
            return Ok(());
        }
        self.collect_mapping(open).await;
        if open.file.view().unsaved.is_some() {
            self.change(open.file.save()).await?;
        }
        Ok(())
    }

    async fn refresh(&self, open: &Descriptor) -> Result<()> {
        match self.stat(open.opener.files(), &open.file.path).await {
            Err(deleted) if deleted.kind() == ErrorKind::NotFound => {}
            status => self.catch_up(&open.file, &status.or_errno()?).await,
        }
        open.opener.start_afresh();
        Ok(())
    }

    /// The descriptors of the database and the log that a WAL index's locks guard.
    fn database_of(&self, index: &OpenFile) -> Vec<Arc<Descriptor>> {
        let database = index.name.strip_suffix(WAL_INDEX).unwrap_or_default();
        self.descriptors.matching(|open| {
            open.file.name.strip_prefix(database).is_some_and(|rest| ["", WAL].contains(&rest))
        })
    }
}

/// Maps an exceeded limit, or a cluster that does not support locks yet, to `ENOLCK`.
fn or_no_lock<T>(outcome: basalt_client::Result<T>) -> Result<T> {
    outcome.or_stale().map_err(|errno| match errno {
        Errno::EINVAL | Errno::EOPNOTSUPP => Errno::ENOLCK,
        errno => errno,
    })
}

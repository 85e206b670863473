//! A replica that is not finalized, as its writer, its readers and recovery share it.

use std::time::Duration;

use basalt_proto::block::ReplicaState;
use basalt_proto::{Error, Result, error};
use parking_lot::{Condvar, Mutex};

use crate::replica::{Commit, Remains};

pub struct OpenReplica {
    pub gen_stamp: u64,
    /// See [`Remains::doubtful`].
    pub doubtful: bool,
    /// Held while the writer is at work on the file.
    writing: Mutex<()>,
    progress: Mutex<Progress>,
    changed: Condvar,
}

struct Progress {
    state: ReplicaState,
    /// What the file holds, or why that could not be told.
    stored: Result<Commit>,
    /// The length that this node and all those downstream have stored.
    acknowledged: u64,
    /// The error that the writer gets once it may no longer write.
    refusal: Option<Error>,
    writer_has_left: bool,
}

impl OpenReplica {
    pub fn being_written(gen_stamp: u64, commit: Commit, acknowledged: u64) -> Self {
        let (state, stored) = (ReplicaState::BeingWritten, Ok(commit));
        let progress =
            Progress { state, stored, acknowledged, refusal: None, writer_has_left: false };
        Self::new(gen_stamp, false, progress)
    }

    pub fn awaiting_recovery(gen_stamp: u64, remains: Result<Remains>) -> Self {
        let doubtful = remains.as_ref().is_ok_and(|remains| remains.doubtful);
        let (state, stored) = (ReplicaState::AwaitingRecovery, remains.map(|found| found.commit));
        let refusal = Some(taken());
        let progress = Progress { state, stored, acknowledged: 0, refusal, writer_has_left: true };
        Self::new(gen_stamp, doubtful, progress)
    }

    fn new(gen_stamp: u64, doubtful: bool, progress: Progress) -> Self {
        let (writing, progress) = (Mutex::new(()), Mutex::new(progress));
        Self { gen_stamp, doubtful, writing, progress, changed: Condvar::new() }
    }

    pub fn describe(&self) -> (ReplicaState, u64) {
        let progress = self.progress.lock();
        (progress.state, progress.stored.as_ref().map_or(0, |commit| commit.length))
    }

    /// Runs `work` on the file and publishes the commit that it reaches, unless the writer is barred.
    pub fn write(&self, work: impl FnOnce() -> Result<Commit>) -> Result<()> {
        let _writing = self.writing.lock();
        self.check_writable()?;
        let commit = work()?;
        self.progress.lock().stored = Ok(commit);
        self.changed.notify_all();
        Ok(())
    }

    pub fn check_writable(&self) -> Result<()> {
        self.progress.lock().check_writable()
    }

    /// Makes at least `length` bytes visible. No ack may be sent unless this passes.
    pub fn acknowledge(&self, length: u64) -> Result<()> {
        let mut progress = self.progress.lock();
        progress.check_writable()?;
        progress.acknowledged = progress.acknowledged.max(length);
        Ok(())
    }

    /// Bars the writer, and waits for it to leave the file.
    pub fn stop_writer(&self) {
        let mut progress = self.progress.lock();
        progress.state = ReplicaState::UnderRecovery;
        progress.refusal = Some(taken());
        drop(progress);
        drop(self.writing.lock());
        self.changed.notify_all();
    }

    /// Fails the writer with `cause`, unless it is barred already. It does not wait for the disk.
    pub fn evict(&self, cause: Error) {
        let mut progress = self.progress.lock();
        if progress.refusal.is_none() {
            (progress.state, progress.refusal) = (ReplicaState::AwaitingRecovery, Some(cause));
            self.changed.notify_all();
        }
    }

    pub fn lose_writer(&self) {
        self.progress.lock().writer_has_left = true;
    }

    pub fn has_writer(&self) -> bool {
        let progress = self.progress.lock();
        progress.refusal.is_none() && !progress.writer_has_left
    }

    pub fn visible_length(&self) -> Result<u64> {
        let progress = self.progress.lock();
        match progress.state {
            ReplicaState::BeingWritten => Ok(progress.acknowledged),
            _ => progress.stored.clone().map(|commit| commit.length),
        }
    }

    /// The latest commit, once it has `wanted` bytes or `timeout` has run out. A node further down the
    /// pipeline may show a reader bytes that this one has forwarded and is still writing.
    pub fn commit(&self, wanted: u64, timeout: Duration) -> Result<Commit> {
        let mut progress = self.progress.lock();
        let may_reach = |progress: &mut Progress| {
            let short = progress.stored.as_ref().is_ok_and(|commit| commit.length < wanted);
            short && progress.state == ReplicaState::BeingWritten
        };
        self.changed.wait_while_for(&mut progress, may_reach, timeout);
        progress.stored.clone()
    }
}

impl Progress {
    fn check_writable(&self) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)
    }
}

fn taken() -> Error {
    error!(Fenced, "the block has been taken from its writer")
}

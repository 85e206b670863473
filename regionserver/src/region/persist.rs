//! Flushes: writing store files, and committing them to the catalog.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use basalt_clock::{Backoff, steady_ms};
use basalt_lsm::{Frozen, StoreFileRef};
use basalt_proto::master::{Checkpoint, CommitFiles};
use basalt_proto::table::{Family, FileId, FileRef};
use basalt_proto::{ErrorKind, Result};
use tokio::sync::OwnedMutexGuard;

use super::{Region, Unflushed};
use crate::host::ended;
use crate::store_files::NewFile;
use crate::wal::Position;

/// A new store file, as the catalog and the engine each know it.
type Written = (FileRef, StoreFileRef);

/// A frozen memstore, and what its flush needs.
struct Flush {
    frozen: Frozen,
    checkpoint: Checkpoint,
    logged: Position,
}

/// While this exists, the region starts no flush by itself, and so cannot close in good order.
pub struct FlushLock {
    pub region: Arc<Region>,
    _guard: OwnedMutexGuard<()>,
}

impl FlushLock {
    /// Waits for the flushes that are running or queued.
    pub async fn take(region: Arc<Region>) -> Self {
        Self { _guard: region.flushing.clone().lock_owned().await, region }
    }

    /// Freezes the memstore before it returns, and flushes that in a task, which keeps the lock.
    pub fn flush(self: Arc<Self>) -> impl Future<Output = Result<()>> + use<> {
        let (flush, host) = (self.region.freeze(), self.region.host.clone());
        host.spawn(async move {
            let lock = self;
            let (region, Some(flush)) = (&lock.region, flush?) else { return Ok(()) };
            let write = async {
                let _slot = region.host.flushes.acquire().await;
                region.write_out(flush).await
            };
            let flushed = region.discarded.run_until_cancelled(write).await;
            flushed.unwrap_or_else(|| Err(region.moving()))
        })
    }
}

impl Region {
    /// The state of the active memstore, or `None` if there is nothing in it to flush.
    pub fn active(&self) -> Option<Unflushed> {
        self.sequencer.lock().active
    }

    /// The WAL position of the first record that is in no committed store file.
    pub fn unflushed_from(&self) -> Option<Position> {
        let sequencer = self.sequencer.lock();
        sequencer.frozen.iter().chain(&sequencer.active).find_map(|part| part.from)
    }

    pub fn request_flush(&self) {
        if let Some(active) = &mut self.sequencer.lock().active {
            active.flush_wanted = true;
            self.flush_due.notify_one();
        }
    }

    /// Flushes whenever asked, and returns only if the region has been lost.
    pub async fn keep_flushing(self: &Arc<Self>) -> Result<std::convert::Infallible> {
        loop {
            self.flush_due.notified().await;
            if self.active().is_some_and(|active| active.flush_wanted) {
                self.flush().await?;
            }
        }
    }

    /// Commits everything written so far to store files. It fails only if the region has been lost.
    pub async fn flush(self: &Arc<Self>) -> Result<()> {
        let region = self.clone();
        // The flush of a frozen memstore must finish, even if the caller goes away.
        let flush = async move {
            let flushed = region.discarded.run_until_cancelled(region.flush_now()).await;
            flushed.unwrap_or_else(|| Err(region.moving()))
        };
        self.host.spawn(flush).await
    }

    async fn flush_now(self: &Arc<Self>) -> Result<()> {
        let _alone = self.flushing.lock().await;
        let _slot = self.host.flushes.acquire().await;
        match self.freeze()? {
            Some(flush) => self.write_out(flush).await,
            None => Ok(()),
        }
    }

    /// Starts a new memstore, unless there is nothing to flush. The caller must hold `flushing`.
    fn freeze(&self) -> Result<Option<Flush>> {
        let mut sequencer = self.sequencer.lock();
        // An earlier flush failed, and a checkpoint now would claim its writes.
        if sequencer.frozen.is_some() {
            return Err(ended());
        }
        let Some(active) = sequencer.active.take() else { return Ok(None) };
        sequencer.frozen = Some(active);
        let (flushed, now_ms) = (Some(sequencer.latest), self.now_ms());
        let clock_ms = self.clock.advance(now_ms).max(sequencer.row_clocks.latest_ms());
        let retry_cache = sequencer.retry_cache.save(steady_ms());
        let checkpoint = Checkpoint { flushed, clock_ms, retry_cache };
        Ok(Some(Flush { frozen: self.store.freeze(now_ms), checkpoint, logged: sequencer.logged }))
    }

    async fn write_out(self: &Arc<Self>, flush: Flush) -> Result<()> {
        let Flush { frozen, checkpoint, logged } = flush;
        // The files keep only what the newest read point needs, so advance the read point first.
        self.publish(checkpoint.flushed.unwrap_or_default(), logged).await?;

        let (mut added, mut shares) = (Vec::new(), Vec::new());
        for family in frozen.families() {
            let (file, share) = self.flush_family(&frozen, &family).await.unzip();
            added.extend(file);
            shares.extend(share);
        }
        self.commit(CommitFiles { added, checkpoint: Some(checkpoint), ..<_>::default() }).await?;
        self.store.finish_flush(frozen, shares);

        let flushed = self.sequencer.lock().frozen.take();
        self.host.memory.give_back(flushed.map_or(0, |flushed| flushed.bytes));
        self.host.memory.pressure.notify_one();
        self.compaction_due.notify_one();
        Ok(())
    }

    async fn flush_family(self: &Arc<Self>, frozen: &Frozen, family: &Family) -> Option<Written> {
        let mut backoff = Backoff::default();
        loop {
            let (id, mut file) = self.new_file();
            let (frozen, settings) = (frozen.clone(), family.clone());
            let write = async move {
                let length = frozen.write(&settings, &mut file).await?;
                file.close().await.map(|()| length)
            };
            let attempt =
                async { self.open_new(id, family.id, self.host.on_own_thread(write).await?).await };
            match attempt.await {
                Ok(written) => return written,
                Err(cause) => {
                    tracing::warn!("cannot flush a region of {}: {cause}", self.schema.name)
                }
            }
            backoff.pause().await;
        }
    }

    pub(super) fn new_file(&self) -> (FileId, NewFile) {
        let number = self.last_file.fetch_add(1, Ordering::Relaxed) + 1;
        let id = FileId { epoch: self.claim.epoch, number };
        (id, self.host.files.create(id, self.host.room.clone()))
    }

    /// Opens a new store file before its commit, which proves that it can be read back.
    pub(super) async fn open_new(
        &self,
        id: FileId,
        family: u32,
        length: Option<u64>,
    ) -> Result<Option<Written>> {
        let Some(length) = length else { return Ok(None) };
        let file = FileRef { id: Some(id), family, length, range: Some(self.range.clone()) };
        let share = self.host.files.open(&file).await?;
        Ok(Some((file, share)))
    }

    /// Numbers `commit`, and repeats it until the master has decided it.
    pub(super) async fn commit(&self, commit: CommitFiles) -> Result<()> {
        let mut number = self.commits.lock().await;
        *number += 1;
        let commit = CommitFiles { claim: Some(self.claim), number: *number, ..commit };
        self.host.insist(commit).await.map(drop).map_err(|cause| match cause.kind() {
            ErrorKind::Fenced => ended(),
            _ => cause,
        })
    }
}

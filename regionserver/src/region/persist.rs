//! Flushes and compactions: writing store files, and committing them to the catalog.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use basalt_proto::master::{Checkpoint, CommitFiles};
use basalt_proto::table::{FileId, FileRef};
use basalt_proto::time::{Backoff, now_ms};
use basalt_proto::{ErrorKind, Result};
use basalt_store::{Frozen, Share};
use bytes::Bytes;

use super::{Region, Unflushed};
use crate::host::ended;
use crate::log::Position;
use crate::store_files::NewFile;

/// After a compaction fails, as on a full disk.
const COMPACTION_PAUSE: Duration = Duration::from_secs(10);

/// A new store file, as the catalog and the engine each know it.
type Written = (FileRef, Share);

impl Region {
    /// The memstore that takes writes, if it has any.
    pub fn active(&self) -> Option<Unflushed> {
        self.sequencer.lock().active
    }

    /// Where the first record that no committed file holds starts.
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

    /// Compacts whenever that is due, until the region should split; then returns where.
    pub async fn keep_compacting(self: &Arc<Self>) -> Bytes {
        loop {
            let is_large = self.store.file_bytes() > self.host.config.split_size.as_u64();
            if let Some(row) = is_large.then(|| self.split_row()).flatten() {
                return row;
            }
            match self.compact(false).await {
                Ok(true) => {}
                Ok(false) => self.compaction_due.notified().await,
                Err(cause) => {
                    tracing::warn!("cannot compact a region of {}: {cause}", self.schema.name);
                    tokio::time::sleep(COMPACTION_PAUSE).await;
                }
            }
        }
    }

    pub fn split_row(&self) -> Option<Bytes> {
        self.store.split_row()
    }

    /// Commits everything written so far to store files. It fails only if the region has been lost.
    pub async fn flush(self: &Arc<Self>) -> Result<()> {
        let region = self.clone();
        // A frozen memstore must be seen through, even if the caller goes away.
        let flush = async move {
            let flushed = region.discarded.run_until_cancelled(region.flush_now()).await;
            flushed.unwrap_or_else(|| Err(region.moving()))
        };
        self.host.spawn(flush).await
    }

    async fn flush_now(self: &Arc<Self>) -> Result<()> {
        let _alone = self.flushing.lock().await;
        let _slot = self.host.flushes.acquire().await;
        let (frozen, checkpoint, logged) = {
            let mut sequencer = self.sequencer.lock();
            // An earlier flush failed, and a checkpoint now would claim its writes.
            if sequencer.frozen.is_some() {
                return Err(ended());
            }
            let Some(active) = sequencer.active.take() else { return Ok(()) };
            sequencer.frozen = Some(active);
            let (flushed, clock_ms) = (Some(sequencer.latest), sequencer.clock_ms);
            let checkpoint =
                Checkpoint { flushed, clock_ms, receipts: sequencer.receipts.save(now_ms()) };
            (self.store.freeze(), checkpoint, sequencer.logged)
        };
        // The files keep only what the newest read point needs.
        self.publish(checkpoint.flushed.unwrap_or_default(), logged).await?;

        let (mut added, mut shares) = (Vec::new(), Vec::new());
        for family in frozen.families() {
            let (file, share) = self.flush_family(&frozen, family).await;
            added.push(file);
            shares.push(share);
        }
        self.commit(added, Vec::new(), Some(checkpoint)).await?;
        self.store.finish_flush(frozen, shares);

        let flushed = self.sequencer.lock().frozen.take();
        self.host.memory.give_back(flushed.map_or(0, |flushed| flushed.bytes));
        self.host.memory.pressure.notify_one();
        self.compaction_due.notify_one();
        Ok(())
    }

    async fn flush_family(self: &Arc<Self>, frozen: &Frozen, family: u32) -> Written {
        let mut backoff = Backoff::default();
        loop {
            let (id, mut file) = self.new_file();
            let frozen = frozen.clone();
            let write = async move {
                let length = frozen.write(family, &mut file).await?;
                file.close().await.map(|()| length)
            };
            let attempt =
                async { self.open_new(id, family, self.host.on_own_thread(write).await?).await };
            match attempt.await {
                Ok(written) => return written,
                Err(cause) => {
                    tracing::warn!("cannot flush a region of {}: {cause}", self.schema.name)
                }
            }
            backoff.pause().await;
        }
    }

    /// Flushes, then rewrites each family as one file.
    pub async fn compact_fully(self: &Arc<Self>) -> Result<()> {
        self.flush().await?;
        let region = self.clone();
        // The region goes on serving, so the engine must learn the outcome of a commit.
        let compact = async move {
            // Bounded, since new flushes can keep giving it more to do.
            for _ in &region.schema.families {
                let compacted = region.departing.run_until_cancelled(region.compact(true)).await;
                compacted.ok_or_else(|| region.moving())??;
            }
            Ok(())
        };
        self.host.spawn(compact).await
    }

    /// Returns whether there was anything to do. Cancel it only when the region is departing.
    async fn compact(self: &Arc<Self>, major: bool) -> Result<bool> {
        let _alone = self.compacting.lock().await;
        if self.store.plan_compaction(major).is_none() {
            return Ok(false);
        }
        let _slot = self.host.compactions.acquire().await;
        // Flushes may have added files during the wait.
        let Some(compaction) = self.store.plan_compaction(major).map(Arc::new) else {
            return Ok(false);
        };

        let (id, mut file) = self.new_file();
        let merging = compaction.clone();
        let write = async move {
            let length = merging.write(&mut file).await?;
            file.close().await.map(|()| length)
        };
        let (added, share) = match self.host.on_own_thread(write).await? {
            Some(length) => Some(self.open_new(id, compaction.family(), length).await?).unzip(),
            None => (None, None),
        };
        let removed = compaction.inputs().iter().map(|input| input.file.id()).collect();
        self.commit(added.into_iter().collect(), removed, None).await?;
        self.store.finish_compaction(&compaction, share);
        self.host.memory.relief.notify_waiters();
        Ok(true)
    }

    fn new_file(&self) -> (FileId, NewFile) {
        let number = self.last_file.fetch_add(1, Ordering::Relaxed) + 1;
        let id = FileId { epoch: self.claim.epoch, number };
        (id, self.host.files.create(id, self.host.room.clone()))
    }

    /// Opening it before the commit proves that it can be read back.
    async fn open_new(&self, id: FileId, family: u32, length: u64) -> Result<Written> {
        let file = FileRef { id: Some(id), family, length, range: Some(self.range.clone()) };
        let share = self.host.files.open(&file).await?;
        Ok((file, share))
    }

    async fn commit(
        &self,
        added: Vec<FileRef>,
        removed: Vec<FileId>,
        checkpoint: Option<Checkpoint>,
    ) -> Result<()> {
        let mut number = self.commits.lock().await;
        *number += 1;
        let commit =
            CommitFiles { claim: Some(self.claim), number: *number, added, removed, checkpoint };
        self.host.insist(commit).await.map(drop).map_err(|cause| match cause.kind() {
            ErrorKind::Fenced => ended(),
            _ => cause,
        })
    }
}

//! Compactions, which give way to reads and writes while they can afford to.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use basalt_clock::now_ms;
use basalt_lsm::{Compaction, Sink, StoreFileRef};
use basalt_proto::master::CommitFiles;
use basalt_proto::table::Family;
use basalt_proto::{Result, bail};
use bytes::Bytes;
use bytesize::ByteSize;

use super::Region;
use crate::store_files::NewFile;

/// The pause after a compaction fails, as it does on a full disk.
const FAILURE_PAUSE: Duration = Duration::from_secs(10);
/// How often to look for expired files, since they can expire between flushes.
const EXPIRY_CHECK: Duration = Duration::from_secs(30);
/// From this many files in a family, compaction goes at full speed.
const URGENT_FILES: usize = 12;
const LONGEST_REST: Duration = Duration::from_millis(100);

/// A compaction of all of a family's files.
#[derive(Clone, Copy)]
struct Major<'a> {
    family: &'a Family,
    purges: bool,
}

impl Region {
    /// Compacts whenever that is due, until the region should split; then returns where.
    pub async fn keep_compacting(self: &Arc<Self>) -> Bytes {
        loop {
            let is_large = self.store.file_bytes() > self.host.config.split_size.as_u64();
            if let Some(row) = is_large.then(|| self.split_row()).flatten()
                && self.check_split_switch().await.is_ok()
            {
                return row;
            }
            match self.compact(None).await {
                Ok(true) => {}
                Ok(false) => {
                    drop(tokio::time::timeout(EXPIRY_CHECK, self.compaction_due.notified()).await)
                }
                Err(cause) => {
                    tracing::warn!("cannot compact a region of {}: {cause}", self.schema.name);
                    tokio::time::sleep(FAILURE_PAUSE).await;
                }
            }
        }
    }

    /// Lets the next major compaction drop timestamp tombstones, however recent, unless
    /// the table's policy forbids it.
    pub fn request_purge(&self) {
        self.is_purge_due.store(!self.policy.forbids_purges, Ordering::SeqCst);
    }

    /// Flushes, then rewrites each family as one file.
    pub async fn compact_fully(self: &Arc<Self>) -> Result<()> {
        self.start_compacting_fully().await
    }

    /// Starts a major compaction in the background. One that is queued behind another serves all
    /// further requests.
    pub fn compact_fully_soon(self: &Arc<Self>) {
        if self.full_compactions.load(Ordering::SeqCst) < 2 {
            drop(self.start_compacting_fully());
        }
    }

    /// The region goes on serving, so the engine must learn the outcome of a commit.
    fn start_compacting_fully(self: &Arc<Self>) -> impl Future<Output = Result<()>> + use<> {
        let region = self.clone();
        region.full_compactions.fetch_add(1, Ordering::SeqCst);
        self.host.spawn(async move {
            let compacted = region.compact_each_family().await;
            region.full_compactions.fetch_sub(1, Ordering::SeqCst);
            compacted.inspect_err(|cause| {
                if !cause.is_transient() {
                    tracing::warn!("cannot compact a region of {}: {cause}", region.schema.name);
                }
            })
        })
    }

    async fn compact_each_family(self: &Arc<Self>) -> Result<()> {
        let _alone = self.compacting_fully.lock().await;
        let purges = self.is_purge_due.swap(false, Ordering::SeqCst);
        self.flush().await?;
        for family in self.schema.stored_families() {
            let compacted = self
                .departing
                .run_until_cancelled(self.compact(Some(Major { family: &family, purges })))
                .await;
            compacted.ok_or_else(|| self.moving())??;
        }
        Ok(())
    }

    /// Returns whether there was anything to do. Cancel it only when the region is closing.
    async fn compact(self: &Arc<Self>, whole: Option<Major<'_>>) -> Result<bool> {
        let _alone = self.compacting.lock().await;
        if self.plan(whole).is_none() {
            return Ok(false);
        }
        let _slot = self.host.compactions.acquire().await;
        // Flushes may have added files during the wait.
        let planned = {
            let _between_writes = self.rows.lock_all().await;
            self.plan(whole)
        };
        let Some(compaction) = planned.map(Arc::new) else { return Ok(false) };
        // A requested major compaction may be meant to free space, so it is tried regardless.
        let (bytes, unflushed) = (compaction.bytes(), self.host.memory.used());
        if whole.is_none() && bytes > 0 && !self.host.room.admits_write(unflushed + bytes)? {
            bail!(NoSpace, "its {} would leave no room for writes", ByteSize(bytes));
        }

        let (id, file) = self.new_file();
        let (merging, mut paced) = (compaction.clone(), Paced::new(file, self.clone()));
        let write = async move {
            let length = merging.write(&mut paced).await?;
            paced.file.close().await.map(|()| length)
        };
        let length = self.host.on_own_thread(write).await?;
        let (added, reference) = self.open_new(id, compaction.family(), length).await?.unzip();
        let removed = compaction.inputs().iter().map(StoreFileRef::reference).collect();
        let major_compacted_ms = if whole.is_some_and(|it| it.purges) { now_ms() } else { 0 };
        let added = added.into_iter().collect();
        self.commit(CommitFiles { added, removed, major_compacted_ms, ..<_>::default() }).await?;
        self.major_compacted_ms.fetch_max(major_compacted_ms, Ordering::Relaxed);
        self.store.finish_compaction(&compaction, reference);
        self.host.memory.relief.notify_waiters();
        Ok(true)
    }

    fn plan(&self, whole: Option<Major>) -> Option<Compaction> {
        match whole {
            Some(Major { family, purges }) => (self.store.plan_major(family, self.now_ms()))
                .map(|all| if purges { all.purging() } else { all }),
            None => self.store.plan_compaction(self.now_ms()),
        }
    }
}

/// A throttled sink. It sleeps for as long as it has worked, if the server had calls meanwhile.
struct Paced {
    file: NewFile,
    region: Arc<Region>,
    calls: u64,
    since: Instant,
}

impl Paced {
    fn new(file: NewFile, region: Arc<Region>) -> Self {
        Self {
            file,
            calls: region.host.calls.load(Ordering::Relaxed),
            region,
            since: Instant::now(),
        }
    }
}

#[async_trait]
impl Sink for Paced {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let (worked, calls) =
            (self.since.elapsed(), self.region.host.calls.load(Ordering::Relaxed));
        self.file.write(bytes).await?;
        if calls != self.calls && self.region.store.most_files() < URGENT_FILES {
            tokio::time::sleep(worked.min(LONGEST_REST)).await;
        }
        (self.calls, self.since) = (calls, Instant::now());
        Ok(())
    }
}

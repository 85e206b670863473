//! One region, for one epoch.

mod clock;
mod compact;
mod multi_row;
mod persist;
mod policy;
mod read;
mod recovery;
mod retry_cache;
mod row_locks;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::time::Instant;

use basalt_clock::{now_ms, steady_ms};
use basalt_lsm::{RowClocks, Store};
use basalt_proto::master::RegionEpoch;
use basalt_proto::policy::Policy;
use basalt_proto::regionserver::RegionReport;
use basalt_proto::table::{KeyRange, NONCE_FAMILY, Schema, Sequence};
use basalt_proto::{Error, Result, bail, error};
use futures::future::try_join_all;
use parking_lot::Mutex;
pub use persist::FlushLock;
pub use recovery::Recovery;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

use self::clock::RegionClock;
use self::retry_cache::RetryCache;
use self::row_locks::RowLocks;
use crate::host::ServerContext;
use crate::wal::Position;

/// Bounds the memory of reads, without letting one stuck region hold up the others.
const CONCURRENT_READS: usize = 32;

pub struct Region {
    pub claim: RegionEpoch,
    pub range: KeyRange,
    pub schema: Arc<Schema>,
    policy: Policy,
    host: Arc<ServerContext>,
    store: Store,
    rows: RowLocks,
    sequencer: Mutex<Sequencer>,
    /// The read point: this epoch's writes up to this counter are as durable as they asked.
    visible: AtomicU64,
    clock: RegionClock,
    reads: Semaphore,
    /// Changed only under the sequencer's lock.
    closed: AtomicBool,
    /// Cancels compactions, after which the engine's list of files may be behind the catalog's.
    departing: CancellationToken,
    /// Cancels flushes.
    discarded: CancellationToken,
    flush_due: Notify,
    compaction_due: Notify,
    flushing: Arc<tokio::sync::Mutex<()>>,
    compacting: tokio::sync::Mutex<()>,
    compacting_fully: tokio::sync::Mutex<()>,
    /// The number of major compactions that are queued or running.
    full_compactions: AtomicU64,
    /// Whether the next major compaction was asked for by name, and so drops timestamp tombstones.
    is_purge_due: AtomicBool,
    /// The number of the last commit. Held until the master has decided it.
    commits: tokio::sync::Mutex<u64>,
    last_file: AtomicU64,
    major_compacted_ms: AtomicI64,
    pub requests: RequestCounts,
}

/// Rows, as HBase counts a region's requests.
#[derive(Default)]
pub struct RequestCounts {
    pub read: AtomicU64,
    pub filtered: AtomicU64,
    pub written: AtomicU64,
}

/// Gives writes their order, which is the same in the WAL and in the memstore.
struct Sequencer {
    latest: Sequence,
    /// Where the region's latest record ends.
    logged: Position,
    /// Where the latest record ends that must be in the WAL before readers may see it.
    awaited: Position,
    retry_cache: RetryCache,
    row_clocks: RowClocks,
    active: Option<Unflushed>,
    frozen: Option<Unflushed>,
}

impl Sequencer {
    fn unflushed_bytes(&self) -> u64 {
        self.active.iter().chain(&self.frozen).map(|part| part.bytes).sum()
    }
}

/// What one memstore costs until it is flushed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unflushed {
    pub bytes: u64,
    /// Where its first record in this server's WAL starts.
    pub from: Option<Position>,
    /// When it took its first write that skipped the WAL.
    pub unlogged_since: Option<Instant>,
    pub flush_wanted: bool,
}

impl Region {
    /// Opens the region's files and replays its pending WALs.
    pub async fn open(
        host: Arc<ServerContext>,
        recovery: &Recovery,
        claim: RegionEpoch,
    ) -> Result<Arc<Self>> {
        let expected = recovery.expect();
        let state = host.insist(basalt_proto::master::OpenRegion { claim: Some(claim) }).await?;
        let files = try_join_all(state.files.iter().map(|file| host.files.open(file))).await?;
        let schema = Arc::new(state.schema.unwrap_or_default());
        let range = state.range.unwrap_or_default();
        let checkpoint = state.checkpoint.unwrap_or_default();
        let sequencer = Sequencer {
            latest: checkpoint.flushed.unwrap_or_default(),
            logged: 0,
            awaited: 0,
            retry_cache: RetryCache::new(checkpoint.retry_cache, steady_ms()),
            row_clocks: RowClocks::default(),
            // Only a flush releases pending WALs, even if they hold nothing for this region.
            active: (!state.pending_logs.is_empty()).then(Unflushed::default),
            frozen: None,
        };
        let store = Store::new(schema.clone(), range.clone(), files);
        let region = Arc::new(Self {
            clock: RegionClock::new(checkpoint.clock_ms, store.newest_in_files(), now_ms()),
            store,
            rows: RowLocks::default(),
            sequencer: Mutex::new(sequencer),
            visible: AtomicU64::new(0),
            reads: Semaphore::new(CONCURRENT_READS),
            closed: AtomicBool::new(false),
            departing: CancellationToken::new(),
            discarded: CancellationToken::new(),
            flush_due: Notify::new(),
            compaction_due: Notify::new(),
            flushing: Default::default(),
            compacting: Default::default(),
            compacting_fully: Default::default(),
            full_compactions: AtomicU64::new(0),
            is_purge_due: AtomicBool::new(false),
            policy: Policy::of(&schema.attributes),
            commits: Default::default(),
            last_file: AtomicU64::new(0),
            major_compacted_ms: state.major_compacted_ms.into(),
            requests: RequestCounts::default(),
            claim,
            range,
            schema,
            host,
        });
        recovery.replay(&region, &state.pending_logs, expected).await?;
        region.sequencer.lock().retry_cache.keep_the_latest_that_fit();
        region.sequencer.lock().latest = Sequence { epoch: claim.epoch, counter: 0 };
        region.request_flush();
        Ok(region)
    }

    pub fn report(&self) -> RegionReport {
        let memstore_bytes = self.sequencer.lock().unflushed_bytes();
        let files = self.store.files();
        RegionReport {
            region: self.claim.region,
            table: self.schema.name.clone(),
            range: Some(self.range.clone()),
            families: self.schema.families.len() as u32,
            files: files.iter().filter(|file| file.reference().family != NONCE_FAMILY).count()
                as u32,
            file_bytes: self.store.file_bytes(),
            memstore_bytes,
            is_compacting: self.compacting.try_lock().is_err(),
            is_compacting_fully: self.full_compactions.load(Ordering::SeqCst) > 0,
            rows_read: self.requests.read.load(Ordering::Relaxed),
            rows_filtered: self.requests.filtered.load(Ordering::Relaxed),
            rows_written: self.requests.written.load(Ordering::Relaxed),
            major_compacted_ms: self.major_compacted_ms.load(Ordering::Relaxed),
        }
    }

    /// Refuses reads and writes from now on.
    pub fn close(&self) {
        let _between_writes = self.sequencer.lock();
        self.closed.store(true, Ordering::SeqCst);
        self.host.memory.relief.notify_waiters();
    }

    /// Closes the region with everything in committed files.
    pub async fn close_flushed(self: &Arc<Self>) -> Result<()> {
        self.departing.cancel();
        {
            // Force a checkpoint: saved retry cache entries age only there, and a merge needs those
            // of both regions to fit.
            let mut sequencer = self.sequencer.lock();
            if !sequencer.retry_cache.is_empty() {
                sequencer.active.get_or_insert_default();
            }
        }
        // Most of the work is done while still serving, so the pause is short.
        self.flush().await?;
        self.close();
        self.flush().await
    }

    /// Closes the region and stops its work, which might be waiting for the space that it holds.
    pub fn discard(&self) {
        self.close();
        self.departing.cancel();
        self.discarded.cancel();
    }

    /// Whether the region has begun to close.
    pub fn is_departing(&self) -> bool {
        self.departing.is_cancelled()
    }

    pub fn check_open(&self) -> Result<()> {
        if self.closed.load(Ordering::SeqCst) { Err(self.moving()) } else { Ok(()) }
    }

    fn moving(&self) -> Error {
        error!(
            WrongRegion,
            "a region of table {} is moving, splitting or merging", self.schema.name
        )
    }

    pub fn check_holds(&self, row: &[u8]) -> Result<()> {
        if !self.range.contains(row) {
            bail!(WrongRegion, "row {} is in another region", row.escape_ascii());
        }
        Ok(())
    }

    /// The time by which cells expire.
    fn now_ms(&self) -> i64 {
        self.clock.expiry_ms(now_ms())
    }

    /// Waits for the WAL to reach `logged`, and then advances the read point to `latest`.
    async fn publish(&self, latest: Sequence, logged: Position) -> Result<()> {
        self.host.log.reach(logged).await?;
        self.visible.fetch_max(latest.counter, Ordering::SeqCst);
        Ok(())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.host.memory.give_back(self.sequencer.get_mut().unflushed_bytes());
    }
}

//! One region, for one epoch.

mod persist;
mod receipts;
mod recovery;
mod resolve;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use basalt_proto::master::Claim;
use basalt_proto::table::{KeyRange, Row, Schema, Selection, Sequence, check_row_key};
use basalt_proto::{Error, Result, bail, error};
use basalt_store::{Query, Scanner, Snapshot, Store};
use bytes::Bytes;
use futures::future::try_join_all;
use parking_lot::Mutex;
pub use recovery::Recovery;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::receipts::Receipts;
use self::write::RowLocks;
use crate::host::Host;
use crate::log::Position;

pub struct Region {
    pub claim: Claim,
    pub range: KeyRange,
    schema: Arc<Schema>,
    host: Arc<Host>,
    store: Store,
    rows: RowLocks,
    sequencer: Mutex<Sequencer>,
    /// The read point: this epoch's writes up to this counter are on disk.
    visible: AtomicU64,
    /// Changed only under the sequencer's lock.
    closed: AtomicBool,
    /// Ends compactions, after which the engine's list of files may be behind the catalog's.
    departing: CancellationToken,
    /// Ends flushes too.
    discarded: CancellationToken,
    flush_due: Notify,
    compaction_due: Notify,
    flushing: tokio::sync::Mutex<()>,
    compacting: tokio::sync::Mutex<()>,
    /// The number of the last commit. Held until the master has decided it.
    commits: tokio::sync::Mutex<u64>,
    last_file: AtomicU64,
}

/// Gives writes their order, which is the same in the log and in the memstore.
struct Sequencer {
    latest: Sequence,
    /// Where the region's latest record ends.
    logged: Position,
    clock_ms: i64,
    receipts: Receipts,
    active: Option<Unflushed>,
    frozen: Option<Unflushed>,
}

/// What one memstore costs until it is flushed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unflushed {
    pub bytes: u64,
    /// Where its first record in this server's log starts.
    pub from: Option<Position>,
    pub flush_wanted: bool,
}

impl Region {
    /// Opens the region's files and replays its pending logs.
    pub async fn open(host: Arc<Host>, recovery: &Recovery, claim: Claim) -> Result<Arc<Self>> {
        let expected = recovery.expect();
        let state = host.insist(basalt_proto::master::OpenRegion { claim: Some(claim) }).await?;
        let files = try_join_all(state.files.iter().map(|file| host.files.open(file))).await?;
        let schema = Arc::new(state.schema.unwrap_or_default());
        let range = state.range.unwrap_or_default();
        let checkpoint = state.checkpoint.unwrap_or_default();
        let sequencer = Sequencer {
            latest: checkpoint.flushed.unwrap_or_default(),
            logged: 0,
            clock_ms: checkpoint.clock_ms,
            receipts: Receipts::new(checkpoint.receipts),
            // Even if they hold nothing for this region, only a flush releases the logs.
            active: (!state.pending_logs.is_empty()).then(Unflushed::default),
            frozen: None,
        };
        let region = Arc::new(Self {
            store: Store::new(schema.clone(), range.clone(), files),
            rows: RowLocks::default(),
            sequencer: Mutex::new(sequencer),
            visible: AtomicU64::new(0),
            closed: AtomicBool::new(false),
            departing: CancellationToken::new(),
            discarded: CancellationToken::new(),
            flush_due: Notify::new(),
            compaction_due: Notify::new(),
            flushing: Default::default(),
            compacting: Default::default(),
            commits: Default::default(),
            last_file: AtomicU64::new(0),
            claim,
            range,
            schema,
            host,
        });
        recovery.replay(&region, &state.pending_logs, expected).await?;
        region.sequencer.lock().latest = Sequence { epoch: claim.epoch, counter: 0 };
        region.request_flush();
        Ok(region)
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

    pub fn check_open(&self) -> Result<()> {
        if self.closed.load(Ordering::SeqCst) { Err(self.moving()) } else { Ok(()) }
    }

    fn moving(&self) -> Error {
        error!(WrongRegion, "a region of table {} is moving or splitting", self.schema.name)
    }

    pub fn check_holds(&self, row: &[u8]) -> Result<()> {
        if !self.range.contains(row) {
            bail!(WrongRegion, "row {} is in another region", row.escape_ascii());
        }
        Ok(())
    }

    pub async fn get(&self, row: &Bytes, selection: &Selection) -> Result<Row> {
        check_row_key(row)?;
        self.check_holds(row)?;
        let query = Query::new(&self.schema, selection)?;
        let (snapshot, read_point) = self.read_point().await?;
        snapshot.get(row, &query, read_point).await
    }

    pub async fn scan(&self, range: KeyRange, selection: &Selection) -> Result<Scanner> {
        self.check_holds(&range.start)?;
        let query = Query::new(&self.schema, selection)?;
        let (snapshot, read_point) = self.read_point().await?;
        Ok(snapshot.scan(range, query, read_point))
    }

    /// The snapshot comes first: a flush after the read point may drop versions that it needs.
    async fn read_point(&self) -> Result<(Snapshot, Sequence)> {
        self.check_open()?;
        let snapshot = self.store.snapshot();
        let counter = self.visible.load(Ordering::SeqCst);
        self.host.log.hold_lease().await?;
        Ok((snapshot, Sequence { epoch: self.claim.epoch, counter }))
    }

    /// Waits until the writes up to `latest` are on disk, and shows them to readers.
    async fn publish(&self, latest: Sequence, logged: Position) -> Result<()> {
        self.host.log.sync(logged).await?;
        self.visible.fetch_max(latest.counter, Ordering::SeqCst);
        Ok(())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let Sequencer { active, frozen, .. } = self.sequencer.get_mut();
        self.host.memory.give_back(active.iter().chain(&*frozen).map(|part| part.bytes).sum());
    }
}

//! The replicated state: recent writes in memory, and the rest in RocksDB without its own log, since
//! Raft's log can replay what is lost.

mod applier;
mod batch;
mod checksum;
mod image;
mod layer;
mod read_cache;
mod reader;
mod retry_cache;
mod terms;
#[cfg(test)]
mod tests;
mod view;
mod write_back;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub use applier::Applier;
use basalt_proto::{Error, Result, version};
pub use checksum::Checks;
pub use image::{Checkpoint, Frozen, Image};
use openraft::StoredMembership;
use prost::Message;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DB, DBCompressionType, Options, WriteOptions,
};
use tokio::sync::{Semaphore, watch};

use self::reader::Reader;
use self::view::MachineKeys;
use self::write_back::Memory;
use crate::database::{self, Database, failed, is_damage, stopped, sync_directory};
use crate::{SnapshotMeta, View, wire};
use basalt_rpc::blocking;

const MAGIC: &[u8; 8] = b"BSLTRSTA";
const PROGRESS_KEY: &[u8] = b"progress";
const WRITE_BUFFER_BYTES: usize = 8 << 20;
/// A larger layer would make the write that follows a reader's clone of it slow.
const MOST_LAYER_BYTES: usize = 32 << 20;

const CURRENT: &str = "state";
/// A complete checkpoint that is to replace the current state.
const SUCCESSOR: &str = "state.new";
/// The directory of checkpoints being sent, received or read. It is emptied at each start.
const STAGING: &str = "staging";

pub struct State {
    dir: PathBuf,
    options: Options,
    database: Database,
    memory: Memory,
    layer_bytes: usize,
    /// Its one permit is held by the write-back that runs in the background.
    background: Arc<Semaphore>,
    exposed: Exposed,
    applied: watch::Sender<SnapshotMeta>,
    readable: watch::Sender<u64>,
    membership_index: watch::Sender<u64>,
    version: watch::Sender<u32>,
    checks: watch::Sender<Checks>,
    damage: watch::Sender<Option<Error>>,
}

/// The highest index whose effects a reader may have seen, here or on a follower that this member
/// told of its commit. It is raised before the fact, so it may be ahead of what is applied here.
#[derive(Clone, Default)]
pub struct Exposed(Arc<AtomicU64>);

impl Exposed {
    pub fn raise(&self, index: u64) {
        self.0.fetch_max(index, SeqCst);
    }

    pub fn index(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

impl State {
    pub fn exists(dir: &Path) -> bool {
        dir.join(CURRENT).exists() || dir.join(SUCCESSOR).exists()
    }

    pub fn open(dir: &Path, cache_bytes: usize) -> Result<Arc<Self>> {
        remove_if_present(&dir.join(STAGING))?;
        fs::create_dir(dir.join(STAGING))?;
        let (read_bytes, layer_bytes) = (cache_bytes / 4, (cache_bytes / 16).min(MOST_LAYER_BYTES));
        let options = options(cache_bytes - read_bytes - 2 * layer_bytes);
        let db = open_newest(dir, &options)?;
        let progress = progress(&db)?;
        let state = Self {
            dir: dir.to_owned(),
            options,
            database: Database::new(db),
            memory: Memory::new(read_bytes),
            layer_bytes,
            background: Arc::new(Semaphore::new(1)),
            exposed: Exposed::default(),
            applied: watch::Sender::default(),
            readable: watch::Sender::default(),
            membership_index: watch::Sender::default(),
            version: watch::Sender::default(),
            checks: watch::Sender::default(),
            damage: watch::Sender::default(),
        };
        state.publish(&progress)?;
        Ok(Arc::new(state))
    }

    /// The last entry whose effects can be read, and the membership at that point.
    pub fn applied(&self) -> watch::Ref<'_, SnapshotMeta> {
        self.applied.borrow()
    }

    /// Watches the index of the last applied entry.
    pub fn readable(&self) -> watch::Receiver<u64> {
        self.readable.subscribe()
    }

    pub fn exposed(&self) -> &Exposed {
        &self.exposed
    }

    /// Watches the index of the entry that set the applied membership.
    pub fn membership_index(&self) -> watch::Receiver<u64> {
        self.membership_index.subscribe()
    }

    /// The highest cluster version of any applied command.
    pub fn version(&self) -> watch::Receiver<u32> {
        self.version.subscribe()
    }

    pub fn checks(&self) -> watch::Receiver<Checks> {
        self.checks.subscribe()
    }

    /// Watches for the first corruption that a read meets.
    pub fn damage(&self) -> watch::Receiver<Option<Error>> {
        self.damage.subscribe()
    }

    /// Notes a failure to read the database, if its files are to blame.
    pub fn suspect(&self, failure: &Error) {
        if is_damage(failure) && self.damage.borrow().is_none() {
            tracing::error!("the state in {} is damaged: {failure}", self.dir.display());
            self.damage.send_replace(Some(failure.clone()));
        }
    }

    /// Runs `read` inline if memory can answer it quickly, and otherwise on the blocking pool.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl Fn(&dyn View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let quick = self.database.try_with(|db| {
            let reader = Reader::quick(db, &self.memory);
            let result = read(&MachineKeys(&reader));
            (!reader.gave_up()).then_some(result)
        });
        if let Some(result) = quick {
            return result;
        }
        let state = self.clone();
        blocking(move || {
            state.database.with(|db| {
                let reader = Reader::pinned(db, &state.memory);
                let result = read(&MachineKeys(&reader));
                reader.failure().inspect(|failure| state.suspect(failure));
                result
            })
        })
        .await
    }

    /// Makes everything that has been applied durable.
    pub fn flush(&self) -> Result<()> {
        self.database.with(|db| self.flush_into(db))
    }

    /// Flushes first, so that the next start has nothing to replay.
    pub fn close(&self) -> Result<()> {
        self.checks.send_modify(|checks| checks.running = None);
        self.database.exclusive().take().map_or(Ok(()), |db| self.flush_into(&db))
    }

    fn flush_into(&self, db: &DB) -> Result<()> {
        self.memory.write_back(db)?;
        db.flush().map_err(failed)
    }

    /// Starts a write-back when the recent layer is nearly full, and waits for one when it is full.
    async fn bound_memory(self: &Arc<Self>) -> Result<()> {
        let bytes = self.memory.recent_bytes();
        if bytes < self.layer_bytes / 4 * 3 {
            return Ok(());
        }
        let state = self.clone();
        let write_back = move || state.database.with(|db| state.memory.write_back(db));
        if bytes >= self.layer_bytes {
            return blocking(write_back).await;
        }
        if let Ok(permit) = self.background.clone().try_acquire_owned() {
            // If this fails, the writes stay in memory, and the next write-back reports it.
            tokio::task::spawn_blocking(move || drop((write_back(), permit)));
        }
        Ok(())
    }

    /// Replaces the state atomically: a crash leaves either the old state or the new one.
    fn install(&self, checkpoint: &Checkpoint) -> Result<()> {
        let mut db = self.database.exclusive();
        drop(db.take().ok_or_else(stopped)?);
        self.memory.clear();
        self.checks.send_replace(Checks::default());
        self.damage.send_replace(None);
        fs::rename(checkpoint.path(), self.dir.join(SUCCESSOR))?;
        *db = Some(open_newest(&self.dir, &self.options)?);
        Ok(())
    }

    /// Publishes the progress of a batch, of which usually only the applied id is new.
    fn advance(&self, progress: &wire::Progress) -> Result<()> {
        let membership_id = progress.membership_id.map(Into::into);
        if *self.applied.borrow().last_membership.log_id() != membership_id
            || *self.version.borrow() != version::stated(progress.version)
        {
            return self.publish(progress);
        }
        self.applied.send_modify(|meta| meta.last_log_id = progress.applied.map(Into::into));
        self.readable.send_replace(progress.applied.map_or(0, |id| id.index));
        Ok(())
    }

    fn publish(&self, progress: &wire::Progress) -> Result<()> {
        self.applied.send_replace(meta(progress)?);
        self.readable.send_replace(progress.applied.map_or(0, |id| id.index));
        let index = progress.membership_id.map_or(0, |id| id.index);
        self.membership_index.send_if_modified(|old| std::mem::replace(old, index) != index);
        let version = version::stated(progress.version);
        self.version.send_if_modified(|old| std::mem::replace(old, version) != version);
        Ok(())
    }
}

fn options(cache_bytes: usize) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(cache_bytes));
    table.set_bloom_filter(10.0, false);
    table.set_cache_index_and_filter_blocks(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);
    // Filters are partitioned, since a whole file's may outweigh a shard of the cache, and then be
    // read again for every key.
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_partition_filters(true);
    table.set_pin_top_level_index_and_filter(true);

    let mut options = database::frugal_options(WRITE_BUFFER_BYTES);
    options.create_if_missing(true);
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_memtable_whole_key_filtering(true);
    options.set_memtable_prefix_bloom_ratio(0.02);
    options.set_target_file_size_base(16 << 20);
    // Snapshots flush small files that span all keys, and every few of them rewrite the top level.
    options.set_max_bytes_for_level_base(16 << 20);
    options
}

/// Opens the state, first finishing any replacement of it.
fn open_newest(dir: &Path, options: &Options) -> Result<DB> {
    let (current, successor) = (dir.join(CURRENT), dir.join(SUCCESSOR));
    if successor.try_exists()? {
        sync_directory(dir)?;
        remove_if_present(&current)?;
        fs::rename(successor, &current)?;
    }
    let db = database::open(&current, options, MAGIC, &unlogged())?;
    sync_directory(dir)?;
    Ok(db)
}

fn unlogged() -> WriteOptions {
    let mut options = WriteOptions::default();
    options.disable_wal(true);
    options
}

fn progress(db: &DB) -> Result<wire::Progress> {
    Ok(wire::Progress::decode(&db.get(PROGRESS_KEY).map_err(failed)?.unwrap_or_default()[..])?)
}

fn meta(progress: &wire::Progress) -> Result<SnapshotMeta> {
    let membership = progress.membership.clone().map(TryInto::try_into).transpose()?;
    let membership_id = progress.membership_id.map(Into::into);
    Ok(SnapshotMeta {
        last_log_id: progress.applied.map(Into::into),
        last_membership: StoredMembership::new(membership_id, membership.unwrap_or_default()),
    })
}

fn remove_if_present(dir: &Path) -> Result<()> {
    match fs::remove_dir_all(dir) {
        Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => Err(cause.into()),
        _ => Ok(()),
    }
}

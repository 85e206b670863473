//! Snapshots, which are RocksDB checkpoints.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use basalt_proto::Result;
use rocksdb::DB;

use super::reader::Reader;
use super::view::MachineKeys;
use super::{MAGIC, STAGING, State, terms};
use crate::database::{check_format, failed, sync_directory};
use crate::{LogId, Snapshot, SnapshotMeta, View};

/// The data of a snapshot.
pub enum Image {
    /// The live state. A checkpoint is made only for a member that needs one, so it may be ahead of
    /// the snapshot that Raft asked for. The checkpoint records its own last entry.
    Live(Arc<State>),
    Received(Checkpoint),
}

impl Image {
    pub fn into_checkpoint(self) -> Result<Checkpoint> {
        match self {
            Self::Received(checkpoint) => Ok(checkpoint),
            Self::Live(state) => state.database.with(|db| {
                state.memory.write_back(db)?;
                let checkpoint = Checkpoint::reserve(&state);
                let maker = rocksdb::checkpoint::Checkpoint::new(db).map_err(failed)?;
                maker.create_checkpoint(checkpoint.path()).map_err(failed)?;
                Ok(checkpoint)
            }),
        }
    }

    /// Makes a checkpoint and reads it through, so that no corruption is sent to another member.
    pub fn into_verified_checkpoint(self) -> Result<Checkpoint> {
        let Self::Live(state) = self else { return self.into_checkpoint() };
        let checkpoint = Self::Live(state.clone()).into_checkpoint();
        let verified = checkpoint.and_then(|it| it.checksum(|| true).map(|_| it));
        verified.inspect_err(|failure| state.suspect(failure))
    }

    /// The id of the entry at `index` in a received snapshot's history, if the snapshot records it.
    pub fn id_at(&self, state: &State, index: u64) -> Result<Option<LogId>> {
        let Self::Received(checkpoint) = self else { return Ok(None) };
        let db =
            DB::open_for_read_only(&state.options, checkpoint.path(), false).map_err(failed)?;
        terms::id_at(&db, index)
    }
}

/// The state at one moment, for as long as a reader needs it. The member goes on meanwhile.
pub struct Frozen {
    db: DB,
    _files: Checkpoint,
}

impl Frozen {
    pub(crate) fn of(state: Arc<State>) -> Result<Self> {
        let options = state.options.clone();
        let files = Image::Live(state).into_checkpoint()?;
        let db = DB::open_for_read_only(&options, files.path(), false).map_err(failed)?;
        Ok(Self { db, _files: files })
    }

    /// Runs `read` on the frozen state. This blocks the calling thread.
    pub fn read<T>(&self, read: impl FnOnce(&dyn View) -> T) -> T {
        read(&MachineKeys(&Reader::of_database(&self.db)))
    }
}

/// A directory that holds a copy of the state, and is removed when dropped.
pub struct Checkpoint(PathBuf);

impl Checkpoint {
    /// Chooses a name, and creates nothing.
    pub fn reserve(state: &State) -> Self {
        Self(state.dir.join(STAGING).join(format!("{:016x}", rand::random::<u64>())))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Checks that the synced files in the directory are a state that this program can read.
    pub fn into_snapshot(self, state: &State) -> Result<Snapshot> {
        sync_directory(self.path())?;
        Ok(Snapshot { meta: self.meta(state)?, snapshot: Image::Received(self) })
    }

    fn meta(&self, state: &State) -> Result<SnapshotMeta> {
        let mut options = state.options.clone();
        options.create_if_missing(false);
        let db = DB::open(&options, self.path()).map_err(failed)?;
        check_format(&db, MAGIC)?;
        super::meta(&super::progress(&db)?)
    }
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        // Whatever this leaves behind is removed at the next start.
        let dir = std::mem::take(&mut self.0);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || std::fs::remove_dir_all(dir));
        }
    }
}

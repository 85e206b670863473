//! Snapshots, which are read under `DIR/.snapshot`, and made and dropped there as directories.
//!
//! A file has the same id in every snapshot. So that neither the kernel nor any cache here takes a
//! file for its past self, the mount gives what lies in a snapshot an id of its own, which packs the
//! file's id with a short number for the snapshot.

use std::collections::HashMap;
use std::ffi::OsStr;

use basalt_client::{FileStatus, FileSystem};
use basalt_proto::layout::{SNAPSHOTS_DIR, path_by_id, path_by_ids};
use fuser::asynchronous::{EntryResponse, Result};
use fuser::{Errno, INodeNo, RenameFlags};
use parking_lot::RwLock;

use crate::errno::OrErrno;
use crate::volume::{Volume, name_of};

/// Marks a packed id. The cluster's own ids never get this far.
const PACKED: u64 = 1 << 62;
const FILE_BITS: u32 = 41;
const FILE_MASK: u64 = (1 << FILE_BITS) - 1;
/// The short number with which a directory's id stands for its `.snapshot`.
const SNAPSHOTS: u64 = 0;
const MAX_SNAPSHOTS: usize = (PACKED >> FILE_BITS) as usize - 1;

/// The short numbers of the snapshots that the mount has seen. None is reused, since the kernel may
/// hold an inode for any length of time.
#[derive(Default)]
pub struct PackedIds(RwLock<Numbers>);

#[derive(Default)]
struct Numbers {
    by_snapshot: HashMap<u64, u64>,
    /// The snapshot with each number, from 1 on.
    snapshots: Vec<u64>,
}

/// Whether the id is that of a `.snapshot`, or of anything under one.
pub fn is_read_only(id: u64) -> bool {
    id & PACKED != 0
}

fn number_in(id: u64) -> u64 {
    (id & !PACKED) >> FILE_BITS
}

fn pack(file: u64, number: u64) -> Result<u64> {
    if file > FILE_MASK { Err(Errno::EOVERFLOW) } else { Ok(PACKED | number << FILE_BITS | file) }
}

impl PackedIds {
    /// The mount's id for an entry of the directory `parent`.
    pub fn of_entry(&self, parent: u64, status: &FileStatus) -> Result<u64> {
        match status.name() {
            SNAPSHOTS_DIR if is_read_only(parent) => Err(Errno::ENOENT),
            SNAPSHOTS_DIR => pack(parent, SNAPSHOTS),
            _ => self.of(status),
        }
    }

    pub fn of(&self, status: &FileStatus) -> Result<u64> {
        status.snapshot().map_or(Ok(status.id()), |it| pack(status.id(), self.number(it)?))
    }

    pub fn path(&self, id: u64) -> String {
        if !is_read_only(id) {
            return path_by_id(id);
        }
        match number_in(id) {
            SNAPSHOTS => format!("{}/{SNAPSHOTS_DIR}", path_by_id(id & FILE_MASK)),
            // The kernel names only inodes that it has been given.
            number => path_by_ids(id & FILE_MASK, self.0.read().snapshots[number as usize - 1]),
        }
    }

    fn number(&self, snapshot: u64) -> Result<u64> {
        if let Some(&number) = self.0.read().by_snapshot.get(&snapshot) {
            return Ok(number);
        }
        let Numbers { by_snapshot, snapshots } = &mut *self.0.write();
        if snapshots.len() == MAX_SNAPSHOTS {
            tracing::warn!("this mount has shown {MAX_SNAPSHOTS} snapshots: mount again for more");
            return Err(Errno::EOVERFLOW);
        }
        Ok(*by_snapshot.entry(snapshot).or_insert_with(|| {
            snapshots.push(snapshot);
            snapshots.len() as u64
        }))
    }
}

impl Volume {
    /// The path of the directory whose `.snapshot` this is, if it is one.
    pub fn snapshot_root(&self, inode: INodeNo) -> Option<String> {
        let id = self.id(inode);
        (is_read_only(id) && number_in(id) == SNAPSHOTS).then(|| path_by_id(id & FILE_MASK))
    }

    /// Takes a snapshot of `directory`, whose `.snapshot` is `parent`.
    pub async fn create_snapshot(
        &self,
        files: &FileSystem,
        directory: &str,
        parent: INodeNo,
        name: &OsStr,
    ) -> Result<EntryResponse> {
        self.change(files.create_snapshot(directory, name_of(name)?)).await.or_errno()?;
        self.look_up(files, parent, name).await
    }

    /// A snapshot never replaces another.
    pub async fn rename_snapshot(
        &self,
        files: &FileSystem,
        directory: &str,
        [from, to]: [&OsStr; 2],
        flags: RenameFlags,
    ) -> Result<()> {
        if !flags.difference(RenameFlags::RENAME_NOREPLACE).is_empty() {
            return Err(Errno::EINVAL);
        }
        self.change(files.rename_snapshot(directory, name_of(from)?, name_of(to)?)).await.or_errno()
    }
}

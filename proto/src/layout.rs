//! The names and limits of the namespace, and where tables keep their files in it.

use std::time::Duration;

use crate::table::FileId;

pub const MAX_NAME_BYTES: usize = 255;
/// This limit bounds the size of edits that touch all of a file's blocks.
pub const MAX_BLOCKS_PER_FILE: u32 = 100_000;
/// A replica of up to this size is kept in a pack, and the SDK makes such a file with one edit. It is
/// less than a full packet of any stock client, so a stream's bytes never pass through a pack.
pub const SMALL_BLOCK_BYTES: u64 = 60 << 10;
pub const MAX_PREALLOCATED_BLOCKS: u32 = 256;
/// Followed by an id, this names a file or directory wherever it is.
pub const BY_ID: &str = "/.reserved/.inodes/";
/// A directory's snapshots lie under this name, which its listing does not show.
pub const SNAPSHOTS_DIR: &str = ".snapshot";
pub const MAX_SNAPSHOTS_PER_DIRECTORY: u32 = 65_536;

/// The root of Basalt's own files. Listing `/` does not show it, and only [`SYSTEM_PRINCIPAL`] may
/// change anything in it, so that no clean-up of user files can take tables with it.
pub const SYSTEM_DIR: &str = "/.basalt";
/// The principal of masters, region servers and data nodes.
pub const SYSTEM_PRINCIPAL: &str = "basalt:system";
/// Hadoop's name for a caller who gives none.
pub const ANONYMOUS: &str = "dr.who";

/// Holds one directory, named for the catalog that owns every table file.
pub const CATALOG_DIR: &str = "/.basalt/catalog";
pub const STORE_DIR: &str = "/.basalt/store";
/// Holds a directory of write-ahead logs for each live region server.
pub const LOG_DIR: &str = "/.basalt/logs";
/// Where a server's WAL directory moves when the server is fenced.
pub const FENCED_DIR: &str = "/.basalt/fenced";

/// Holds a restore's work in progress, and so marks a cluster as half restored.
pub const RESTORE_DIR: &str = "/.basalt-restore";

/// How long an acknowledged WAL write lets a region server answer reads, and so how long a new
/// owner waits after fencing it.
pub const READ_LEASE: Duration = Duration::from_millis(750);

/// Only WALs may use this last part of the space that data nodes report for tables.
pub const KEPT_FOR_LOGS: u64 = 16 << 20;

/// The fewest nodes on which a write may be acknowledged, when `staying` data nodes, alive or not,
/// are registered and not being decommissioned.
pub fn fewest_replicas(staying: usize, replication: u32) -> usize {
    if staying > 1 && replication > 1 { 2 } else { 1 }
}

pub fn path_by_id(id: u64) -> String {
    format!("{BY_ID}{id}")
}

/// Names a file or directory as it is in a snapshot, or as it is now if `snapshot` is 0.
pub fn path_by_ids(id: u64, snapshot: u64) -> String {
    if snapshot == 0 { path_by_id(id) } else { format!("{BY_ID}{id}@{snapshot}") }
}

pub fn log_dir(server: u64) -> String {
    format!("{LOG_DIR}/{server}")
}

pub fn fenced_dir(server: u64) -> String {
    format!("{FENCED_DIR}/{server}")
}

pub fn store_file(id: FileId) -> String {
    format!("{STORE_DIR}/{}-{}", id.epoch, id.number)
}

/// The id of the store file with this name in [`STORE_DIR`].
pub fn parse_store_file(name: &str) -> Option<FileId> {
    let (epoch, number) = name.split_once('-')?;
    Some(FileId { epoch: epoch.parse().ok()?, number: number.parse().ok()? })
}

/// How long deleted blocks take to show as free space on the data nodes.
pub const ROOM_DELAY: Duration = Duration::from_secs(4);

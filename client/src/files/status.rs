//! What the name node knows about a file, a directory or a tree.

use std::time::{Duration, SystemTime};

use basalt_proto::layout::path_by_ids;
use basalt_proto::namenode;

/// A file or directory as it was at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct FileStatus {
    path: String,
    record: namenode::FileStatus,
}

impl FileStatus {
    /// The status of `path`, which the name node has accepted.
    #[doc(hidden)]
    pub fn of(path: &str, record: namenode::FileStatus) -> Self {
        Self { path: tidy([path]), record }
    }

    /// The status of an entry of `directory`.
    pub(super) fn inside(directory: &str, record: namenode::FileStatus) -> Self {
        Self { path: tidy([directory, &record.name]), record }
    }

    /// The record as the name node sent it.
    #[doc(hidden)]
    pub fn into_record(self) -> namenode::FileStatus {
        self.record
    }

    /// The absolute path, without repeated or trailing slashes.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The last part of the path, which is empty for the root.
    pub fn name(&self) -> &str {
        self.path.rsplit_once('/').map_or("", |(_, name)| name)
    }

    /// A number that follows the file through renames and is never given to another.
    pub fn id(&self) -> u64 {
        self.record.id
    }

    /// The length in bytes, and 0 for a directory. While a file [is open](Self::is_open), this
    /// may lag; a reader sees everything that was flushed.
    #[allow(clippy::len_without_is_empty, reason = "a directory with entries has length 0 too")]
    pub fn len(&self) -> u64 {
        self.record.length
    }

    /// Whether this is a directory.
    pub fn is_dir(&self) -> bool {
        self.record.is_directory
    }

    /// Whether this is a file.
    pub fn is_file(&self) -> bool {
        !self.record.is_directory && self.record.link.is_empty()
    }

    /// Where it points, if this is a symbolic link.
    pub fn link_target(&self) -> Option<&str> {
        Some(&*self.record.link).filter(|target| !target.is_empty())
    }

    /// A number that grows whenever the file is closed, truncated, concatenated or rewritten. With
    /// the id and the length, it tells whether a file's bytes are those that were seen before.
    pub fn version(&self) -> u64 {
        self.record.version
    }

    /// Whether this is a file that a writer has yet to close.
    pub fn is_open(&self) -> bool {
        self.record.is_open
    }

    /// How many replicas the file asks for, and 0 for a directory.
    pub fn replication(&self) -> u32 {
        self.record.replication
    }

    /// The most bytes in one of the file's blocks, and 0 for a directory.
    pub fn block_size(&self) -> u64 {
        self.record.block_size
    }

    /// When the file was closed (or created, while it is open), or when the directory last gained
    /// or lost an entry, unless a time has been [set](crate::FileSystem::set_times) since.
    pub fn modified(&self) -> SystemTime {
        time_of(self.record.modified_ms)
    }

    /// When its contents, attributes or name last changed. It cannot be set.
    pub fn changed(&self) -> SystemTime {
        time_of(self.record.changed_ms)
    }

    /// The recorded access time. Reading does not change it.
    pub fn accessed(&self) -> SystemTime {
        time_of(self.record.accessed_ms)
    }

    /// The user who owns it: at first, the one who made it.
    pub fn owner(&self) -> &str {
        &self.record.owner
    }

    /// Its group: at first, that of the directory in which it was made.
    pub fn group(&self) -> &str {
        &self.record.group
    }

    /// The Unix permission bits and the sticky bit. With an ACL, the group's bits are its mask.
    pub fn mode(&self) -> u32 {
        self.record.mode
    }

    /// Whether it has an [ACL](crate::FileSystem::acl) that says more than its mode.
    pub fn has_acl(&self) -> bool {
        self.record.has_acl
    }

    /// The number of entries in a directory, and 0 for a file.
    pub fn entries(&self) -> u64 {
        self.record.entries
    }

    /// The [id](crate::DirectorySnapshot::id) of the snapshot in which it was seen, if any.
    pub fn snapshot(&self) -> Option<u64> {
        Some(self.record.snapshot).filter(|&id| id != 0)
    }

    /// Whether this is a directory that allows snapshots, or has some.
    pub fn is_snapshottable(&self) -> bool {
        self.record.is_snapshottable
    }

    /// A path that leads to this file or directory after any rename.
    #[doc(hidden)]
    pub fn path_by_id(&self) -> String {
        path_by_ids(self.record.id, self.record.snapshot)
    }
}

/// One page of a listing.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Listing {
    /// The entries, in byte order of their names.
    pub entries: Vec<FileStatus>,
    /// Whether further entries follow the last.
    pub more: bool,
    /// Whether the path is a file, which is then the only entry.
    pub is_file: bool,
}

impl Listing {
    pub(super) fn of(path: &str, page: namenode::Listing) -> Self {
        let namenode::Listing { entries, more, is_file } = page;
        let status = if is_file { FileStatus::of } else { FileStatus::inside };
        Self {
            entries: entries.into_iter().map(|entry| status(path, entry)).collect(),
            more,
            is_file,
        }
    }

    /// The name after which the next page starts, if there is one.
    pub fn resume_after(&self) -> Option<&str> {
        self.entries.last().filter(|_| self.more).map(FileStatus::name)
    }
}

/// Totals for a file, or for a directory and everything under it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The number of files.
    pub files: u64,
    /// The number of directories, the top one included.
    pub directories: u64,
    /// The sum of the files' lengths.
    pub length: u64,
    /// The sum of each file's length times the replicas that it asks for. A block that is being
    /// written counts as a full one.
    pub replicated_length: u64,
    /// The most that `files` and `directories` may add up to, if the top directory has a quota.
    pub name_quota: Option<u64>,
    /// The most that `replicated_length` and `snapshot_space` may add up to, if the top directory
    /// has a quota.
    pub space_quota: Option<u64>,
    /// The bytes that snapshots in the tree hold, and that its files no longer have.
    pub snapshot_length: u64,
    /// The same, counting each replica.
    pub snapshot_space: u64,
}

impl Summary {
    pub(super) fn of(totals: namenode::Summary) -> Self {
        Self {
            files: totals.files,
            directories: totals.directories,
            length: totals.length,
            replicated_length: totals.replicated_length,
            name_quota: totals.name_quota,
            space_quota: totals.space_quota,
            snapshot_length: totals.snapshot_length,
            snapshot_space: totals.snapshot_space,
        }
    }
}

pub(crate) fn time_of(ms: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(ms.try_into().unwrap_or(0))
}

pub(super) fn tidy<const N: usize>(parts: [&str; N]) -> String {
    let names = parts.iter().flat_map(|part| part.split('/')).filter(|name| !name.is_empty());
    let path: String = names.flat_map(|name| ["/", name]).collect();
    if path.is_empty() { "/".to_owned() } else { path }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_lose_their_spare_slashes() {
        let record = namenode::FileStatus { name: "c".into(), ..Default::default() };
        let entry = FileStatus::inside("//a//b/", record);
        assert_eq!((entry.path(), entry.name()), ("/a/b/c", "c"));
        let root = FileStatus::of("//", Default::default());
        assert_eq!((root.path(), root.name()), ("/", ""));
    }
}

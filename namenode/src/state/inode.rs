//! Making and describing inodes.

use basalt_proto::block::Block;
use basalt_proto::layout::{SYSTEM_DIR, SYSTEM_PRINCIPAL};
use basalt_proto::namenode::FileStatus;

use crate::records::inode::Kind;
use crate::records::{BlockRecord, Directory, File, Inode, PathExtent, Totals};

pub const ROOT: u64 = 1;
/// The inode of [`SYSTEM_DIR`], which is no entry of [`ROOT`].
pub const SYSTEM_ROOT: u64 = 2;

const ROOT_GROUP: &str = "supergroup";
const ROOT_MODE: u32 = 0o755;

impl Inode {
    /// An inode that is not linked yet, and so has no group or mode.
    pub fn new(id: u64, kind: Kind, owner: &str, now_ms: i64) -> Self {
        Self {
            id,
            owner: owner.to_owned(),
            modified_ms: now_ms,
            changed_ms: now_ms,
            accessed_ms: if matches!(kind, Kind::File(_)) { now_ms } else { 0 },
            kind: Some(kind),
            ..Self::default()
        }
    }

    /// A root as it is before anything changes it, so that no step has to format a namespace.
    pub(super) fn implied_root(id: u64) -> Option<Self> {
        let name = match id {
            ROOT => "",
            SYSTEM_ROOT => SYSTEM_DIR.trim_start_matches('/'),
            _ => return None,
        };
        let root = Self::new(id, Kind::Directory(Directory::default()), SYSTEM_PRINCIPAL, 0);
        Some(Self { name: name.to_owned(), group: ROOT_GROUP.to_owned(), mode: ROOT_MODE, ..root })
    }

    /// Notes that its bytes or entries have changed.
    pub fn modify(&mut self, now_ms: i64) {
        (self.modified_ms, self.changed_ms) = (now_ms, now_ms);
    }

    pub fn file(&self) -> Option<&File> {
        if let Some(Kind::File(file)) = &self.kind { Some(file) } else { None }
    }

    pub fn directory(&self) -> Option<&Directory> {
        if let Some(Kind::Directory(directory)) = &self.kind { Some(directory) } else { None }
    }

    pub fn directory_mut(&mut self) -> Option<&mut Directory> {
        if let Some(Kind::Directory(directory)) = &mut self.kind { Some(directory) } else { None }
    }

    pub fn is_directory(&self) -> bool {
        self.directory().is_some()
    }

    pub fn entries(&self) -> u64 {
        self.directory().map_or(0, |directory| directory.entries)
    }

    pub fn has_entries(&self) -> bool {
        self.entries() > 0
    }

    /// The totals of this inode and everything below it.
    pub fn totals(&self) -> Totals {
        match self.file() {
            Some(file) => file.totals(),
            None => {
                let below = self.directory().and_then(|directory| directory.below);
                below.unwrap_or_default().plus(Totals { directories: 1, ..Totals::default() })
            }
        }
    }

    /// A bound on the paths below this inode.
    pub fn reach(&self) -> PathExtent {
        self.directory().and_then(|directory| directory.reach).unwrap_or_default()
    }

    pub fn into_status(self) -> FileStatus {
        let file = self.file().copied().unwrap_or_default();
        FileStatus {
            id: self.id,
            is_directory: self.is_directory(),
            entries: self.entries(),
            has_acl: !self.acl.is_empty(),
            name: self.name,
            length: file.committed_length.unwrap_or(file.totals().length),
            replication: file.replication,
            block_size: file.block_size,
            modified_ms: self.modified_ms,
            accessed_ms: self.accessed_ms,
            owner: self.owner,
            group: self.group,
            mode: self.mode,
            is_open: file.open,
            link: self.link,
            changed_ms: self.changed_ms,
            version: file.version,
            rewrites: file.rewrites,
            cuts: file.cuts,
            ..FileStatus::default()
        }
    }
}

impl File {
    pub fn totals(&self) -> Totals {
        let reserved = self.length + self.open_length.map_or(0, |_| self.block_size);
        let reserved = reserved.max(self.reserved.unwrap_or(0));
        Totals {
            files: 1,
            directories: 0,
            length: self.length + self.open_length.unwrap_or(0),
            space: reserved.wrapping_mul(self.replication.into()),
        }
    }
}

/// The arithmetic wraps, so that deleting a file undoes even an absurd length that a writer
/// claimed.
impl Totals {
    pub fn names(self) -> u64 {
        self.files + self.directories
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::wrapping_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::wrapping_sub)
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            files: with(self.files, other.files),
            directories: with(self.directories, other.directories),
            length: with(self.length, other.length),
            space: with(self.space, other.space),
        }
    }
}

impl BlockRecord {
    /// The block with this record and `id`, unless it is open.
    pub fn finished(&self, id: i64) -> Option<Block> {
        (self.replication > 0).then_some(Block {
            id,
            gen_stamp: self.gen_stamp,
            length: self.length,
        })
    }
}

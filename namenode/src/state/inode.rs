//! Making and describing inodes.

use basalt_proto::block::Block;
use basalt_proto::layout::{SYSTEM_DIR, SYSTEM_PRINCIPAL};
use basalt_proto::namenode::FileStatus;

use crate::records::inode::Kind;
use crate::records::{BlockRecord, Directory, Entry, Extent, File, Inode, PathExtent, Totals};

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

    pub fn is_snapshottable(&self) -> bool {
        self.directory().is_some_and(|directory| directory.is_snapshottable)
    }

    /// The entry that holds this inode.
    pub fn to_entry(&self) -> Entry {
        let attributes = Self {
            id: 0,
            parent: 0,
            name: String::new(),
            is_in_entry: false,
            born: 0,
            owner: self.owner.clone(),
            group: self.group.clone(),
            acl: self.acl.clone(),
            link: self.link.clone(),
            former: self.former.clone(),
            ..*self
        };
        let (inode, is_directory) = (self.id, self.is_directory());
        Entry { inode, is_directory, attributes: Some(attributes), born: 0 }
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
            is_snapshottable: self.is_snapshottable() && self.snapshot == 0,
            name: self.name,
            length: file.visible_length(),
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
            snapshot: self.snapshot,
            was_open: file.was_open,
        }
    }
}

impl Entry {
    /// The inode, if the entry holds it.
    pub fn into_inode(self, parent: u64, name: &str) -> Option<Inode> {
        let (id, born) = (self.inode, self.born);
        Some(Inode { id, parent, name: name.into(), born, is_in_entry: true, ..self.attributes? })
    }
}

impl Extent {
    pub fn whole(Block { id, gen_stamp, length }: Block) -> Self {
        Self { id, gen_stamp, block_length: length, taken: None }
    }

    /// How many bytes of the file it holds.
    pub fn length(&self) -> u64 {
        self.taken.unwrap_or(self.block_length)
    }

    /// The block as its replicas are.
    pub fn block(&self) -> Block {
        Block { id: self.id, gen_stamp: self.gen_stamp, length: self.block_length }
    }

    /// The block as the file's clients see it.
    pub fn visible(&self) -> Block {
        Block { length: self.length(), ..self.block() }
    }
}

impl File {
    /// The length that readers are told.
    pub fn visible_length(&self) -> u64 {
        self.committed_length.unwrap_or(self.totals().length)
    }

    pub fn totals(&self) -> Totals {
        let reserved = self.length + self.open_length.map_or(0, |_| self.block_size);
        let reserved = reserved.max(self.reserved.unwrap_or(0)).wrapping_add(self.slack);
        Totals {
            files: 1,
            length: self.length + self.open_length.unwrap_or(0),
            space: reserved.wrapping_mul(self.replication.into()),
            ..Totals::default()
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
            snapshots: with(self.snapshots, other.snapshots),
            snapshot_length: with(self.snapshot_length, other.snapshot_length),
            snapshot_space: with(self.snapshot_space, other.snapshot_space),
        }
    }
}

impl BlockRecord {
    /// Whether more than one extent or snapshot has the block, or any beside its writer.
    pub fn is_shared(&self) -> bool {
        let writers = u64::from(self.replication == 0);
        writers + self.owners.iter().map(|owners| owners.count).sum::<u64>() > 1
    }

    /// The block with this record and `id`, unless it is open.
    pub fn finished(&self, id: i64) -> Option<Block> {
        (self.replication > 0).then_some(Block {
            id,
            gen_stamp: self.gen_stamp,
            length: self.length,
        })
    }
}

//! Making and describing inodes.

use basalt_proto::layout::{SYSTEM_DIR, SYSTEM_PRINCIPAL};
use basalt_proto::namenode::FileStatus;

use crate::records::inode::Kind;
use crate::records::{Directory, File, Inode, Reach};

pub const ROOT: u64 = 1;
/// The inode of [`SYSTEM_DIR`], which is no entry of [`ROOT`].
pub const SYSTEM_ROOT: u64 = 2;

const ROOT_GROUP: &str = "supergroup";
const DIRECTORY_MODE: u32 = 0o755;
const FILE_MODE: u32 = 0o644;

impl Inode {
    /// An inode that is not linked yet.
    pub fn new(id: u64, kind: Kind, owner: &str, now_ms: i64) -> Self {
        Self {
            id,
            owner: owner.to_owned(),
            mode: if matches!(kind, Kind::File(_)) { FILE_MODE } else { DIRECTORY_MODE },
            modified_ms: now_ms,
            accessed_ms: now_ms,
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
        Some(Self { name: name.to_owned(), group: ROOT_GROUP.to_owned(), ..root })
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

    pub fn has_entries(&self) -> bool {
        self.directory().is_some_and(|directory| directory.entries > 0)
    }

    /// A bound on the paths below this inode.
    pub fn reach(&self) -> Reach {
        self.directory().and_then(|directory| directory.reach).unwrap_or_default()
    }

    pub fn into_status(self) -> FileStatus {
        let file = self.file().copied().unwrap_or_default();
        FileStatus {
            id: self.id,
            is_directory: self.is_directory(),
            name: self.name,
            length: file.length,
            replication: file.replication,
            block_size: file.block_size,
            modified_ms: self.modified_ms,
            accessed_ms: self.accessed_ms,
            owner: self.owner,
            group: self.group,
            mode: self.mode,
            is_open: file.open,
            ..FileStatus::default()
        }
    }
}

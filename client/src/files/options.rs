//! The choices in making a file, making a directory and renaming.

use basalt_proto::namenode::{Create, MakeDirectory, Rename};
use basalt_proto::{Result, bail};

use super::access::check_mode;
#[cfg(doc)]
use crate::FileSystem;

const DEFAULT_UMASK: u32 = 0o022;

/// How [`FileSystem::create_with`] makes a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct CreateOptions {
    overwrite: bool,
    parents: bool,
    pub(super) atomic: bool,
    replication: Option<u32>,
    block_size: Option<u64>,
    pub(super) recovers: bool,
    mode: NewMode,
    kept_rights: Option<u32>,
}

impl Default for CreateOptions {
    fn default() -> Self {
        Self {
            overwrite: false,
            parents: true,
            atomic: false,
            replication: None,
            block_size: None,
            recovers: true,
            mode: NewMode::default(),
            kept_rights: None,
        }
    }
}

impl CreateOptions {
    /// The defaults: no overwriting, parents are created, the file is visible at once, and it has
    /// the cluster's replication and block size.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to replace a file that has the path, even an open one. Unless a [mode](Self::mode) is
    /// given, the new file takes that one's owner, group, mode and ACL.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Whether to make missing parent directories.
    pub fn parents(self, parents: bool) -> Self {
        Self { parents, ..self }
    }

    /// Whether the file gets its name only when it is closed. Until then the namespace is
    /// untouched, and if the writer dies nothing is left.
    pub fn atomic(self, atomic: bool) -> Self {
        Self { atomic, ..self }
    }

    /// How many replicas of each block to keep, from 1 to 512.
    pub fn replication(self, replication: u32) -> Self {
        Self { replication: Some(replication), ..self }
    }

    /// The most bytes in a block: a multiple of 512, up to 16 GiB.
    pub fn block_size(self, bytes: u64) -> Self {
        Self { block_size: Some(bytes), ..self }
    }

    /// The permission bits. Unless set, they are `0o666` with a umask of `0o022`.
    pub fn mode(self, bits: u32) -> Self {
        Self { mode: NewMode { bits: Some(bits), ..self.mode }, ..self }
    }

    /// Bits to clear from the mode, except in a directory that has a default ACL.
    pub fn umask(self, bits: u32) -> Self {
        Self { mode: NewMode { umask: Some(bits), ..self.mode }, ..self }
    }

    /// Makes the new file inherit the owner, group, ACL and these mode bits of a file that it
    /// replaces.
    #[doc(hidden)]
    pub fn keeping_rights(self, bits: u32) -> Self {
        Self { kept_rights: Some(bits), ..self }
    }

    /// Has the writer fail when its pipeline breaks, for a caller that would rather start another file.
    #[doc(hidden)]
    pub fn without_pipeline_recovery(self) -> Self {
        Self { recovers: false, ..self }
    }

    pub(super) fn request(self, path: &str, holder: &str) -> Result<Create> {
        let Self { overwrite, parents, atomic, replication, block_size, mode, .. } = self;
        if replication == Some(0) || block_size == Some(0) {
            bail!(InvalidArgument, "{path}: neither replication nor block size may be 0");
        }
        let keeps_rights = self.kept_rights.or(mode.bits.is_none().then_some(0o777));
        let parents_umask = mode.umask.unwrap_or(DEFAULT_UMASK);
        let (mode, unmasked_mode) = mode.masked_and_unmasked(0o666)?;
        Ok(Create {
            keeps_rights: keeps_rights.filter(|_| overwrite),
            parents_umask,
            must_exist: false,
            rewrites: None,
            path: path.into(),
            holder: holder.into(),
            overwrite,
            parents,
            atomic,
            replication: replication.unwrap_or(0),
            block_size: block_size.unwrap_or(0),
            mode,
            unmasked_mode,
        })
    }
}

/// How [`FileSystem::mkdir_with`] makes a directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct MkdirOptions {
    parents: bool,
    mode: NewMode,
}

impl MkdirOptions {
    /// The parent must exist, and the directory must not.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to make missing parents, and accept a directory that exists.
    pub fn parents(self, parents: bool) -> Self {
        Self { parents, ..self }
    }

    /// The permission bits. Unless set, they are `0o777` with a umask of `0o022`.
    pub fn mode(self, bits: u32) -> Self {
        Self { mode: NewMode { bits: Some(bits), ..self.mode }, ..self }
    }

    /// Bits to clear from the mode, except in a directory that has a default ACL.
    pub fn umask(self, bits: u32) -> Self {
        Self { mode: NewMode { umask: Some(bits), ..self.mode }, ..self }
    }

    pub(super) fn request(self, path: &str) -> Result<MakeDirectory> {
        let (mode, unmasked_mode) = self.mode.masked_and_unmasked(0o777)?;
        let (parents, parents_umask) = (self.parents, self.mode.umask.unwrap_or(DEFAULT_UMASK));
        Ok(MakeDirectory { path: path.into(), parents, mode, unmasked_mode, parents_umask })
    }
}

/// How [`FileSystem::rename_with`] renames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct RenameOptions {
    overwrite: bool,
    into_directory: bool,
    to_trash: bool,
}

impl RenameOptions {
    /// The new path is exact, and must be free.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether a file may replace a file, and a directory an empty directory.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Whether a target that is a directory receives the source under its own name. A move onto
    /// itself then succeeds and does nothing.
    pub fn move_inside(self, into_directory: bool) -> Self {
        Self { into_directory, ..self }
    }

    /// Whether the move stands for a delete, and so needs permission to delete the whole tree.
    #[doc(hidden)]
    pub fn trashing(self, to_trash: bool) -> Self {
        Self { to_trash, ..self }
    }

    pub(super) fn request(self, from: &str, to: &str) -> Rename {
        let Self { overwrite, into_directory, to_trash } = self;
        Rename {
            from: from.into(),
            to: to.into(),
            overwrite,
            into_directory,
            to_trash,
            ..Rename::default()
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct NewMode {
    bits: Option<u32>,
    umask: Option<u32>,
}

impl NewMode {
    fn masked_and_unmasked(self, usual: u32) -> Result<(Option<u32>, Option<u32>)> {
        let (bits, umask) = self.bits.map_or((usual, DEFAULT_UMASK), |bits| (bits, 0));
        let masked = check_mode(bits)? & !check_mode(self.umask.unwrap_or(umask))?;
        Ok((Some(masked), Some(bits)))
    }
}

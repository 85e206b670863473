//! Permission checks. The rules are HDFS's, which are POSIX's without set-id bits.

pub mod acl;
mod subtree_check;
mod users;

use basalt_proto::layout::{SYSTEM_DIR, SYSTEM_PRINCIPAL};
use basalt_proto::namenode::AclKind;
use basalt_proto::{Result, bail};
pub use subtree_check::{Purpose, SubtreeCheck};
pub use users::Users;

use crate::commands::Caller;
use crate::path::Path;
use crate::records::{Inode, OpenFile};
use crate::state::Walk;

pub const READ: u32 = 4;
pub const WRITE: u32 = 2;
pub const EXECUTE: u32 = 1;
pub const ALL: u32 = READ | WRITE | EXECUTE;
/// In a sticky directory, only an entry's owner or the directory's owner may remove the entry.
pub const STICKY: u32 = 0o1000;

impl Caller {
    pub fn system() -> Self {
        Self { name: SYSTEM_PRINCIPAL.to_owned(), is_superuser: true, ..Self::default() }
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|mine| mine == group)
    }

    fn may(&self, wanted: u32, inode: &Inode) -> bool {
        let grants = |bits: u32| bits & wanted == wanted;
        if self.is_superuser {
            return true;
        }
        if self.name == inode.owner {
            return self.overrides_modes || grants(inode.mode >> 6);
        }
        let (group_bits, other_bits) = (inode.mode >> 3, inode.mode);
        let mut entries = inode.acl.iter().filter(|entry| !entry.is_default).peekable();
        if entries.peek().is_none() {
            return grants(if self.is_in(&inode.group) { group_bits } else { other_bits });
        }
        // Users come before groups, and the group bits are the mask.
        let mut in_a_group = false;
        for entry in entries {
            let granted = grants(entry.access & group_bits);
            let group = if entry.name.is_empty() { &inode.group } else { &entry.name };
            match entry.kind() {
                AclKind::User if entry.name == self.name => return granted,
                AclKind::Group if self.is_in(group) && granted => return true,
                AclKind::Group if self.is_in(group) => in_a_group = true,
                _ => {}
            }
        }
        !in_a_group && grants(other_bits)
    }

    pub fn require(&self, wanted: u32, inode: &Inode, path: impl FnOnce() -> Path) -> Result<()> {
        if !self.may(wanted, inode) {
            let rights = [(READ, "read"), (WRITE, "write"), (EXECUTE, "execute")];
            let rights: Vec<_> =
                rights.iter().filter(|(bit, _)| wanted & bit != 0).map(|r| r.1).collect();
            let (user, rights, path) = (&self.name, rights.join(" and "), path());
            let Inode { owner, group, mode, .. } = inode;
            bail!(
                PermissionDenied,
                "permission denied: {user:?} has no {rights} access to {path} \
                 (owner {owner:?}, group {group:?}, mode {mode:o})"
            );
        }
        Ok(())
    }

    /// Requires search permission on each ancestor, for a walk that was made without that check.
    pub fn require_to_reach(&self, walk: &Walk) -> Result<()> {
        let mut levels = walk.ancestors.iter().enumerate();
        levels.try_for_each(|(level, ancestor)| {
            self.require(EXECUTE, ancestor, || walk.path_of(level))
        })
    }

    /// Whether the caller holds the file's lease. The user must match too, because other systems'
    /// clients choose holder names that can be guessed.
    pub fn holds(&self, open: &OpenFile, holder: &str) -> bool {
        open.holder == holder
            && (open.user == self.name || open.user.is_empty() || self.is_superuser)
    }

    /// Requires `wanted` on the walk's target. Passes if the target is missing.
    pub fn require_on(&self, wanted: u32, walk: &Walk) -> Result<()> {
        walk.target.iter().try_for_each(|inode| self.require(wanted, inode, || walk.path.clone()))
    }

    /// Requires permission to create the target, or its missing parents.
    pub fn require_to_link(&self, walk: &Walk) -> Result<()> {
        let path = || walk.path_of(walk.ancestors.len() - 1);
        walk.ancestors.last().map_or(Ok(()), |nearest| self.require(WRITE, nearest, path))
    }

    /// Requires permission to remove the target from its directory. Passes if that is missing.
    pub fn require_to_unlink(&self, walk: &Walk) -> Result<()> {
        if let Some((parent, inode)) = walk.ancestors.last().zip(walk.target.as_ref())
            && self.is_kept_to_own_entries(parent)
        {
            self.require_own_entry(inode, || walk.path.clone())?;
        }
        if walk.missing == 0 { self.require_to_link(walk) } else { Ok(()) }
    }

    fn is_kept_to_own_entries(&self, directory: &Inode) -> bool {
        directory.mode & STICKY != 0 && !self.owns(directory)
    }

    fn require_own_entry(&self, inode: &Inode, path: impl FnOnce() -> Path) -> Result<()> {
        if !self.owns(inode) {
            let (user, path) = (&self.name, path());
            bail!(
                PermissionDenied,
                "permission denied: {user:?} does not own {path}, and its directory is sticky"
            );
        }
        Ok(())
    }

    fn owns(&self, inode: &Inode) -> bool {
        self.is_superuser || self.name == inode.owner
    }

    pub fn require_owner(&self, walk: &Walk) -> Result<()> {
        if !self.owns(walk.existing()?) {
            bail!(
                PermissionDenied,
                "permission denied: {:?} does not own {}",
                self.name,
                walk.path
            );
        }
        Ok(())
    }

    pub fn require_superuser(&self, action: &str) -> Result<()> {
        if !self.is_superuser {
            bail!(
                PermissionDenied,
                "permission denied: only a superuser may {action}, and {:?} is none",
                self.name
            );
        }
        Ok(())
    }

    /// Not even a superuser may change Basalt's own files.
    pub fn require_outside_system(&self, is_system: bool) -> Result<()> {
        if is_system && self.name != SYSTEM_PRINCIPAL {
            bail!(PermissionDenied, "only Basalt itself may change {SYSTEM_DIR}");
        }
        Ok(())
    }

    pub fn may_use_xattr(&self, name: &str) -> bool {
        name.starts_with("user.") || (name.starts_with("trusted.") && self.is_superuser)
    }
}

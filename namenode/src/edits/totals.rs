//! Every directory's totals, and the quotas on them.
//!
//! Each edit updates the directories above what it changes. So counting a tree, moving it or giving
//! it a quota costs the same at any size.

use basalt_proto::{Result, bail};

use super::Change;
use crate::records::inode::Kind;
use crate::records::{File, Inode, Totals};
use crate::state::Walk;

/// A change in quota usage, from `before` to `after`.
#[derive(Clone, Copy)]
pub struct UsageDelta {
    pub before: Totals,
    pub after: Totals,
}

impl UsageDelta {
    pub fn adding(after: Totals) -> Self {
        Self { before: Totals::default(), after }
    }

    pub fn removing(before: Totals) -> Self {
        Self { before, after: Totals::default() }
    }

    /// Refuses growth past a quota on the walk's ancestors, from `level` down.
    pub fn check(self, walk: &Walk, level: usize) -> Result<()> {
        self.check_with(walk, level, |_| self.before)
    }

    /// Like `check`, for new bytes that replace old ones, whose space a snapshot may keep.
    pub fn check_replacing(self, walk: &Walk) -> Result<()> {
        self.check_with(walk, 0, |ancestor| match ancestor.totals().snapshots {
            0 => self.before,
            _ => Totals { space: 0, ..self.before },
        })
    }

    fn check_with(self, walk: &Walk, level: usize, freed: impl Fn(&Inode) -> Totals) -> Result<()> {
        for (level, ancestor) in walk.ancestors.iter().enumerate().skip(level).rev() {
            let Some(directory) = ancestor.directory() else { continue };
            let (before, after) = (freed(ancestor), self.after);
            let total = ancestor.totals().minus(before).plus(after);
            let (names, space) = (total.names(), total.space.wrapping_add(total.snapshot_space));
            if let Some(quota) = directory.name_quota
                && after.names() > before.names()
                && names > quota
            {
                let path = walk.path_of(level);
                bail!(
                    NameQuotaExceeded,
                    "{path} has a quota of {quota} files and directories, and this would make {names}"
                );
            }
            if let Some(quota) = directory.space_quota
                && after.space > before.space
                && space > quota
            {
                let path = walk.path_of(level);
                let held = if total.snapshot_space > 0 { ", what snapshots hold" } else { "" };
                bail!(
                    SpaceQuotaExceeded,
                    "{path} has a quota of {quota} bytes, and this would make {space}, \
                     counting each replica{held}, and an open block as full"
                );
            }
        }
        Ok(())
    }

    pub fn count_in(self, ancestor: &mut Inode) {
        if let Some(directory) = ancestor.directory_mut() {
            let below = directory.below.get_or_insert_default();
            *below = below.minus(self.before).plus(self.after);
        }
    }

    pub fn store(self, change: &mut Change, ancestors: &mut [Inode]) -> Result<()> {
        ancestors.iter_mut().try_for_each(|ancestor| {
            self.count_in(ancestor);
            change.put_inode(ancestor)
        })
    }
}

/// Stores a changed file, and updates its ancestors' totals.
pub fn store_file(
    change: &mut Change,
    ancestors: &mut [Inode],
    inode: &mut Inode,
    file: File,
) -> Result<()> {
    let shift = UsageDelta { before: inode.totals(), after: file.totals() };
    if shift.before != shift.after {
        shift.store(change, ancestors)?;
    }
    inode.kind = Some(Kind::File(file));
    change.put_inode(inode)
}

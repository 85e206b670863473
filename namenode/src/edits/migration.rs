//! Brings a namespace of format 1 to format 2, by moving each inode into its entry.
//!
//! Both forms can be read and changed, so the namespace serves throughout. Each step is an edit,
//! which makes it the same on every member, and lets a new leader go on from where the last stopped.

use basalt_proto::Result;

use super::{Change, links};
use crate::commands::Migrate;
use crate::records::{Inode, Superblock};
use crate::state::{FORMAT, SYSTEM_ROOT, keys};

/// Starts the migration, unless it has been started.
pub fn upgrade(counters: &mut Superblock) {
    if counters.version < FORMAT {
        counters.version = FORMAT;
        counters.first_unmigrated = SYSTEM_ROOT + 1;
        counters.end_of_unmigrated = counters.next_inode;
    }
}

pub fn migrate(change: &mut Change, op: Migrate) -> Result<()> {
    let Superblock { first_unmigrated: first, end_of_unmigrated: end, .. } = change.counters;
    let page = change.read().page::<Inode>(keys::inodes(first..end), op.budget as usize)?;
    if page.len() < op.budget as usize {
        change.counters.first_unmigrated = end;
    } else if let Some((last, _)) = page.last() {
        change.counters.first_unmigrated = keys::number(last)? + 1;
    }
    for (_, inode) in page.into_iter().filter(|(_, it)| it.kind.is_some() && it.parent != 0) {
        let inode = Inode { is_in_entry: true, born: 0, ..inode };
        change.put_inode(&inode)?;
        links::put_pointer(change, &inode)?;
    }
    Ok(())
}

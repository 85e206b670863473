//! Putting inodes into directories, and taking them out.

use basalt_proto::{Result, bail};

use super::totals::UsageDelta;
use super::{Change, events, reclaim};
use crate::access::{STICKY, acl};
use crate::records::inode::Kind;
use crate::records::{Directory, Entry, Inode, Modes, PathExtent, Totals};
use crate::state::{FORMAT, Walk, keys};

/// An implicitly created parent always gives its owner write and search permission.
const OWNER_MAY_ADD: u32 = 0o300;
const OTHERS_MAY_ADD: u32 = 0o022;

/// Checks path limits and quotas for a new inode of `totals` that replaces the walk's target.
pub fn check_room(walk: &Walk, totals: Totals) -> Result<()> {
    walk.path.check_new()?;
    let before = walk.target.as_ref().map(Inode::totals).unwrap_or_default();
    let after = totals.plus(Totals { directories: walk.missing as u64, ..Totals::default() });
    UsageDelta { before, after }.check_replacing(walk)
}

/// Links a new inode at the walk's path, which must be free, and sets its group, mode and ACL.
/// Missing parents get the new directory's mode or, above a file, the mode of the nearest existing
/// ancestor, less their umask.
pub fn link_new(
    change: &mut Change,
    mut walk: Walk,
    mut inode: Inode,
    modes: Modes,
) -> Result<Inode> {
    let Some(nearest) = walk.ancestors.last() else { bail!(Internal, "a root cannot be made") };
    let mut parent_modes = match inode.is_directory() {
        true => modes,
        false => Modes { masked: nearest.mode, ..Modes::default() },
    };
    let open = parent_modes.masked & !STICKY | OWNER_MAY_ADD;
    parent_modes.masked = open & !modes.parents_umask() | OWNER_MAY_ADD;
    parent_modes.unmasked.get_or_insert(open);
    // Without the sticky bit, anyone who may write in the nearest ancestor could replace the file.
    let is_sticky =
        modes.parents_umask.is_some() && !inode.is_directory() && nearest.mode & STICKY != 0;

    let mut made: Vec<Inode> = Vec::new();
    for name in walk.new_names().take(walk.missing) {
        let mut directory = change.new_inode(Kind::Directory(Directory::default()));
        acl::inherit(&mut directory, made.last().unwrap_or(nearest), parent_modes);
        if is_sticky && directory.mode & OTHERS_MAY_ADD != 0 {
            directory.mode |= STICKY;
        }
        made.push(Inode { name: name.to_owned(), group: nearest.group.clone(), ..directory });
    }
    acl::inherit(&mut inode, made.last().unwrap_or(nearest), modes);
    inode.group.clone_from(&nearest.group);
    walk.ancestors.extend(made);
    for level in walk.ancestors.len() - walk.missing..walk.ancestors.len() {
        change.note(|| events::created(&walk.path_of(level), &walk.ancestors[level]));
    }
    link(change, walk, inode)
}

/// Stores `inode` under the walk's path, which must be free. The last `missing` of its ancestors
/// are linked too.
pub fn link(change: &mut Change, walk: Walk, mut inode: Inode) -> Result<Inode> {
    let Walk { path, mut ancestors, missing, .. } = walk;
    (inode.name, inode.changed_ms) = (path.name().to_owned(), change.now_ms);
    let mut added = inode.totals();
    let mut child = &mut inode;
    for (height, parent) in ancestors.iter_mut().rev().enumerate() {
        if height <= missing {
            child.parent = parent.id;
            add_entry(change, child)?;
            count_entry(change, parent, 1);
        }
        let reach = parent.reach().covering(child.reach().plus(PathExtent::of(&child.name)));
        if let Some(directory) = parent.directory_mut() {
            directory.reach = Some(reach);
        }
        UsageDelta::adding(added).count_in(parent);
        added.directories += u64::from(height < missing);
        child = parent;
    }
    let existing = &ancestors[..ancestors.len() - missing];
    existing.iter().try_for_each(|changed| change.put_inode(changed))?;
    Ok(inode)
}

/// Stores an inode that has just been given its parent and its name.
fn add_entry(change: &mut Change, inode: &mut Inode) -> Result<()> {
    let key = keys::entry(inode.parent, &inode.name);
    inode.linked = change.epoch();
    if change.counters.version < FORMAT {
        let (id, is_directory) = (inode.id, inode.is_directory());
        change.add_versioned(key, &Entry { inode: id, is_directory, ..Entry::default() });
        return change.put_inode(inode);
    }
    (inode.is_in_entry, inode.born) = (true, change.epoch());
    change.add_versioned(key, &inode.to_entry());
    put_pointer(change, inode)
}

/// Records where the entry that holds an inode is.
pub fn put_pointer(change: &mut Change, inode: &Inode) -> Result<()> {
    let pointer = Inode { parent: inode.parent, name: inode.name.clone(), ..Inode::default() };
    change.put_versioned(inode.id, keys::inode(inode.id), &pointer)
}

/// Deletes the walk's target and everything under it.
pub fn remove(change: &mut Change, walk: Walk) -> Result<()> {
    let inode = unlink(change, walk)?;
    reclaim::discard(change, inode)
}

/// Takes the walk's target out of its directory. The caller must link or discard it.
pub fn unlink(change: &mut Change, mut walk: Walk) -> Result<Inode> {
    let (Some(parent), Some(inode)) = (walk.ancestors.last_mut(), walk.target) else {
        bail!(Internal, "{} is not linked", walk.path);
    };
    let inode = remove_entry(change, inode)?;
    count_entry(change, parent, -1);
    UsageDelta::removing(inode.totals()).store(change, &mut walk.ancestors)?;
    Ok(inode)
}

/// Deletes an inode's entry, and leaves its directory's counts as they are.
pub fn remove_entry(change: &mut Change, inode: Inode) -> Result<Inode> {
    let key = keys::entry(inode.parent, &inode.name);
    let inode = change.detach(inode)?;
    change.delete_versioned(inode.id, key)?;
    Ok(inode)
}

fn count_entry(change: &Change, parent: &mut Inode, difference: i64) {
    parent.modify(change.now_ms);
    if let Some(directory) = parent.directory_mut() {
        directory.entries = directory.entries.saturating_add_signed(difference);
        directory.version += u64::from(change.epoch() > 0);
    }
}

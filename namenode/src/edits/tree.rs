//! Edits to the shape of the tree.

use basalt_proto::namenode::FileStatus;
use basalt_proto::{Result, bail, error};

use super::{Change, reclaim};
use crate::commands::{Delete, MakeDirectory, Rename};
use crate::path::Path;
use crate::records::inode::Kind;
use crate::records::{Directory, Entry, Inode, Reach};
use crate::state::{Namespace, Walk, keys};

const CHILDREN_PER_READ: usize = 1024;

pub fn make_directory(change: &mut Change, op: MakeDirectory) -> Result<FileStatus> {
    let path = Path::parse(&op.path)?;
    let walk = change.walk(&path)?;
    match walk.target {
        Some(existing) if existing.is_directory() && op.parents => Ok(existing.into_status()),
        Some(existing) if existing.is_directory() => bail!(AlreadyExists, "{path} already exists"),
        Some(_) => bail!(AlreadyExists, "{path} already exists as a file"),
        None => {
            if !op.parents {
                walk.require_parent()?;
            }
            let directory = change.new_inode(Kind::Directory(Directory::default()));
            link(change, walk, directory).map(Inode::into_status)
        }
    }
}

pub fn delete(change: &mut Change, op: Delete) -> Result<()> {
    let path = Path::parse(&op.path)?;
    let walk = change.walk(&path)?;
    if walk.is_root() {
        bail!(InvalidArgument, "{path} is a root and cannot be deleted");
    }
    if walk.existing()?.has_entries() && !op.recursive {
        bail!(DirectoryNotEmpty, "{path} is a directory that is not empty");
    }
    remove(change, walk)
}

pub fn rename(change: &mut Change, op: Rename) -> Result<()> {
    let (from, to) = (Path::parse(&op.from)?, Path::parse(&op.to)?);
    let source = change.walk(&from)?;
    let moved = source.existing()?;
    if source.is_root() {
        bail!(InvalidArgument, "{from} is a root and cannot be renamed");
    }
    if from == to {
        bail!(AlreadyExists, "cannot rename {from} to itself");
    }
    let target = change.walk(&to)?;
    if to.is_within(&from) {
        bail!(InvalidArgument, "cannot move {from} to {to}, which is inside it");
    }
    target.require_parent()?;
    check_reach(change.read(), moved, to.reach())
        .map_err(|error| error.context(format_args!("cannot move {from} to {to}")))?;

    if let Some(replaced) = &target.target {
        match (moved.is_directory(), replaced.is_directory()) {
            _ if !op.overwrite => bail!(AlreadyExists, "{to} already exists"),
            _ if target.is_root() => {
                bail!(InvalidArgument, "{to} is a root and cannot be replaced")
            }
            (false, true) => bail!(IsADirectory, "{to} is a directory, but {from} is a file"),
            (true, false) => bail!(NotADirectory, "{to} is a file, but {from} is a directory"),
            _ if replaced.has_entries() => {
                bail!(DirectoryNotEmpty, "{to} is a directory that is not empty")
            }
            _ => remove(change, target)?,
        }
    }
    // The two paths may share ancestors, so each step reads them afresh.
    let moved = unlink(change, change.walk(&from)?)?;
    link(change, change.walk(&to)?, moved).map(drop)
}

/// Refuses to put `top` at a path of reach `base` if a path below it would pass the limits. It
/// looks only inside directories whose bound says that one might.
fn check_reach(namespace: Namespace, top: &Inode, base: Reach) -> Result<()> {
    let in_doubt = |inode: &Inode, at: Reach| at.plus(inode.reach()).check().is_err();
    let mut pending = Vec::from_iter(in_doubt(top, base).then(|| (top.id, String::new(), base)));
    while let Some((directory, after, base)) = pending.pop() {
        let children = namespace.children_after(directory, &after, CHILDREN_PER_READ)?;
        if let Some(last) = children.last() {
            pending.push((directory, last.name.clone(), base));
        }
        for child in children {
            let at = base.plus(Reach::of(&child.name));
            at.check()?;
            if in_doubt(&child, at) {
                pending.push((child.id, String::new(), at));
            }
        }
    }
    Ok(())
}

/// Stores `inode` under the walk's path, which must be free, making any missing parents.
pub fn link(change: &mut Change, walk: Walk, mut inode: Inode) -> Result<Inode> {
    let Walk { path, mut ancestors, missing, .. } = walk;
    let unchanged = ancestors.len().saturating_sub(1);
    let attach =
        |change: &mut Change, name: &str, child: &mut Inode, parent: Option<&mut Inode>| {
            let parent =
                parent.ok_or_else(|| error!(Internal, "{path} has no parent to link to"))?;
            if child.group.is_empty() {
                child.group.clone_from(&parent.group);
            }
            (child.parent, child.name) = (parent.id, name.to_owned());
            change.put(keys::entry(parent.id, name), &Entry { inode: child.id });
            count_entry(parent, 1, change.now_ms);
            Result::<()>::Ok(())
        };
    for name in missing {
        let mut directory = change.new_inode(Kind::Directory(Directory::default()));
        attach(change, name, &mut directory, ancestors.last_mut())?;
        ancestors.push(directory);
    }
    attach(change, path.name(), &mut inode, ancestors.last_mut())?;
    change.put_inode(&inode);

    let mut below = inode.reach().plus(Reach::of(&inode.name));
    for (level, ancestor) in ancestors.iter_mut().enumerate().rev() {
        let reach = ancestor.reach().covering(below);
        if level < unchanged && reach == ancestor.reach() {
            break;
        }
        if let Some(directory) = ancestor.directory_mut() {
            directory.reach = Some(reach);
        }
        change.put_inode(ancestor);
        below = reach.plus(Reach::of(&ancestor.name));
    }
    Ok(inode)
}

/// Deletes the walk's target and everything under it.
pub fn remove(change: &mut Change, walk: Walk) -> Result<()> {
    let inode = unlink(change, walk)?;
    reclaim::discard(change, inode)
}

/// Takes the walk's target out of its directory. The caller must link or discard it.
fn unlink(change: &mut Change, mut walk: Walk) -> Result<Inode> {
    let (Some(mut parent), Some(inode)) = (walk.ancestors.pop(), walk.target) else {
        bail!(Internal, "{} is not linked", walk.path);
    };
    change.delete(keys::entry(parent.id, &inode.name));
    count_entry(&mut parent, -1, change.now_ms);
    change.put_inode(&parent);
    Ok(Inode { parent: 0, ..inode })
}

fn count_entry(parent: &mut Inode, difference: i64, now_ms: i64) {
    parent.modified_ms = now_ms;
    if let Some(directory) = parent.directory_mut() {
        directory.entries = directory.entries.saturating_add_signed(difference);
    }
}

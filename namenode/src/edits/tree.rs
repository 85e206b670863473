//! Edits to the shape of the tree.

use basalt_proto::namenode::{Event, EventKind, FileStatus};
use basalt_proto::{Result, bail};

use super::totals::UsageDelta;
use super::{Change, contents, events, links};
use crate::access::{Purpose, SubtreeCheck};
use crate::commands::{Delete, MakeDirectory, MakeLink, Rename};
use crate::records::inode::Kind;
use crate::records::{Directory, File, Inode, Modes, PathExtent};
use crate::state::{Namespace, Walk};

const CHILDREN_PER_READ: usize = 1024;
/// The most entries whose permissions an edit checks itself.
const SURVEY_BUDGET: usize = 256;

pub fn make_directory(change: &mut Change, op: MakeDirectory) -> Result<FileStatus> {
    let walk = change.walk(&op.path)?;
    let path = &walk.path;
    match walk.target {
        Some(existing) if existing.is_directory() && op.parents => Ok(existing.into_status()),
        Some(existing) if existing.is_directory() => bail!(AlreadyExists, "{path} already exists"),
        Some(_) => bail!(AlreadyExists, "{path} already exists as a file"),
        None => {
            change.caller.require_to_link(&walk)?;
            if !op.parents {
                walk.require_parent()?;
            }
            let directory = change.new_inode(Kind::Directory(Directory::default()));
            links::check_room(&walk, directory.totals())?;
            make(change, walk, directory, op.modes.unwrap_or_default())
        }
    }
}

pub fn make_link(change: &mut Change, op: MakeLink) -> Result<FileStatus> {
    let walk = change.walk(&op.path)?;
    if walk.target.is_some() {
        bail!(AlreadyExists, "{} already exists", walk.path);
    }
    change.caller.require_to_link(&walk)?;
    walk.require_parent()?;
    let link = Inode { link: op.target, ..change.new_inode(Kind::File(File::default())) };
    links::check_room(&walk, link.totals())?;
    let modes = Modes { masked: 0o777, ..Modes::default() };
    make(change, walk, link, modes)
}

fn make(change: &mut Change, walk: Walk, inode: Inode, modes: Modes) -> Result<FileStatus> {
    let path = walk.path.clone();
    let inode = links::link_new(change, walk, inode, modes)?;
    change.note(|| events::created(&path, &inode));
    Ok(inode.into_status())
}

pub fn delete(change: &mut Change, op: Delete) -> Result<()> {
    let walk = change.walk(&op.path)?;
    change.caller.require_to_unlink(&walk)?;
    require_file(&walk, op.only_file)?;
    require_throughout(change, &walk, op.surveyed)?;
    if walk.existing()?.has_entries() && !op.recursive {
        bail!(DirectoryNotEmpty, "{} is a directory that is not empty", walk.path);
    }
    if walk.is_root() {
        bail!(InvalidArgument, "{} is a root and cannot be deleted", walk.path);
    }
    require_no_snapshots(&walk, "deleted")?;
    change.note(|| events::of(EventKind::Unlink, &walk.path));
    contents::remove_for(change, walk, op.keeper)
}

fn require_no_snapshots(walk: &Walk, done: &str) -> Result<()> {
    match walk.target.as_ref().map_or(0, |inode| inode.totals().snapshots) {
        0 => Ok(()),
        count => bail!(
            SnapshotConflict,
            "{} cannot be {done} while it or a directory under it has snapshots: there are {count}",
            walk.path
        ),
    }
}

/// Requires the walk's target to be inode `id`, unless `id` is 0.
fn require_file(walk: &Walk, id: u64) -> Result<()> {
    if id != 0 && walk.target.as_ref().is_none_or(|inode| inode.id != id) {
        bail!(Fenced, "{} is no longer the same file", walk.path);
    }
    Ok(())
}

/// Requires permission to delete the whole subtree. `Busy` asks the leader to check a large one
/// first, and to pass its inode as `surveyed`.
fn require_throughout(change: &Change, walk: &Walk, surveyed: u64) -> Result<()> {
    let subtree_check = SubtreeCheck::start(change.caller, Purpose::Delete, walk)?;
    if !subtree_check.advance(change.read(), SURVEY_BUDGET)?.is_done()
        && walk.existing()?.id != surveyed
    {
        bail!(Busy, "the rights throughout {} have yet to be checked", walk.path);
    }
    Ok(())
}

pub fn rename(change: &mut Change, op: Rename) -> Result<()> {
    let (source, mut target) = (change.walk(&op.from)?, change.walk(&op.to)?);
    if op.into_directory && target.target.as_ref().is_some_and(Inode::is_directory) {
        target = change.walk(&String::from(target.path.join(source.path.name())?))?;
    }
    change.caller.require_to_unlink(&source)?;
    if op.to_trash || crate::trash::holds(&target.path) {
        require_throughout(change, &source, op.surveyed)?;
    }
    change.caller.require_to_link(&target)?;
    require_file(&target, op.only_file)?;

    let (from, to, moved) = (&source.path, &target.path, source.existing()?);
    if source.is_root() {
        bail!(InvalidArgument, "{from} is a root and cannot be renamed");
    }
    match from == to {
        true if op.into_directory => return Ok(()),
        true => bail!(AlreadyExists, "cannot rename {from} to itself"),
        false if to.is_within(from) => {
            bail!(InvalidArgument, "cannot move {from} to {to}, which is inside it")
        }
        false => check_replaceable(&source, &target, &op)?,
    }
    target.require_parent()?;
    require_no_snapshots(&source, "renamed")?;
    require_no_snapshots(&target, "replaced")?;
    // HDFS lets a rename replace another's entry in a sticky directory, which defeats the bit.
    if target.target.is_some() {
        change.caller.require_to_unlink(&target)?;
    }
    to.check_new()?;
    check_reach(change.read(), moved, to.reach())
        .map_err(|error| error.context(format_args!("cannot move {from} to {to}")))?;
    let shared = source.ancestors.iter().zip(&target.ancestors).take_while(|(a, b)| a.id == b.id);
    let before = target.target.as_ref().map(Inode::totals).unwrap_or_default();
    UsageDelta { before, after: moved.totals() }.check(&target, shared.count())?;

    change.note(|| Event { target: to.clone().into(), ..events::of(EventKind::Rename, from) });

    // The two paths may share ancestors, so each step reads them afresh.
    let moved = links::unlink(change, source)?;
    if target.target.is_some() {
        contents::remove_for(change, change.walk_again(&target)?, op.keeper)?;
    }
    links::link(change, change.walk_again(&target)?, moved).map(drop)
}

fn check_replaceable(source: &Walk, target: &Walk, op: &Rename) -> Result<()> {
    let (from, to) = (&source.path, &target.path);
    let Some(replaced) = &target.target else { return Ok(()) };
    match (source.existing()?.is_directory(), replaced.is_directory()) {
        _ if op.into_directory && !op.overwrite => bail!(AlreadyExists, "{to} already exists"),
        _ if target.is_root() => bail!(InvalidArgument, "{to} is a root and cannot be replaced"),
        (false, true) => bail!(IsADirectory, "{to} is a directory, but {from} is a file"),
        (true, false) => bail!(NotADirectory, "{to} is a file, but {from} is a directory"),
        _ if !op.overwrite => bail!(AlreadyExists, "{to} already exists"),
        _ if replaced.has_entries() => {
            bail!(DirectoryNotEmpty, "{to} is a directory that is not empty")
        }
        _ => Ok(()),
    }
}

/// Refuses to put `top` at a path of extent `base` if a path below it would exceed the limits. It
/// looks only inside directories whose bound says that one might.
fn check_reach(namespace: Namespace, top: &Inode, base: PathExtent) -> Result<()> {
    let in_doubt = |inode: &Inode, at: PathExtent| at.plus(inode.reach()).check().is_err();
    let mut pending = Vec::from_iter(in_doubt(top, base).then(|| (top.id, String::new(), base)));
    while let Some((directory, after, base)) = pending.pop() {
        let children = namespace.children_after(directory, &after, CHILDREN_PER_READ)?;
        if let Some(last) = children.last() {
            pending.push((directory, last.name.clone(), base));
        }
        for child in children {
            let at = base.plus(PathExtent::of(&child.name));
            at.check()?;
            if in_doubt(&child, at) {
                pending.push((child.id, String::new(), at));
            }
        }
    }
    Ok(())
}

//! What differs between two snapshots of a directory, a page at a time.
//!
//! It walks the earlier tree in name order, and enters only the directories that were rewritten,
//! which every change under them causes. Inode ids tell a rename from a delete and a create.

use std::collections::VecDeque;

use basalt_proto::namenode::{DiffSnapshots, Difference, DifferenceKind, SnapshotDiff};
use basalt_proto::{Result, bail, error};
use prost::Message;

use crate::access::{EXECUTE, READ};
use crate::commands::Caller;
use crate::path::Path;
use crate::records::{DiffCursor, Inode};
use crate::state::{Namespace, Walk};

const NAMES_PER_PAGE: usize = 20_000;
const DIFFERENCES_PER_PAGE: usize = 1000;
const PAGE_BYTES: usize = 256 << 10;
const CHILDREN_PER_READ: usize = 64;
/// Stands for the live directory, which is later than any snapshot.
const NOW: u64 = u64::MAX;

pub fn page(
    live: Namespace,
    caller: &Caller,
    walk: Walk,
    call: &DiffSnapshots,
) -> Result<SnapshotDiff> {
    walk.require_live()?;
    let root = walk.require_directory()?.id;
    if !walk.existing()?.is_snapshottable() {
        bail!(SnapshotConflict, "{} is not a snapshottable directory", walk.path);
    }
    let find =
        |name: &str| (!name.is_empty()).then(|| live.named_snapshot(&walk, name)).transpose();
    let moments = [find(&call.from)?, find(&call.to)?];
    let [from, to] = moments.map(|moment| moment.map_or(NOW, |moment| moment.snapshot));
    let cursor = DiffCursor::decode(&*call.cursor)
        .map_err(|_| error!(InvalidArgument, "the cursor is not one that a diff gave"))?;
    if !cursor.names.is_empty() && (cursor.from, cursor.to) != (from, to) {
        bail!(SnapshotNotFound, "a snapshot of {} was replaced during the diff", walk.path);
    }

    let is_reversed = from > to;
    let [earlier, later] = if is_reversed { [moments[1], moments[0]] } else { moments };
    live.at(earlier, |earlier| {
        live.at(later, |later| {
            let (levels, found, bytes) = Default::default();
            let top = &walk.path;
            let mut diff = Diff { earlier, later, caller, root, top, levels, found, bytes };
            diff.resume(&cursor.names)?;
            diff.advance()?;
            let names = Vec::from_iter(diff.levels.into_iter().map(|level| level.last_name));
            let cursor = Some(DiffCursor { from, to, names }).filter(|it| !it.names.is_empty());
            let mut differences = diff.found;
            differences.iter_mut().filter(|_| is_reversed).for_each(reverse);
            let cursor = cursor.map(|it| it.encode_to_vec()).unwrap_or_default().into();
            Ok(SnapshotDiff { differences, cursor, is_reversed })
        })
    })
}

fn reverse(difference: &mut Difference) {
    match difference.kind() {
        DifferenceKind::Created => difference.set_kind(DifferenceKind::Deleted),
        DifferenceKind::Deleted => difference.set_kind(DifferenceKind::Created),
        DifferenceKind::Renamed => std::mem::swap(&mut difference.path, &mut difference.target),
        DifferenceKind::Modified => {}
    }
}

struct Diff<'a> {
    earlier: Namespace<'a>,
    later: Namespace<'a>,
    caller: &'a Caller,
    root: u64,
    top: &'a Path,
    levels: Vec<Level>,
    found: Vec<Difference>,
    bytes: usize,
}

/// A directory that both trees have, and whose entries are being compared.
struct Level {
    id: u64,
    last_name: String,
    earlier: Children,
    later: Children,
}

/// The entries that have been read ahead.
#[derive(Default)]
struct Children {
    inodes: VecDeque<Inode>,
    is_complete: bool,
}

impl Children {
    fn peek(&mut self, tree: Namespace, directory: u64, after: &str) -> Result<Option<&str>> {
        if self.inodes.is_empty() && !self.is_complete {
            self.inodes = tree.children_after(directory, after, CHILDREN_PER_READ)?.into();
            self.is_complete = self.inodes.len() < CHILDREN_PER_READ;
        }
        Ok(self.inodes.front().map(|inode| &*inode.name))
    }
}

impl Diff<'_> {
    /// Follows the cursor's names from the top, so that a made-up one reveals nothing.
    fn resume(&mut self, names: &[String]) -> Result<()> {
        let tops = (self.earlier.inode(self.root)?, self.later.inode(self.root)?);
        if names.is_empty() {
            self.require_readable(&tops.0, &tops.1)?;
            return self.compare(&tops.0, &tops.1);
        }
        let mut next = Some(tops);
        for name in names {
            // The live directory may have gone since the last page.
            let Some((earlier, later)) = next.take() else { break };
            self.enter(&earlier, &later, name)?;
            if let Some(child) = self.earlier.child(earlier.id, name)?.filter(Inode::is_directory) {
                // Only a directory that was entered has a name after it.
                if self.levels.len() < names.len() {
                    next = self.follow(child.id)?.pop().map(|later| (child, later));
                }
            }
        }
        Ok(())
    }

    fn advance(&mut self) -> Result<()> {
        for _ in 0..NAMES_PER_PAGE {
            let has_room = self.found.len() < DIFFERENCES_PER_PAGE && self.bytes < PAGE_BYTES;
            let Some(level) = self.levels.last_mut().filter(|_| has_room) else { break };
            let next = [
                level.earlier.peek(self.earlier, level.id, &level.last_name)?,
                level.later.peek(self.later, level.id, &level.last_name)?,
            ];
            let Some(name) = next.into_iter().flatten().min().map(str::to_owned) else {
                self.levels.pop();
                continue;
            };
            let [earlier, later] = [&mut level.earlier, &mut level.later]
                .map(|children| children.inodes.pop_front_if(|inode| inode.name == name));
            level.last_name = name;
            match (earlier, later) {
                (Some(earlier), Some(later)) if earlier.id == later.id => {
                    self.compare(&earlier, &later)?;
                }
                (earlier, later) => {
                    later.map_or(Ok(()), |inode| self.arrived(&inode))?;
                    earlier.map_or(Ok(()), |inode| self.left(&inode))?;
                }
            }
        }
        Ok(())
    }

    fn arrived(&mut self, inode: &Inode) -> Result<()> {
        // A rename is reported from its source, unless that lies in a deleted tree, which is not entered.
        let source = self.earlier.descent(self.root, inode.id)?;
        let mut is_renamed = source.is_some();
        for above in source.iter().flatten().rev().skip(1) {
            is_renamed = is_renamed && self.later.descent(self.root, above.id)?.is_some();
        }
        if !is_renamed {
            self.report(DifferenceKind::Created, inode, String::new());
        }
        Ok(())
    }

    fn left(&mut self, inode: &Inode) -> Result<()> {
        let descent = self.follow(inode.id)?;
        let Some(moved) = descent.last() else {
            self.report(DifferenceKind::Deleted, inode, String::new());
            return Ok(());
        };
        let names = Vec::from_iter(descent.iter().map(|inode| &*inode.name));
        self.report(DifferenceKind::Renamed, inode, names.join("/"));
        self.compare(inode, moved)
    }

    /// The way to an inode in the later tree, which is empty if it has gone. The caller must be
    /// able to list every directory on it.
    fn follow(&self, id: u64) -> Result<Vec<Inode>> {
        let descent = self.later.descent(self.root, id)?.unwrap_or_default();
        for depth in 1..descent.len() {
            let names = descent[..depth].iter().map(|inode| &*inode.name);
            let path = || Path::of(self.top.names().chain(names));
            self.caller.require(READ | EXECUTE, &descent[depth - 1], path)?;
        }
        Ok(descent)
    }

    fn compare(&mut self, earlier: &Inode, later: &Inode) -> Result<()> {
        if earlier.born == later.born {
            return Ok(());
        }
        if !is_alike(earlier, later) || self.earlier.xattrs(earlier)? != self.later.xattrs(later)? {
            self.report(DifferenceKind::Modified, earlier, String::new());
        }
        if earlier.is_directory() { self.enter(earlier, later, "") } else { Ok(()) }
    }

    fn require_readable(&self, earlier: &Inode, later: &Inode) -> Result<()> {
        let path = || Path::of(self.top.names().chain(self.names()));
        [earlier, later]
            .into_iter()
            .try_for_each(|it| self.caller.require(READ | EXECUTE, it, path))
    }

    fn enter(&mut self, earlier: &Inode, later: &Inode, last_name: &str) -> Result<()> {
        self.require_readable(earlier, later)?;
        let (id, last_name, (earlier, later)) =
            (earlier.id, last_name.to_owned(), Default::default());
        self.levels.push(Level { id, last_name, earlier, later });
        Ok(())
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.levels.iter().map(|level| &*level.last_name)
    }

    fn report(&mut self, kind: DifferenceKind, inode: &Inode, target: String) {
        let path = Vec::from_iter(self.names()).join("/");
        let parent = self.levels.last().map_or(0, |level| level.id);
        let (kind, is_directory) = (kind.into(), inode.is_directory());
        let difference = Difference { kind, path, target, inode: inode.id, is_directory, parent };
        self.bytes += self.found.push_mut(difference).encoded_len();
    }
}

/// Whether two versions of an inode have the same contents and attributes. Their names may differ.
fn is_alike(one: &Inode, other: &Inode) -> bool {
    let numbers = |it: &Inode| {
        let file = it.file().map(|it| (it.visible_length(), it.version, it.replication));
        let directory = it.directory().map(|it| (it.version, it.name_quota, it.space_quota));
        (it.mode, it.modified_ms, it.accessed_ms, file, directory)
    };
    numbers(one) == numbers(other)
        && (&one.owner, &one.group, &one.acl) == (&other.owner, &other.group, &other.acl)
}

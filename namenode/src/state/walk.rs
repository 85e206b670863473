//! Resolving a path.

use basalt_proto::layout::SNAPSHOTS_DIR;
use basalt_proto::{Error, Result, bail, error};

use super::{Moment, Namespace, ROOT, SYSTEM_ROOT};
use crate::access::EXECUTE;
use crate::commands::Caller;
use crate::path::Path;
use crate::records::inode::Kind;
use crate::records::{Directory, File, Inode};

/// A path and every inode on it, which is what a check of permissions or limits needs.
#[derive(Clone)]
pub struct Walk {
    /// The path by names, even if the caller gave it by inode id.
    pub path: Path,
    /// The directories above the target that exist, from its root down. Empty for a root.
    pub ancestors: Vec<Inode>,
    /// How many directories above the target do not exist.
    pub missing: usize,
    pub target: Option<Inode>,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Live,
    /// The `.snapshot` of this directory, or a name under it that no snapshot has.
    Snapshots(u64),
    Past(Moment),
}

impl Place {
    pub fn moment(self) -> Option<Moment> {
        if let Self::Past(moment) = self { Some(moment) } else { None }
    }
}

impl Namespace<'_> {
    /// Follows `path` as far as it exists. It is an error if it lies under a file, or under a
    /// directory that the caller may not search.
    pub fn walk(self, path: &Path, caller: &Caller) -> Result<Walk> {
        let path = match path.by_id() {
            Some((id, snapshot, rest)) => {
                self.path_to(id, snapshot)?.ok_or_else(|| not_found(path))?.join(rest)?
            }
            None => path.clone(),
        };
        let (root, skipped) = if path.is_system() { (SYSTEM_ROOT, 1) } else { (ROOT, 0) };
        let (mut ancestors, mut target, mut missing) = (Vec::new(), Some(self.inode(root)?), 0);
        let mut place = Place::Live;
        for (depth, name) in path.names().enumerate().skip(skipped) {
            let Some(directory) = target.take() else {
                missing += 1;
                continue;
            };
            if !directory.is_directory() {
                let kind = if directory.link.is_empty() { "file" } else { "symbolic link" };
                bail!(NotADirectory, "{path}: {} is a {kind}, not a directory", path.prefix(depth));
            }
            caller.require(EXECUTE, &directory, || path.prefix(depth))?;
            target = self.step(&directory, name, &mut place)?;
            ancestors.push(directory);
        }
        Ok(Walk { path, ancestors, missing, target, place })
    }

    fn step(self, directory: &Inode, name: &str, place: &mut Place) -> Result<Option<Inode>> {
        match *place {
            Place::Live if directory.is_snapshottable() && name == SNAPSHOTS_DIR => {
                *place = Place::Snapshots(directory.id);
                let entries = self.snapshot_root(directory.id)?.snapshots.into();
                let kind = Some(Kind::Directory(Directory { entries, ..Directory::default() }));
                let name = name.to_owned();
                Ok(Some(Inode { id: 0, name, kind, has_xattrs: false, ..directory.clone() }))
            }
            Place::Snapshots(root) => {
                let Some(moment) = self.find_snapshot(root, name)? else { return Ok(None) };
                *place = Place::Past(moment);
                self.snapshot_top(moment, name).map(Some)
            }
            _ => self.at(place.moment(), |namespace| namespace.child(directory.id, name)),
        }
    }

    /// The path of an inode in a snapshot, or its live one if `snapshot` is 0.
    fn path_to(self, id: u64, snapshot: u64) -> Result<Option<Path>> {
        if snapshot == 0 {
            return Ok(self.walk_to(id)?.map(|walk| walk.path));
        }
        let Some(found) = self.snapshot(snapshot)? else { return Ok(None) };
        let root = found.directory;
        let below = self.at(Some(Moment { root, snapshot }), |past| past.descent(root, id))?;
        Ok(self.walk_to(root)?.zip(below).map(|(top, below)| {
            let names = top.path.names().chain([SNAPSHOTS_DIR, &found.name]);
            Path::of(names.chain(below.iter().map(|inode| &*inode.name)))
        }))
    }

    /// The walk to an inode, with no permission checks, or `None` if the inode has no name.
    pub fn walk_to(self, id: u64) -> Result<Option<Walk>> {
        let Some(inode) = self.find_inode(id)? else { return Ok(None) };
        let Some(ancestors) = self.ancestors(&inode)? else { return Ok(None) };
        let path = Path::of(ancestors.iter().chain([&inode]).map(|inode| &*inode.name));
        Ok(Some(Walk { path, ancestors, missing: 0, target: Some(inode), place: Place::Live }))
    }

    /// The walk that led to a file which has been deleted, but is kept for its readers.
    pub fn walk_to_kept(self, id: u64) -> Result<Option<Walk>> {
        let Some(kept) = self.open_file(id)?.filter(|open| open.is_kept) else { return Ok(None) };
        let (path, target) =
            (Path::parse(&kept.destination.unwrap_or_default().path)?, Some(self.inode(id)?));
        Ok(Some(Walk {
            path,
            ancestors: kept.former_ancestors,
            missing: 0,
            target,
            place: Place::Live,
        }))
    }

    /// The inode's ancestors from the root down, or `None` if it is unlinked or in a deleted tree.
    pub fn ancestors(self, inode: &Inode) -> Result<Option<Vec<Inode>>> {
        let mut ancestors = Vec::new();
        let (mut id, mut parent) = (inode.id, inode.parent);
        while id != ROOT && id != SYSTEM_ROOT {
            let Some(above) = self.find_inode(parent)? else { return Ok(None) };
            (id, parent) = (above.id, above.parent);
            ancestors.push(above);
        }
        ancestors.reverse();
        Ok(Some(ancestors))
    }
}

impl Walk {
    pub fn existing(&self) -> Result<&Inode> {
        self.target.as_ref().ok_or_else(|| not_found(&self.path))
    }

    pub fn into_existing(self) -> Result<Inode> {
        self.target.ok_or_else(|| not_found(&self.path))
    }

    pub fn file(&self) -> Result<File> {
        if !self.existing()?.link.is_empty() {
            bail!(Unsupported, "{} is a symbolic link, which only a mount follows", self.path);
        }
        let file = self.existing()?.file().copied();
        file.ok_or_else(|| error!(IsADirectory, "{} is a directory", self.path))
    }

    pub fn require_directory(&self) -> Result<&Inode> {
        let inode = Some(self.existing()?).filter(|inode| inode.is_directory());
        inode.ok_or_else(|| error!(NotADirectory, "{} is a file, not a directory", self.path))
    }

    /// Refuses a path that lies in a snapshot.
    pub fn require_live(&self) -> Result<()> {
        if self.place != Place::Live {
            bail!(ReadOnly, "{}: a snapshot is read-only", self.path);
        }
        Ok(())
    }

    pub fn is_root(&self) -> bool {
        self.ancestors.is_empty()
    }

    /// The path of `ancestors[level]`.
    pub fn path_of(&self, level: usize) -> Path {
        self.path.prefix(level + usize::from(self.path.is_system()))
    }

    /// The names that linking the target would add, from the top down.
    pub fn new_names(&self) -> impl Iterator<Item = &str> {
        self.path.names().skip(self.path.names().count().saturating_sub(self.missing + 1))
    }

    pub fn require_parent(&self) -> Result<()> {
        if self.missing > 0 {
            let absent = self.path_of(self.ancestors.len());
            bail!(NotFound, "{}: the directory {absent} does not exist", self.path);
        }
        Ok(())
    }
}

fn not_found(path: &Path) -> Error {
    error!(NotFound, "{path}: no such file or directory")
}

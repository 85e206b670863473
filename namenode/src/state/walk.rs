//! Resolving a path.

use basalt_proto::{Error, Result, bail, error};

use super::{Namespace, ROOT, SYSTEM_ROOT};
use crate::access::EXECUTE;
use crate::commands::Caller;
use crate::path::Path;
use crate::records::{File, Inode};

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
}

impl Namespace<'_> {
    /// Follows `path` as far as it exists. It is an error if it lies under a file, or under a
    /// directory that the caller may not search.
    pub fn walk(self, path: &Path, caller: &Caller) -> Result<Walk> {
        let path = match path.by_id() {
            Some((id, rest)) => {
                self.walk_to(id)?.ok_or_else(|| not_found(path))?.path.join(rest)?
            }
            None => path.clone(),
        };
        let (root, skipped) = if path.is_system() { (SYSTEM_ROOT, 1) } else { (ROOT, 0) };
        let (mut ancestors, mut target, mut missing) = (Vec::new(), Some(self.inode(root)?), 0);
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
            target = self.child(directory.id, name)?;
            ancestors.push(directory);
        }
        Ok(Walk { path, ancestors, missing, target })
    }

    /// The walk to an inode, with no permission checks, or `None` if the inode has no name.
    pub fn walk_to(self, id: u64) -> Result<Option<Walk>> {
        let Some(inode) = self.find_inode(id)? else { return Ok(None) };
        let Some(ancestors) = self.ancestors(&inode)? else { return Ok(None) };
        let path = Path::of(ancestors.iter().chain([&inode]).map(|inode| &*inode.name));
        Ok(Some(Walk { path, ancestors, missing: 0, target: Some(inode) }))
    }

    /// The walk that led to a file which has been deleted, but is kept for its readers.
    pub fn walk_to_kept(self, id: u64) -> Result<Option<Walk>> {
        let Some(kept) = self.open_file(id)?.filter(|open| open.is_kept) else { return Ok(None) };
        let (path, target) =
            (Path::parse(&kept.destination.unwrap_or_default().path)?, Some(self.inode(id)?));
        Ok(Some(Walk { path, ancestors: kept.former_ancestors, missing: 0, target }))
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

//! Resolving a path.

use basalt_proto::{Error, Result, bail, error};

use super::{Namespace, ROOT, SYSTEM_ROOT};
use crate::path::Path;
use crate::records::Inode;

/// A path and every inode on it, which is what a check of rights or limits needs.
pub struct Walk<'a> {
    pub path: &'a Path,
    /// The directories above the target that exist, from its root down. Empty for a root.
    pub ancestors: Vec<Inode>,
    /// The names of the directories above the target that do not exist.
    pub missing: Vec<&'a str>,
    pub target: Option<Inode>,
}

impl Namespace<'_> {
    /// Follows `path` as far as it exists. Only a path under a file is an error.
    pub fn walk<'p>(self, path: &'p Path) -> Result<Walk<'p>> {
        let (root, skipped) = if path.is_system() { (SYSTEM_ROOT, 1) } else { (ROOT, 0) };
        let mut ancestors = Vec::new();
        let mut current = self.inode(root)?;
        for (depth, name) in path.names().enumerate().skip(skipped) {
            if !current.is_directory() {
                bail!(NotADirectory, "{path}: {} is a file, not a directory", path.prefix(depth));
            }
            let child = self.child(current.id, name)?;
            ancestors.push(current);
            let Some(child) = child else {
                let mut missing: Vec<_> = path.names().skip(depth).collect();
                missing.pop();
                return Ok(Walk { path, ancestors, missing, target: None });
            };
            current = child;
        }
        Ok(Walk { path, ancestors, missing: Vec::new(), target: Some(current) })
    }

    /// The inode at `path`, which must exist.
    pub fn resolve(self, path: &Path) -> Result<Inode> {
        self.walk(path)?.target.ok_or_else(|| not_found(path))
    }
}

impl Walk<'_> {
    pub fn existing(&self) -> Result<&Inode> {
        self.target.as_ref().ok_or_else(|| not_found(self.path))
    }

    pub fn is_root(&self) -> bool {
        self.ancestors.is_empty()
    }

    pub fn require_parent(&self) -> Result<()> {
        if !self.missing.is_empty() {
            let absent = self.path.prefix(self.path.names().count() - self.missing.len());
            bail!(NotFound, "{}: the directory {absent} does not exist", self.path);
        }
        Ok(())
    }
}

fn not_found(path: &Path) -> Error {
    error!(NotFound, "{path}: no such file or directory")
}

//! Directories that know which of their changes a power cut could take.
//!
//! They promise little more than POSIX does. Syncing a file does not sync its name, and only the
//! changes to one directory reach the disk in order.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use fuser::Errno;
use rand::rngs::StdRng;

use super::Loss;
use super::file::File;

pub const ROOT: u64 = 1;

/// A directory, and a name in it.
pub type Name<'a> = (u64, &'a OsStr);
type Entries = BTreeMap<OsString, u64>;
/// Names that come to stand for an inode, or for none, all together.
type Change = Vec<(u64, OsString, Option<u64>)>;

pub enum Inode {
    File(File),
    Directory { entries: Entries, on_disk: Entries },
}

impl Inode {
    pub fn directory() -> Self {
        Self::Directory { entries: Entries::new(), on_disk: Entries::new() }
    }
}

pub enum Image {
    File(Vec<u8>),
    Directory(BTreeMap<OsString, Image>),
}

pub struct Tree {
    inodes: BTreeMap<u64, Inode>,
    last_inode: u64,
    unsynced: Vec<Change>,
    /// How often each open file is open.
    handles: BTreeMap<u64, usize>,
}

impl Tree {
    pub fn new() -> Self {
        let inodes = [(ROOT, Inode::directory())].into();
        Self { inodes, last_inode: ROOT, unsynced: Vec::new(), handles: BTreeMap::new() }
    }

    /// Numbers are not used again, since the kernel remembers them.
    pub fn wipe(&mut self) {
        *self = Self { last_inode: self.last_inode, ..Self::new() };
    }

    /// What a snapshot of the disk would hold, were everything synced. Hard links become copies.
    pub fn image(&self, inode: u64) -> Image {
        match &self.inodes[&inode] {
            Inode::File(file) => Image::File(file.bytes().to_vec()),
            Inode::Directory { entries, .. } => Image::Directory(
                entries.iter().map(|(it, &of)| (it.clone(), self.image(of))).collect(),
            ),
        }
    }

    /// Replaces everything with an image of the root.
    pub fn restore(&mut self, image: Image) {
        self.wipe();
        self.fill(ROOT, image);
    }

    fn fill(&mut self, inode: u64, image: Image) {
        match image {
            Image::File(bytes) => {
                let mut file = File::default();
                file.write(0, &bytes);
                file.sync();
                self.inodes.insert(inode, Inode::File(file));
            }
            Image::Directory(entries) => {
                for (name, image) in entries {
                    let child =
                        self.make((inode, &name), Inode::directory()).expect("the name is new");
                    self.fill(child, image);
                }
                self.sync_directory(inode);
            }
        }
    }

    pub fn inode(&self, inode: u64) -> Result<&Inode, Errno> {
        self.inodes.get(&inode).ok_or(Errno::ENOENT)
    }

    pub fn file(&mut self, inode: u64) -> Result<&mut File, Errno> {
        match self.inodes.get_mut(&inode).ok_or(Errno::ENOENT)? {
            Inode::File(file) => Ok(file),
            Inode::Directory { .. } => Err(Errno::EISDIR),
        }
    }

    pub fn entries(&self, directory: u64) -> Result<&Entries, Errno> {
        match self.inode(directory)? {
            Inode::Directory { entries, .. } => Ok(entries),
            Inode::File(_) => Err(Errno::ENOTDIR),
        }
    }

    pub fn find(&self, (directory, name): Name) -> Result<u64, Errno> {
        self.entries(directory)?.get(name).copied().ok_or(Errno::ENOENT)
    }

    /// The path and inode of every file.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        let (mut files, mut unvisited) = (Vec::new(), vec![(PathBuf::new(), ROOT)]);
        while let Some((path, inode)) = unvisited.pop() {
            match self.entries(inode) {
                Ok(entries) => {
                    unvisited.extend(entries.iter().map(|(it, &of)| (path.join(it), of)))
                }
                Err(_) => files.push((path, inode)),
            }
        }
        files
    }

    pub fn make(&mut self, name: Name, inode: Inode) -> Result<u64, Errno> {
        self.last_inode += 1;
        self.inodes.insert(self.last_inode, inode);
        self.link(name, self.last_inode)
    }

    pub fn link(&mut self, name: Name, inode: u64) -> Result<u64, Errno> {
        if self.entries(name.0)?.contains_key(name.1) {
            return Err(Errno::EEXIST);
        }
        self.change(&[(name, Some(inode))]);
        Ok(inode)
    }

    pub fn remove(&mut self, name: Name) -> Result<(), Errno> {
        self.check_is_empty(self.find(name)?)?;
        self.change(&[(name, None)]);
        Ok(())
    }

    pub fn rename(&mut self, from: Name, to: Name) -> Result<(), Errno> {
        let moved = self.find(from)?;
        if let Some(&replaced) = self.entries(to.0)?.get(to.1) {
            self.check_is_empty(replaced)?;
        }
        self.change(&[(from, None), (to, Some(moved))]);
        Ok(())
    }

    pub fn open(&mut self, inode: u64) {
        *self.handles.entry(inode).or_default() += 1;
    }

    pub fn close(&mut self, inode: u64) {
        self.handles.entry(inode).and_modify(|handles| *handles -= 1);
        self.handles.retain(|_, handles| *handles > 0);
    }

    /// A rename between directories takes the earlier changes of the other one with it.
    pub fn sync_directory(&mut self, directory: u64) {
        let mut directories = BTreeSet::from([directory]);
        let (mut synced, mut left) = (Vec::new(), Vec::new());
        while let Some(change) = self.unsynced.pop() {
            if touches(&change, &directories) {
                directories.extend(change.iter().map(|part| part.0));
                synced.push(change);
            } else {
                left.push(change);
            }
        }
        self.unsynced.extend(left.into_iter().rev());
        synced.iter().rev().for_each(|change| self.apply(change, true));
    }

    pub fn lose_power(&mut self, loss: Loss, random: &mut StdRng) {
        let mut stopped = BTreeSet::new();
        for change in std::mem::take(&mut self.unsynced) {
            if touches(&change, &stopped) || !loss.spares(random) {
                stopped.extend(change.iter().map(|part| part.0));
            } else {
                self.apply(&change, true);
            }
        }
        for inode in self.inodes.values_mut() {
            match inode {
                Inode::File(file) => file.lose_power(loss, random),
                Inode::Directory { entries, on_disk } => entries.clone_from(on_disk),
            }
        }
    }

    /// Frees the inodes that nothing can lead to again.
    pub fn collect(&mut self) {
        let mut kept: BTreeSet<_> = self.handles.keys().copied().chain([ROOT]).collect();
        kept.extend(self.unsynced.iter().flatten().filter_map(|part| part.2));
        for inode in self.inodes.values() {
            if let Inode::Directory { entries, on_disk } = inode {
                kept.extend(entries.values().chain(on_disk.values()));
            }
        }
        self.inodes.retain(|inode, _| kept.contains(inode));
    }

    fn check_is_empty(&self, inode: u64) -> Result<(), Errno> {
        match self.entries(inode) {
            Ok(entries) if !entries.is_empty() => Err(Errno::ENOTEMPTY),
            _ => Ok(()),
        }
    }

    fn change(&mut self, parts: &[(Name, Option<u64>)]) {
        let owned = |&((directory, name), inode): &(Name, _)| (directory, name.to_owned(), inode);
        let change = parts.iter().map(owned).collect();
        self.apply(&change, false);
        self.unsynced.push(change);
    }

    fn apply(&mut self, change: &Change, to_disk: bool) {
        for (directory, name, inode) in change {
            if let Some(Inode::Directory { entries, on_disk }) = self.inodes.get_mut(directory) {
                let entries = if to_disk { on_disk } else { entries };
                match *inode {
                    Some(inode) => entries.insert(name.clone(), inode),
                    None => entries.remove(name),
                };
            }
        }
    }
}

fn touches(change: &Change, directories: &BTreeSet<u64>) -> bool {
    change.iter().any(|part| directories.contains(&part.0))
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn survivors(mut tree: Tree) -> Vec<PathBuf> {
        tree.lose_power(Loss::All, &mut StdRng::seed_from_u64(0));
        tree.collect();
        tree.files().into_iter().map(|(path, _)| path).collect()
    }

    #[test]
    fn a_name_lasts_only_if_every_directory_above_it_was_synced() {
        for (syncs_inner, syncs_root) in [(true, true), (true, false), (false, true)] {
            let mut tree = Tree::new();
            let inner = tree.make((ROOT, "inner".as_ref()), Inode::directory()).unwrap();
            let file = tree.make((inner, "file".as_ref()), Inode::File(File::default())).unwrap();
            tree.file(file).unwrap().sync();
            syncs_inner.then(|| tree.sync_directory(inner));
            syncs_root.then(|| tree.sync_directory(ROOT));
            assert_eq!(survivors(tree).len(), usize::from(syncs_inner && syncs_root));
        }
    }

    #[test]
    fn a_rename_between_directories_is_whole() {
        let mut tree = Tree::new();
        let inner = tree.make((ROOT, "inner".as_ref()), Inode::directory()).unwrap();
        tree.make((ROOT, "old".as_ref()), Inode::File(File::default())).unwrap();
        tree.rename((ROOT, "old".as_ref()), (inner, "new".as_ref())).unwrap();
        tree.sync_directory(inner);
        assert_eq!(survivors(tree), [PathBuf::from("inner/new")]);
    }
}

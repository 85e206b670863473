//! Random edits among snapshots. Each snapshot must go on showing what its directory showed.

use std::collections::{BTreeMap, BTreeSet};

use basalt_proto::namenode::{Appending, DifferenceKind, Snapshot, Xattr};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::records::{BlockRecord, Extent, Preserved};

/// All that readers can learn of an inode, apart from where it is.
#[derive(Clone, Debug, PartialEq)]
struct Facts {
    status: FileStatus,
    xattrs: Vec<Xattr>,
    /// Each block's id, and how much of it the file has.
    blocks: Vec<(i64, u64)>,
}

/// Each inode's facts, and the ids on the way to it, by its path within the tree.
type Tree = BTreeMap<String, (Facts, Vec<u64>)>;

struct Taken {
    root: String,
    name: String,
    tree: Tree,
}

struct Writer {
    file: u64,
    last: Option<Block>,
    is_open: bool,
}

struct Trial {
    rng: StdRng,
    fs: Sandbox,
    writers: Vec<Writer>,
    snapshots: Vec<Taken>,
}

impl Trial {
    fn any_path(&mut self) -> String {
        let depth = self.rng.random_range(1..=3);
        (0..depth).map(|_| ["/a", "/b", "/ab", "/c"][self.rng.random_range(0..4)]).collect()
    }

    fn existing_path(&mut self) -> String {
        let paths = Vec::from_iter(self.tree("").into_keys());
        format!("/{}", paths.choose(&mut self.rng).unwrap())
    }

    /// Most edits may be refused, but none may find the state broken.
    fn edit(&mut self, op: impl Into<Op>) -> Option<Value> {
        let op = op.into();
        let outcome = self.fs.edit(op.clone());
        let is_broken = |kind| matches!(kind, ErrorKind::Corrupt | ErrorKind::Internal);
        assert!(!outcome.as_ref().is_err_and(|it| is_broken(it.kind())), "{op:?}: {outcome:?}");
        outcome.ok()
    }

    fn hint(&self, path: &str, offset: u64) -> Option<LocationHint> {
        let file = self.fs.walk(path).ok()?.target?;
        let offset = offset.min(file.file()?.length.saturating_sub(1));
        let (_, extent) = self.fs.read().extents_from(file.id, offset, 1).unwrap().pop()?;
        Some(LocationHint { block: Some(extent.block()), holders: nodes(&[1, 2]) })
    }

    fn step(&mut self) {
        let (path, new, flag) = (self.existing_path(), self.any_path(), self.rng.random_bool(0.5));
        let number = self.rng.random_range(1..=3);
        let op: Op = match self.rng.random_range(0..40) {
            0..2 => mkdir(&new, true).into(),
            2..6 => rename(&path, &new, true).into(),
            6..8 => Delete { keeper: if flag { HOLDER } else { "" }.into(), ..delete(&path, true) }
                .into(),
            8..10 => Reclaim { budget: number }.into(),
            10 => Migrate { budget: number }.into(),
            11 => SetAttributes { path, mode: Some(0o750 + number), ..<_>::default() }.into(),
            12 => SetAttributes { path, replication: Some(number), ..<_>::default() }.into(),
            13 => {
                let (name, value) = ("user.x".into(), flag.then(|| vec![number as u8]));
                ChangeXattr { path, name, value, may_create: true, may_replace: true }.into()
            }
            14..16 => {
                let length = self.rng.random_range(0..=self.fs.stat(&path).unwrap().length);
                Truncate { location_hint: self.hint(&path, length), path, length }.into()
            }
            16 => {
                let sibling = format!("{}/b", path.rsplit_once('/').unwrap().0);
                Concat { target: path, sources: vec![sibling] }.into()
            }
            17..19 => {
                let past = self.snapshots.choose(&mut self.rng).filter(|_| flag).map(|it| {
                    let inside = Vec::from_iter(it.tree.keys());
                    format!("{}/{}", it.path(), inside.choose(&mut self.rng).unwrap())
                });
                let destination = create_with(&new, true, true).destination;
                CopyFile { from: past.unwrap_or(path), destination, replication: number }.into()
            }
            19..22 => return self.open(Create { atomic: flag, ..create_with(&new, true, true) }),
            22 => {
                let mut rewrite = Create { atomic: true, ..create(&path) };
                let version = self.fs.stat(&path).unwrap().version;
                rewrite.destination.as_mut().unwrap().rewrites = Some(version);
                return self.open(rewrite);
            }
            23..25 => return self.append(path, flag),
            25..27 => return self.snapshot(path),
            27 if !self.snapshots.is_empty() => return self.drop_snapshot(),
            28..30 => return self.recover(flag),
            _ => return self.write(),
        };
        self.edit(op);
    }

    fn open(&mut self, create: Create) {
        if let Some(Value::FileStatus(file)) = self.edit(create) {
            self.writers.push(Writer { file: file.id, last: None, is_open: false });
        }
    }

    fn append(&mut self, path: String, atomic: bool) {
        let (location_hint, holder) = (self.hint(&path, u64::MAX), HOLDER.into());
        let append = Append { path, holder, new_block: false, location_hint, atomic };
        if let Some(Value::Appending(Appending { status, reopened, last, .. })) = self.edit(append)
        {
            let (file, is_open) = (status.unwrap().id, reopened.is_some());
            self.writers.push(Writer { file, last: reopened.map_or(last, |it| it.block), is_open });
        }
    }

    fn write(&mut self) {
        if self.writers.is_empty() {
            return;
        }
        let index = self.rng.random_range(0..self.writers.len());
        let (Writer { file, mut last, mut is_open }, holder) =
            (self.writers.swap_remove(index), HOLDER.to_owned());
        if let Some(block) = last.as_mut().filter(|_| is_open) {
            block.length = self.rng.random_range(block.length.max(1)..=BLOCK_SIZE);
        }
        match self.rng.random_range(0..10) {
            0..3 if is_open => {
                self.edit(SetOpenLength { file, holder, length: last.unwrap().length, block: 0 });
            }
            0..6 => {
                let add = AddBlock { file, holder, previous: last, pipeline: nodes(&[1, 2]) };
                if let Some(Value::LocatedBlock(added)) = self.edit(add) {
                    (last, is_open) = (added.block, true);
                }
            }
            6..9 if self.edit(Complete { file, holder: holder.clone(), last }).is_some() => return,
            _ => return drop(self.edit(Abandon { file, holder })),
        }
        self.writers.push(Writer { file, last, is_open });
    }

    /// Finishes the recoveries that are under way, after taking every open file if `takes_all`.
    fn recover(&mut self, takes_all: bool) {
        for (file, open) in self.fs.read().open_files().unwrap() {
            if takes_all && (open.is_kept || self.writers.is_empty()) {
                self.edit(Abandon { file, holder: open.holder });
            }
            let Some(open) = self.fs.read().open_file(file).unwrap() else { continue };
            if let Some(block) = open.block.filter(|_| open.recovery_stamp != 0) {
                let length = self.fs.read().inode(file).unwrap().file().unwrap().open_length();
                let block = Some(Block { id: block.id, gen_stamp: open.recovery_stamp, length });
                self.edit(FinishRecovery { file, block, sealed: vec![1] }).unwrap();
            }
        }
    }

    fn snapshot(&mut self, path: String) {
        // Most directories get several snapshots.
        let again = self.snapshots.choose(&mut self.rng).map(|it| it.root.clone());
        let root = again.filter(|_| self.rng.random_bool(0.7)).unwrap_or(path);
        let create = CreateSnapshot { path: root.clone(), ..<_>::default() };
        if self.fs.read().superblock().unwrap().version > 1
            && let Some(Value::Snapshot(Snapshot { name, .. })) = self.edit(create)
        {
            self.snapshots.push(Taken { tree: self.tree(&root), root, name });
        }
    }

    fn drop_snapshot(&mut self) {
        let taken = self.snapshots.remove(self.rng.random_range(0..self.snapshots.len()));
        self.edit(DropSnapshot { path: taken.root, name: taken.name }).unwrap();
    }

    fn tree(&self, top: &str) -> Tree {
        let (mut tree, mut pending) = (Tree::new(), vec![(String::new(), Vec::new())]);
        while let Some((inside, mut ids)) = pending.pop() {
            let path = format!("{top}/{inside}");
            let facts = self.facts(&path);
            ids.push(facts.status.id);
            if facts.status.is_directory {
                let names = self.fs.names(&path);
                assert_eq!(names.len() as u64, facts.status.entries, "{path}");
                pending.extend(names.iter().map(|name| (join(&inside, name), ids.clone())));
            }
            tree.insert(inside, (facts, ids));
        }
        tree
    }

    fn facts(&self, path: &str) -> Facts {
        let (walk, status) = (self.fs.walk(path).unwrap(), self.fs.stat(path).unwrap());
        let by_id = basalt_proto::layout::path_by_ids(status.id, status.snapshot);
        assert_eq!(self.fs.stat(&by_id).as_ref(), Ok(&status));
        let xattrs = self.fs.read().at(walk.place.moment(), |at| at.xattrs(walk.existing()?));
        let call = LocateBlocks { path: path.into(), file: status.id, ..<_>::default() };
        let found = queries::blocks(self.fs.read(), &superuser(), &call).ok();
        let found = found.map(queries::BlockPage::into_visible).unwrap_or_default();
        let mut blocks = Vec::new();
        for located in found.blocks.iter().chain(&found.open_block) {
            let Block { id, gen_stamp, length } = located.block.unwrap();
            let record = self.fs.read().block(id).unwrap().expect("the block has been deleted");
            assert!(
                record
                    .finished(id)
                    .is_none_or(|it| it.gen_stamp == gen_stamp && it.length >= length)
            );
            blocks.extend((length > 0).then_some((id, length)));
        }
        assert_eq!(blocks.iter().map(|it| it.1).sum::<u64>(), status.length, "{path}");
        let status = FileStatus {
            name: String::new(),
            snapshot: 0,
            is_snapshottable: false,
            is_open: status.is_open || status.was_open,
            was_open: false,
            ..status
        };
        Facts { status, xattrs: xattrs.unwrap(), blocks }
    }

    fn check(&mut self) {
        for taken in &self.snapshots {
            assert_eq!(self.tree(&taken.path()), taken.tree, "{}", taken.path());
        }
        if let Some(first) = self.snapshots.choose(&mut self.rng) {
            let now = Taken {
                name: String::new(),
                tree: self.tree(&first.root),
                root: first.root.clone(),
            };
            let later =
                self.snapshots.iter().filter(|it| it.root == first.root && it.name > first.name);
            for second in later.chain([&now]) {
                let found = self.fs.diff(&first.root, &first.name, &second.name).unwrap();
                assert_eq!(BTreeSet::from_iter(found), differences(&first.tree, &second.tree));
            }
        }
        self.check_owners();
    }

    /// Counts each block's owners, and the bytes that snapshots hold, from scratch.
    fn check_owners(&self) {
        let (all, namespace) = (|tag: u8| vec![tag]..vec![tag + 1], self.fs.read());
        let mut wanted = BTreeMap::<i64, Vec<u32>>::new();
        for (key, extent) in namespace.page::<Extent>(all(b'f'), usize::MAX).unwrap() {
            let file = namespace.inode(keys::number(&key).unwrap()).unwrap();
            wanted.entry(extent.id).or_default().push(file.file().unwrap().replication);
        }
        let preserved = namespace.page::<Preserved>(all(b'J'), usize::MAX).unwrap();
        assert_eq!(preserved.len(), self.fs.count_keys(b'H'));
        for (_, record) in &preserved {
            wanted.entry(record.block).or_default().push(record.replication);
        }
        for (id, record) in namespace.block_records(0, usize::MAX).unwrap() {
            let BlockRecord { owners, replication, file, .. } = record;
            let mut found = Vec::from_iter(
                owners.iter().flat_map(|it| vec![it.replication; it.count as usize]),
            );
            found.extend((found.is_empty() && replication > 0).then_some(replication));
            let mut wanted = wanted.remove(&id).unwrap_or_default();
            found.sort_unstable();
            wanted.sort_unstable();
            assert_eq!(found, wanted, "block {id}");
            match replication {
                0 => assert_eq!(namespace.open_file(file).unwrap().unwrap().block.unwrap().id, id),
                _ => assert_eq!(Some(&replication), found.last()),
            }
        }
        if !namespace.has_garbage().unwrap() {
            let totals = self.fs.totals("/");
            assert_eq!(totals.snapshot_length, preserved.iter().map(|it| it.1.length).sum::<u64>());
            assert_eq!(totals.snapshots, self.snapshots.len() as u64);
        }
    }
}

impl Taken {
    fn path(&self) -> String {
        format!("{}/.snapshot/{}", self.root, self.name)
    }
}

fn join(directory: &str, name: &str) -> String {
    if directory.is_empty() { name.to_owned() } else { format!("{directory}/{name}") }
}

/// The diff, worked out from the two whole trees.
fn differences(earlier: &Tree, later: &Tree) -> BTreeSet<(DifferenceKind, String, String)> {
    fn find(tree: &Tree, id: u64) -> Option<(&String, &(Facts, Vec<u64>))> {
        tree.iter().find(|(_, (facts, _))| facts.status.id == id)
    }
    let survive = |ids: &[u64]| ids.iter().all(|&id| find(later, id).is_some());
    let name = |path: &str| path.rsplit('/').next().unwrap().to_owned();
    let place = |path: &str, ids: &[u64]| (name(path), ids.iter().rev().nth(1).copied());
    let content = |facts: &Facts| {
        let it = &facts.status;
        (it.mode, it.modified_ms, it.length, it.version, it.replication, facts.xattrs.clone())
    };
    let mut found = BTreeSet::new();
    for (path, (facts, ids)) in
        earlier.iter().filter(|(_, (_, ids))| survive(&ids[..ids.len() - 1]))
    {
        let Some((now, (new_facts, new_ids))) = find(later, facts.status.id) else {
            found.insert((DifferenceKind::Deleted, path.clone(), String::new()));
            continue;
        };
        if place(path, ids) != place(now, new_ids) {
            found.insert((DifferenceKind::Renamed, path.clone(), now.clone()));
        }
        if content(facts) != content(new_facts) {
            found.insert((DifferenceKind::Modified, path.clone(), String::new()));
        }
    }
    for (path, (facts, ids)) in later.iter().filter(|(path, _)| !path.is_empty()) {
        let compared = |id| find(earlier, id).filter(|(_, (_, ids))| survive(ids));
        if let Some((parent, _)) = compared(ids[ids.len() - 2])
            && compared(facts.status.id).is_none()
        {
            found.insert((DifferenceKind::Created, join(parent, &name(path)), String::new()));
        }
    }
    found
}

#[test]
fn snapshots_never_change_and_leave_nothing_behind() {
    let seeds = std::env::var("SEEDS").map_or(25, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let (rng, fs) = (StdRng::seed_from_u64(seed), Sandbox::of_format_1());
        let mut trial = Trial { rng, fs, writers: Vec::new(), snapshots: Vec::new() };
        for round in 0..50 {
            if round == seed % 10 {
                trial.fs.upgrade();
            }
            (0..10).for_each(|_| trial.step());
            trial.check();
        }

        while !trial.snapshots.is_empty() {
            trial.drop_snapshot();
            trial.fs.reclaim_all(5);
            trial.check();
        }
        for name in trial.fs.names("/") {
            trial.edit(delete(&format!("/{name}"), true)).unwrap();
        }
        trial.edit(ChangeXattr { path: "/".into(), name: "user.x".into(), ..<_>::default() });
        trial.writers.clear();
        trial.recover(true);
        trial.fs.reclaim_all(5);
        trial.fs.assert_only_roots_remain();
    }
}

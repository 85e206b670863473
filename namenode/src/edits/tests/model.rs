//! Random edits, checked against a map from paths to what they hold.

use std::collections::{BTreeMap, BTreeSet};

use ErrorKind::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

type Outcome = Result<(), ErrorKind>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Node {
    Directory,
    File { id: u64, length: u64, open: bool },
}

#[derive(Default)]
struct Model(BTreeMap<String, Node>);

fn ancestors(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[..at]).filter(|above| !above.is_empty())
}

fn is_below(path: &str, directory: &str) -> bool {
    ancestors(path).any(|above| above == directory)
}

impl Model {
    fn get(&self, path: &str) -> Result<Option<Node>, ErrorKind> {
        match ancestors(path).any(|above| matches!(self.0.get(above), Some(Node::File { .. }))) {
            true => Err(NotADirectory),
            false => Ok(self.0.get(path).copied()),
        }
    }

    fn has_entries(&self, path: &str) -> bool {
        self.0.keys().any(|other| is_below(other, path))
    }

    fn require_parent(&self, path: &str) -> Outcome {
        ancestors(path).all(|above| self.0.contains_key(above)).then_some(()).ok_or(NotFound)
    }

    fn insert(&mut self, path: &str, node: Node) {
        self.0.extend(ancestors(path).map(|above| (above.to_owned(), Node::Directory)));
        self.0.insert(path.to_owned(), node);
    }

    fn take(&mut self, top: &str) -> Vec<(String, Node)> {
        self.0.extract_if(.., |path, _| path == top || is_below(path, top)).collect()
    }

    fn mkdir(&mut self, path: &str, parents: bool) -> Outcome {
        match self.get(path)? {
            Some(Node::Directory) if parents => {}
            Some(_) => return Err(AlreadyExists),
            None if parents => {}
            None => self.require_parent(path)?,
        }
        self.insert(path, Node::Directory);
        Ok(())
    }

    fn may_create(&self, to: &Destination) -> Outcome {
        match self.get(&to.path)? {
            Some(Node::Directory) => Err(IsADirectory),
            Some(_) if to.overwrite => Ok(()),
            Some(Node::File { open, .. }) => Err(if open { FileBusy } else { AlreadyExists }),
            None if to.parents => Ok(()),
            None => self.require_parent(&to.path),
        }
    }

    fn delete(&mut self, path: &str, recursive: bool) -> Outcome {
        self.get(path)?.ok_or(NotFound)?;
        if !recursive && self.has_entries(path) {
            return Err(DirectoryNotEmpty);
        }
        self.take(path);
        Ok(())
    }

    fn rename(&mut self, from: &str, to: &str, overwrite: bool) -> Outcome {
        let (moved, replaced) = (self.get(from)?, self.get(to)?);
        match (moved.ok_or(NotFound)?, replaced) {
            _ if is_below(to, from) => return Err(InvalidArgument),
            (_, None) => self.require_parent(to)?,
            (Node::File { .. }, Some(Node::Directory)) => return Err(IsADirectory),
            (Node::Directory, Some(Node::File { .. })) => return Err(NotADirectory),
            _ if from == to || !overwrite => return Err(AlreadyExists),
            _ if self.has_entries(to) => return Err(DirectoryNotEmpty),
            _ => {}
        }
        for (path, node) in self.take(from) {
            self.0.insert(format!("{to}{}", &path[from.len()..]), node);
        }
        Ok(())
    }

    /// Records a writer's progress on a file that has a name.
    fn advance(&mut self, file: u64, length: u64, open: bool) -> Outcome {
        let mut nodes = self.0.values_mut();
        let node = nodes.find(|node| matches!(node, Node::File { id, .. } if *id == file));
        *node.ok_or(Fenced)? = Node::File { id: file, length, open };
        Ok(())
    }
}

struct Writer {
    file: u64,
    last: Option<Block>,
    written: u64,
    /// Where an atomic file is going.
    destination: Option<Destination>,
}

struct Trial {
    rng: StdRng,
    fs: Sandbox,
    model: Model,
    writers: Vec<Writer>,
    /// The blocks that were added and that no effect has retired.
    blocks: BTreeSet<i64>,
}

impl Trial {
    fn path(&mut self) -> String {
        let depth = self.rng.random_range(1..=4);
        (0..depth).map(|_| ["/a", "/b", "/ab"][self.rng.random_range(0..3)]).collect()
    }

    fn edit(&mut self, op: impl Into<Op>) -> Outcome {
        self.fs.edit(op).map(drop).map_err(|error| error.kind())
    }

    fn step(&mut self) {
        let (path, other, flag) = (self.path(), self.path(), self.rng.random_bool(0.7));
        match self.rng.random_range(0..20) {
            0..3 => assert_eq!(self.edit(mkdir(&path, flag)), self.model.mkdir(&path, flag)),
            3..7 => assert_eq!(
                self.edit(rename(&path, &other, flag)),
                self.model.rename(&path, &other, flag)
            ),
            7..9 => assert_eq!(self.edit(delete(&path, flag)), self.model.delete(&path, flag)),
            9 => {
                let budget = self.rng.random_range(1..6);
                self.edit(Reclaim { budget }).unwrap();
            }
            10..13 => self.create(&path, flag),
            _ if self.writers.is_empty() => {}
            choice => {
                let index = self.rng.random_range(0..self.writers.len());
                let writer = self.writers.swap_remove(index);
                if choice < 18 { self.add_block(writer) } else { self.complete(writer) }
            }
        }
        self.note_effects();
    }

    fn create(&mut self, path: &str, parents: bool) {
        let create =
            Create { atomic: self.rng.random(), ..create_with(path, self.rng.random(), parents) };
        let (destination, atomic) = (create.destination.clone().unwrap(), create.atomic);
        let opened = self.fs.open(create).map_err(|error| error.kind());
        assert_eq!(opened.map(drop), self.model.may_create(&destination));
        let Ok(file) = opened else { return };
        if !atomic {
            self.model.insert(path, Node::File { id: file, length: 0, open: true });
        }
        self.writers.push(Writer {
            file,
            last: None,
            written: 0,
            destination: atomic.then_some(destination),
        });
    }

    fn add_block(&mut self, writer: Writer) {
        let length = self.rng.random_range(1..=BLOCK_SIZE);
        let added =
            self.fs.add_block(writer.file, writer.last, length).map_err(|error| error.kind());
        let expected = match writer.destination {
            Some(_) => Ok(()),
            None => self.model.advance(writer.file, writer.written, true),
        };
        assert_eq!(added.map(drop), expected);
        if let Ok(block) = added {
            assert!(self.blocks.insert(block.id));
            self.writers.push(Writer {
                last: Some(block),
                written: writer.written + length,
                ..writer
            });
        }
    }

    fn complete(&mut self, Writer { file, last, written, destination }: Writer) {
        let expected = match &destination {
            Some(to) => self.model.may_create(to).inspect(|()| {
                self.model.insert(&to.path, Node::File { id: file, length: written, open: false });
            }),
            None => self.model.advance(file, written, false),
        };
        assert_eq!(self.edit(Complete { file, holder: HOLDER.into(), last }), expected);
        if expected.is_err() && destination.is_some() {
            self.edit(Abandon { file, holder: HOLDER.into() }).unwrap();
        }
    }

    fn note_effects(&mut self) {
        for effect in std::mem::take(&mut self.fs.effects) {
            if let Effect::Retired { id, .. } = effect {
                assert!(self.blocks.remove(&id));
            }
        }
    }

    /// Reads the tree, and checks each directory's totals against those of its entries.
    fn tree(&self, top: &str, found: &mut BTreeMap<String, Node>) {
        let mut totals = Totals { directories: 1, ..Totals::default() };
        for name in self.fs.names(&format!("{top}/")) {
            let path = format!("{top}/{name}");
            let FileStatus { id, length, is_open, is_directory, .. } = self.fs.stat(&path).unwrap();
            totals = totals.plus(self.fs.totals(&path));
            if is_directory {
                self.tree(&path, found);
            }
            found.insert(
                path,
                if is_directory {
                    Node::Directory
                } else {
                    Node::File { id, length, open: is_open }
                },
            );
        }
        assert_eq!(self.fs.totals(&format!("{top}/")), totals);
    }
}

#[test]
fn the_namespace_matches_the_model_and_leaks_nothing() {
    for seed in 0..30 {
        println!("seed {seed}");
        let (rng, fs, model) = (StdRng::seed_from_u64(seed), Sandbox::default(), Model::default());
        let mut trial = Trial { rng, fs, model, writers: Vec::new(), blocks: BTreeSet::new() };
        for _ in 0..40 {
            (0..15).for_each(|_| trial.step());
            let mut tree = BTreeMap::new();
            trial.tree("", &mut tree);
            assert_eq!(tree, trial.model.0);
            assert_eq!(trial.blocks.len(), trial.fs.count_keys(b'b'));
        }

        let names =
            trial.fs.names("/").into_iter().map(|name| delete(&format!("/{name}"), true).into());
        let files = trial
            .writers
            .iter()
            .map(|writer| Abandon { file: writer.file, holder: HOLDER.into() }.into());
        for op in names.chain(files).collect::<Vec<Op>>() {
            trial.edit(op).unwrap();
            trial.note_effects();
        }
        while trial.fs.read().has_garbage().unwrap() {
            trial.edit(Reclaim { budget: 3 }).unwrap();
            trial.note_effects();
        }
        trial.fs.assert_only_roots_remain();
        assert_eq!(trial.blocks, BTreeSet::new());
    }
}

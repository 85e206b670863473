//! The edits against a state in memory.

mod contents;
mod credentials;
mod files;
mod histories;
mod locks;
mod model;
mod preallocation;
mod reopening;
mod rights;
mod snapshots;
mod tree;

use std::ops::ControlFlow;

use basalt_consensus::{MemoryState, View};
use basalt_proto::ErrorKind;
use basalt_proto::layout::SYSTEM_DIR;
use basalt_proto::namenode::{
    CreateSnapshot, DropSnapshot, FileBlocks, FileStatus, List, Listing, LocateBlocks, Value,
};

use super::*;
use crate::commands::*;
use crate::data_nodes::Obsolete;
use crate::queries;
use crate::records::{Destination, Modes, Totals};

const HOLDER: &str = "writer";
const BLOCK_SIZE: u64 = 4096;

struct Sandbox {
    state: MemoryState,
    now_ms: i64,
    effects: Vec<Effect>,
}

impl Default for Sandbox {
    fn default() -> Self {
        let mut sandbox = Self::of_format_1();
        sandbox.upgrade();
        sandbox
    }
}

impl Sandbox {
    fn of_format_1() -> Self {
        Self { state: MemoryState::default(), now_ms: 0, effects: Vec::new() }
    }

    fn upgrade(&mut self) {
        let mut counters = self.read().superblock().unwrap();
        upgrade(&mut counters);
        self.state.put(keys::superblock(), counters.encode_to_vec());
    }

    fn edit_as(&mut self, caller: &Caller, op: impl Into<Op>) -> Result<Value> {
        self.now_ms += 1;
        let mut state = self.state.clone();
        let command =
            Command { caller: Some(caller.clone()), op: Some(op.into()), is_patient: false };
        let (reply, effects) = apply(&mut state, self.now_ms, command)?;
        (self.state, self.effects) = (state, effects);
        Ok(reply.value.unwrap())
    }

    fn edit(&mut self, op: impl Into<Op>) -> Result<Value> {
        self.edit_as(&superuser(), op)
    }

    fn read(&self) -> Namespace<'_> {
        Namespace(&self.state)
    }

    fn walk(&self, path: &str) -> Result<Walk> {
        self.read().walk(&Path::parse(path)?, &superuser())
    }

    fn stat(&self, path: &str) -> Result<FileStatus> {
        self.walk(path)?.into_existing().map(Inode::into_status)
    }

    fn totals(&self, path: &str) -> Totals {
        self.walk(path).unwrap().existing().unwrap().totals()
    }

    fn list(&self, path: &str, after: &str, limit: u32) -> Listing {
        let call = List { after: after.into(), limit, ..List::default() };
        let walk = self.walk(path).unwrap();
        let list =
            self.read().at(walk.place.moment(), |at| queries::list(at, &superuser(), walk, &call));
        list.unwrap()
    }

    fn names(&self, path: &str) -> Vec<String> {
        self.list(path, "", 0).entries.into_iter().map(|entry| entry.name).collect()
    }

    fn locate(&self, file: u64, offset: u64) -> Result<FileBlocks> {
        let call = LocateBlocks { file, offset, ..LocateBlocks::default() };
        queries::blocks(self.read(), &superuser(), &call).map(queries::BlockPage::into_visible)
    }

    fn mkdirs(&mut self, path: &str) {
        self.edit(mkdir(path, true)).unwrap();
    }

    fn open(&mut self, create: Create) -> Result<u64> {
        Ok(FileStatus::try_from(self.edit(create)?).unwrap().id)
    }

    /// Adds a block on nodes 1 to 3, and returns it as it will be with `length` bytes.
    fn add_block(&mut self, file: u64, previous: Option<Block>, length: u64) -> Result<Block> {
        let pipeline = nodes(&[1, 2, 3]);
        let reply = self.edit(AddBlock { file, holder: HOLDER.into(), previous, pipeline })?;
        let Value::LocatedBlock(located) = reply else { panic!("{reply:?}") };
        Ok(Block { length, ..located.block.unwrap() })
    }

    fn complete(&mut self, file: u64, last: Option<Block>) -> Result<Value> {
        self.edit(Complete { file, holder: HOLDER.into(), last })
    }

    fn write(&mut self, path: &str, lengths: &[u64]) -> u64 {
        let file = self.open(create(path)).unwrap();
        let add = |last, &length| Some(self.add_block(file, last, length).unwrap());
        let last = lengths.iter().fold(None, add);
        self.complete(file, last).unwrap();
        file
    }

    /// Returns how many edits it took.
    fn reclaim_all(&mut self, budget: u32) -> usize {
        let mut edits = 0;
        while self.read().has_garbage().unwrap() {
            self.edit(Reclaim { budget }).unwrap();
            edits += 1;
        }
        edits
    }

    fn count_keys(&self, tag: u8) -> usize {
        let mut count = 0;
        let mut visit = |_: &[u8], _: &[u8]| {
            count += 1;
            Ok(ControlFlow::Continue(()))
        };
        self.state.scan(&[tag], &[tag + 1], &mut visit).unwrap();
        count
    }

    #[track_caller]
    fn assert_only_roots_remain(&self) {
        assert!(self.count_keys(b'i') <= 1);
        assert_eq!(b"efbogxRSNLPHJQCD".map(|tag| self.count_keys(tag)), [0; 16]);
        assert_eq!(self.totals("/"), Totals { directories: 1, ..Totals::default() });
    }
}

fn superuser() -> Caller {
    Caller { name: "ada".into(), is_superuser: true, ..Caller::default() }
}

fn nodes(ids: &[u64]) -> Vec<DataNodeInfo> {
    ids.iter().map(|&id| DataNodeInfo { id, ..DataNodeInfo::default() }).collect()
}

fn mkdir(path: &str, parents: bool) -> MakeDirectory {
    MakeDirectory {
        path: path.into(),
        parents,
        modes: Some(Modes { masked: 0o755, unmasked: Some(0o777), parents_umask: None }),
    }
}

fn rename(from: &str, to: &str, overwrite: bool) -> Rename {
    Rename { from: from.into(), to: to.into(), overwrite, ..Rename::default() }
}

fn delete(path: &str, recursive: bool) -> Delete {
    Delete { path: path.into(), recursive, ..Delete::default() }
}

fn create(path: &str) -> Create {
    create_with(path, false, true)
}

fn create_with(path: &str, overwrite: bool, parents: bool) -> Create {
    let modes = Some(Modes { masked: 0o644, unmasked: Some(0o666), parents_umask: None });
    let destination = Some(Destination {
        path: path.into(),
        overwrite,
        parents,
        modes,
        ..Destination::default()
    });
    Create {
        destination,
        holder: HOLDER.into(),
        replication: 3,
        block_size: BLOCK_SIZE,
        atomic: false,
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn what_a_newer_version_wrote_is_refused() {
    let mut state = MemoryState::default();
    let unknown_op = Command::decode(&[0xfa, 0x07, 0][..]).unwrap();
    assert_refused(apply(&mut state, 0, unknown_op), ErrorKind::NewerFormat, "newer version");

    let newer = Superblock { version: 3, ..Namespace(&state).superblock().unwrap() };
    state.put(keys::superblock(), newer.encode_to_vec());
    assert_refused(Namespace(&state).superblock(), ErrorKind::NewerFormat, "format 3");
}

#[test]
fn a_new_node_at_a_registered_address_replaces_the_old() {
    let node =
        |id, address: &str| DataNodeInfo { id, address: address.into(), ..Default::default() };
    let mut sandbox = Sandbox::default();
    sandbox.edit(Register { nodes: vec![node(1, "a"), node(2, "b")] }).unwrap();
    sandbox.edit(Register { nodes: vec![node(2, "c"), node(3, "a")] }).unwrap();
    assert_eq!(sandbox.read().data_nodes().unwrap(), [node(2, "c"), node(3, "a")]);
}

//! Every change to the namespace, as a deterministic function of the state and a log entry.
//!
//! An edit may fail after it has written: the Raft group discards a refused command's writes.

mod attributes;
mod blocks;
mod contents;
mod credentials;
mod events;
mod files;
mod history;
mod links;
mod locks;
mod migration;
mod nodes;
mod owners;
mod preallocation;
mod reclaim;
mod reservations;
mod reshape;
mod schedules;
mod snapshots;
#[cfg(test)]
mod tests;
mod totals;
mod tree;
mod writing;

use std::collections::HashMap;

use basalt_consensus::Edit;
use basalt_proto::block::{Block, DataNodeInfo, LocatedBlock};
use basalt_proto::namenode::{Event, Reply};
use basalt_proto::rpc::Empty;
use basalt_proto::{ErrorKind, Result, bail, error};
pub use migration::upgrade;
use prost::Message;
pub use writing::Writing;

use crate::commands::command::Op;
use crate::commands::{Caller, Command};
use crate::locks::LockEvent;
use crate::path::Path;
use crate::records::inode::Kind;
use crate::records::{Drain, Inode, Superblock};
use crate::state::keys::{self, Key};
use crate::state::{Namespace, Walk};

/// What an edit means for the things that members keep in memory.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Opened {
        file: u64,
        holder: String,
    },
    RecoveryStarted {
        file: u64,
    },
    /// The file was closed or deleted.
    Released {
        file: u64,
    },
    /// `holders` are known to have the block as it now is.
    Finished {
        block: Block,
        holders: Vec<u64>,
    },
    /// Replicas of block `id` with a generation stamp up to `gen_stamp` are obsolete. `suspects`
    /// may have one that they have not reported. `number` counts the namespace's retirements, this
    /// one included.
    Retired {
        id: i64,
        gen_stamp: u64,
        suspects: Vec<u64>,
        number: u64,
    },
    /// The block may be under-replicated or over-replicated, so repair must recheck it.
    Recheck {
        id: i64,
    },
    GarbageQueued,
    Lock(LockEvent),
    /// All the registered data nodes, and those of them that are being decommissioned.
    Registered(Vec<DataNodeInfo>, HashMap<u64, Drain>),
}

pub fn apply(state: &mut dyn Edit, now_ms: i64, command: Command) -> Result<(Reply, Vec<Effect>)> {
    let Some(op) = command.op else {
        bail!(NewerFormat, "the edit log holds a command from a newer version of Basalt");
    };
    let before = Namespace(state).superblock()?;
    let caller = &command.caller.unwrap_or_default();
    let (effects, events, history) = Default::default();
    let mut change = Change { state, now_ms, caller, counters: before, effects, events, history };
    let reply = dispatch(&mut change, op).map_err(|refusal| match refusal.kind() {
        ErrorKind::FileBusy | ErrorKind::RecoveryInProgress if command.is_patient => {
            error!(Busy, "{refusal}")
        }
        _ => refusal,
    })?;
    change.settle_history()?;
    change.log_events()?;
    if change.counters != before {
        change.state.put(keys::superblock(), change.counters.encode_to_vec());
    }
    Ok((reply, change.effects))
}

fn dispatch(change: &mut Change, op: Op) -> Result<Reply> {
    let done = |()| Reply::of(Empty {});
    locks::check_fence(change, &op)?;
    match op {
        Op::MakeDirectory(op) => tree::make_directory(change, op).map(Reply::of),
        Op::MakeLink(op) => tree::make_link(change, op).map(Reply::of),
        Op::Rename(op) => tree::rename(change, op).map(done),
        Op::Delete(op) => tree::delete(change, op).map(done),
        Op::Create(op) => files::create(change, op).map(Reply::of),
        Op::CopyFile(op) => contents::copy(change, op).map(Reply::of),
        Op::AddBlock(op) => files::add_block(change, op).map(Reply::of),
        Op::Preallocate(op) => Ok(Reply::of(preallocation::preallocate(change, op))),
        Op::EndPreallocations(op) => preallocation::end(change, op).map(done),
        Op::WriteFile(op) => preallocation::write_file(change, op).map(Reply::of),
        Op::AdoptBlock(op) => preallocation::adopt_block(change, op).map(done),
        Op::AbandonBlock(op) => files::abandon_block(change, op).map(done),
        Op::Complete(op) => files::complete(change, op).map(Reply::of),
        Op::Abandon(op) => files::abandon(change, op).map(done),
        Op::StartRecovery(op) => files::start_recovery(change, op).map(done),
        Op::FinishRecovery(op) => files::finish_recovery(change, op).map(done),
        Op::OpenLockSession(op) => locks::open_session(change, op).map(Reply::of),
        Op::CloseLockSession(op) => locks::close_session(change, op).map(done),
        Op::SetLocks(op) => locks::set(change, op).map(Reply::of),
        Op::Reserve(op) => reservations::reserve(change, op).map(Reply::of),
        Op::IssueToken(op) => credentials::issue(change, op).map(Reply::of),
        Op::RenewToken(op) => credentials::renew(change, op).map(Reply::of),
        Op::CancelToken(op) => credentials::cancel(change, op).map(done),
        Op::Revoke(op) => credentials::revoke(change, op).map(done),
        Op::AllowSnapshots(op) => snapshots::allow(change, op).map(done),
        Op::CreateSnapshot(op) => snapshots::create(change, op).map(Reply::of),
        Op::RenameSnapshot(op) => snapshots::rename(change, op).map(done),
        Op::DropSnapshot(op) => snapshots::drop_named(change, op).map(done),
        Op::ScheduleSnapshots(op) => schedules::set(change, op).map(done),
        Op::UnscheduleSnapshots(op) => schedules::unset(change, op).map(done),
        Op::RunSchedule(op) => schedules::run(change, op).map(done),
        Op::KeepEvents(op) => events::keep(change, op).map(done),
        Op::Migrate(op) => migration::migrate(change, op).map(done),
        Op::Reclaim(op) => reclaim::reclaim(change, op).map(done),
        Op::Register(op) => nodes::register(change, op).map(done),
        Op::SetDrain(op) => nodes::set_drain(change, op).map(done),
        Op::Forget(op) => nodes::forget(change, op).map(done),
        Op::StartTrim(_) => {
            let block = Some(Block { gen_stamp: change.new_stamp(), ..Block::default() });
            Ok(Reply::of(LocatedBlock { block, ..LocatedBlock::default() }))
        }
        Op::Append(op) => files::append(change, op).map(Reply::of),
        Op::SetOpenLength(op) => files::set_open_length(change, op).map(done),
        Op::NewStamp(op) => files::new_stamp(change, op).map(Reply::of),
        Op::UpdatePipeline(op) => files::update_pipeline(change, op).map(done),
        Op::Truncate(op) => reshape::truncate(change, op).map(Reply::of),
        Op::Concat(op) => reshape::concat(change, op).map(done),
        Op::SetAttributes(op) => attributes::set(change, op).map(done),
        Op::SetQuota(op) => attributes::set_quota(change, op).map(done),
        Op::ChangeAcl(op) => attributes::change_acl(change, op).map(done),
        Op::ChangeXattr(op) => attributes::change_xattr(change, op).map(done),
    }
}

/// The context in which one command is applied.
struct Change<'a> {
    state: &'a mut dyn Edit,
    now_ms: i64,
    caller: &'a Caller,
    /// The counters are stored only if the command succeeds.
    counters: Superblock,
    effects: Vec<Effect>,
    events: Vec<Event>,
    history: history::Pending,
}

impl Change<'_> {
    fn read(&self) -> Namespace<'_> {
        Namespace(self.state)
    }

    /// Resolves a path that the command means to change.
    fn walk(&self, path: &str) -> Result<Walk> {
        let walk = self.read().walk(&Path::parse(path)?, self.caller)?;
        walk.require_live()?;
        let allowed = self.caller.require_outside_system(walk.path.is_system());
        allowed.map_err(|error| error.context(&walk.path))?;
        Ok(walk)
    }

    /// Resolves a path again, after a step that may have changed its ancestors.
    fn walk_again(&self, walk: &Walk) -> Result<Walk> {
        self.read().walk(&walk.path, &Caller::system())
    }

    fn put(&mut self, key: Key, record: &impl Message) {
        debug_assert!(keys::versioned(&key).is_none());
        self.state.put(key, record.encode_to_vec());
    }

    fn delete(&mut self, key: Key) {
        debug_assert!(keys::versioned(&key).is_none());
        self.state.delete(key);
    }

    fn new_inode(&mut self, kind: Kind) -> Inode {
        let id = take_next(&mut self.counters.next_inode);
        Inode::new(id, kind, &self.caller.name, self.now_ms)
    }

    fn new_stamp(&mut self) -> u64 {
        take_next(&mut self.counters.next_stamp)
    }
}

fn take_next(counter: &mut u64) -> u64 {
    *counter += 1;
    *counter - 1
}

//! The edit log: proposes edits to the name nodes' Raft group, and reads the namespace from it.

use basalt_consensus::RaftGroup;
use basalt_proto::block::LocatedBlock;
use basalt_proto::namenode::Reply;
use basalt_proto::rpc::CallId;
use basalt_proto::{Result, error};
use prost::Message;
use tokio::time::{Instant, timeout_at};

use crate::commands::command::Op;
use crate::commands::{Caller, Command, StartTrim};
use crate::path::Path;
use crate::state::{Namespace, Walk};

/// The context of a call that the leader is answering.
pub struct Call {
    pub id: Option<CallId>,
    pub caller: Caller,
    /// The time until which the leader may hold the call.
    pub deadline: Instant,
}

#[derive(Clone)]
pub struct Journal {
    pub raft_group: RaftGroup,
}

impl Journal {
    /// Logs and applies a caller's edit.
    pub async fn edit(&self, call: &Call, op: impl Into<Op>) -> Result<Reply> {
        self.propose(call.id.clone(), command(call.caller.clone(), op)).await
    }

    /// Like `edit`, but an open file makes it fail with `Busy`, so that it can be proposed again.
    pub async fn edit_patiently(&self, call: &Call, op: impl Into<Op>) -> Result<Reply> {
        let command = Command { is_patient: true, ..command(call.caller.clone(), op) };
        self.propose(call.id.clone(), command).await
    }

    /// Logs and applies an edit of the leader's own, which must be safe to repeat.
    pub async fn edit_as_leader(&self, op: impl Into<Op>) -> Result<()> {
        self.propose(None, command(Caller::system(), op)).await.map(drop)
    }

    /// A number that is higher than any that this or an earlier leader has been given.
    pub async fn take_ticket(&self) -> Result<u64> {
        let reply = self.propose(None, command(Caller::system(), StartTrim {})).await?;
        let stamped = reply.value.and_then(|value| LocatedBlock::try_from(value).ok()?.block);
        stamped.map(|block| block.gen_stamp).ok_or_else(|| error!(Internal, "no ticket was given"))
    }

    async fn propose(&self, id: Option<CallId>, command: Command) -> Result<Reply> {
        Ok(Reply::decode(self.raft_group.propose(id, command.encode_to_vec()).await?)?)
    }

    /// A linearizable read, on the leader.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl Fn(Namespace) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.raft_group.read(move |view| query(Namespace(view))).await
    }

    /// Resolves `path` as the caller and runs `query` on the result, in one linearizable read. For
    /// a path into a snapshot, the query sees the snapshot.
    pub async fn look<T: Send + 'static>(
        &self,
        call: &Call,
        path: &str,
        query: impl Fn(Namespace, &Caller, Walk) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (caller, path) = (call.caller.clone(), Path::parse(path)?);
        self.read(move |live| {
            let walk = live.walk(&path, &caller)?;
            live.at(walk.place.moment(), |namespace| query(namespace, &caller, walk))
        })
        .await
    }

    /// A read of whatever this member has applied.
    pub async fn read_local<T: Send + 'static>(
        &self,
        query: impl Fn(Namespace) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.raft_group.read_local(move |view| query(Namespace(view))).await
    }

    /// Repeats a local read after each batch of edits until it finds something, or gives up at
    /// `deadline`. An edit takes effect in memory a moment before it can be read.
    pub async fn read_when<T: Send + 'static>(
        &self,
        deadline: Instant,
        query: impl Fn(Namespace) -> Result<Option<T>> + Clone + Send + 'static,
    ) -> Result<Option<T>> {
        let mut applied = self.raft_group.applied();
        loop {
            applied.mark_unchanged();
            let found = self.read_local(query.clone()).await?;
            if found.is_some()
                || !matches!(timeout_at(deadline, applied.changed()).await, Ok(Ok(())))
            {
                return Ok(found);
            }
        }
    }
}

fn command(caller: Caller, op: impl Into<Op>) -> Command {
    Command { caller: Some(caller), op: Some(op.into()), is_patient: false }
}

//! The quorum, in the name node's own terms.

use basalt_consensus::Quorum;
use basalt_proto::Result;
use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::namenode::Reply;
use basalt_proto::rpc::{CallId, Header};
use prost::Message;
use tokio::time::{Instant, timeout_at};

use crate::commands::Command;
use crate::commands::command::Op;
use crate::state::Namespace;

#[derive(Clone)]
pub struct Journal {
    pub quorum: Quorum,
}

impl Journal {
    /// Logs and applies a caller's edit.
    pub async fn edit(&self, caller: &Header, op: impl Into<Op>) -> Result<Reply> {
        self.propose(caller.id.clone(), &caller.principal, op.into()).await
    }

    /// Logs and applies an edit of the leader's own, which must be safe to repeat.
    pub async fn edit_as_leader(&self, op: impl Into<Op>) -> Result<()> {
        self.propose(None, SYSTEM_PRINCIPAL, op.into()).await.map(drop)
    }

    async fn propose(&self, id: Option<CallId>, principal: &str, op: Op) -> Result<Reply> {
        let command = Command { principal: principal.to_owned(), op: Some(op) };
        Ok(Reply::decode(self.quorum.propose(id, command.encode_to_vec()).await?)?)
    }

    /// A linearizable read, on the leader.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl Fn(Namespace) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.quorum.read(move |view| query(Namespace(view))).await
    }

    /// A read of whatever this member has applied.
    pub async fn read_local<T: Send + 'static>(
        &self,
        query: impl Fn(Namespace) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.quorum.read_local(move |view| query(Namespace(view))).await
    }

    /// Repeats a local read after each batch of edits until it finds something, or gives up at
    /// `deadline`. An edit takes effect in memory a moment before it can be read.
    pub async fn read_when<T: Send + 'static>(
        &self,
        deadline: Instant,
        query: impl Fn(Namespace) -> Result<Option<T>> + Clone + Send + 'static,
    ) -> Result<Option<T>> {
        let mut applied = self.quorum.applied();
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

//! Linearizable reads on a follower. It asks the leader how far the state has come, and waits until
//! it has applied as much. One question serves all the reads that were waiting when it was asked.

use std::sync::Arc;
use std::time::Duration;

use basalt_proto::Result;
use basalt_proto::version::SECOND;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::RaftGroup;
use crate::LogId;

const READS_PER_QUESTION: usize = 1024;

tokio::task_local! {
    /// The member that has reached a read index for the call that is being answered.
    static REACHED: RaftGroup;
}

type Reader = oneshot::Sender<LogId>;

/// The reads that wait for the next question.
pub struct ReadIndexes(mpsc::Sender<Reader>);

impl ReadIndexes {
    pub fn open() -> (Self, mpsc::Receiver<Reader>) {
        let (readers, queue) = mpsc::channel(READS_PER_QUESTION);
        (Self(readers), queue)
    }
}

impl RaftGroup {
    /// The leader's answer: an entry of its own term, at or after every change that anyone has seen.
    pub(crate) async fn read_index(&self) -> Result<LogId> {
        self.confirm_leadership().await?;
        self.0.state.applied().last_log_id.ok_or_else(|| self.not_leader())
    }

    /// Whether a read is worth trying here. Its safety does not depend on a timely answer.
    pub(super) fn may_read_as_follower(&self) -> bool {
        !self.0.raft.server_metrics().borrow_watched().state.is_leader()
            && self.version() >= SECOND
            && self.defect().is_none()
            && self.keeps_up()
    }

    /// Runs `answer` once this member has reached a new read index. Fails with `NotLeader` if that
    /// takes longer than `limit`, or than a healthy leader and follower would need.
    pub(super) async fn after_read_index<T, F: Future<Output = Result<T>>>(
        &self,
        limit: Duration,
        answer: impl FnOnce() -> F,
    ) -> Result<T> {
        let limit = limit.min(self.0.options.config.election_timeout);
        let reach = async {
            let (reader, read_index) = oneshot::channel();
            self.0.read_indexes.0.send(reader).await.ok()?;
            let wanted = read_index.await.ok()?;
            self.apply_up_to(wanted.index, limit).await?;
            // An entry of another leader at that index could be of another history.
            self.0.state.applied().last_log_id.filter(|id| id.leader_id == wanted.leader_id)
        };
        match timeout(limit, reach).await {
            Ok(Some(_)) => REACHED.scope(self.clone(), answer()).await,
            _ => Err(self.not_leader()),
        }
    }

    pub(super) fn has_reached_read_index(&self) -> bool {
        REACHED.try_with(|member| Arc::ptr_eq(&member.0, &self.0)).unwrap_or(false)
    }

    pub(super) async fn ask_for_read_indexes(&self, mut queue: mpsc::Receiver<Reader>) {
        let (mut readers, patience) = (Vec::new(), self.0.options.config.heartbeat_interval);
        while queue.recv_many(&mut readers, READS_PER_QUESTION).await > 0 {
            let ask = async { self.0.peers.read_index(&self.leader()?).await.ok() };
            if let Ok(Some(read_index)) = timeout(patience, ask).await {
                readers.drain(..).for_each(|reader| _ = reader.send(read_index));
            }
            readers.clear();
        }
    }
}

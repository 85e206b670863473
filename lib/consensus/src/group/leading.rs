//! Confirming this member's leadership, running the leader's tasks, and transferring leadership.

use std::future::pending;
use std::time::Duration;

use basalt_proto::Result;
use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::{Instant, LinearizerOption};

use super::RaftGroup;
use crate::database::stopped;
use crate::{Types, Vote};

impl RaftGroup {
    /// Runs `duty` from scratch each time this member starts to lead, once everything committed is
    /// applied, and drops it when it stops leading. Returns when the member stops.
    pub async fn while_leading<F: Future<Output = ()> + Send>(
        &self,
        mut duty: impl FnMut() -> F + Send,
    ) {
        let terms = async {
            while let Some(term) = self.until(|now| now.state.is_leader().then_some(now.vote)).await
            {
                let serve = async {
                    let _ = self.applied().wait_for(|_| self.has_caught_up(term)).await;
                    duty().await;
                    pending::<()>().await
                };
                let deposed = |now: &RaftServerMetrics<Types>| {
                    (now.vote != term || !now.state.is_leader()).then_some(())
                };
                tokio::select! {
                    biased;
                    _ = self.until(deposed) => {}
                    () = serve => {}
                }
            }
        };
        self.0.stopping.run_until_cancelled(terms).await;
    }

    /// Waits for `pick` to find something in this member's view of the group, unless Raft stops.
    pub(super) async fn until<T>(
        &self,
        pick: impl Fn(&RaftServerMetrics<Types>) -> Option<T>,
    ) -> Option<T> {
        let mut metrics = self.0.raft.server_metrics();
        loop {
            if self.0.raft.metrics().borrow_watched().running_state.is_err() {
                return None;
            }
            if let Some(found) = pick(&metrics.borrow_watched()) {
                return Some(found);
            }
            metrics.changed().await.ok()?;
        }
    }

    /// Succeeds once the state is known to hold every change that any leader has acknowledged, or
    /// that a read on any member has seen.
    pub(super) async fn confirm_leadership(&self) -> Result<()> {
        // The rare waits are boxed, since every call's future would otherwise have room for them.
        if !self.holds_lease() {
            Box::pin(self.renew_lease()).await?;
        }
        // A follower may apply an entry a moment before its leader does.
        let exposed = self.0.state.exposed().index();
        if self.0.state.applied().last_log_id.is_none_or(|id| id.index < exposed) {
            let applied = self.apply_up_to(exposed, super::COMMIT_TIMEOUT);
            Box::pin(applied).await.ok_or_else(|| self.not_leader())?;
        }
        Ok(())
    }

    /// Waits until the entry at `index` is applied, unless that takes longer than `limit`.
    pub(super) async fn apply_up_to(&self, index: u64, limit: Duration) -> Option<()> {
        let mut applied = self.applied();
        let reached = tokio::time::timeout(limit, applied.wait_for(|&it| it >= index));
        self.0.stopping.run_until_cancelled(reached).await?.ok()?.ok().map(drop)
    }

    async fn renew_lease(&self) -> Result<()> {
        let on_lease = LinearizerOption::new(Some(self.0.options.config.read_lease()), true);
        let confirmed = self.0.raft.ensure_linearizable(on_lease);
        match tokio::time::timeout(super::COMMIT_TIMEOUT, confirmed).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) if error.fatal().is_some() => Err(stopped()),
            _ => Err(self.not_leader()),
        }
    }

    /// Checks the read lease without calling Raft's task. The metrics may be late, which can only
    /// shorten the lease. The two ways to lose it early, a new vote and a leadership transfer, are
    /// checked directly.
    pub(super) fn holds_lease(&self) -> bool {
        let (me, lease) = (self.0.options.me.id, self.0.options.config.read_lease());
        let metrics = self.0.raft.metrics();
        let now = metrics.borrow_watched();
        let confirmed = now.last_quorum_acked.is_some_and(|at| at.into_inner().elapsed() < lease)
            || now.membership_config.voter_ids().eq([me]);
        now.state.is_leader()
            && confirmed
            && self.has_caught_up(now.vote)
            && self.0.log.vote() == Some(now.vote)
            && *self.0.handed_over.lock() != Some(now.vote)
            && !self.0.stopping.is_cancelled()
    }

    /// Whether an entry of this term has been applied, and so every committed entry before it.
    pub(super) fn has_caught_up(&self, term: Vote) -> bool {
        self.0.state.applied().last_log_id.is_some_and(|id| id.leader_id == term.leader_id)
    }

    /// Transfers leadership, if this member has it, to the live voter with the longest log.
    pub(super) async fn hand_over(&self) {
        self.hand_over_among(|_| true).await;
    }

    pub(super) async fn hand_over_among(&self, is_fit: impl Fn(u64) -> bool) {
        let me = self.0.options.me.id;
        let now = self.0.raft.metrics().borrow_watched().clone();
        let (Some(matched), Some(heard)) = (now.replication, now.heartbeat) else { return };
        let others = now.membership_config.voter_ids().filter(|&id| id != me && is_fit(id));
        let heard = |id| heard.get(&id).copied().flatten().map(|at| at.into_inner());
        let recently = self.0.options.config.election_timeout;
        let alive = others.filter(|&id| heard(id).is_some_and(|at| at.elapsed() < recently));
        let Some(heir) = alive.max_by_key(|&id| (matched.get(&id), heard(id))) else { return };
        *self.0.handed_over.lock() = Some(now.vote);
        if self.0.raft.trigger().transfer_leader(heir).await.is_ok() {
            self.until(|now| now.current_leader.filter(|&leader| leader != me)).await;
        }
    }
}

//! Who the members are, and how each is doing.

use std::time::Duration;

use basalt_proto::Result;
use basalt_proto::node::{Member, Roster, SeatStatus, StateChecksum};
use futures::future::join_all;
use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use tokio::time::timeout;

use super::Quorum;

const PING_PATIENCE: Duration = Duration::from_secs(2);

impl Quorum {
    /// The voters; or, while this member's log is behind, all that it has heard of.
    pub fn members(&self) -> Vec<Member> {
        let membership = self.0.raft.server_metrics().borrow_watched().membership_config.clone();
        let rumour = self.0.rumour.lock();
        if membership.log_id().is_none_or(|id| id.index < rumour.version) {
            return rumour.members.clone();
        }
        let member = |id| Some(self.member(id, &membership.get_node(&id)?.addr));
        membership.voter_ids().filter_map(member).collect()
    }

    /// The latest committed roster that this member knows of.
    pub fn roster(&self) -> Roster {
        let membership = self.0.state.applied().last_membership.clone();
        let (version, rumour) = (membership.log_id().index().unwrap_or(0), self.0.rumour.lock());
        if version <= rumour.version {
            return rumour.clone();
        }
        let members = membership.nodes().map(|(&id, node)| self.member(id, &node.addr)).collect();
        Roster { version, members }
    }

    /// Waits until this member has applied a roster later than `version`.
    pub async fn roster_after(&self, version: u64) -> Roster {
        let _ = self.0.state.membership_index().wait_for(|&index| index > version).await;
        self.roster()
    }

    /// Tells a member that no leader is in touch with yet where the others are.
    pub fn hear_of(&self, roster: Roster) {
        let mut rumour = self.0.rumour.lock();
        if roster.version > rumour.version {
            *rumour = roster;
        }
    }

    /// Every seat as the leader sees it, or `NotLeader`.
    pub async fn seats(&self) -> Result<Vec<SeatStatus>> {
        self.confirm_leadership().await?;
        let now = &self.0.raft.metrics().borrow_watched().clone();
        let (membership, matched) = (now.membership_config.membership(), now.replication.as_ref());
        let matched = matched.ok_or_else(|| self.not_leader())?;
        let seats = membership.nodes().map(|(&id, node)| async move {
            let (member, leads) = (self.member(id, &node.addr), id == self.0.seat.me.id);
            let has = matched.get(&id).copied().flatten().next_index();
            let condition = match leads {
                true => Some(self.condition()),
                false => timeout(PING_PATIENCE, self.0.peers.ping(&member))
                    .await
                    .ok()
                    .and_then(Result::ok),
            };
            let checked = condition.as_ref().filter(|it| it.checked_index > 0);
            SeatStatus {
                leads,
                votes: membership.voter_ids().any(|voter| voter == id),
                answers: condition.is_some(),
                behind: now.last_log_index.map_or(0, |last| (last + 1).saturating_sub(has)),
                needs_checkpoint: !leads && has < now.purged.next_index(),
                member: Some(member),
                checksum: checked
                    .map(|it| StateChecksum { index: it.checked_index, value: it.checksum }),
                checked_through: condition
                    .iter()
                    .find(|it| !it.is_checking)
                    .map_or(0, |it| it.applied),
                defect: condition.unwrap_or_default().defect,
            }
        });
        Ok(join_all(seats).await)
    }
}

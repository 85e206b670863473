//! What a follower has heard from its leaders: whether it keeps up, and whom it may help to elect.

use std::time::Duration;

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use tokio::time::Instant;

use super::{Defect, RaftGroup};
use crate::LogId;

/// A member keeps up while it applies each entry within this long of hearing that it is committed.
const MOST_LAG: Duration = Duration::from_secs(3);
/// A follower counts as backed for this many election timeouts after its log matched its leader's.
const BACKED_FOR: u32 = 4;

#[derive(Default)]
pub struct Following {
    /// The latest entry that a leader has said is committed.
    committed: Option<LogId>,
    matched_at: Option<Instant>,
    /// The index of an entry to be applied, and its deadline. The first one is due at once.
    awaited: Option<(u64, Instant)>,
}

impl Following {
    pub fn hear(&mut self, committed: Option<LogId>, applied: u64, now: Instant) {
        self.committed = self.committed.max(committed);
        let index = self.committed.index().unwrap_or(0);
        self.awaited = match self.awaited {
            None => Some((index, now)),
            Some((awaited, _)) if awaited <= applied => Some((index, now + MOST_LAG)),
            waiting => waiting,
        };
    }

    /// Whether a candidate whose log ends at `last` has all that is known to be committed. This
    /// member's own log cannot tell, since it may have been restored from an older copy.
    pub fn may_elect(&self, last: Option<LogId>) -> bool {
        last >= self.committed
    }

    fn keeps_up(&self, applied: u64, now: Instant) -> bool {
        self.awaited.is_some_and(|(awaited, due)| awaited <= applied || now < due)
    }
}

impl RaftGroup {
    pub(crate) fn note_committed(&self, committed: Option<LogId>) {
        self.0.following.lock().hear(committed, *self.applied().borrow(), Instant::now());
    }

    pub(crate) fn note_log_matched(&self) {
        self.0.following.lock().matched_at = Some(Instant::now());
    }

    /// Whether a majority is known to share this member's history, as of a moment ago. No data may
    /// be deleted on the authority of a member that is not backed.
    pub fn is_backed(&self) -> bool {
        let limit = BACKED_FOR * self.0.options.config.election_timeout;
        let follows = || {
            let matched_at = self.0.following.lock().matched_at;
            matched_at.is_some_and(|at| at.elapsed() < limit)
                && self.0.log.vote().is_some_and(|term| self.has_caught_up(term))
        };
        !matches!(self.defect(), Some(Defect::Differs(_))) && (self.holds_lease() || follows())
    }

    /// Whether this member applies in good time what its leaders say is committed.
    pub(super) fn keeps_up(&self) -> bool {
        let applied = *self.applied().borrow();
        self.0.following.lock().keeps_up(applied, Instant::now())
    }

    /// Whether the Raft group could count on this member if another were stopped.
    pub fn is_in_step(&self) -> bool {
        let me = self.0.options.me.id;
        let membership = self.0.raft.server_metrics().borrow_watched().membership_config.clone();
        membership.voter_ids().any(|voter| voter == me)
            && self.is_backed()
            && (self.leads() || self.keeps_up())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::LeaderId;

    fn at(index: u64) -> Option<LogId> {
        Some(LogId { leader_id: LeaderId { term: 1, node_id: 1 }, index })
    }

    #[test]
    fn a_follower_keeps_up_only_once_it_has_caught_up_and_while_it_advances() {
        let (mut following, start) = (Following::default(), Instant::now());
        following.hear(at(10), 4, start);
        assert!(!following.keeps_up(9, start) && following.keeps_up(10, start));
        following.hear(at(12), 10, start);
        assert!(following.keeps_up(10, start));
        following.hear(at(20), 11, start + MOST_LAG);
        assert!(!following.keeps_up(11, start + MOST_LAG));
        assert!(following.keeps_up(12, start + MOST_LAG));
    }

    #[test]
    fn nobody_is_elected_who_lacks_what_is_known_to_be_committed() {
        let mut following = Following::default();
        assert!(following.may_elect(None));
        following.hear(at(10), 0, Instant::now());
        following.hear(at(7), 0, Instant::now());
        assert!(!following.may_elect(at(9)) && following.may_elect(at(10)));
    }
}

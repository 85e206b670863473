//! Opening a member, and getting its Raft group a leader without waiting out timeouts.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use basalt_proto::node::Member;
use basalt_proto::{Result, bail, error};
use openraft::BasicNode;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::proposals::Proposals;
use super::read_index::ReadIndexes;
use super::{Following, Inner, MemberOptions, RaftGroup};
use crate::database::{Fault, sync_directory};
use crate::log::Log;
use crate::log::disk::Disk;
use crate::state::{Applier, State};
use crate::transport::Peers;
use crate::watermark::{Owner, Watermarks};
use crate::{LogId, Raft, StateMachine, Vote};
use basalt_rpc::blocking;

/// How many times a starting member campaigns before it leaves elections to Raft's timers.
const EARLY_CAMPAIGNS: usize = 20;

/// A follower promises its leader not to vote for anyone else for a while, and the leader answers
/// reads on the strength of that. openraft forgets the promise in a restart.
#[derive(Clone, Copy)]
pub(super) struct Promise {
    to: Vote,
    until: Instant,
}

impl Promise {
    /// Whether the promise forbids a vote for `candidate`. A leader that asks for votes, or has
    /// transferred leadership, has given up its lease.
    fn bars(self, candidate: u64, heir_of: Option<Vote>) -> bool {
        let is_released = self.to.leader_id.node_id == candidate || heir_of == Some(self.to);
        !is_released && Instant::now() < self.until
    }
}

impl RaftGroup {
    /// Opens or creates this member's files and starts it. It does not wait for a leader.
    pub async fn open(
        name: &'static str,
        options: MemberOptions,
        machine: impl StateMachine,
    ) -> Result<Self> {
        Self::open_boxed(name, options, Box::new(machine)).await
    }

    async fn open_boxed(
        name: &'static str,
        options: MemberOptions,
        machine: Box<dyn StateMachine>,
    ) -> Result<Self> {
        options.config.check()?;
        options.check(name)?;
        let config = Arc::new(options.config.for_raft(name)?);
        let opened = Instant::now();
        let fault = Fault::default();
        let (log, state, applier, watermarks) = {
            let (options, fault) = (options.clone(), fault.clone());
            blocking(move || open_storage(&options, machine, fault)).await?
        };
        let followed = log.vote().filter(|v| v.committed && v.leader_id.node_id != options.me.id);
        let until = opened + options.config.read_lease();
        let promise = followed.map(|to| Promise { to, until });

        let dialer = options.transport.authenticator().dialer();
        let following = Arc::<Mutex<Following>>::default();
        let exposed = state.exposed().clone();
        let peers = Peers::new(options.cluster, name, dialer.clone(), following.clone(), exposed);
        let raft =
            Raft::new(options.me.id, config, peers.clone(), log.clone(), applier.clone()).await;
        let raft = raft.map_err(|cause| {
            let cause = fault.get().unwrap_or_else(|| error!(Corrupt, "{cause}"));
            cause.context(options.dir.display())
        })?;

        applier.allow_inline();
        let (read_indexes, readers) = ReadIndexes::open();
        let inner = Inner {
            name,
            hint: Mutex::new(options.member_list.clone()),
            heard_version: options.version.into(),
            options,
            proposals: Proposals::start(raft.clone()),
            read_indexes,
            raft,
            log,
            state,
            watermarks,
            fault,
            following,
            differs_at: Mutex::default(),
            promise,
            leader_heard: Mutex::new(opened),
            handed_over: Mutex::default(),
            peers,
            connections: basalt_rpc::Connections::new(&dialer),
            stopping: Default::default(),
        };
        let group = Self(Arc::new(inner));
        group.0.options.transport.add(name, group.clone());
        let member = group.clone();
        tokio::spawn(async move {
            member.0.stopping.run_until_cancelled(member.ask_for_read_indexes(readers)).await
        });
        let member = group.clone();
        tokio::spawn(async move {
            let errands = async {
                let checks = member.while_leading(|| member.schedule_checks());
                tokio::join!(member.join(), member.watch_leader(), member.watch_health(), checks)
            };
            member.0.stopping.run_until_cancelled(errands).await
        });
        Ok(group)
    }

    pub(crate) fn may_vote_for(&self, candidate: u64, heir_of: Option<Vote>) -> bool {
        self.0.promise.is_none_or(|promise| !promise.bars(candidate, heir_of))
    }

    /// Whether a candidate whose log ends at `last` has all that is known here to be committed.
    pub(crate) fn may_elect(&self, last: Option<LogId>) -> bool {
        self.0.following.lock().may_elect(last)
    }

    async fn join(&self) {
        if !self.0.options.is_initial_member() {
            tokio::join!(self.claim_membership(), self.campaign());
            return;
        }
        if self.0.raft.is_initialized().await == Ok(false) {
            self.found().await;
            self.pause_between_campaigns().await;
        }
        self.campaign().await;
        // A member restored from an older copy may learn only now that it has been replaced.
        while self.member_list().has_id(self.0.options.me.id) {
            sleep(self.0.options.config.election_timeout).await;
        }
        self.claim_membership().await;
    }

    async fn campaign(&self) {
        if let Some(promise) = self.0.promise {
            sleep_until(promise.until).await;
            self.pause_between_campaigns().await;
        }
        // These are pre-votes, so they do nothing while the group has a leader.
        for _ in 0..EARLY_CAMPAIGNS {
            let _ = self.0.raft.trigger().elect(true).await;
            self.pause_between_campaigns().await;
        }
    }

    async fn found(&self) {
        let MemberOptions { me, member_list, config, .. } = &self.0.options;
        let initial_members = &member_list.members;
        // Initializing starts an election without a pre-vote, which would depose a leader. So the
        // other initial members give the first one time to reach them.
        if initial_members.first().is_some_and(|first| first.id != me.id) {
            sleep(config.election_timeout).await;
        }
        let nodes = initial_members
            .iter()
            .map(|initial_member| (initial_member.id, BasicNode::new(&initial_member.address)));
        // This is rightly refused if another initial member has been in touch meanwhile.
        let _ = self.0.raft.initialize(nodes.collect::<BTreeMap<_, _>>()).await;
    }

    pub(super) async fn pause_between_campaigns(&self) {
        sleep(self.0.options.config.heartbeat_interval.mul_f32(rand::random_range(0.5..1.0))).await;
    }
}

impl MemberOptions {
    fn is_initial_member(&self) -> bool {
        self.member_list.version == 0 && self.member_list.has_id(self.me.id)
    }

    fn check(&self, name: &str) -> Result<()> {
        let (Member { id, address }, member_list) = (&self.me, &self.member_list);
        if !member_list.has_id(*id)
            && member_list.has_address(address)
            && member_list.members.len() < 3
        {
            bail!(
                InvalidArgument,
                "{address} has lost its data, and the {name} quorum has no majority without it"
            );
        }
        Ok(())
    }
}

fn open_storage(
    options: &MemberOptions,
    machine: Box<dyn StateMachine>,
    fault: Fault,
) -> Result<(Log, Arc<State>, Applier, Arc<Watermarks>)> {
    let (dir, log_dir) = (&options.dir, options.dir.join("log"));
    // The log is made first, so a state without one means that votes and entries have been lost.
    let is_new = !State::exists(dir);
    if is_new {
        fs::create_dir_all(dir)?;
        sync_directory(&dir.join(".."))?;
    } else if !log_dir.exists() {
        bail!(Corrupt, "the Raft log {} is missing", log_dir.display());
    }
    let owner = Owner { cluster: options.cluster, member: options.me.id };
    let (disk, watermarks) =
        (Disk::open(&log_dir, is_new)?, Arc::new(Watermarks::open(dir, owner)?));
    watermarks.check_log(disk.end(), &options.watermark_copies)?;
    let log = Log::start(disk, watermarks.clone(), fault.clone())?;
    if is_new {
        sync_directory(dir)?;
    }
    let state = State::open(dir, options.config.cache_size.as_u64() as usize)?;
    if state.applied().last_log_id < log.last_purged()? {
        bail!(Corrupt, "the state in {} is older than the start of its log", dir.display());
    }
    let applier = Applier::new(state.clone(), machine, watermarks.clone(), fault)?;
    Ok((log, state, applier, watermarks))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_late_hand_over_by_an_earlier_leader_breaks_no_promise() {
        let (to, lease) = (Vote::new_committed(5, 1), Duration::from_hours(1));
        let promise = Promise { to, until: Instant::now() + lease };
        for heir_of in [None, Some(Vote::new_committed(3, 1)), Some(Vote::new_committed(4, 3))] {
            assert!(promise.bars(2, heir_of));
        }
        assert!(!promise.bars(2, Some(to)) && !promise.bars(1, None));
        assert!(!Promise { to, until: Instant::now() }.bars(2, None));
    }
}

//! Recovery from a lost majority, which works on the files of a stopped member.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use basalt_proto::node::{Member, MemberList};
use basalt_proto::{Result, bail, error};
use openraft::{BasicNode, EntryPayload};

use crate::log::disk::{Change, Disk};
use crate::state::State;
use crate::{Entry, LeaderId, LogId, Membership, Vote, wire};

const CACHE_BYTES: usize = 1 << 20;

pub struct ForceNewCluster {
    log: Disk,
    last: LogId,
    /// The member stopped between installing a snapshot and purging its log.
    log_is_behind: bool,
}

impl ForceNewCluster {
    pub fn open(dir: &Path) -> Result<Self> {
        if !State::exists(dir) {
            bail!(NotFound, "{} holds no quorum member", dir.display());
        }
        let log = Disk::open(&dir.join("log"), false)?;
        let applied = State::open(dir, CACHE_BYTES)?.applied().last_log_id;
        let logged = log.last_id()?.max(log.last_purged());
        let Some(last) = logged.max(applied) else {
            bail!(InvalidArgument, "the member in {} has never received an entry", dir.display());
        };
        Ok(Self { log, last, log_is_behind: logged < applied })
    }

    /// The term and index of the last entry. The survivor with the greatest pair has lost least.
    pub fn last_entry(&self) -> (u64, u64) {
        (self.last.leader_id.term, self.last.index)
    }

    /// Makes `me` the only member. At its next start it commits all that it has, and then runs
    /// [`after_loss`](crate::StateMachine::after_loss). The caller keeps the former members away.
    pub fn make_sole_member(mut self, me: &Member, cluster_version: u32) -> Result<MemberList> {
        let voted = self.log.vote().map_or(0, |vote| vote.leader_id.term);
        let leader_id = LeaderId { term: voted.max(self.last.leader_id.term) + 1, node_id: me.id };
        let entry = |index, payload| Entry { log_id: LogId { leader_id, index }, payload };

        let loss = wire::Command { after_loss: true, ..wire::Command::under(cluster_version) };
        let nodes = BTreeMap::from([(me.id, BasicNode::new(&me.address))]);
        let alone = Membership::new(vec![BTreeSet::from([me.id])], nodes)
            .map_err(|cause| error!(Internal, "{cause}"))?;
        let version = self.last.index + 2;
        let entries = vec![
            entry(version - 1, EntryPayload::Normal(loss)),
            entry(version, EntryPayload::Membership(alone)),
        ];

        let mut changes = Vec::new();
        if self.log_is_behind {
            changes.extend([Change::TruncateFrom(self.last.index + 1), Change::Purge(self.last)]);
        }
        let vote = Vote { leader_id, committed: false };
        changes.extend([Change::Vote(vote), Change::Append(entries)]);
        self.log.write(changes)?;
        Ok(MemberList { version, members: vec![me.clone()] })
    }
}

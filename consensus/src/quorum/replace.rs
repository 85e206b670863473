//! A wiped machine takes the seat of its former self.
//!
//! It asks the leader again and again, and each request moves the membership one step on from
//! wherever it is. So nothing needs to be remembered through a crash or an election.

use std::collections::{BTreeMap, BTreeSet};

use basalt_proto::time::Backoff;
use basalt_proto::{Result, bail, error};
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers, Precondition};
use tokio::time::timeout;

use super::{COMMIT_TIMEOUT, Quorum};
use crate::transport::Peers;
use crate::{Membership, wire};

#[derive(Debug, PartialEq)]
enum Step {
    Change(ChangeMembers<u64, BasicNode>),
    AwaitCatchUp,
    Done,
}

fn next_step(membership: &Membership, newcomer: &wire::Node, caught_up: bool) -> Result<Step> {
    let wire::Node { id, address } = newcomer;
    let at_address = membership.nodes().filter(|(_, node)| node.addr == *address);
    let mut former: BTreeSet<u64> = at_address.map(|(&id, _)| id).collect();
    if former.is_empty() {
        bail!(InvalidArgument, "{address} has no seat in the quorum");
    }
    let is_known = former.remove(id);
    let voters: BTreeSet<u64> = membership.voter_ids().collect();

    Ok(Step::Change(if membership.get_joint_config().len() > 1 {
        // Changing nothing finishes a change that was interrupted.
        ChangeMembers::AddVoterIds(BTreeSet::new())
    } else if !is_known {
        ChangeMembers::AddNodes(BTreeMap::from([(*id, BasicNode::new(address))]))
    } else if voters.contains(id) && former.is_empty() {
        return Ok(Step::Done);
    } else if voters.contains(id) {
        ChangeMembers::RemoveNodes(former)
    } else if caught_up {
        ChangeMembers::ReplaceAllVoters(voters.difference(&former).chain([id]).copied().collect())
    } else {
        return Ok(Step::AwaitCatchUp);
    }))
}

impl Quorum {
    pub(super) async fn replace_former_self(&self, peers: Peers) {
        let (name, seat) = (self.0.name, &self.0.seat);
        let mut backoff = Backoff::default();
        let mut warned = false;
        loop {
            for founder in &seat.founders {
                match peers.ask_to_replace(&founder.address, &seat.me).await {
                    Ok(true) => return,
                    Err(error) if !error.is_transient() && !warned => {
                        tracing::warn!("{} refuses a seat in {name}: {error}", founder.address);
                        warned = true;
                    }
                    _ => {}
                }
            }
            backoff.pause().await;
        }
    }

    /// Takes the next step, as leader, towards seating `newcomer`. True once there are none left.
    pub(crate) async fn admit(&self, newcomer: wire::Node) -> Result<bool> {
        self.confirm_leadership().await?;
        let now = self.0.raft.metrics().borrow_watched().clone();
        let (membership, logged) =
            (now.membership_config.membership(), *now.membership_config.log_id());
        let matched = now.replication.and_then(|matched| *matched.get(&newcomer.id)?);
        match next_step(membership, &newcomer, matched >= logged)? {
            Step::Done => Ok(*now.committed_membership_config.log_id() == logged),
            Step::AwaitCatchUp => Ok(false),
            Step::Change(change) => {
                let unchanged =
                    Precondition::LastMembershipLogId { last_membership_log_id: logged };
                let changed = self.0.raft.change_membership_if(change, false, [unchanged]);
                let changed =
                    timeout(COMMIT_TIMEOUT, changed).await.map_err(|_| self.not_leader())?;
                changed.map(|_| false).map_err(|cause| error!(Unavailable, "{cause}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Members 1 and 2 have addresses of their own; all others have been at "c".
    fn step(voters: &[&[u64]], nodes: &[u64], caught_up: bool) -> Step {
        let address = |id: u64| BasicNode::new(if id < 3 { id.to_string() } else { "c".into() });
        let voters = voters.iter().map(|ids| ids.iter().copied().collect()).collect();
        let nodes: BTreeMap<_, _> = nodes.iter().map(|&id| (id, address(id))).collect();
        let newcomer = wire::Node { id: 9, address: "c".into() };
        next_step(&Membership::new(voters, nodes).unwrap(), &newcomer, caught_up).unwrap()
    }

    #[test]
    fn a_replacement_goes_on_from_wherever_it_was_interrupted() {
        use ChangeMembers::*;
        let add = AddNodes([(9, BasicNode::new("c"))].into());
        assert_eq!(step(&[&[1, 2, 3]], &[1, 2, 3], false), Step::Change(add));
        assert_eq!(step(&[&[1, 2, 3]], &[1, 2, 3, 9], false), Step::AwaitCatchUp);
        let swap = ReplaceAllVoters([1, 2, 9].into());
        assert_eq!(step(&[&[1, 2, 3]], &[1, 2, 3, 9], true), Step::Change(swap));
        let finish = AddVoterIds([].into());
        assert_eq!(step(&[&[1, 2, 3], &[1, 2, 9]], &[1, 2, 3, 9], true), Step::Change(finish));
        assert_eq!(step(&[&[1, 2, 9]], &[1, 2, 4, 9], true), Step::Change(RemoveNodes([4].into())));
        assert_eq!(step(&[&[1, 2, 9]], &[1, 2, 9], true), Step::Done);
    }
}

//! Lets any member accept any call, by forwarding it to the leader.

use basalt_clock::Backoff;
use basalt_proto::rpc::{Header, Protocol, Service};
use basalt_proto::{ErrorKind, Result, error};
use openraft::async_runtime::WatchReceiver;
use tokio::time::Instant;

use super::RaftGroup;
use crate::database::stopped;

enum Destination {
    Here,
    Elsewhere(String),
    Unknown,
}

impl RaftGroup {
    /// Like [`route`](Self::route), for a call that only [reads](Self::read) the state. A follower
    /// runs it too, once it has applied all that its leader had when the call came.
    pub async fn route_read<P: Protocol, F: Future<Output = Result<P::Reply>> + Send>(
        &self,
        mut header: Header,
        request: P::Request,
        local: impl Fn(Header, P::Request) -> F + Send + Sync,
    ) -> Result<P::Reply> {
        if !header.forwarded && self.may_read_as_follower() {
            let (arrived, limit) = (Instant::now(), header.timeout());
            let here = self.after_read_index(limit / 2, || local(header.clone(), request.clone()));
            match Box::pin(here).await {
                Err(error) if error.kind() == ErrorKind::NotLeader => {}
                outcome => return outcome,
            }
            header = header.with_timeout(limit.saturating_sub(arrived.elapsed()));
        }
        self.route::<P, F>(header, request, local).await
    }

    /// Runs `local` if this member leads, else forwards the call to the leader. It holds the call
    /// through elections until the header's timeout. A forwarded call is not forwarded again.
    pub async fn route<P: Protocol, F: Future<Output = Result<P::Reply>> + Send>(
        &self,
        header: Header,
        request: P::Request,
        local: impl Fn(Header, P::Request) -> F + Send + Sync,
    ) -> Result<P::Reply> {
        let arrived = Instant::now();
        // The caller should hear why the call is held before it gives up.
        let deadline = arrived + header.timeout().mul_f32(0.9);
        let mut backoff = Backoff::default();
        let mut attempts = 0;
        loop {
            if self.0.stopping.is_cancelled() {
                return Err(stopped());
            }
            let mut header = header.clone().with_timeout(deadline - Instant::now());
            if let Some(id) = &mut header.id {
                id.age_ms = id.age_ms.saturating_add(arrived.elapsed().as_millis() as u32);
            }
            let (vote, forwarded) =
                (self.0.raft.server_metrics().borrow_watched().vote, header.forwarded);
            let new_vote = || self.until(|now| (now.vote != vote).then_some(()));

            let setback = match self.destination(attempts) {
                Destination::Here => match local(header, request.clone()).await {
                    Err(error) if error.kind() == ErrorKind::NotLeader && !forwarded => error,
                    outcome => return outcome,
                },
                _ if forwarded => return Err(self.not_leader()),
                Destination::Elsewhere(address) => {
                    let header =
                        Header { forwarded: true, cluster: self.0.options.cluster, ..header };
                    let leader = self.0.connections.to(&address);
                    // A frozen leader would keep the call long after it has been replaced.
                    let outcome = tokio::select! {
                        biased;
                        outcome = Service::<P>::serve(&*leader, header, request.clone()) => outcome,
                        _ = new_vote() => Err(self.no_leader()),
                    };
                    match outcome {
                        Err(error)
                            if [ErrorKind::NotLeader, ErrorKind::Unavailable]
                                .contains(&error.kind()) =>
                        {
                            error
                        }
                        outcome => return outcome,
                    }
                }
                Destination::Unknown => self.no_leader(),
            };

            attempts += 1;
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(deadline) => return Err(setback),
                changed = new_vote() => changed.ok_or_else(stopped)?,
                () = backoff.pause() => {}
            }
        }
    }

    fn destination(&self, attempts: usize) -> Destination {
        let me = &self.0.options.me;
        let metrics = self.0.raft.server_metrics();
        let now = metrics.borrow_watched();
        if now.state.is_leader() {
            return Destination::Here;
        }
        let leader = now.current_leader.filter(|&id| id != me.id);
        if let Some(leader) = leader.and_then(|id| now.membership_config.get_node(&id)) {
            return Destination::Elsewhere(leader.addr.clone());
        }
        if now.membership_config.get_node(&me.id).is_some() {
            return Destination::Unknown;
        }
        // Nobody tells a process outside the membership who leads, so it tries each member in turn.
        drop(now);
        let member_list = self.member_list();
        let others = member_list.members.iter().filter(|member| member.address != me.address);
        match others.clone().nth(attempts % others.count().max(1)) {
            Some(member) => Destination::Elsewhere(member.address.clone()),
            None => Destination::Unknown,
        }
    }

    fn no_leader(&self) -> basalt_proto::Error {
        error!(Unavailable, "the {} quorum has no leader", self.0.name)
    }
}

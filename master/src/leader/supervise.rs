//! Keeps every region with a live server.

use std::collections::HashMap;
use std::time::Duration;

use basalt_clock::has_waited;
use basalt_proto::master::Decommission;
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::topology::Topology;
use super::{HEARTBEAT_HOLD, Leader, View, placement};
use crate::catalog::{CancelMerge, Expire, Forget, Op, RemoveTable, ServerState};

/// How long a region stays closed while it waits for its merge partner to close.
const MERGE_TIMEOUT: Duration = Duration::from_secs(10);

impl Leader {
    pub(super) async fn supervise(&self) {
        let mut view = self.view.subscribe();
        let mut closed_since = HashMap::new();
        loop {
            let mut steps = next_steps(&view.borrow_and_update(), Instant::now());
            steps.extend(stalled_merges(&self.topology(), &mut closed_since, Instant::now()));
            if steps.is_empty() {
                // A server's silence changes nothing in the view, so look again unprompted.
                let _ = timeout(HEARTBEAT_HOLD / 2, view.changed()).await;
                continue;
            }
            let results = join_all(steps.into_iter().map(|step| self.commit(step))).await;
            let refreshed = self.refresh().await;
            if let Err(cause) = results.into_iter().collect::<Result<(), _>>().and(refreshed) {
                tracing::debug!("a step of supervision failed: {cause}");
                sleep(HEARTBEAT_HOLD / 10).await;
            }
        }
    }
}

fn stalled_merges(
    topology: &Topology,
    closed_since: &mut HashMap<u64, Instant>,
    now: Instant,
) -> Vec<Op> {
    let closed =
        topology.regions.iter().filter(|region| region.merging_with != 0 && region.owner.is_none());
    *closed_since = closed
        .map(|region| (region.id, closed_since.get(&region.id).copied().unwrap_or(now)))
        .collect();
    let stalled = closed_since.iter().filter(|&(_, &since)| has_waited(MERGE_TIMEOUT, since, now));
    stalled.map(|(&region, _)| CancelMerge { region }.into()).collect()
}

fn next_steps(View { topology, reports }: &View, now: Instant) -> Vec<Op> {
    let mut steps: Vec<Op> = Vec::new();
    for server in topology.servers_in(ServerState::Live) {
        if reports.is_overdue(server.id, now) {
            tracing::warn!("the region server at {} has gone silent", server.address());
            steps.push(Expire { server: server.id }.into());
        }
    }
    for server in topology.servers_in(ServerState::Fenced) {
        if !topology.regions.iter().any(|region| region.pending_logs.contains(&server.id)) {
            steps.push(Forget { server: server.id }.into());
        }
    }
    for (&id, table) in &topology.tables {
        if table.is_ready_to_go() && topology.epochs(id).next().is_none() {
            steps.push(RemoveTable { table: id }.into());
        }
    }
    let regions: Vec<_> = topology.wanted_regions().collect();
    let takers = reports.takers(topology, now);
    steps.extend(placement::assign(&regions, &takers).into_iter().map(Op::from));
    let mut drained = reports.serving(topology, now);
    drained.retain(|server| !takers.contains(server));
    let mut offloading = drained.clone();
    offloading.retain(|server| reports.decommission(server) == Decommission::Offloading);
    steps.extend(placement::evacuate(&regions, &offloading, &takers).into_iter().map(Op::from));

    // While servers are coming or going, the loads are about to change anyway.
    let unfenced = topology.servers.values().filter(|one| one.state() != ServerState::Fenced);
    if unfenced.count() == takers.len() + drained.len() && !topology.root.balancer_paused {
        let step = placement::rebalance(&regions, &takers, |region| reports.is_served(region));
        steps.extend(step.map(Op::from));
    }
    steps
}

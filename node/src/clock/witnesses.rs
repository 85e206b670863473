//! Reading the clocks of the nodes that decide the time.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use basalt_client::Client;
use basalt_clock::{uptime_us, wall_us};
use basalt_proto::namenode::GetHealth;
use basalt_proto::node::{Cluster, GetReport};
use basalt_proto::rpc::{self, Header};
use basalt_rpc::Connections;
use basalt_rpc::security::Dialer;
use futures::future::join_all;

use super::rules::Poll;

/// A slower answer says too little of when the clock was read.
const TIMEOUT: Duration = Duration::from_secs(1);
/// The fewest witnesses among which one wrong clock is outvoted.
const ENOUGH: usize = 3;
/// Every node asks for the list of all data nodes, so it does that less often the more there are.
const LIST_LIFETIME_PER_NODE: Duration = Duration::from_millis(100);

/// The nodes whose clocks decide: the Raft groups' members, and live data nodes if those are too
/// few.
pub struct Witnesses {
    own_address: String,
    members: BTreeSet<String>,
    data_nodes: BTreeSet<String>,
    listed: Instant,
    connections: Connections,
}

impl Witnesses {
    pub fn new(own_address: &str, cluster: &Cluster, dialer: &Dialer) -> Self {
        Self {
            own_address: own_address.to_owned(),
            members: members_of(cluster),
            data_nodes: BTreeSet::new(),
            listed: Instant::now(),
            connections: Connections::new(dialer),
        }
    }

    pub fn follow(&mut self, cluster: &Cluster) {
        self.members = members_of(cluster);
    }

    pub async fn add_data_nodes(&mut self, client: &Client) {
        if self.members.len() < ENOUGH
            && self.listed.elapsed() >= LIST_LIFETIME_PER_NODE * self.data_nodes.len() as u32
            && let Ok(client) = client.with_timeout(TIMEOUT)
            && let Ok(health) = client.ask(GetHealth {}).await
        {
            let alive = health.data_nodes.into_iter().filter(|node| node.alive);
            self.data_nodes = alive.filter_map(|node| Some(node.node?.address)).collect();
            self.listed = Instant::now();
        }
    }

    /// Reads the witnesses' clocks; `own` is this node's offset. A clock is read at an unknown
    /// instant in the call, so it is taken to be as near to its local counterpart as it could be.
    /// Equal clocks then read as equal.
    pub async fn poll(&self, own: i64) -> Poll {
        let others = self.data_nodes.difference(&self.members);
        let all = self.members.iter().chain(others).take(self.members.len().max(ENOUGH));
        let (me, others): (Vec<_>, Vec<_>) = all.partition(|it| **it == self.own_address);
        let ask = async |address: &&String| {
            let (node, sent) = (self.connections.to(address), uptime_us());
            let report = rpc::call(&*node, Header::system(0, TIMEOUT), GetReport::default()).await;
            let call = (sent, uptime_us());
            let is_prompt = call.1 - sent <= TIMEOUT.as_micros() as i64;
            report.ok().filter(|_| is_prompt).map(|report| (report.clock, call))
        };
        let answers = Vec::from_iter(join_all(others.iter().map(ask)).await.into_iter().flatten());
        let own_wall = wall_offset();
        let mut poll = Poll {
            witnesses: me.len() + others.len(),
            is_witness: !me.is_empty(),
            answered: me.len() + answers.len(),
            walls: vec![own_wall; me.len()],
            times: Vec::new(),
            own_wall,
        };
        for (clock, (sent, answered)) in answers {
            let nearest = |to: i64, read: i64| {
                to.clamp(read.saturating_sub(answered), read.saturating_sub(sent))
            };
            poll.walls.extend(clock.map(|clock| nearest(own_wall, clock.wall_us)));
            poll.times.extend(clock.and_then(|clock| Some(nearest(own, clock.time_us?))));
        }
        poll
    }
}

fn members_of(cluster: &Cluster) -> BTreeSet<String> {
    cluster.name_nodes.iter().chain(&cluster.masters).map(|member| member.address.clone()).collect()
}

/// Returns the wall clock's offset from the uptime, by the least interrupted of three readings.
pub fn wall_offset() -> i64 {
    let read = || {
        let (before, wall) = (uptime_us(), wall_us());
        (uptime_us() - before, wall - before)
    };
    read().min(read()).min(read()).1
}

//! What region servers have told this leader.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use basalt_clock::has_waited;
use basalt_proto::master::{Decommission, Health, Heartbeat, ServerHealth};
use basalt_proto::table::FileId;
use tokio::time::Instant;

use super::HEARTBEAT_HOLD;
use super::topology::Topology;
use crate::catalog::{RegionRecord, ServerRecord, ServerState};

pub struct Reports {
    pub timeout: Duration,
    /// When this leader's term began. A server that has no entry counts as silent since then.
    since: Instant,
    servers: HashMap<u64, Report>,
    /// The condemned files that servers are being asked about.
    pub condemned: Vec<FileId>,
    /// Why a server cannot be fenced, if one cannot.
    pub fencing_problem: Option<String>,
    /// The nodes that are being decommissioned.
    pub draining: HashSet<u64>,
}

struct Report {
    /// The last heartbeat, or when the server was first known of.
    heard: Instant,
    is_unreachable: bool,
    number: u64,
    said: Option<ServerReport>,
}

#[derive(PartialEq)]
struct ServerReport {
    serving: HashSet<u64>,
    unused: HashSet<FileId>,
    leaving: bool,
    problem: String,
}

impl Report {
    fn new(now: Instant) -> Self {
        Self { heard: now, is_unreachable: false, number: 0, said: None }
    }
}

impl Reports {
    pub fn new(since: Instant, timeout: Duration) -> Self {
        let (servers, condemned, fencing_problem, draining) = Default::default();
        Self { timeout, since, servers, condemned, fencing_problem, draining }
    }

    /// Starts the clock of each new server, and drops the reports of servers that are not live.
    pub fn follow(&mut self, topology: &Topology, now: Instant) {
        self.servers.retain(|&server, _| topology.is_live(server));
        for server in topology.servers_in(ServerState::Live) {
            self.servers.entry(server.id).or_insert_with(|| Report::new(now));
        }
    }

    /// Returns whether the heartbeat says anything new.
    pub fn record(&mut self, heartbeat: Heartbeat, now: Instant) -> bool {
        let report = self.servers.entry(heartbeat.server).or_insert_with(|| Report::new(now));
        if heartbeat.number < report.number {
            return false;
        }
        let Heartbeat { number, serving, unused, leaving, problem, .. } = heartbeat;
        let (serving, unused) = (serving.into_iter().collect(), unused.into_iter().collect());
        let said = Some(ServerReport { serving, unused, leaving, problem });
        let is_news = said != report.said;
        *report = Report { heard: now, is_unreachable: false, number, said };
        is_news
    }

    fn said(&self, server: u64) -> Option<&ServerReport> {
        self.servers.get(&server)?.said.as_ref()
    }

    pub fn has_heard(&self, server: u64) -> bool {
        self.said(server).is_some()
    }

    fn heard(&self, server: u64) -> Instant {
        self.servers.get(&server).map_or(self.since, |report| report.heard)
    }

    /// Whether a heartbeat should have come by now.
    pub fn is_late(&self, server: u64, now: Instant) -> bool {
        !self.has_heard(server) || has_waited(HEARTBEAT_HOLD * 3 / 2, self.heard(server), now)
    }

    pub fn note_unreachable(&mut self, server: u64, since: Instant) {
        let report = self.servers.entry(server).or_insert_with(|| Report::new(self.since));
        report.is_unreachable = report.heard <= since;
    }

    pub fn is_overdue(&self, server: u64, now: Instant) -> bool {
        has_waited(self.timeout, self.heard(server), now)
            || self.servers.get(&server).is_some_and(|report| report.is_unreachable)
    }

    /// The servers that are in touch, and neither starting nor stopping.
    pub fn serving<'a>(&self, topology: &'a Topology, now: Instant) -> Vec<&'a ServerRecord> {
        let willing =
            |id| !self.is_overdue(id, now) && self.said(id).is_some_and(|said| !said.leaving);
        topology.servers_in(ServerState::Live).filter(|server| willing(server.id)).collect()
    }

    /// The serving servers that are not being decommissioned, or all of them if every one is.
    pub fn takers<'a>(&self, topology: &'a Topology, now: Instant) -> Vec<&'a ServerRecord> {
        let (drained, staying): (Vec<_>, Vec<_>) = self
            .serving(topology, now)
            .into_iter()
            .partition(|server| self.decommission(server) != Decommission::None);
        if staying.is_empty() { drained } else { staying }
    }

    /// Draining a node decommissions its region server too.
    pub fn decommission(&self, server: &ServerRecord) -> Decommission {
        match self.draining.contains(&server.node_id()) {
            true => Decommission::Offloading,
            false => server.decommission(),
        }
    }

    pub fn is_served(&self, region: &RegionRecord) -> bool {
        let Some(owner) = region.owner else { return false };
        self.said(owner.server).is_some_and(|said| said.serving.contains(&owner.epoch))
    }

    /// The condemned files that every live server has stopped reading.
    pub fn deletable(&self, topology: &Topology) -> Vec<FileId> {
        let is_unused = |file: &FileId| {
            let mut servers = topology.servers_in(ServerState::Live);
            servers
                .all(|server| self.said(server.id).is_some_and(|said| said.unused.contains(file)))
        };
        self.condemned.iter().copied().filter(is_unused).collect()
    }

    pub fn health(&self, topology: &Topology, now: Instant) -> Health {
        let serving = self.serving(topology, now);
        let regions = topology.wanted_regions().count();
        let waiting = topology.wanted_regions().filter(|region| !self.is_served(region)).count();
        let problem = if serving.is_empty() {
            "no region server is up".to_owned()
        } else if waiting > 0 {
            let problems = serving.iter().filter_map(|server| Some(&self.said(server.id)?.problem));
            let cause = problems.chain(&self.fencing_problem).find(|cause| !cause.is_empty());
            let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
            format!("{waiting} of {regions} regions are not being served{cause}")
        } else {
            String::new()
        };
        let server_health = |server: &&ServerRecord| ServerHealth {
            address: server.address().to_owned(),
            regions: topology.assignments(server.id).len() as u64,
            hbase_address: server.hbase_address.clone(),
            incarnation: server.id,
            is_decommissioned: self.decommission(server) != Decommission::None,
        };
        Health {
            servers: serving.iter().map(server_health).collect(),
            tables: topology.tables.values().filter(|table| !table.dropping).count() as u64,
            regions: regions as u64,
            problem,
            balancer_paused: topology.root.balancer_paused,
            switches: Some(topology.root.switches()),
            undo_snapshots: topology.root.undo_snapshots,
            undo_evictions: topology.root.undo_evictions,
            undo_evicted_ms: topology.root.undo_evicted_ms,
            ..Health::default()
        }
    }
}

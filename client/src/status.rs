//! The health of a cluster.

use std::time::{Duration, SystemTime};

use basalt_proto::block::DataNodeInfo;
use basalt_proto::node::Member;
use basalt_proto::{Result, master, namenode};

use crate::Client;
use crate::files::time_of;

/// A quorum that cannot answer within this is reported as the problem.
const PATIENCE: Duration = Duration::from_secs(3);

/// What a cluster can do right now.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// The cluster's id, in hexadecimal.
    pub cluster: String,
    /// Why files cannot be served, if they cannot.
    pub files_problem: Option<String>,
    /// Why not all tables can be served, if they cannot.
    pub tables_problem: Option<String>,
    /// The quorum that holds the namespace.
    pub name_nodes: QuorumStatus,
    /// The quorum that holds the table catalog.
    pub masters: QuorumStatus,
    /// Every enrolled data node.
    pub data_nodes: Vec<DataNodeStatus>,
    /// Every live region server.
    pub region_servers: Vec<RegionServerStatus>,
    /// The number of tables.
    pub tables: u64,
    /// The number of regions in all tables.
    pub regions: u64,
}

impl Status {
    /// Whether both files and tables can be served.
    pub fn is_ready(&self) -> bool {
        self.files_problem.is_none() && self.tables_problem.is_none()
    }
}

/// A quorum's members, by address. Empty if it did not answer.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct QuorumStatus {
    /// The member that leads.
    pub leader: Option<String>,
    /// All members.
    pub members: Vec<String>,
}

impl QuorumStatus {
    fn new(leader: u64, members: Vec<Member>) -> Self {
        let leader = members.iter().find(|member| member.id == leader);
        let leader = leader.map(|member| member.address.clone());
        Self { leader, members: members.into_iter().map(|member| member.address).collect() }
    }
}

/// One data node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DataNodeStatus {
    /// Its address, as `HOST:PORT`.
    pub address: String,
    /// Its rack.
    pub rack: String,
    /// Whether it has been heard from lately.
    pub alive: bool,
    /// When the leading name node last heard from it, if it has.
    pub last_heard: Option<SystemTime>,
    /// The size of its disk, in bytes.
    pub capacity: u64,
    /// The bytes that it can still take.
    pub available: u64,
    /// The bytes in its replicas.
    pub used: u64,
    /// The number of its replicas.
    pub replicas: u64,
}

/// One region server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RegionServerStatus {
    /// Its address, as `HOST:PORT`.
    pub address: String,
    /// The number of regions assigned to it.
    pub regions: u64,
}

impl Client {
    /// Asks both quorums how the cluster is. One that does not answer is reported as a problem in
    /// the result, not as an error.
    pub async fn status(&self) -> Result<Status> {
        let brief = self.with_timeout(self.timeout().min(PATIENCE))?;
        let (files, tables) =
            tokio::join!(brief.ask(namenode::GetHealth {}), brief.ask(master::GetHealth {}));
        let files = files.unwrap_or_else(|failure| namenode::Health {
            problem: format!("no name node leads: {failure}"),
            ..Default::default()
        });
        let tables = tables.unwrap_or_else(|failure| master::Health {
            problem: format!("no master leads: {failure}"),
            ..Default::default()
        });
        let region_server =
            |master::ServerHealth { address, regions }| RegionServerStatus { address, regions };
        Ok(Status {
            cluster: format!("{:016x}", self.shared.cluster),
            files_problem: Some(files.problem).filter(|problem| !problem.is_empty()),
            tables_problem: Some(tables.problem).filter(|problem| !problem.is_empty()),
            name_nodes: QuorumStatus::new(files.leader, files.members),
            masters: QuorumStatus::new(tables.leader, tables.members),
            data_nodes: files.data_nodes.into_iter().map(data_node).collect(),
            region_servers: tables.servers.into_iter().map(region_server).collect(),
            tables: tables.tables,
            regions: tables.regions,
        })
    }
}

pub(crate) fn data_node(health: namenode::DataNodeHealth) -> DataNodeStatus {
    let namenode::Usage { capacity, available, used, replicas, .. } =
        health.usage.unwrap_or_default();
    let DataNodeInfo { address, rack, .. } = health.node.unwrap_or_default();
    let last_heard = (health.last_heard_ms != 0).then(|| time_of(health.last_heard_ms));
    DataNodeStatus {
        address,
        rack,
        alive: health.alive,
        last_heard,
        capacity,
        available,
        used,
        replicas,
    }
}

//! The health of a cluster.

use std::time::{Duration, SystemTime};

use basalt_proto::block::DataNodeInfo;
use basalt_proto::master::Switch;
use basalt_proto::node::Member;
use basalt_proto::{Result, master, namenode};

use crate::Client;
use crate::files::time_of;

/// A Raft group that cannot answer within this time is reported as the problem.
const TIMEOUT: Duration = Duration::from_secs(3);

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
    /// The Raft group that holds the namespace.
    pub name_nodes: QuorumStatus,
    /// The Raft group that holds the table catalog.
    pub masters: QuorumStatus,
    /// Every registered data node, if the name nodes have a leader.
    pub data_nodes: Vec<DataNodeStatus>,
    /// The state of the blocks, once the leading name node has looked at them all.
    pub blocks: Option<BlockCounts>,
    /// How many blocks on live nodes have ids that the name nodes never issued. Any at all mean
    /// that the namespace has lost changes, as when a name node is put back from an older copy.
    pub unissued_blocks: u64,
    /// Every live region server.
    pub region_servers: Vec<RegionServerStatus>,
    /// The number of tables. Like everything that the masters report, it is known only if they have
    /// a leader.
    pub tables: u64,
    /// The number of regions in all tables.
    pub regions: u64,
    /// Whether the balancing of regions has been [turned off](Client::set_balancer).
    pub balancer_paused: bool,
    /// The names of the other switches that an operator has turned off, such as `splits`.
    pub switches_off: Vec<String>,
    /// The number of [undo snapshots](crate::Snapshot::expires).
    pub undo_snapshots: u64,
    /// Whether the disks are so short of room that undo snapshots and the trash are deleted early.
    pub is_short_of_room: bool,
    /// The undo snapshots that have been deleted early.
    pub undo_evictions: Option<Evictions>,
    /// The trash directories that the current leading name node has deleted early.
    pub trash_evictions: Option<Evictions>,
}

/// What was deleted before its time, for lack of room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evictions {
    /// How many were deleted.
    pub count: u64,
    /// When the last one was deleted.
    pub last: SystemTime,
}

impl Evictions {
    fn of(count: u64, last_ms: i64) -> Option<Self> {
        (count > 0).then(|| Self { count, last: time_of(last_ms) })
    }
}

impl Status {
    /// Whether both files and tables can be served.
    pub fn is_ready(&self) -> bool {
        self.files_problem.is_none() && self.tables_problem.is_none()
    }
}

/// The members of a Raft group (a *quorum*), by address. It is empty if the group did not answer.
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
    /// The node's id, which changes if it is wiped.
    pub id: u64,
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
    /// Whether it is alive, and has no room for a block of the default size.
    pub is_full: bool,
    /// Whether one of its disks has too few inodes left for users' files.
    pub short_of_inodes: bool,
    /// The bytes in its replicas.
    pub used: u64,
    /// The number of its replicas.
    pub replicas: u64,
    /// How many of its disks have failed.
    pub failed_disks: u32,
    /// Whether it is being [decommissioned](crate::FileSystem::drain), or has been.
    pub draining: bool,
    /// What still depends on a node that is being decommissioned, once that has been counted.
    pub dependents: Option<Dependents>,
}

/// What would be under-replicated if a node were stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dependents {
    /// Finished blocks.
    pub blocks: u64,
    /// Files that are being written to it.
    pub open_files: u64,
    /// The paths of a few of those files, for a superuser.
    pub examples: Vec<String>,
}

impl Dependents {
    /// Whether the node can be stopped.
    pub fn is_empty(&self) -> bool {
        self.blocks == 0 && self.open_files == 0
    }
}

/// The finished blocks of all files and tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockCounts {
    /// The number of finished blocks.
    pub total: u64,
    /// Under-replicated blocks: those with fewer healthy replicas on live nodes than they would
    /// have with every node up.
    pub short: u64,
    /// Blocks whose replicas on live nodes are all corrupt.
    pub damaged: u64,
    /// Blocks with no replica on a live node.
    pub missing: u64,
    /// When they were counted.
    pub counted: SystemTime,
    /// Whether a data node has come, gone or restarted since. They are then being counted again.
    pub is_outdated: bool,
}

/// One region server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RegionServerStatus {
    /// Its address, as `HOST:PORT`.
    pub address: String,
    /// The number of regions assigned to it.
    pub regions: u64,
    /// Whether it is being decommissioned, and so is given no regions.
    pub is_decommissioned: bool,
}

impl Client {
    /// Asks both Raft groups for the cluster's health. A group that does not answer is reported as
    /// a problem in the result, not as an error.
    pub async fn status(&self) -> Result<Status> {
        let brief = self.with_timeout(self.timeout().min(TIMEOUT))?;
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
            |master::ServerHealth { address, regions, is_decommissioned, .. }| RegionServerStatus {
                address,
                regions,
                is_decommissioned,
            };
        Ok(Status {
            cluster: format!("{:016x}", self.shared.cluster),
            files_problem: Some(files.problem).filter(|problem| !problem.is_empty()),
            tables_problem: Some(tables.problem).filter(|problem| !problem.is_empty()),
            name_nodes: QuorumStatus::new(files.leader, files.members),
            masters: QuorumStatus::new(tables.leader, tables.members),
            data_nodes: files.data_nodes.into_iter().map(data_node).collect(),
            blocks: files.blocks.map(block_counts),
            unissued_blocks: files.unissued_blocks,
            region_servers: tables.servers.into_iter().map(region_server).collect(),
            tables: tables.tables,
            regions: tables.regions,
            balancer_paused: tables.balancer_paused,
            switches_off: (Switch::ALL.into_iter())
                .filter(|&switch| !tables.switches.unwrap_or_default().is_on(switch))
                .map(|switch| switch.name().to_owned())
                .collect(),
            undo_snapshots: tables.undo_snapshots,
            is_short_of_room: files.shortfall > 0,
            undo_evictions: Evictions::of(tables.undo_evictions, tables.undo_evicted_ms),
            trash_evictions: Evictions::of(files.trash_evictions, files.trash_evicted_ms),
        })
    }
}

fn block_counts(counts: namenode::BlockCounts) -> BlockCounts {
    let namenode::BlockCounts { total, short, damaged, missing, counted_ms, is_outdated } = counts;
    BlockCounts { total, short, damaged, missing, counted: time_of(counted_ms), is_outdated }
}

pub(crate) fn data_node(health: namenode::DataNodeHealth) -> DataNodeStatus {
    let namenode::Usage {
        capacity, available, used, replicas, failed_disks, short_of_inodes, ..
    } = health.usage.unwrap_or_default();
    let DataNodeInfo { id, address, rack, .. } = health.node.unwrap_or_default();
    let last_heard = (health.last_heard_ms != 0).then(|| time_of(health.last_heard_ms));
    DataNodeStatus {
        id,
        address,
        rack,
        alive: health.alive,
        last_heard,
        capacity,
        available,
        is_full: health.is_full || health.alive && available == 0,
        short_of_inodes,
        used,
        replicas,
        failed_disks,
        draining: health.draining,
        dependents: health.dependents.map(
            |namenode::Dependents { blocks, open_files, examples }| Dependents {
                blocks,
                open_files,
                examples,
            },
        ),
    }
}

//! The cluster's health in HDFS's terms, which `dfsadmin`, `fsck` and `/jmx` must agree on.

use basalt_proto::namenode::{BlockCounts, DataNodeHealth, Usage};

/// The one storage policy, under which every replica is on a disk. HDFS has this name and id for it.
pub const HOT: (&str, u8) = ("HOT", 7);

#[derive(Clone, Copy, PartialEq)]
pub enum AdminState {
    InService,
    Decommissioning,
    Decommissioned,
}

impl AdminState {
    pub fn of(node: &DataNodeHealth) -> Self {
        match &node.dependents {
            _ if !node.draining => Self::InService,
            Some(on) if on.blocks + on.open_files == 0 => Self::Decommissioned,
            _ => Self::Decommissioning,
        }
    }
}

/// The sum of one figure over the live data nodes.
pub fn live_total(nodes: &[DataNodeHealth], part: fn(Usage) -> u64) -> u64 {
    let live = nodes.iter().filter(|node| node.alive).filter_map(|node| node.usage);
    live.map(part).fold(0, u64::saturating_add)
}

/// HDFS calls a block missing if it cannot be read, even when it has corrupt replicas.
pub fn missing_blocks(counts: BlockCounts) -> u64 {
    counts.missing + counts.damaged
}

/// A rack's name as a path in Hadoop's topology.
pub fn rack_path(rack: &str) -> String {
    let name = Some(rack.trim_matches('/')).filter(|name| !name.is_empty());
    format!("/{}", name.unwrap_or("default-rack"))
}

/// The id of a data node's storage. All of its disks count as one.
pub fn storage_id(node: u64) -> String {
    format!("DS-{node:016x}")
}

//! The file system as a whole: its capacity, its data nodes and its defaults.

use std::time::Duration;

use basalt_proto::Result;
use basalt_proto::namenode::{GetDefaults, GetHealth};

use super::FileSystem;
use crate::{DataNodeStatus, status};

/// Bytes on the live data nodes, counting every replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Space {
    /// The total size of the nodes' disks.
    pub capacity: u64,
    /// The bytes that their replicas use.
    pub used: u64,
    /// The bytes that they can still store.
    pub available: u64,
}

/// The cluster's settings for files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Defaults {
    /// The block size of a file that does not specify one.
    pub block_size: u64,
    /// The replication of a file that does not specify one.
    pub replication: u32,
    /// How long the trash keeps what is put in it, if there is a trash.
    pub trash: Option<Duration>,
}

impl FileSystem {
    /// The cluster's capacity, and its used and available space.
    pub async fn space(&self) -> Result<Space> {
        let nodes = self.data_nodes().await?;
        let total = |part: fn(&DataNodeStatus) -> u64| {
            nodes.iter().filter(|node| node.alive).map(part).fold(0, u64::saturating_add)
        };
        Ok(Space {
            capacity: total(|node| node.capacity),
            used: total(|node| node.used),
            available: total(|node| node.available),
        })
    }

    /// Every registered data node, alive or not.
    pub async fn data_nodes(&self) -> Result<Vec<DataNodeStatus>> {
        let health = self.client.ask(GetHealth {}).await?;
        Ok(health.data_nodes.into_iter().map(status::data_node).collect())
    }

    /// The cluster's settings for files.
    pub async fn defaults(&self) -> Result<Defaults> {
        let found = self.client.ask(GetDefaults {}).await?;
        let trash = Duration::from_secs(found.trash_minutes.saturating_mul(60));
        let trash = Some(trash).filter(|kept| !kept.is_zero());
        Ok(Defaults { block_size: found.block_size, replication: found.replication, trash })
    }
}

//! Decommissioning ("draining") and removing data nodes.

use basalt_proto::namenode::{Drain, DrainAction, GetHealth};
use basalt_proto::{Result, bail};

use super::FileSystem;

/// How [`FileSystem::drain`] decommissions a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DrainOptions {
    wait_for_writers: bool,
    allow_fewer: bool,
}

impl DrainOptions {
    /// The defaults: writers are moved off the node, and enough nodes must remain for the default
    /// replication.
    pub fn new() -> Self {
        Self::default()
    }

    /// Leaves open files until they move on or are closed, for clients that cannot change a pipeline.
    pub fn wait_for_writers(self, wait_for_writers: bool) -> Self {
        Self { wait_for_writers, ..self }
    }

    /// Decommissions the node even if fewer nodes would remain than the default replication.
    pub fn allow_fewer(self, allow_fewer: bool) -> Self {
        Self { allow_fewer, ..self }
    }
}

/// These need a superuser. A node is named as `HOST`, or as `HOST:PORT` if its host has several.
impl FileSystem {
    /// Decommissions a data node: gives it no more blocks, and starts re-replicating those that it
    /// has. Returns its address. The node can be stopped once its
    /// [status](crate::DataNodeStatus::dependents) shows no dependents.
    pub async fn drain(&self, node: &str, options: DrainOptions) -> Result<String> {
        self.act_on(node, DrainAction::Start, options).await
    }

    /// Puts a decommissioned node back into use.
    pub async fn cancel_drain(&self, node: &str) -> Result<()> {
        self.act_on(node, DrainAction::Cancel, DrainOptions::new()).await.map(drop)
    }

    /// Removes an unresponsive data node from the cluster. If it starts again, it rejoins. For a
    /// node that has just stopped, this takes up to `namenode.dead_after`.
    pub async fn forget_data_node(&self, node: &str) -> Result<()> {
        self.act_on(node, DrainAction::Forget, DrainOptions::new()).await.map(drop)
    }

    async fn act_on(
        &self,
        name: &str,
        action: DrainAction,
        options: DrainOptions,
    ) -> Result<String> {
        let nodes = self.client.ask(GetHealth {}).await?.data_nodes.into_iter();
        let mut named = nodes
            .filter_map(|health| health.node)
            .filter(|node| basalt_rpc::is_address_of(&node.address, name));
        let node = match (named.next(), named.next()) {
            (Some(node), None) => node,
            (None, _) => bail!(NotFound, "the cluster has no data node at {name:?}"),
            _ => bail!(InvalidArgument, "{name:?} has several data nodes: give the port too"),
        };
        let DrainOptions { wait_for_writers, allow_fewer } = options;
        let drain = Drain { node: node.id, action: action.into(), wait_for_writers, allow_fewer };
        self.client.change(drain).await.map_err(|cause| cause.context(&node.address))?;
        Ok(node.address)
    }
}

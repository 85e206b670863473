//! Pushes the membership to nodes that were away while every member that they knew was removed.

use std::convert::Infallible;
use std::time::Duration;

use basalt_proto::namenode::GetHealth;
use basalt_proto::node::{QuorumKind, Tell};
use basalt_proto::rpc::{self, Header};
use basalt_rpc::Connection;
use futures::{StreamExt, stream};

use super::running::Launch;

const INTERVAL: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(1);
const CALLS_AT_ONCE: usize = 32;

/// While this node leads the name nodes, tells each silent data node who the members are.
pub async fn call_back(launch: &Launch) -> Infallible {
    let client = launch.client();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let cluster = &launch.cluster();
        let member = launch.transport.quorum(QuorumKind::NameNode.name());
        let leader = member.and_then(|member| member.leader());
        let leads = leader.is_some_and(|leader| leader.address == launch.me.address);
        if !leads || cluster.name_nodes_version == 0 {
            continue;
        }
        let Ok(health) = client.ask(GetHealth {}).await else { continue };
        let silent = health.data_nodes.into_iter().filter(|node| !node.alive);
        let tell = async |address: String| {
            // No cluster is named, since the node may still have the id from before a recovery.
            let (header, cluster) = (Header::system(0, TIMEOUT), Some(cluster.clone()));
            let _ =
                rpc::call(&Connection::new(&launch.dialer(), &address), header, Tell { cluster })
                    .await;
        };
        let addresses = silent.filter_map(|silent| Some(silent.node?.address));
        stream::iter(addresses).for_each_concurrent(CALLS_AT_ONCE, tell).await;
    }
}

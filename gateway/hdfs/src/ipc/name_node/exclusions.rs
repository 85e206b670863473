//! Letting data nodes back into the pipelines of a writer that has excluded too many.
//!
//! Hadoop's writer excludes a node that has failed it for minutes, or for good. A rolling restart of a
//! small cluster would soon leave it none.

use std::time::Duration;

use basalt_proto::block::DataNodeInfo;
use basalt_proto::namenode::DataNodeHealth;
use futures::future::join_all;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// The shortest pipeline that a cluster of several nodes allows.
const FEWEST_NODES: usize = 2;
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

/// Returns the nodes that stay excluded. If too few are usable, counting `pipeline`, then live
/// nodes that accept a connection are let back in.
pub async fn in_force(
    mut excluded: Vec<u64>,
    pipeline: &[u64],
    nodes: &[DataNodeHealth],
) -> Vec<u64> {
    let live = nodes.iter().filter(|it| it.alive && !it.draining).filter_map(|it| it.node.as_ref());
    let (barred, usable): (Vec<_>, Vec<_>) =
        live.partition(|node| excluded.contains(&node.id) && !pipeline.contains(&node.id));
    if usable.len() < FEWEST_NODES {
        let back: Vec<_> = join_all(barred.into_iter().map(if_listening)).await;
        excluded.retain(|&id| !back.contains(&Some(id)));
    }
    excluded
}

async fn if_listening(node: &DataNodeInfo) -> Option<u64> {
    let connected = timeout(PROBE_TIMEOUT, TcpStream::connect(&node.transfer_address)).await;
    matches!(connected, Ok(Ok(_))).then_some(node.id)
}

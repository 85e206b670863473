//! Watches for changes to the membership of a cluster's Raft groups.

use std::collections::BTreeSet;
use std::future::pending;
use std::time::Duration;

use basalt_proto::node::{AwaitNews, Cluster};
use basalt_proto::rpc::{Header, call};
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::Connections;

const HOLD: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// Waits until a member of either Raft group, or one of `others`, has newer information than
/// `known`, and returns the two merged. The result has another id if the cluster has been
/// recovered.
pub async fn next_membership(
    known: &Cluster,
    others: &[String],
    connections: &Connections,
) -> Cluster {
    let members = known.name_nodes.iter().chain(&known.masters).map(|member| &member.address);
    let sources: BTreeSet<_> = members.chain(others).collect();
    let mut answers = FuturesUnordered::new();
    for address in sources {
        let source = connections.to(address);
        answers.push(async move {
            loop {
                let stated = Cluster { version: known.version(), ..known.clone() };
                let question = AwaitNews { known: Some(stated) };
                let answer = call(&*source, Header::default().with_timeout(HOLD), question).await;
                match answer.map(|news| known.updated_by(&news)) {
                    Ok(updated) if updated != *known => return updated,
                    _ => tokio::time::sleep(RETRY_INTERVAL).await,
                }
            }
        });
    }
    match answers.next().await {
        Some(updated) => updated,
        None => pending().await,
    }
}

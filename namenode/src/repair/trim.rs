//! Removes excess replicas ("trimming"), without ever trusting the map of locations to do it.
//!
//! A round takes a ticket from the edit log and shows it to the nodes that are to lose a replica.
//! It then has the nodes that keep theirs confirm them under that ticket, and only then deletes. A
//! node obeys only the latest ticket that it has been shown while running. So a round that has
//! stalled, under this leader or a former one, cannot delete a replica that a later round has
//! counted on.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use basalt_proto::block::{Block, DataNodeInfo};
use basalt_proto::datanode::{HoldReplicas, TrimReplicas};
use basalt_proto::{Result, bail, error};
use futures::future::join_all;
use tokio::sync::{mpsc, oneshot};

use crate::data_nodes::DataNodes;
use crate::journal::Journal;

const BLOCKS_PER_ROUND: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Trim {
    pub block: Block,
    pub drop: Vec<DataNodeInfo>,
    pub keep: Vec<DataNodeInfo>,
}

type Request = (Trim, oneshot::Sender<Result<()>>);

pub struct Trimmer(mpsc::Sender<Request>);

impl Trimmer {
    /// Also returns the future that runs the rounds, one at a time.
    pub fn new<'a>(
        journal: &'a Journal,
        nodes: &'a DataNodes,
    ) -> (Self, impl Future<Output = ()> + 'a) {
        let (requests, mut queue) = mpsc::channel::<Request>(BLOCKS_PER_ROUND);
        let rounds = async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, BLOCKS_PER_ROUND).await > 0 {
                let (trims, answers): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                let done = round(journal, nodes, &trims).await;
                for (trim, answer) in trims.iter().zip(answers) {
                    let _ = answer.send(match &done {
                        Ok(done) if done.contains(&trim.block.id) => Ok(()),
                        Ok(_) => {
                            Err(error!(Unavailable, "a node did not confirm its part in a trim"))
                        }
                        Err(cause) => Err(cause.clone()),
                    });
                }
            }
        };
        (Self(requests), rounds)
    }

    pub async fn trim(&self, trim: Trim) -> Result<()> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send((trim, answer)).await;
        answered.await.unwrap_or_else(|_| bail!(Unavailable, "the name node is stopping"))
    }
}

/// Returns the blocks whose excess replicas were removed.
async fn round(journal: &Journal, nodes: &DataNodes, trims: &[Trim]) -> Result<HashSet<i64>> {
    let ticket = journal.take_ticket().await?;
    let hold = async |node: &DataNodeInfo, blocks| {
        let held = nodes.call(node, TIMEOUT, HoldReplicas { ticket, blocks }).await;
        Some((node.id, HashSet::<i64>::from_iter(held.ok()?.blocks)))
    };
    let losers = by_node(trims.iter(), |trim| &trim.drop);
    let armed = join_all(losers.into_values().map(|(node, _)| hold(node, Vec::new()))).await;
    let armed: HashSet<_> = armed.into_iter().flatten().map(|(node, _)| node).collect();
    let keepers = by_node(trims.iter(), |trim| &trim.keep);
    let held = join_all(keepers.into_values().map(|(node, blocks)| hold(node, blocks))).await;
    let held: HashMap<_, _> = held.into_iter().flatten().collect();

    let is_safe = |trim: &&Trim| {
        let confirms =
            |node: &&DataNodeInfo| held.get(&node.id).map(|ids| ids.contains(&trim.block.id));
        // A node that denies having the replica it should keep shows that the locations are wrong.
        let deniers = trim.keep.iter().filter(|node| confirms(node) == Some(false));
        deniers.for_each(|node| nodes.lock().want_report(node.id));
        trim.keep.iter().all(|node| confirms(&node) == Some(true))
            && trim.drop.iter().all(|node| armed.contains(&node.id))
    };
    let safe: Vec<_> = trims.iter().filter(is_safe).collect();
    let delete = async |(node, blocks): (&DataNodeInfo, Vec<Block>)| {
        blocks.iter().for_each(|block| nodes.lock().withdraw(node.id, block));
        let trimmed = nodes.call(node, TIMEOUT, TrimReplicas { ticket, blocks }).await;
        trimmed.inspect_err(|_| nodes.lock().want_report(node.id)).map(drop)
    };
    let deleted =
        join_all(by_node(safe.iter().copied(), |trim| &trim.drop).into_values().map(delete));
    deleted.await.into_iter().collect::<Result<()>>()?;
    Ok(safe.iter().map(|trim| trim.block.id).collect())
}

fn by_node<'a>(
    trims: impl Iterator<Item = &'a Trim>,
    side: fn(&Trim) -> &Vec<DataNodeInfo>,
) -> HashMap<u64, (&'a DataNodeInfo, Vec<Block>)> {
    let mut groups = HashMap::new();
    for trim in trims {
        for node in side(trim) {
            groups.entry(node.id).or_insert((node, Vec::new())).1.push(trim.block);
        }
    }
    groups
}

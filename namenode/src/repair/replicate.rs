//! Re-replicates one block and removes its excess replicas, step by step, until it needs nothing.

use std::time::Duration;

use basalt_clock::Backoff;
use basalt_proto::block::{Block, DataNodeInfo};
use basalt_proto::datanode::{CheckReplica, CopyReplica, DataNode};
use basalt_proto::rpc::Method;
use basalt_proto::{ErrorKind, Result, bail};
use futures::future::join_all;
use tokio::time::Instant;

use super::Repairer;
use super::balance::Move;
use super::plan::{DataNodeStates, Places, Step};
use super::trim::{Trim, Trimmer};
use crate::data_nodes::{Condition, DataNodes, Registry};

/// A copy or a check may be throttled, and share its node with others.
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;
const LEAST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a node has to report what it has just been seen to do.
const REPORT_WAIT: Duration = Duration::from_secs(5);
/// A block that takes more steps is left to a later pass, so that repair cannot loop for ever.
const MOST_STEPS: usize = 16;
const LIFE_CHECK: Duration = Duration::from_secs(1);

impl Repairer {
    pub(super) async fn replicate(
        &self,
        trimmer: &Trimmer,
        id: i64,
        mut planned: Option<Move>,
    ) -> Result<()> {
        let (shed, mut checked) = (planned.map(|planned| planned.from), false);
        for _ in 0..MOST_STEPS {
            let record = self.journal.read(move |namespace| namespace.block(id)).await?;
            let Some((block, record)) =
                record.and_then(|record| Some((record.finished(id)?, record)))
            else {
                return Ok(());
            };
            let node_states = self.recent_node_states();
            let holders = node_states.holders(self.nodes.lock().replicas(&block));
            let place = |id| node_states.place_of_id(id);
            let infos = |places: Places| {
                places.iter().map(|&place| node_states.info(place).clone()).collect::<Vec<_>>()
            };
            let step = node_states.next_step(
                block.length,
                record.replication,
                &holders,
                shed.and_then(place),
                &mut rand::rng(),
            );
            let step = step.map(|(_, step)| step).or_else(|| {
                let to = place(planned.take()?.to).filter(|to| !holders.kept.contains(to))?;
                Some(Step::Copy { to, from: holders.sources(&mut rand::rng()) })
            });

            // Verify first if a replica is flawed, as others may be, or if only one will be left.
            let is_risky = !holders.flawed.is_empty()
                || matches!(&step, Some(Step::Trim { keep, .. }) if keep.len() == 1);
            match step.filter(|_| node_states.are_known()) {
                None => return Ok(()),
                Some(_) if is_risky && !checked => {
                    self.nodes.check(block, &infos(holders.kept)).await?;
                    checked = true;
                }
                Some(Step::Copy { to, from }) => {
                    self.copy(block, &node_states, to, infos(from)).await?
                }
                Some(Step::Trim { drop, keep }) => {
                    trimmer.trim(Trim { block, drop: infos(drop), keep: infos(keep) }).await?;
                }
            }
        }
        bail!(Unavailable, "it is not settled after {MOST_STEPS} steps")
    }

    async fn copy(
        &self,
        block: Block,
        node_states: &DataNodeStates,
        to: usize,
        sources: Vec<DataNodeInfo>,
    ) -> Result<()> {
        let (target, slot) = (node_states.info(to), node_states.all[to].slot);
        let copy = CopyReplica { block: Some(block), sources };
        if let Err(failure) = self.nodes.slow_call(target, block, copy.clone()).await {
            if failure.kind() == ErrorKind::Corrupt {
                self.nodes.check(block, &copy.sources).await?;
            }
            return Err(failure);
        }
        let has_it = |nodes: &Registry, _| {
            nodes.replicas(&block).any(|held| held == (slot, Condition::Healthy))
        };
        self.nodes.wait_for_node(target.id, Instant::now() + REPORT_WAIT, has_it).await;
        // The target may have had the replica all along, unknown to this member.
        if !has_it(&self.nodes.lock(), Instant::now()) && self.is_current(block).await? {
            self.nodes.lock().want_report(target.id);
            bail!(Unavailable, "data node {} has not reported its copy", target.address);
        }
        Ok(())
    }

    async fn is_current(&self, block: Block) -> Result<bool> {
        let record = self.journal.read(move |namespace| namespace.block(block.id)).await?;
        Ok(record.and_then(|record| record.finished(block.id)) == Some(block))
    }
}

impl DataNodes {
    /// Has nodes verify their replicas, and returns once the locations show what they have found.
    pub async fn check(&self, block: Block, holders: &[DataNodeInfo]) -> Result<()> {
        let check = async |node: &DataNodeInfo| match self
            .slow_call(node, block, CheckReplica { block: Some(block) })
            .await
        {
            Err(fault) if matches!(fault.kind(), ErrorKind::Corrupt | ErrorKind::NotFound) => {
                let is_known = |nodes: &Registry, _| !nodes.has_healthy(node.id, &block);
                self.wait_for_node(node.id, Instant::now() + REPORT_WAIT, is_known).await;
                let mut nodes = self.lock();
                if nodes.has_healthy(node.id, &block) {
                    nodes.want_report(node.id);
                    return Err(fault);
                }
                Ok(())
            }
            outcome => outcome.map(drop),
        };
        join_all(holders.iter().map(check)).await.into_iter().collect()
    }

    /// Makes a call that reads or writes all of `block`. Retries while the node is busy, and gives
    /// up if the node dies.
    async fn slow_call<M>(&self, node: &DataNodeInfo, block: Block, method: M) -> Result<M::Reply>
    where
        M: Method<Protocol = DataNode> + Clone,
    {
        let timeout = LEAST_TIMEOUT + Duration::from_secs(block.length / SLOWEST_BYTES_PER_SECOND);
        let attempts = async {
            let (started, mut backoff) = (Instant::now(), Backoff::default());
            loop {
                match self.call(node, timeout, method.clone()).await {
                    Err(busy) if busy.kind() == ErrorKind::Busy && started.elapsed() < timeout => {
                        backoff.pause().await;
                    }
                    outcome => return outcome,
                }
            }
        };
        let death = async {
            while self.lock().is_live(node.id, Instant::now()) {
                tokio::time::sleep(LIFE_CHECK).await;
            }
        };
        tokio::select! {
            outcome = attempts => outcome,
            () = death => bail!(Unavailable, "data node {} has stopped answering", node.address),
        }
    }
}

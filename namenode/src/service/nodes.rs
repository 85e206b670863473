//! The calls about data nodes and the state of their replicas.

use std::time::Duration;

use basalt_proto::block::LocatedBlock;
use basalt_proto::namenode::{Drain, DrainAction, Health, Reply, Suspect};
use basalt_proto::rpc::Empty;
use basalt_proto::{Result, bail, error};
use tokio::time::{Instant, sleep};

use super::NameNode;
use crate::commands::{Forget, SetDrain};
use crate::journal::Call;
use crate::records;

/// How many blocks may be verified at callers' requests.
pub const CHECKS_AT_ONCE: usize = 32;
const LOOK_AGAIN: Duration = Duration::from_millis(200);

impl NameNode {
    pub(super) async fn health(&self, call: &Call) -> Result<Health> {
        let mut health = self.blocks.health().await?;
        health.unissued_blocks = self.blocks.data_nodes.count_unissued(&self.journal).await?;
        (health.trash_evictions, health.trash_evicted_ms) = self.evictions.count_and_time();
        let Some(mut stats) = self.repairer.stats() else { return Ok(health) };
        health.blocks = Some(stats.blocks);
        for node in health.data_nodes.iter_mut().filter(|node| node.draining) {
            node.dependents = node.node.as_ref().and_then(|info| stats.dependents.remove(&info.id));
            if let (Some(dependents), false) = (&mut node.dependents, call.caller.is_superuser) {
                dependents.examples.clear();
            }
        }
        Ok(health)
    }

    pub(super) async fn suspect(&self, Suspect { block, nodes, wait }: Suspect) -> Result<Empty> {
        let place = self.checks.clone().try_acquire_owned();
        let place = place
            .map_err(|_| error!(Busy, "{CHECKS_AT_ONCE} blocks are being verified already"))?;
        // The reader's file may have only the start of the block.
        let named = block.unwrap_or_default();
        let record = self.journal.read_local(move |at| at.block(named.id)).await?;
        let whole = record.and_then(|record| record.finished(named.id));
        let block = whole.filter(|whole| whole.gen_stamp == named.gen_stamp).or(block);
        let data_nodes = self.blocks.data_nodes.clone();
        let mut located = LocatedBlock { block, ..LocatedBlock::default() };
        data_nodes.lock().locate(&mut located, Instant::now());
        let mut holders = located.nodes;
        holders.truncate(located.sound as usize);
        holders.retain(|holder| nodes.is_empty() || nodes.contains(&holder.id));
        let check =
            async move { (data_nodes.check(block.unwrap_or_default(), &holders).await, place).0 };
        match wait {
            true => check.await?,
            false => drop(tokio::spawn(check)),
        }
        Ok(Empty {})
    }

    /// Waits until the node counts as dead, which takes a while after it is stopped. Fails if it
    /// sends another heartbeat.
    async fn until_dead(&self, node: u64, last_heard: Option<Instant>) -> Result<()> {
        loop {
            let node_states = self.blocks.data_nodes.lock().node_states(Instant::now());
            match node_states
                .iter()
                .find(|node_state| node_state.info.id == node && node_state.alive)
            {
                None => return Ok(()),
                Some(node_state) if node_state.last_heard == last_heard => sleep(LOOK_AGAIN).await,
                Some(_) => bail!(
                    InvalidArgument,
                    "the node still answers, and would join again: stop it first"
                ),
            }
        }
    }

    pub(super) async fn drain(&self, call: &Call, op: Drain) -> Result<Reply> {
        let Drain { node, action, wait_for_writers, allow_fewer } = op;
        call.caller.require_superuser("drain or forget a data node")?;
        let action =
            DrainAction::try_from(action).map_err(|_| error!(Unsupported, "unknown action"))?;
        self.journal.read(|_| Ok(())).await?;
        let node_states = self.blocks.data_nodes.lock().node_states(Instant::now());
        let node_state = node_states.iter().find(|node_state| node_state.info.id == node);
        let others = node_states
            .iter()
            .filter(|other| other.info.id != node && other.alive && other.drain.is_none());
        let (others, replication) = (others.count(), self.blocks.config.replication as usize);
        let drain = match action {
            DrainAction::Forget => {
                self.until_dead(node, node_state.and_then(|node_state| node_state.last_heard))
                    .await?;
                return self.journal.edit(call, Forget { node }).await;
            }
            DrainAction::Cancel => None,
            DrainAction::Start if others == 0 => {
                bail!(InvalidArgument, "no other data node could take its blocks")
            }
            DrainAction::Start if others < replication && !allow_fewer => bail!(
                InvalidArgument,
                "only {others} live data nodes would remain for {replication} replicas: add one, or allow fewer"
            ),
            DrainAction::Start => Some(records::Drain { wait_for_writers }),
        };
        let reply = self.journal.edit(call, SetDrain { node, drain }).await?;
        if node_state.is_some_and(|node_state| node_state.drain != drain) {
            self.repairer.recount();
        }
        Ok(reply)
    }
}

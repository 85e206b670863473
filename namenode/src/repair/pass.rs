//! A pass over the blocks, which counts them and finds the faults that no event has shown.
//!
//! A [settled](DataNodeStates::is_settled) block adds to no count but the total. So after one pass
//! over all blocks, the next needs only the unsettled ones, and those of the nodes that have changed.

use std::collections::HashMap;

use basalt_clock::now_ms;
use basalt_proto::Result;
use basalt_proto::datanode::EvictWriter;
use basalt_proto::namenode::{BlockCounts, Dependents};
use smallvec::SmallVec;
use tokio::time::{Instant, sleep};

use super::balance::Balancer;
use super::plan::{DataNodeStates, Roll, Urgency};
use super::{Repairer, TICK};
use crate::commands::Abandon;
use crate::data_nodes::IdSet;
use crate::records::BlockRecord;

const BLOCKS_PER_READ: usize = 2000;
/// Looking one block up costs about as much as scanning this many.
const LOOK_UP_COST: usize = 16;
/// A pass rests this many times as long as it works.
const REST: u32 = 3;
const EXAMPLES: usize = 5;

/// What the latest pass found.
#[derive(Clone, Default)]
pub struct BlockStats {
    pub blocks: BlockCounts,
    /// What still depends on each node that was decommissioning, with known replicas, throughout.
    pub dependents: HashMap<u64, Dependents>,
    /// The nodes' states when the pass began.
    pub(super) roll: Roll,
    /// When the last pass over all blocks ended, and the registry's count of changes as it began.
    pub(super) scanned: Option<(Instant, u64)>,
}

impl BlockStats {
    pub(super) fn has_faults(&self) -> bool {
        self.blocks.short + self.blocks.damaged + self.blocks.missing > 0
    }
}

impl Repairer {
    /// Looks at every block, unless it is cheaper to go on from the `previous` pass.
    pub(super) async fn pass(
        &self,
        previous: Option<&BlockStats>,
        balancer: &mut Option<Balancer>,
    ) -> Result<BlockStats> {
        let node_states = self.node_states();
        let unsettled = self.nodes.rechecks.take_unsettled();
        let few = previous.and_then(|previous| {
            Some((previous, self.to_review(&node_states, previous, unsettled)?))
        });
        let mut stats = match few {
            Some((previous, ids)) => self.review(&node_states, previous, &ids).await?,
            None => self.scan(&node_states, balancer).await?,
        };
        stats.blocks.counted_ms = now_ms();
        Ok(stats)
    }

    /// The blocks that may have changed since the `previous` pass or were unsettled then, in order.
    /// Returns `None` if a scan would cost less.
    fn to_review(
        &self,
        node_states: &DataNodeStates,
        previous: &BlockStats,
        unsettled: IdSet,
    ) -> Option<Vec<i64>> {
        let total = Some(previous.blocks.total as usize).filter(|&it| it > BLOCKS_PER_READ)?;
        let limit = (total / LOOK_UP_COST).checked_sub(unsettled.len())?;
        let slots = node_states.roll().to_review(&previous.roll)?;
        let held = self.nodes.lock().blocks_of(&slots, limit)?;
        let sets = held.iter().chain([&unsettled]);
        let mut ids: Vec<_> = sets.flat_map(|ids| ids.starting_at(1)).collect();
        ids.sort();
        ids.dedup();
        Some(ids)
    }

    async fn review(
        &self,
        node_states: &DataNodeStates,
        previous: &BlockStats,
        ids: &[i64],
    ) -> Result<BlockStats> {
        let (roll, scanned) = (node_states.roll(), previous.scanned);
        let mut stats = BlockStats { roll, scanned, ..BlockStats::default() };
        for ids in ids.chunks(BLOCKS_PER_READ) {
            let started = Instant::now();
            let records = self.look_up(ids.to_vec()).await?;
            self.assess(&self.recent_node_states(), &records, &mut stats, &mut None);
            rest(started).await;
        }
        stats.blocks.total = previous.blocks.total;
        Ok(stats)
    }

    /// The records of those blocks that still exist.
    pub(super) async fn look_up(&self, ids: Vec<i64>) -> Result<Vec<(i64, BlockRecord)>> {
        let records = self.journal.read(move |namespace| {
            let record =
                |&id: &i64| Some(namespace.block(id).transpose()?.map(|record| (id, record)));
            ids.iter().filter_map(record).collect()
        });
        records.await
    }

    async fn scan(
        &self,
        node_states: &DataNodeStates,
        balancer: &mut Option<Balancer>,
    ) -> Result<BlockStats> {
        let changes = self.nodes.lock().changes;
        let draining = node_states
            .all
            .iter()
            .filter(|node_state| node_state.drain.is_some() && node_state.reports > 0);
        let dependents =
            draining.map(|node_state| (node_state.info.id, Dependents::default())).collect();
        let mut stats =
            BlockStats { dependents, roll: node_states.roll(), ..BlockStats::default() };
        let mut first = 1;
        loop {
            let started = Instant::now();
            let records =
                self.journal.read(move |at| at.block_records(first, BLOCKS_PER_READ)).await?;
            let node_states = self.recent_node_states();
            self.assess(&node_states, &records, &mut stats, balancer);
            if !stats.dependents.is_empty() {
                for (id, _) in records.iter().filter(|(id, record)| record.finished(*id).is_none())
                {
                    self.drain_open_block(&node_states, *id, &mut stats).await?;
                }
            }
            match records.get(BLOCKS_PER_READ - 1) {
                Some((last, _)) => first = last + 1,
                None => break,
            }
            rest(started).await;
        }
        stats.scanned = Some((Instant::now(), changes));
        Ok(stats)
    }

    /// Queues and counts the finished ones among `records`.
    pub(super) fn assess(
        &self,
        node_states: &DataNodeStates,
        records: &[(i64, BlockRecord)],
        stats: &mut BlockStats,
        balancer: &mut Option<Balancer>,
    ) {
        let finished =
            records.iter().filter_map(|(id, record)| Some((record.finished(*id)?, record)));
        let located: Vec<_> = {
            let nodes = self.nodes.lock();
            let replicas = |block| SmallVec::<[_; 4]>::from_iter(nodes.replicas(&block));
            finished.map(|(block, record)| (block, record.replication, replicas(block))).collect()
        };
        let (mut queue, mut unsettled, rng) = (self.queue.lock(), Vec::new(), &mut rand::rng());
        for (block, replication, replicas) in located {
            let holders = node_states.holders(replicas.iter().copied());
            unsettled.extend((!node_states.is_settled(replication, &holders)).then_some(block.id));
            let attainable = node_states.attainable(replication);
            stats.blocks.total += 1;
            match holders.sound() {
                0 if holders.flawed.is_empty() => stats.blocks.missing += 1,
                0 => stats.blocks.damaged += 1,
                sound => stats.blocks.short += u64::from(sound < node_states.expected(replication)),
            }
            if holders.kept.len() < attainable {
                for place in replicas.iter().filter_map(|&(slot, _)| node_states.place_of(slot)) {
                    stats
                        .dependents
                        .entry(node_states.info(place).id)
                        .and_modify(|on| on.blocks += 1);
                }
            }

            if let Some((urgency, _)) =
                node_states.next_step(block.length, replication, &holders, None, rng)
            {
                queue.push(urgency, block.id, None);
            } else if let Some(planned) =
                balancer.as_mut().and_then(|it| it.consider(node_states, block.length, &holders))
            {
                queue.push(Urgency::Unbalanced, block.id, Some(planned));
            }
        }
        self.nodes.rechecks.note_unsettled(unsettled);
        self.queued.notify_one();
    }

    /// Counts an open block against its decommissioning nodes, and moves its writer off them.
    async fn drain_open_block(
        &self,
        node_states: &DataNodeStates,
        id: i64,
        stats: &mut BlockStats,
    ) -> Result<()> {
        let look = self.journal.read(move |namespace| {
            let Some(record) = namespace.block(id)? else { return Ok(None) };
            let open = namespace.open_file(record.file)?.and_then(|open| open.block);
            let path = namespace.walk_to(record.file)?.map(|walk| walk.path.to_string());
            Ok(Some((record, open.filter(|open| open.id == id), path)))
        });
        let Some((record, open, path)) = look.await? else { return Ok(()) };
        let Some(open) = open else {
            // The block has been finished since it was listed.
            self.assess(node_states, &[(id, record)], stats, &mut None);
            return Ok(());
        };
        let members = open.pipeline.iter().filter_map(|member| node_states.place_of_id(member.id));
        let members = members.map(|place| &node_states.all[place]);
        // Java's writers may go on with the nodes that are left, so those must be enough.
        let can_move = members
            .clone()
            .filter(|node_state| node_state.alive && node_state.drain.is_none())
            .count()
            >= 2;
        for (node_state, drain) in
            members.filter_map(|node_state| Some((node_state, node_state.drain?)))
        {
            if let Some(dependents) = stats.dependents.get_mut(&node_state.info.id) {
                dependents.open_files += 1;
                dependents
                    .examples
                    .extend(path.clone().filter(|_| dependents.open_files <= EXAMPLES as u64));
            }
            if drain.wait_for_writers {
                continue;
            }
            if let Some(holder) = self.leases.lapsed_holder(record.file) {
                self.journal
                    .edit_as_leader(Abandon { file: record.file, holder: holder.to_string() })
                    .await?;
            } else if can_move && node_state.alive {
                let evict = EvictWriter { block: Some(open.with_length(0)) };
                if let Err(cause) = self.nodes.call(&node_state.info, TICK, evict).await {
                    tracing::debug!("cannot move the writer of block {id}: {cause}");
                }
            }
        }
        Ok(())
    }
}

async fn rest(worked_since: Instant) {
    sleep((worked_since.elapsed() * REST).min(TICK)).await;
}

//! The calls that join the namespace to the data nodes: placing blocks and finding them.

use std::sync::Arc;
use std::time::Duration;

use basalt_clock::now_ms;
use basalt_proto::block::{Block, DataNodeInfo, LocatedBlock};
use basalt_proto::namenode::{
    AddBlock, ChooseReplacements, FileBlocks, Health, LocateBlocks, Reply, UpdatePipeline,
};
use basalt_proto::{Result, bail, error};
use tokio::time::Instant;

use crate::commands::LocationHint;
use crate::data_nodes::{DataNodes, Registry};
use crate::edits::Writing;
use crate::journal::{Call, Journal};
use crate::placement::{self, Demand};
use crate::{Config, commands, queries, room};

/// How long after this member starts a new block may wait for data nodes that have sent no
/// heartbeat yet, in order to get its full replication.
const STRAGGLER_WAIT: Duration = Duration::from_secs(2);

pub struct Blocks {
    pub journal: Journal,
    pub data_nodes: Arc<DataNodes>,
    pub config: Config,
    pub started: Instant,
}

impl Blocks {
    pub async fn add(&self, call: &Call, add: AddBlock) -> Result<Reply> {
        let AddBlock { file, holder, previous, excluded, local_node } = add;
        let (writer, caller) = (holder.clone(), call.caller.clone());
        let look = self.journal.read(move |namespace| {
            let writing = Writing::held(namespace, file, &writer, &caller)?;
            Ok((writing.file, writing.is_system()?, writing.block_after(namespace, previous)?))
        });
        let (layout, is_system, added) = look.await?;
        if let Some(added) = added {
            return Ok(Reply::of(added));
        }
        let (replication, block_size) = (layout.replication, layout.block_size);
        let demand = Demand { replication, block_size, local_node, excluded: &excluded, is_system };
        let pipeline = self.place(&demand, call.deadline).await?;
        self.journal.edit(call, commands::AddBlock { file, holder, previous, pipeline }).await
    }

    pub async fn place(&self, demand: &Demand<'_>, deadline: Instant) -> Result<Vec<DataNodeInfo>> {
        let waits = [(STRAGGLER_WAIT, demand.replication as usize), (self.config.dead_after, 1)];
        for (timeout, enough) in waits {
            let ready = |nodes: &Registry, now| {
                nodes.has_heard_from_all()
                    || choose(nodes, demand, now).is_ok_and(|pipeline| pipeline.len() >= enough)
            };
            self.data_nodes.wait(self.while_starting(timeout, deadline), ready).await;
        }
        choose(&self.data_nodes.lock(), demand, Instant::now())
    }

    pub async fn choose_replacements(
        &self,
        call: &Call,
        ask: ChooseReplacements,
    ) -> Result<LocatedBlock> {
        let ChooseReplacements { holder, block, existing, excluded, count, .. } = ask;
        let writing = self.writing(call, block.unwrap_or_default().id, &holder).await?;
        let nodes = self.data_nodes.lock();
        let existing = describe(&nodes, &existing)?;
        let replication = count.saturating_add(existing.len() as u32);
        let demand = Demand {
            replication,
            block_size: writing.file.block_size,
            local_node: 0,
            excluded: &excluded,
            is_system: writing.is_system()?,
        };
        let nodes = placement::extend(
            existing,
            &nodes.candidates(Instant::now(), demand.is_system),
            &demand,
            &mut rand::rng(),
        );
        Ok(LocatedBlock { block, nodes, ..writing.located().unwrap_or_default() })
    }

    pub async fn update_pipeline(&self, call: &Call, update: UpdatePipeline) -> Result<Reply> {
        let UpdatePipeline { holder, old, new, nodes } = update;
        let id = new.unwrap_or_default().id;
        if old.is_some_and(|old| old.id != id) {
            bail!(InvalidArgument, "a block keeps its id when its pipeline changes");
        }
        let replication = self.writing(call, id, &holder).await?.file.replication;
        let (pipeline, fewest) = {
            let registry = self.data_nodes.lock();
            (describe(&registry, &nodes)?, registry.fewest(replication))
        };
        let count = pipeline.len();
        if count < fewest {
            bail!(
                InvalidArgument,
                "block {id} has {count} data nodes left, and must be written to {fewest}"
            );
        }
        self.journal.edit(call, commands::UpdatePipeline { holder, block: new, pipeline }).await
    }

    async fn writing(&self, call: &Call, block: i64, holder: &str) -> Result<Writing> {
        let (holder, caller) = (holder.to_owned(), call.caller.clone());
        self.journal
            .read(move |namespace| Writing::with_block(namespace, block, &holder, &caller))
            .await
    }

    /// The last block of a file, with the nodes on which an append can go on in it.
    pub async fn locate_last_block(&self, call: &Call, path: &str) -> Option<LocationHint> {
        let suits = |nodes: &Registry, block: &Block, id| {
            nodes.has_healthy(id, block) && !nodes.is_draining(id)
        };
        self.locate_block(call, path, u64::MAX, suits).await
    }

    /// The block that holds `offset`, or else the last, with its live holders that pass `suits`.
    /// Lists no holders if there are too few. Errors are left for the edit to report, because the
    /// call may be a retry that the retry cache can answer.
    pub async fn locate_block(
        &self,
        call: &Call,
        path: &str,
        offset: u64,
        suits: impl Fn(&Registry, &Block, u64) -> bool,
    ) -> Option<LocationHint> {
        let look = self.journal.look(call, path, move |namespace, _, walk| {
            let file = walk.file()?;
            let offset = offset.min(file.length.saturating_sub(1));
            Ok((namespace.extents_from(walk.existing()?.id, offset, 1)?.pop(), file.replication))
        });
        let (found, replication) = look.await.ok()?;
        let block = found?.1.block();
        // A holder that is left out loses its replica, so wait for outstanding block reports.
        let mut located = [LocatedBlock { block: Some(block), ..LocatedBlock::default() }];
        self.find_holders(&mut located, replication, STRAGGLER_WAIT, call.deadline).await;
        let ([LocatedBlock { nodes: mut holders, .. }], nodes) = (located, self.data_nodes.lock());
        holders.retain(|node| {
            nodes.is_live(node.id, Instant::now()) && suits(&nodes, &block, node.id)
        });
        if holders.len() < nodes.fewest(replication) {
            holders.clear();
        }
        Some(LocationHint { block: Some(block), holders })
    }

    pub async fn locate(&self, call: &Call, locate: LocateBlocks) -> Result<FileBlocks> {
        let caller = call.caller.clone();
        let look = self.journal.read(move |namespace| queries::blocks(namespace, &caller, &locate));
        let mut page = look.await?;
        let found = &mut page.found;
        // A block that is being truncated already has its nodes.
        let finished = found.blocks.iter().take_while(|block| block.nodes.is_empty()).count();
        let (finished, cut) = found.blocks.split_at_mut(finished);
        self.find_holders(finished, 1, self.config.dead_after, call.deadline).await;
        for open in cut.iter_mut().chain(&mut found.open_block) {
            self.data_nodes.lock().refresh(&mut open.nodes);
        }
        Ok(page.into_visible())
    }

    /// Fills in each block's locations. If a block has fewer than `enough` healthy replicas, waits
    /// for outstanding block reports and, in this member's first `timeout`, for unheard-from nodes.
    pub async fn find_holders(
        &self,
        blocks: &mut [LocatedBlock],
        enough: u32,
        timeout: Duration,
        deadline: Instant,
    ) {
        let mut fill_in = |nodes: &Registry, now| {
            blocks.iter_mut().for_each(|located| nodes.locate(located, now));
            blocks.iter().all(|located| located.sound >= enough)
        };
        if !fill_in(&self.data_nodes.lock(), Instant::now()) {
            let heard = |nodes: &Registry, now| fill_in(nodes, now) || nodes.has_heard_from_all();
            self.data_nodes.wait(self.while_starting(timeout, deadline), heard).await;
            let reported =
                |nodes: &Registry, now| fill_in(nodes, now) || !nodes.awaits_reports(now);
            self.data_nodes.wait(deadline, reported).await;
        }
    }

    pub async fn health(&self) -> Result<Health> {
        // Only a leader that has caught up knows who is registered.
        self.journal.read(|_| Ok(())).await?;
        let (raft_group, now) = (&self.journal.raft_group, Instant::now());
        let leader = raft_group.leader().map_or(0, |leader| leader.id);
        let members = raft_group.members();
        let (replication, block_size) = (self.config.replication, self.config.block_size.as_u64());
        let demand = Demand { replication, block_size, ..Demand::default() };
        let nodes = self.data_nodes.lock();
        let problem = choose(&nodes, &demand, now).err().map(|cause| cause.to_string());
        Ok(Health {
            leader,
            members,
            data_nodes: nodes.health(now, now_ms(), block_size),
            problem: problem.unwrap_or_default(),
            shortfall: room::shortfall(&nodes.node_states(now), &self.config),
            ..Health::default()
        })
    }

    /// The end of a wait that is worthwhile only in this member's first `period`.
    fn while_starting(&self, period: Duration, deadline: Instant) -> Instant {
        self.started.checked_add(period).map_or(deadline, |end| end.min(deadline))
    }
}

fn choose(nodes: &Registry, demand: &Demand, now: Instant) -> Result<Vec<DataNodeInfo>> {
    placement::place(&nodes.candidates(now, demand.is_system), demand, &mut rand::rng())
}

fn describe(nodes: &Registry, ids: &[u64]) -> Result<Vec<DataNodeInfo>> {
    let one = |(place, &id): (usize, &u64)| match nodes.describe(id) {
        Some(node) if !ids[..place].contains(&id) => Ok(node.clone()),
        _ => Err(error!(InvalidArgument, "data node {id:016x} is unknown, or is named twice")),
    };
    ids.iter().enumerate().map(one).collect()
}

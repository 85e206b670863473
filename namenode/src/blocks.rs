//! The calls that join the namespace to the data nodes: placing blocks and finding them.

use std::sync::Arc;
use std::time::Duration;

use basalt_proto::Result;
use basalt_proto::block::{DataNodeInfo, LocatedBlock};
use basalt_proto::namenode::{AddBlock, FileBlocks, Health, LocateBlocks, Reply};
use basalt_proto::rpc::Header;
use tokio::time::Instant;

use crate::data_nodes::{DataNodes, Registry};
use crate::edits::Writing;
use crate::journal::Journal;
use crate::path::Path;
use crate::placement::{self, Demand};
use crate::{Config, commands, queries};

/// How long after this member starts a new block waits for absent nodes that it could do without.
const STRAGGLER_WAIT: Duration = Duration::from_secs(2);

pub struct Blocks {
    pub journal: Journal,
    pub data_nodes: Arc<DataNodes>,
    pub config: Config,
    pub started: Instant,
}

impl Blocks {
    pub async fn add(&self, caller: &Header, call: AddBlock, deadline: Instant) -> Result<Reply> {
        let AddBlock { file, holder, previous, excluded, local_node } = call;
        let (writer, principal) = (holder.clone(), caller.principal.clone());
        let look = self.journal.read(move |namespace| {
            let writing = Writing::held(namespace, file, &writer, &principal)?;
            Ok((writing.file, writing.block_after(namespace, previous)?))
        });
        let (layout, added) = look.await?;
        if let Some(added) = added {
            return Ok(Reply::of(added));
        }
        let (replication, block_size) = (layout.replication, layout.block_size);
        let demand = Demand { replication, block_size, local_node, excluded: &excluded };
        let pipeline = self.place(&demand, deadline).await?;
        self.journal.edit(caller, commands::AddBlock { file, holder, previous, pipeline }).await
    }

    async fn place(&self, demand: &Demand<'_>, deadline: Instant) -> Result<Vec<DataNodeInfo>> {
        let waits = [(STRAGGLER_WAIT, demand.replication as usize), (self.config.dead_after, 1)];
        for (patience, enough) in waits {
            let ready = |nodes: &Registry, now| {
                nodes.has_heard_from_all()
                    || choose(nodes, demand, now).is_ok_and(|pipeline| pipeline.len() >= enough)
            };
            self.data_nodes.wait(self.while_starting(patience, deadline), ready).await;
        }
        choose(&self.data_nodes.lock(), demand, Instant::now())
    }

    pub async fn locate(&self, call: LocateBlocks, deadline: Instant) -> Result<FileBlocks> {
        let LocateBlocks { path, file, offset, .. } = call;
        let path =
            if file != 0 && path.is_empty() { Path::parse("/") } else { Path::parse(&path) }?;
        let look = self.journal.read(move |namespace| {
            queries::blocks(namespace, queries::file(namespace, &path, file)?, offset)
        });
        let mut found = look.await?;

        if !fill_in(&mut found, &self.data_nodes.lock(), Instant::now()) {
            let heard = |nodes: &Registry, now| {
                fill_in(&mut found, nodes, now) || nodes.has_heard_from_all()
            };
            self.data_nodes
                .wait(self.while_starting(self.config.dead_after, deadline), heard)
                .await;
            let reported = |nodes: &Registry, now| {
                fill_in(&mut found, nodes, now) || !nodes.awaits_reports(now)
            };
            self.data_nodes.wait(deadline, reported).await;
        }
        Ok(found)
    }

    pub async fn health(&self) -> Result<Health> {
        // Only a leader that has caught up knows who is enrolled.
        self.journal.read(|_| Ok(())).await?;
        let (quorum, now) = (&self.journal.quorum, Instant::now());
        let leader = quorum.leader().map_or(0, |leader| leader.id);
        let members = quorum.members();
        let (replication, block_size) = (self.config.replication, self.config.block_size.as_u64());
        let demand = Demand { replication, block_size, ..Demand::default() };
        let nodes = self.data_nodes.lock();
        let problem = choose(&nodes, &demand, now).err().map(|cause| cause.to_string());
        Ok(Health {
            leader,
            members,
            data_nodes: nodes.health(now),
            problem: problem.unwrap_or_default(),
        })
    }

    /// The end of a wait that is worthwhile only in this member's first `period`.
    fn while_starting(&self, period: Duration, deadline: Instant) -> Instant {
        self.started.checked_add(period).map_or(deadline, |end| end.min(deadline))
    }
}

fn choose(nodes: &Registry, demand: &Demand, now: Instant) -> Result<Vec<DataNodeInfo>> {
    placement::place(&nodes.candidates(now), demand, &mut rand::rng())
}

/// Gives each block its nodes, and says whether all have some.
fn fill_in(found: &mut FileBlocks, nodes: &Registry, now: Instant) -> bool {
    if let Some(open) = &mut found.open_block {
        nodes.refresh(&mut open.nodes);
    }
    for LocatedBlock { block, nodes: holders, .. } in &mut found.blocks {
        *holders = nodes.holders(&block.unwrap_or_default(), now);
    }
    found.blocks.iter().all(|located| !located.nodes.is_empty())
}

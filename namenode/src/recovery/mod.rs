//! Closing the files that have been taken from their writers. The leader drives it:
//!
//! 1. An edit gives the file a recovery stamp, which shuts its writer out of the name node.
//! 2. The members of the logged pipeline are fenced, and say what they hold.
//! 3. The longest replicas are sealed under the recovery stamp.
//! 4. An edit finishes the block and closes the file, if that stamp is still the file's.
//!
//! A stamp is used for one round of sealing at most, so it never stands for two lengths.

mod choice;
mod gather;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use basalt_proto::block::{Block, DataNodeInfo};
use basalt_proto::datanode::{self, DataNode, FenceReplica, SealReplica};
use basalt_proto::rpc::{Connections, Header, Method, Service};
use basalt_proto::time::Backoff;
use basalt_proto::{Result, bail, error};
use choice::Choice;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use gather::gather;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::commands::{FinishRecovery, StartRecovery};
use crate::data_nodes::DataNodes;
use crate::journal::Journal;
use crate::leases::Leases;
use crate::records::OpenBlock;

const ATTEMPTS_AT_ONCE: usize = 64;
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// A node that was heard from this recently is slow, not dead.
const RECENTLY: Duration = Duration::from_secs(2);

pub struct Recoverer {
    cluster: u64,
    journal: Journal,
    leases: Arc<Leases>,
    data_nodes: Arc<DataNodes>,
    connections: Connections,
    attempts: Semaphore,
}

impl Recoverer {
    pub fn new(
        cluster: u64,
        journal: Journal,
        leases: Arc<Leases>,
        data_nodes: Arc<DataNodes>,
    ) -> Self {
        let attempts = Semaphore::new(ATTEMPTS_AT_ONCE);
        Self { cluster, journal, leases, data_nodes, connections: Connections::default(), attempts }
    }

    /// Recovers every file that needs it, for as long as this member leads.
    pub async fn run(&self) {
        // A former leader may have used any stamp that exists by now.
        let counters = self.journal.read_local(|namespace| namespace.superblock()).await;
        let spent = counters.map_or(u64::MAX, |counters| counters.next_stamp - 1);
        let mut due = self.leases.recovering();
        let mut started = HashSet::new();
        let mut running = FuturesUnordered::new();
        loop {
            for &file in due.borrow_and_update().iter().filter(|&&file| started.insert(file)) {
                running.push(self.recover(file, spent));
            }
            tokio::select! {
                Some(file) = running.next() => drop(started.remove(&file)),
                _ = due.changed() => {}
            }
        }
    }

    /// Returns `file` once it is closed or deleted. Stamps up to `spent` cannot be used.
    async fn recover(&self, file: u64, mut spent: u64) -> u64 {
        let mut backoff = Backoff::default();
        let mut complaint = Instant::now() + Duration::from_secs(5);
        while self.leases.is_recovering(file) {
            if let Err(cause) = self.attempt(file, &mut spent).await {
                if Instant::now() >= complaint {
                    tracing::warn!("file {file} cannot be recovered yet: {cause}");
                    complaint = Instant::now() + Duration::from_secs(300);
                }
                backoff.pause().await;
            }
        }
        file
    }

    async fn attempt(&self, file: u64, spent: &mut u64) -> Result<()> {
        let _permit = self.attempts.acquire().await;
        let (mut open, mut stamp) = self.look_up(file).await?;
        if stamp <= *spent {
            self.journal.edit_as_leader(StartRecovery { file, replaces: stamp }).await?;
            *spent = stamp;
            (open, stamp) = self.look_up(file).await?;
        }
        self.data_nodes.lock().refresh(&mut open.pipeline);

        let is_up = |node| self.data_nodes.lock().heard_within(node, RECENTLY, Instant::now());
        let block = Some(open.with_length(0));
        let fence = FenceReplica { block, recovery_stamp: stamp, ..FenceReplica::default() };
        let fence = |node| {
            let fenced = self.call(node, fence.clone());
            async { Ok(fenced.await?.replica.and_then(|replica| replica.block)) }
        };
        let answers =
            gather(open.pipeline.iter().collect(), fence, choice::patience, is_up).await?;
        let (length, mut sealed) = match choice::choose(open.stamp, &answers) {
            Choice::Seal { length, nodes } => (length, nodes),
            Choice::Drop => (0, Vec::new()),
            Choice::Undecided => {
                bail!(Unavailable, "only stale replicas of block {} answer", open.id)
            }
        };

        *spent = stamp;
        let block = Some(Block { id: open.id, stamp, length });
        if length > 0 {
            let longest = open.pipeline.iter().filter(|node| sealed.contains(&node.id)).collect();
            let seal = |node| self.call(node, SealReplica { block, ..SealReplica::default() });
            let answers = gather(longest, seal, |_| choice::SHORT_PATIENCE, is_up).await?;
            sealed = answers.into_iter().map(|(node, _)| node).collect();
        }
        let replicas = sealed.len();
        self.journal.edit_as_leader(FinishRecovery { file, block, sealed }).await?;
        tracing::debug!(
            "file {file} recovered: block {} has {length} bytes on {replicas} nodes",
            open.id
        );
        Ok(())
    }

    /// The file's open block and recovery stamp.
    async fn look_up(&self, file: u64) -> Result<(OpenBlock, u64)> {
        let open = self.journal.read(move |namespace| namespace.open_file(file)).await?;
        let open = open.filter(|open| open.recovery_stamp != 0);
        open.and_then(|open| Some((open.block?, open.recovery_stamp)))
            .ok_or_else(|| error!(Unavailable, "the file is not under recovery"))
    }

    async fn call<M: Method<Protocol = DataNode>>(
        &self,
        node: &DataNodeInfo,
        method: M,
    ) -> Result<M::Reply> {
        let request = datanode::Request { recipient: node.id, ..method.into_request() };
        let header = Header::system(self.cluster, CALL_TIMEOUT);
        let connection = self.connections.to(&node.address);
        M::from_reply(Service::<DataNode>::serve(&*connection, header, request).await?)
    }
}

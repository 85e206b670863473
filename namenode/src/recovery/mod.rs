//! Lease recovery, which closes the files that were taken from their writers. The leader drives it:
//!
//! 1. An edit gives the file a recovery generation stamp, which fences its writer at the name node.
//! 2. The members of the logged pipeline are fenced, and say what they hold.
//! 3. Each is sealed (finalized) under that generation stamp, at the longest or truncated length.
//!    One that has less first copies from the others.
//! 4. An edit finishes the block and closes the file, if the file still has that generation stamp.
//!
//! A generation stamp is used for at most one round of sealing, so it never stands for two lengths.

mod choice;
mod gather;
mod round;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use basalt_clock::Backoff;
use basalt_proto::block::DataNodeInfo;
use basalt_proto::datanode;
use basalt_proto::{Result, bail, error};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use round::{Members, Rounds};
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
    journal: Journal,
    leases: Arc<Leases>,
    data_nodes: Arc<DataNodes>,
    attempts: Semaphore,
}

impl Recoverer {
    pub fn new(journal: Journal, leases: Arc<Leases>, data_nodes: Arc<DataNodes>) -> Self {
        let attempts = Semaphore::new(ATTEMPTS_AT_ONCE);
        Self { journal, leases, data_nodes, attempts }
    }

    /// Recovers every file that needs it, for as long as this member leads.
    pub async fn run(&self) {
        // A former leader may have used any generation stamp that exists by now.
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

    /// Returns `file` once it is closed or deleted. Generation stamps up to `spent` cannot be used.
    async fn recover(&self, file: u64, spent: u64) -> u64 {
        let mut rounds = Rounds::after(spent);
        let mut backoff = Backoff::default();
        let mut complaint = Instant::now() + Duration::from_secs(5);
        while self.leases.is_recovering(file) {
            if let Err(cause) = self.attempt(file, &mut rounds).await {
                if Instant::now() >= complaint {
                    tracing::warn!("file {file} cannot be recovered yet: {cause}");
                    complaint = Instant::now() + Duration::from_secs(300);
                }
                backoff.pause().await;
            }
        }
        file
    }

    async fn attempt(&self, file: u64, rounds: &mut Rounds) -> Result<()> {
        let _permit = self.attempts.acquire().await;
        let (mut open, mut gen_stamp) = self.look_up(file).await?;
        if rounds.has_spent(gen_stamp) {
            self.journal.edit_as_leader(StartRecovery { file, replaces: gen_stamp }).await?;
            (open, gen_stamp) = self.look_up(file).await?;
        }
        if open.pipeline.is_empty() {
            open.pipeline = self.find_holders(&open)?;
        }
        self.update(&mut open.pipeline);
        let (block, sealed) = rounds.run(self, &open, gen_stamp).await?;
        let replicas = sealed.len();
        self.journal.edit_as_leader(FinishRecovery { file, block: Some(block), sealed }).await?;
        tracing::debug!("file {file} recovered: {block:?} is on {replicas} nodes");
        Ok(())
    }

    /// Finds the holders of a block that an append finished before it was rolled back. It needs
    /// every block report, because a holder that is left out loses its replica.
    fn find_holders(&self, open: &OpenBlock) -> Result<Vec<DataNodeInfo>> {
        let registry = self.data_nodes.lock();
        if registry.awaits_reports(Instant::now()) {
            bail!(Unavailable, "data nodes have yet to report their replicas");
        }
        Ok(registry.holders_since(open.id, open.gen_stamp))
    }

    /// Refreshes the pipeline's addresses, and drops members that are no longer registered. One
    /// that a wiped machine has replaced would never answer.
    fn update(&self, pipeline: &mut Vec<DataNodeInfo>) {
        let registry = self.data_nodes.lock();
        pipeline.retain(|member| registry.describe(member.id).is_some());
        registry.refresh(pipeline);
    }

    /// The file's open block and recovery generation stamp.
    async fn look_up(&self, file: u64) -> Result<(OpenBlock, u64)> {
        let open = self.journal.read(move |namespace| namespace.open_file(file)).await?;
        let open = open.filter(|open| open.recovery_stamp != 0);
        open.and_then(|open| Some((open.block?, open.recovery_stamp)))
            .ok_or_else(|| error!(Unavailable, "the file is not under recovery"))
    }
}

#[async_trait]
impl Members for Recoverer {
    async fn serve(&self, node: &DataNodeInfo, op: datanode::Op) -> Result<datanode::Reply> {
        self.data_nodes.serve(node, CALL_TIMEOUT, Some(op)).await
    }

    fn is_up(&self, node: u64) -> bool {
        self.data_nodes.lock().heard_within(node, RECENTLY, Instant::now())
    }
}

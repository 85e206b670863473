//! The node's background work: deleting, checking suspect replicas, watching and scrubbing disks, and
//! compacting packs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use basalt_proto::block::Block;
use basalt_proto::node::Cluster;
use basalt_proto::{Result, version};
use bytesize::ByteSize;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::pace::{Halt, Pace};
use crate::store::{Store, Volume};
use crate::{Config, blocking};

const FENCE_SWEEP: Duration = Duration::from_secs(60 * 60);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// A disk with no failed operations gets a test write once in this many checks.
const LOOKS_PER_PROBE: u64 = 60;
/// How often each disk's packs are looked at, and the most bytes a second that compaction moves.
const PACKS_INTERVAL: Duration = Duration::from_millis(500);
const COMPACTION_RATE: ByteSize = ByteSize::mib(32);

type DiskWork = Box<dyn FnOnce(&Upkeep, &Arc<Volume>) + Send>;

pub struct Upkeep {
    pub store: Arc<Store>,
    pub stopping: CancellationToken,
    pub halt: Arc<Halt>,
}

impl Upkeep {
    pub fn start(
        self,
        config: &Config,
        doomed: mpsc::Receiver<Vec<Block>>,
        may_delete: watch::Receiver<bool>,
        known: watch::Receiver<Cluster>,
        tasks: &TaskTracker,
    ) -> Result<()> {
        let upkeep = Arc::new(self);
        tasks.spawn(upkeep.clone().tidy(doomed, may_delete));
        tasks.spawn(upkeep.clone().check_suspects());
        tasks.spawn(upkeep.clone().allow_packs(known));
        // Each disk has threads of its own, so that one that hangs holds up no other.
        for volume in upkeep.store.working() {
            let spawn = |name: &str, work: DiskWork| {
                let (upkeep, volume, running) = (upkeep.clone(), volume.clone(), tasks.token());
                std::thread::Builder::new().name(name.to_owned()).spawn(move || {
                    work(&upkeep, &volume);
                    drop(running);
                })
            };
            let (period, pace) = (config.scrub_period, Pace::new(config.scrub_rate));
            spawn("disk watch", Box::new(Self::watch))?;
            spawn("compaction", Box::new(Self::tend_packs))?;
            spawn(
                "scrub",
                Box::new(move |me, disk| me.store.scrub(disk, period, &pace, &me.halt)),
            )?;
        }
        Ok(())
    }

    fn watch(&self, volume: &Arc<Volume>) {
        let mut looks = 0;
        while !volume.has_failed() && self.halt.pause(WATCH_INTERVAL).is_ok() {
            looks += 1;
            self.store.examine(volume, looks % LOOKS_PER_PROBE == 0);
        }
    }

    fn tend_packs(&self, volume: &Arc<Volume>) {
        let pace = Pace::new(COMPACTION_RATE);
        let pause = |bytes| self.halt.pause(pace.book(bytes, Instant::now()));
        while !volume.has_failed()
            && self.halt.pause(PACKS_INTERVAL).is_ok()
            && self.store.tend_packs(volume, pause).is_ok()
        {}
    }

    /// Until the second version is committed, the node may go back to a program that has no packs.
    async fn allow_packs(self: Arc<Self>, mut known: watch::Receiver<Cluster>) {
        let raised = async { known.wait_for(|it| it.version() >= version::SECOND).await.is_ok() };
        if self.stopping.run_until_cancelled(raised).await == Some(true) {
            self.store.allow_packs();
        }
    }

    async fn check_suspects(self: Arc<Self>) {
        while let Some(block) = self.stopping.run_until_cancelled(self.store.next_suspect()).await {
            let me = self.clone();
            if let Err(verdict) = blocking(move || me.store.check(block, |_| me.halt.check())).await
            {
                tracing::debug!("a suspect replica did not pass: {verdict}");
            }
        }
    }

    /// Deletes the replicas that the name nodes have condemned, and fences that have expired.
    async fn tidy(
        self: Arc<Self>,
        mut doomed: mpsc::Receiver<Vec<Block>>,
        mut may_delete: watch::Receiver<bool>,
    ) {
        self.stopping.run_until_cancelled(may_delete.wait_for(|&may| may)).await;
        let mut sweep = tokio::time::interval(FENCE_SWEEP);
        loop {
            let blocks = tokio::select! {
                () = self.stopping.cancelled() => return,
                Some(blocks) = doomed.recv() => Some(blocks),
                _ = sweep.tick() => None,
            };
            let (store, stopping) = (self.store.clone(), self.stopping.clone());
            let tidied = blocking(move || match blocks {
                Some(blocks) => {
                    let blocks = blocks.into_iter().take_while(|_| !stopping.is_cancelled());
                    // The remaining replicas are deleted even if one deletion fails.
                    blocks.map(|block| store.delete(block)).reduce(Result::and).unwrap_or(Ok(()))
                }
                None => store.expire_fences(Instant::now()),
            });
            if let Err(failure) = tidied.await {
                tracing::warn!("cannot delete a replica or a fence: {failure}");
            }
        }
    }
}

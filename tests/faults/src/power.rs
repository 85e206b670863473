//! A round of power cuts. Each takes all five nodes at another of the syncs of one job.

use std::time::Duration;

use anyhow::{Context, Result};
use basalt_harness::TIMEOUT;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use self::Job::*;
use crate::clients::{Call, Client, TABLE};
use crate::disk::Cut;
use crate::lab::Lab;
use crate::load::{self, Load, Pace};
use crate::network::NODES;
use crate::{Round, audit, note, record};

const MIDDLE: &str = "e";
/// The node that falls behind, and needs a snapshot.
const LAGGARD: usize = NODES - 1;
/// More than the quorums' logs keep.
const EDITS_MISSED: usize = 600;
/// More than a log file takes.
const FILLER_BYTES: usize = 130 << 10;
const QUIET: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Job {
    Writes,
    Flush,
    Compaction,
    Split,
    Merge,
    LogRoll,
    BlockRecovery,
    SnapshotInstall,
    /// Coming back from an earlier cut.
    Restart,
}

const JOBS: [Job; 9] =
    [Writes, Flush, Compaction, Split, Merge, LogRoll, BlockRecovery, SnapshotInstall, Restart];

struct Sweep {
    job: Job,
    is_busy: bool,
    lab: Lab,
    load: Load,
    /// The file to recover, and its writer.
    stream: Option<(usize, Client)>,
}

pub async fn run(round: &Round) -> Result<()> {
    let (lap, job) = (round.seed as usize / JOBS.len(), JOBS[round.seed as usize % JOBS.len()]);
    let random = StdRng::seed_from_u64(round.seed);
    let mut lab = Lab::start(random, &["regionserver.log_size=1MiB"]).await?;
    let load = Load::start(&mut lab, &[], round.class_path.as_deref()).await?;
    let mut sweep = Sweep { job, is_busy: lap % 2 == 1, lab, load, stream: None };

    sweep.prepare().await?;
    let before = sweep.syncs();
    sweep.work().await?;
    let syncs = sweep.syncs() - before;
    note!("{job:?} takes {syncs} syncs");
    for cut in 0..round.faults {
        let place = cut * syncs + sweep.lab.random.random_range(0..syncs.max(1));
        sweep.cut(place / round.faults).await?;
    }
    let Sweep { mut lab, load, .. } = sweep;
    audit::everything(&mut lab, load).await
}

impl Sweep {
    async fn cut(&mut self, after_syncs: usize) -> Result<()> {
        self.prepare().await?;
        note!("a cut after {after_syncs} syncs");
        let supply = self.lab.supply.clone();
        supply.plan(Cut { after_syncs, counting: self.counted(), victims: self.lab.pids() });
        tokio::select! {
            biased;
            () = supply.is_cut() => {}
            done = timeout(TIMEOUT, self.work()) => done.context("the job hangs")??,
        }
        record::count(format!("power cuts: {:?}", self.job));
        self.black_out()?;
        self.lab.start_the_stopped();
        Ok(())
    }

    fn black_out(&mut self) -> Result<()> {
        self.lab.supply.cut();
        for node in 0..NODES {
            self.lab.kill(node)?;
            self.lab.disks[node].lose_power();
        }
        self.lab.supply.restore();
        Ok(())
    }

    fn counted(&self) -> Option<usize> {
        (self.job == SnapshotInstall).then_some(LAGGARD)
    }

    fn syncs(&self) -> usize {
        self.lab.supply.syncs(self.counted())
    }

    async fn prepare(&mut self) -> Result<()> {
        self.load.set_pace(Pace::Going);
        self.load.progress(&mut self.lab).await?;
        audit::serves(&mut self.lab).await?;
        let Self { lab, load, .. } = self;
        let (table, files) = (lab.observer.table(TABLE), lab.observer.files());
        match self.job {
            Compaction => table.flush().await?,
            Split => table.merge_at(MIDDLE).await?,
            Merge => table.split_at(MIDDLE).await?,
            BlockRecovery => {
                let (streams, mut writer) = (&load.books.streams, load::observer(lab));
                let file = streams.create(&mut writer).await.context("cannot create a file")?;
                let synced = streams.extend(file, &mut writer, Call::Sync, &mut lab.random).await;
                self.stream = Some((file, synced.map(|()| writer).context("cannot sync a file")?));
            }
            SnapshotInstall => {
                lab.kill(LAGGARD)?;
                let edits = (0..EDITS_MISSED).map(|_| files.mkdir_all(load::HOME));
                futures::future::try_join_all(edits).await?;
            }
            Restart => self.black_out()?,
            Writes | Flush | LogRoll => {}
        }
        if !self.is_busy {
            self.load.set_pace(Pace::Paused);
            self.calm().await;
        }
        self.lab.start_the_stopped();
        Ok(())
    }

    async fn work(&mut self) -> Result<()> {
        let (table, books) = (self.lab.observer.table(TABLE), self.load.books.clone());
        match self.job {
            Writes => {
                let (client, random) = (&mut load::observer(&self.lab), &mut self.lab.random);
                let file = books.streams.create(client).await.context("cannot create a file")?;
                for promise in [Call::Sync, Call::Sync, Call::Close] {
                    books.streams.extend(file, client, promise, random).await;
                }
                books.small_files.take_turn(&self.lab.observer.files(), random).await;
                self.load.progress(&mut self.lab).await?;
            }
            Flush => table.flush().await?,
            Compaction => table.compact().await?,
            Split => table.split_at(MIDDLE).await?,
            Merge => table.merge_at(MIDDLE).await?,
            LogRoll => {
                table.put("z", "a", "filler", vec![0; FILLER_BYTES]).await?;
                self.load.progress(&mut self.lab).await?;
            }
            BlockRecovery => {
                let file = self.stream.as_ref().expect("it was prepared").0;
                books.streams.settle(file, &mut load::observer(&self.lab)).await;
            }
            SnapshotInstall => {
                audit::serves(&mut self.lab).await?;
                self.lab.until("it catches up", async |lab| audit::members_vote(lab).await).await?;
            }
            Restart => self.load.progress(&mut self.lab).await?,
        }
        if !self.is_busy {
            self.calm().await;
        }
        Ok(())
    }

    /// Waits, though not for long, until the disks rest.
    async fn calm(&self) {
        for _ in 0..10 {
            let before = self.lab.supply.syncs(None);
            sleep(QUIET).await;
            if self.lab.supply.syncs(None) == before {
                return;
            }
        }
    }
}

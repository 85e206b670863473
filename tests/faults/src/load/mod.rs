//! The clients' work. Some sit beside each node, and so are cut off with it.

mod history;
mod names;
mod registers;
mod small_files;
mod snapshots;
mod streams;
mod ways_back;
mod write_once;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use basalt_client::{DeleteRule, Family, TableOptions};
use basalt_harness::TIMEOUT;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use self::history::Histories;
use self::small_files::SmallFiles;
use self::snapshots::Snapshots;
use self::streams::Streams;
use self::write_once::WriteOnce;
use crate::clients::{Client, Java, Sdk, TABLE};
use crate::lab::Lab;
use crate::network::{self, NODES};

/// Every file of the load's is below this.
pub const HOME: &str = "/load";
/// Rows start with one of these, which spreads them over the regions.
const SLOTS: [char; 8] = ['a', 'b', 'c', 'd', 'e', 'f', 'g', 'h'];
/// No row expires in a round, unless a node acts on a wall clock that has leapt.
const TTL: Duration = Duration::from_hours(30 * 24);
/// Long enough for a call to be repeated after a failover.
const PATIENT: Duration = Duration::from_secs(8);
/// So short that a client that is cut off still keeps its own node busy.
const HASTY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
enum Job {
    ChangeRegisters,
    ReadRegisters,
    Insert,
    Scan,
    ChangeNames,
    WriteStreams,
    ReadStreams,
    WriteSmallFiles,
    TakeBack,
    TakeSnapshots,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    Going,
    Paused,
    Ended,
}

/// What the clients have been told.
pub struct Books {
    rows: Histories,
    directories: Histories,
    write_once: WriteOnce,
    snapshots: Snapshots,
    pub streams: Streams,
    pub small_files: SmallFiles,
}

pub struct Load {
    pub books: Arc<Books>,
    pace: watch::Sender<Pace>,
    workers: Vec<Worker>,
}

struct Worker {
    name: String,
    successes: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

pub fn slot(random: &mut StdRng) -> char {
    SLOTS[random.random_range(0..SLOTS.len())]
}

impl Load {
    pub async fn start(lab: &mut Lab, splits: &[&str], class_path: Option<&str>) -> Result<Self> {
        use Job::*;
        let families = [("a", DeleteRule::Timestamp), ("b", DeleteRule::Ordered)]
            .map(|(name, rule)| Family::new(name).with_ttl(TTL).with_delete_rule(rule));
        let options = TableOptions::new();
        lab.observer.create_table_with(TABLE, families, options.split_at(splits)).await?;
        let books = Books {
            rows: Histories::default(),
            directories: Histories::default(),
            write_once: WriteOnce::default(),
            snapshots: Snapshots::default(),
            streams: Streams::default(),
            small_files: SmallFiles::default(),
        };
        names::prepare(&lab.observer.files()).await?;
        let pace = watch::Sender::new(Pace::Going);
        let mut load = Self { books: books.into(), pace, workers: Vec::new() };

        for (node, site) in lab.network.sites.iter().enumerate() {
            let connect = async { basalt_client::Client::connect(&network::hosts()).await };
            let client = site.spawn(connect).await??;
            let files = [ChangeNames, WriteStreams][node % 2];
            let jobs = [(ChangeRegisters, PATIENT), (ReadRegisters, HASTY), (Insert, HASTY)];
            for (job, time_limit) in jobs.into_iter().chain([(files, PATIENT)]) {
                let client = Client::Sdk(Box::new(Sdk::new(&client.with_timeout(time_limit)?)));
                load.hire(job, &format!("beside node {}", node + 1), client, site, &mut lab.random);
            }
        }
        for job in
            [ChangeRegisters, Scan, ChangeNames, WriteStreams, ReadStreams, TakeBack, TakeSnapshots]
        {
            let client = Client::Sdk(Box::new(Sdk::new(&lab.observer.with_timeout(PATIENT)?)));
            load.hire(job, "outside", client, &Handle::current(), &mut lab.random);
        }
        let client = Client::Sdk(Box::new(Sdk::new(&lab.observer.with_timeout(PATIENT)?)));
        load.hire(WriteSmallFiles, "outside", client, &Handle::current(), &mut lab.random);
        if let Some(class_path) = class_path {
            let node = lab.random.random_range(0..NODES);
            let program = Java::start(&lab.cluster, class_path, node).await?;
            let jobs = [ChangeRegisters, Insert, Scan, ChangeNames, WriteStreams, ReadStreams];
            for (lane, job) in (1..).zip(jobs) {
                let client = Client::Java { program: program.clone(), lane };
                let place = format!("in Java beside node {}", node + 1);
                load.hire(job, &place, client, &Handle::current(), &mut lab.random);
            }
        }
        Ok(load)
    }

    fn hire(&mut self, job: Job, at: &str, mut client: Client, site: &Handle, random: &mut StdRng) {
        let (name, successes) = (format!("{job:?} {at}"), Arc::new(AtomicUsize::new(0)));
        let (books, mut pace, tally) =
            (self.books.clone(), self.pace.subscribe(), successes.clone());
        let (number, mut random) = (self.workers.len() as u32, StdRng::from_rng(random));
        crate::note!("client {number}: {name}");
        let task = site.spawn(async move {
            while pace.wait_for(|&it| it != Pace::Paused).await.is_ok_and(|it| *it == Pace::Going) {
                let succeeded = job.work(&books, number, &mut client, &mut random).await;
                tally.fetch_add(succeeded.into(), Relaxed);
                sleep(job.longest_rest().mul_f64(random.random())).await;
            }
        });
        self.workers.push(Worker { name, successes, task });
    }

    pub fn set_pace(&self, pace: Pace) {
        self.pace.send_replace(pace);
    }

    /// Waits until rows can be written in every slot.
    pub async fn progress(&self, lab: &mut Lab) -> Result<()> {
        for slot in SLOTS {
            lab.until(&format!("row {slot} can be written"), async |lab| {
                let outcome = self.books.write_once.insert(&mut observer(lab), slot).await;
                ensure!(outcome.is_done(), "{outcome:?}");
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// Demands that every client gets through again, reads everything back, and judges the history.
    pub async fn judge(self, lab: &mut Lab) -> Result<()> {
        self.set_pace(Pace::Going);
        let before: Vec<_> = self.workers.iter().map(|it| it.successes.load(Relaxed)).collect();
        for (Worker { name, successes, .. }, before) in self.workers.iter().zip(before) {
            lab.until(&format!("{name} gets through"), async |_| {
                ensure!(successes.load(Relaxed) > before, "its calls fail");
                Ok(())
            })
            .await?;
        }
        self.set_pace(Pace::Ended);
        for Worker { name, task, .. } in self.workers {
            timeout(TIMEOUT, task).await.with_context(|| format!("{name} hangs"))??;
        }
        let (Books { rows, directories, write_once, snapshots, streams, small_files }, client) =
            (&*self.books, &mut observer(lab));
        write_once.read_back(client).await?;
        streams.read_back(client).await?;
        snapshots.read_back(&lab.observer.files()).await?;
        small_files.read_back(&lab.observer.files()).await?;
        registers::read_back(rows, client).await?;
        names::read_back(directories, client).await?;
        rows.judge(lab.cluster.scratch())?;
        directories.judge(lab.cluster.scratch())
    }
}

pub fn observer(lab: &Lab) -> Client {
    Client::Sdk(Box::new(Sdk::new(&lab.observer)))
}

impl Job {
    /// Whether it got through.
    async fn work(self, books: &Books, who: u32, client: &mut Client, random: &mut StdRng) -> bool {
        let Books { rows, directories, write_once, snapshots, streams, small_files } = books;
        match self {
            Self::ChangeRegisters => registers::change(rows, who, client, random).await,
            Self::ReadRegisters => registers::read(rows, who, client, random).await,
            Self::Insert => write_once.insert(client, slot(random)).await.is_done(),
            Self::Scan => write_once.scan(client, slot(random)).await.is_done(),
            Self::ChangeNames => names::change(directories, who, client, random).await,
            Self::WriteStreams => streams.write(client, random).await,
            Self::ReadStreams => streams.read_any(client, random).await,
            Self::TakeSnapshots => match client {
                Client::Sdk(sdk) => snapshots.take_turn(&sdk.client.files(), random).await,
                Client::Java { .. } => unreachable!("only the SDK is given this job"),
            },
            Self::WriteSmallFiles => match client {
                Client::Sdk(sdk) => small_files.take_turn(&sdk.client.files(), random).await,
                Client::Java { .. } => unreachable!("only the SDK is given this job"),
            },
            Self::TakeBack => match client {
                Client::Sdk(sdk) => ways_back::take_turn(&sdk.client, random).await,
                Client::Java { .. } => unreachable!("only the SDK is given this job"),
            },
        }
    }

    fn longest_rest(self) -> Duration {
        Duration::from_millis(match self {
            Self::ChangeRegisters => 30,
            Self::ReadRegisters => 60,
            Self::Insert | Self::ReadStreams => 150,
            Self::ChangeNames
            | Self::WriteStreams
            | Self::TakeSnapshots
            | Self::WriteSmallFiles => 400,
            Self::Scan | Self::TakeBack => 1000,
        })
    }
}

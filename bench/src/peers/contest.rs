//! One workload on each contender in turn.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use basalt_harness::eventually;
use basalt_workload::{Figures, LANES, Level, Sizes, Workload};
use clap::ValueEnum;

use super::kdc::Kdc;
use super::sdk::SdkClient;
use super::side::{Servers, Shape, Side};
use super::usage::Usage;
use super::{NODES, Options};
use crate::memory;

/// JVMs are warm once compiling takes less than this share of the CPU that a run does.
const WARM_SHARE: f64 = 0.07;
const MOST_WARM_UPS: usize = 100;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Contender {
    /// HDFS and HBase, through their Java clients
    Peer,
    /// Basalt, through the same
    Java,
    /// Basalt, through its SDK
    Sdk,
    /// The same, with 256 calls in flight
    #[value(name = "sdk-256")]
    Sdk256,
}

impl Contender {
    /// How many calls it keeps in flight, if it is the SDK.
    fn sdk_lanes(self) -> Option<usize> {
        match self {
            Self::Peer | Self::Java => None,
            Self::Sdk => Some(LANES),
            Self::Sdk256 => Some(256),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Heat {
    pub workload: Workload,
    pub level: Level,
    /// A major compaction begins with each run.
    pub compacts: bool,
}

pub struct Run {
    pub figures: Figures,
    /// By the servers: CPU and writes during the run and its aftermath, and memory at the end.
    pub used: Usage,
}

impl Run {
    pub fn cpu_per_operation(&self) -> f64 {
        self.used.cpu.as_secs_f64() / self.figures.operations as f64
    }
}

pub struct Contest<'a> {
    options: &'a Options,
    dir: PathBuf,
    sizes: Sizes,
    peer: Option<Side>,
    basalt: Side,
    sdk: Option<SdkClient>,
    /// The contenders that have a large file stored.
    streamers: Vec<Contender>,
}

impl<'a> Contest<'a> {
    pub async fn start(
        options: &'a Options,
        dir: &Path,
        sizes: Sizes,
        shape: Shape,
        kdc: Option<&Kdc>,
    ) -> Result<Self> {
        let mut peer = None;
        if options.contenders.contains(&Contender::Peer) {
            peer = Some(Side::peer(dir, sizes, shape, kdc).await?);
        }
        let basalt = Side::basalt(dir, sizes, shape, kdc).await?;
        let Servers::Basalt(cluster) = &basalt.servers else { unreachable!() };
        let mut sdk = None;
        if options.contenders.iter().any(|it| it.sdk_lanes().is_some()) {
            sdk = Some(SdkClient::start(cluster.hosts(), sizes).await?);
        }
        Ok(Self { options, dir: dir.to_owned(), sizes, peer, basalt, sdk, streamers: Vec::new() })
    }

    /// Has the Java clients of clusters with Kerberos use this level of protection from now on.
    pub fn protect(&mut self, protection: &str) -> Result<()> {
        let mut sides = self.peer.iter_mut().chain([&mut self.basalt]);
        sides.try_for_each(|side| side.java.ask(&format!("files protect {protection}")).map(drop))
    }

    /// Each contender's runs.
    pub async fn hold(&mut self, heat: Heat) -> Result<Vec<(Contender, Vec<Run>)>> {
        let mut results: Vec<_> =
            self.options.contenders.iter().map(|&it| (it, Vec::new())).collect();
        for &(contender, _) in results.iter().filter(|_| !heat.compacts) {
            self.warm_up(contender, heat).await?;
        }
        for _ in 0..self.options.rounds {
            for (contender, runs) in &mut results {
                runs.push(self.run(*contender, heat).await?);
            }
        }
        Ok(results)
    }

    async fn warm_up(&mut self, contender: Contender, heat: Heat) -> Result<()> {
        let side = self.side(contender);
        let pids = [side.servers.pids(), vec![side.java.pid()]].concat();
        let (started, limit) = (Instant::now(), self.options.warm_up.unwrap_or(u64::MAX));
        for runs in 1.. {
            let before = Usage::of(&pids)?;
            self.run(contender, heat).await?;
            let used = Usage::of(&pids)?.since(before);
            let share = used.compiling.div_duration_f64(used.cpu);
            if share < WARM_SHARE {
                break;
            }
            if runs == MOST_WARM_UPS || started.elapsed().as_secs() >= limit {
                let side = if contender == Contender::Peer { "the peer" } else { "Basalt" };
                let (percent, workload) = (share * 100.0, heat.workload);
                eprintln!(
                    "The JVMs still spend {percent:.0}% on compiling after {runs} runs of {workload} on {side}"
                );
                break;
            }
        }
        Ok(())
    }

    /// Loads the full table, and gives what that and its compactions cost the servers.
    pub async fn fill(&mut self, contender: Contender) -> Result<Usage> {
        let side = self.side(contender);
        let pids = side.servers.pids();
        let before = Usage::once_quiet(&pids).await?;
        side.java.prepare(Workload::Scan)?;
        Ok(Usage::once_quiet(&pids).await?.since(before))
    }

    fn sdk(&self) -> &SdkClient {
        self.sdk.as_ref().expect("the SDK is a contender")
    }

    fn side(&mut self, contender: Contender) -> &mut Side {
        self.peer.as_mut().filter(|_| contender == Contender::Peer).unwrap_or(&mut self.basalt)
    }

    async fn run(
        &mut self,
        contender: Contender,
        Heat { workload, level, compacts }: Heat,
    ) -> Result<Run> {
        self.prepare(contender, workload).await?;
        let (pids, time) =
            (self.side(contender).servers.pids(), Duration::from_secs(self.options.seconds));
        Usage::once_quiet(&pids).await?;
        // So that no run pays for another's dirty pages.
        rustix::fs::syncfs(std::fs::File::open(&self.dir)?)?;
        if workload == Workload::Write {
            memory::warm((NODES + 1) * (self.sizes.file_mib << 20) as usize);
        }
        let before = Usage::of(&pids)?;
        if compacts {
            self.side(contender).java.ask("tables compact")?;
        }
        let figures = match contender.sdk_lanes() {
            Some(lanes) => self.sdk().run(workload, level, time, lanes).await?,
            None => self.side(contender).java.run(workload, level, time)?,
        };
        Ok(Run { figures, used: Usage::once_quiet(&pids).await?.since(before) })
    }

    async fn prepare(&mut self, contender: Contender, workload: Workload) -> Result<()> {
        let dir = self.dir.clone();
        let free_mib =
            move || rustix::fs::statvfs(&dir).map(|it| (it.f_bavail * it.f_frsize) >> 20);
        let before = free_mib()?;
        match contender.sdk_lanes() {
            Some(_) => self.sdk().prepare(workload).await?,
            None => self.side(contender).java.prepare(workload)?,
        }
        if workload == Workload::Write && self.streamers.contains(&contender) {
            let wanted = before + self.sizes.file_mib * 11 / 4;
            let is_gone = async || free_mib().ok().filter(|&free| free >= wanted);
            eventually("the last run's replicas are deleted", is_gone).await;
        } else if workload == Workload::Write {
            self.streamers.push(contender);
        }
        Ok(())
    }
}

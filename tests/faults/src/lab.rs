//! Five nodes, each with a disk, a link and a wall clock that can be made to misbehave.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use basalt_client::Client;
use basalt_harness::{Cluster, Node, TIMEOUT, WallClock};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rustix::process::Pid;
use tokio_util::task::AbortOnDropHandle;

use crate::descriptors;
use crate::disk::{Disk, Supply};
use crate::network::{self, NODES, Network};

/// Short times and small sizes, so that a minute holds all that a week would.
const SETTINGS: &[&str] = &[
    "node.threads=2",
    "consensus.heartbeat_interval=100ms",
    "consensus.election_timeout=500ms",
    "consensus.snapshot_interval=50",
    "namenode.lease=20s",
    "namenode.lease_limit=20s",
    "namenode.dead_after=2s",
    "namenode.repair_after=3s",
    "master.server_timeout=2s",
];
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Lab {
    pub cluster: Cluster,
    pub network: Network,
    pub disks: Vec<Disk>,
    pub clocks: Vec<WallClock>,
    pub supply: Arc<Supply>,
    /// Its links never fail.
    pub observer: Client,
    pub random: StdRng,
    pub floods: Vec<AbortOnDropHandle<()>>,
}

impl Lab {
    pub async fn start(mut random: StdRng, settings: &[&str]) -> Result<Self> {
        basalt_harness::raise_open_files_limit();
        let network = Network::build().await?;
        let mut cluster = Cluster::plan(0, &[SETTINGS, settings].concat());
        let (supply, mut disks) = (Arc::<Supply>::default(), Vec::new());
        let mut clocks = Vec::new();
        for number in 0..NODES {
            let (mount, clock) =
                (place(&cluster, "disk", number), place(&cluster, "clock", number));
            disks.push(Disk::mount(&mount, number, supply.clone(), StdRng::from_rng(&mut random))?);
            let node = cluster.plan_node_at(network::host(number).to_string());
            (node.dir, node.join) = (mount.join("data"), network::hosts());
            node.network = Some(network::namespace(number));
            node.open_files = Some(descriptors::OPEN_FILES);
            node.env = vec![("RUST_LOG", std::env::var_os("RUST_LOG").unwrap_or("info".into()))];
            clocks.push_mut(WallClock::new(&clock)).attach(node);
        }
        cluster.start_all().await;
        let observer = cluster.client().await;
        Ok(Self { cluster, network, disks, clocks, supply, observer, random, floods: Vec::new() })
    }

    pub fn node(&mut self, number: usize) -> &mut Node {
        &mut self.cluster.nodes[number]
    }

    pub fn pids(&self) -> Vec<Pid> {
        self.cluster.nodes.iter().filter_map(|node| Pid::from_raw(node.pid() as i32)).collect()
    }

    /// Kills a node, which must not have panicked.
    pub fn kill(&mut self, number: usize) -> Result<()> {
        let node = self.node(number);
        node.kill();
        ensure!(!node.stderr().contains("panicked"), "{} panicked", node.host);
        Ok(())
    }

    pub fn start_the_stopped(&mut self) {
        for node in &mut self.cluster.nodes {
            if !node.is_running() {
                node.start();
            }
        }
    }

    pub fn check_all_run(&mut self) -> Result<()> {
        for node in &mut self.cluster.nodes {
            let last_words = |node: &Node| node.stderr().lines().last().map(str::to_owned);
            ensure!(node.is_running(), "{} has exited: {:?}", node.host, last_words(node));
        }
        Ok(())
    }

    /// Waits until `probe` passes, with every node running.
    pub async fn until<T>(
        &mut self,
        what: &str,
        mut probe: impl AsyncFnMut(&Self) -> Result<T>,
    ) -> Result<T> {
        let start = Instant::now();
        loop {
            self.check_all_run()?;
            let outcome = tokio::time::timeout(TIMEOUT, probe(self)).await;
            match outcome.unwrap_or(Err(anyhow!("no answer"))) {
                Err(_) if start.elapsed() < TIMEOUT => tokio::time::sleep(POLL_INTERVAL).await,
                outcome => return outcome.with_context(|| format!("gave up waiting until {what}")),
            }
        }
    }
}

fn place(cluster: &Cluster, kind: &str, node: usize) -> PathBuf {
    cluster.scratch().join(format!("{kind}{}", node + 1))
}

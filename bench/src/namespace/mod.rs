//! One name node with millions of one-block files, which many stand-ins for data nodes report.

mod stand_in;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use basalt_client::Client;
use basalt_harness::{Cluster, Node, eventually, raise_open_files_limit};
use basalt_proto::block::Block;
use basalt_proto::namenode::{AddBlock, Complete, Create};
use basalt_proto::node::{GetReport, Identify};
use basalt_proto::rpc::{self, Header};
use basalt_rpc::Connection;
use clap::{Args, value_parser};
use futures::future::try_join_all;
use rand::RngExt;
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::stand_in::{INTERVAL, StandIn};
use crate::peers::usage::Usage;

const FILES_PER_DIRECTORY: u64 = 1000;
const WRITERS: u64 = 512;
const READERS: u64 = 64;
const RUN: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
const LENGTH: u64 = 1000;

#[derive(Args)]
#[group(id = "namespace")]
#[command(next_help_heading = "A large namespace")]
pub struct Options {
    /// How many million files `namespace` makes.
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(2..))]
    millions: u64,
    /// How many thousand files it makes instead.
    #[arg(long, conflicts_with = "millions", value_parser = value_parser!(u64).range(1..))]
    thousands: Option<u64>,
    /// How many data nodes are simulated.
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u64).range(3..=4000))]
    data_nodes: u64,
}

/// The files are numbered from 0, and lie in trees of equal size.
#[derive(Clone, Copy)]
struct Shape {
    trees: u64,
    per_tree: u64,
}

impl Shape {
    fn path(self, file: u64) -> String {
        let (tree, place) = (file / self.per_tree, file % self.per_tree);
        let (directory, part) = (place / FILES_PER_DIRECTORY, place % FILES_PER_DIRECTORY);
        format!("/{tree}/directory-{directory:03}/part-{part:05}.parquet")
    }
}

struct Rig {
    shape: Shape,
    client: Client,
    address: String,
    cluster: u64,
    /// In order of id.
    stand_ins: Vec<Arc<StandIn>>,
    _heartbeats: JoinSet<()>,
}

pub async fn run(options: &Options, scratch: &Path) -> Result<()> {
    raise_open_files_limit();
    let shape = match options.thousands {
        Some(thousands) => Shape { trees: 10, per_tree: thousands * 100 },
        None => Shape { trees: options.millions, per_tree: 1_000_000 },
    };
    let mut cluster = Cluster::plan(1, &[]);
    let node = &mut cluster.nodes[0];
    node.dir = scratch.join("namespace");
    node.args.push("--roles=namenode".into());
    node.start();
    let rig = Rig::start(node, shape, options.data_nodes).await?;
    let (Shape { trees, per_tree }, all) = (shape, shape.trees * shape.per_tree);

    println!(
        "\nNamespace: {:>9} {:>9} {:>9} {:>9} {:>9}",
        "files", "made/s", "stats/s", "opens/s", "MiB"
    );
    for tree in 0..trees {
        let made = rig.fill(tree).await?;
        if tree == 0 || tree == trees - 1 {
            let files = (tree + 1) * per_tree;
            let (stats, opens) = (rig.read(files, stat).await?, rig.read(files, open).await?);
            let resident = node.memory("VmRSS");
            println!("{files:>20} {made:>9.0} {stats:>9.0} {opens:>9.0} {resident:>9}");
        }
    }
    println!("  most memory so far: {} MiB", node.memory("VmHWM"));

    rig.stand_ins.iter().for_each(|node| node.full_reports.store(0, Relaxed));
    node.kill();
    let started = Instant::now();
    node.start();
    stat(&rig.client, &shape.path(all - 1)).await?;
    println!("  after SIGKILL, the first stat is answered in {:.2?}", started.elapsed());
    let reported = || rig.stand_ins.iter().all(|node| node.full_reports.load(Relaxed) > 0);
    let took = rig.time_calls(all, reported).await?;
    println!("  all replicas are reported in {:.1?}; meanwhile {took}", started.elapsed());
    open(&rig.client, &shape.path(0)).await?;
    rig.until_counted(all).await?;
    println!("  all blocks are counted in {:.1?}", started.elapsed());

    let (nodes, share) = (options.data_nodes, idle_share(node).await?);
    println!("  idle, with heartbeats from {nodes} data nodes: {share:.3} of a core");
    let readings = rig.read_clock();
    println!("  if each also reads its clock: {:.3} of a core", idle_share(node).await?);
    drop(readings);

    let (started, rest) = (Instant::now(), all - per_tree);
    let delete = async { Ok(rig.client.files().remove_all(&format!("/{}", trees - 1)).await?) };
    let reclaimed = || rig.stand_ins.iter().map(|node| node.replicas()).sum::<u64>() == 3 * rest;
    let ((), took) = tokio::try_join!(delete, rig.time_calls(rest, reclaimed))?;
    println!(
        "  {per_tree} files are deleted and reclaimed in {:.1?}; meanwhile {took}",
        started.elapsed()
    );
    println!("  most memory since the restart: {} MiB", node.memory("VmHWM"));
    Ok(())
}

/// The share of a core that the node uses, once every stand-in has had time to make a call.
async fn idle_share(node: &Node) -> Result<f64> {
    sleep(2 * INTERVAL).await;
    let (started, before) = (Instant::now(), Usage::of(&[node.pid()])?);
    sleep(IDLE).await;
    Ok(Usage::of(&[node.pid()])?.since(before).cpu.div_duration_f64(started.elapsed()))
}

async fn stat(client: &Client, path: &str) -> Result<()> {
    ensure!(client.files().stat(path).await?.len() == LENGTH, "a file has the wrong length");
    Ok(())
}

async fn open(client: &Client, path: &str) -> Result<()> {
    let blocks = client.files().block_locations(path, 0..LENGTH).await?;
    ensure!(matches!(&blocks[..], [block] if block.sound == 3), "a file has the wrong replicas");
    Ok(())
}

impl Rig {
    async fn start(node: &Node, shape: Shape, data_nodes: u64) -> Result<Self> {
        let connect = async || Client::connect(&node.host).await.ok();
        let client = eventually("the name node answers", connect).await;
        let address = basalt_rpc::with_port(&node.host, 7420)?;
        let connect = || Connection::new(&Default::default(), &address);
        let identity = rpc::call(&connect(), Header::default(), Identify {}).await?;
        let cluster = identity.cluster.unwrap_or_default().id;
        let (mut stand_ins, mut heartbeats) = (Vec::new(), JoinSet::new());
        for id in 1..=data_nodes {
            let (stand_in, name_node) = (Arc::new(StandIn::new(&node.host, id)?), connect());
            stand_ins.push(stand_in.clone());
            heartbeats.spawn(async move { stand_in.report(name_node, cluster).await });
        }
        let registered = async || {
            (client.files().data_nodes().await.ok()?.len() == stand_ins.len()).then_some(())
        };
        eventually("the stand-ins are registered", registered).await;
        Ok(Self { shape, client, address, cluster, stand_ins, _heartbeats: heartbeats })
    }

    fn connect(&self) -> Connection {
        Connection::new(&Default::default(), &self.address)
    }

    /// Files a second. The calls are made as the servers' own and are never retried, which spares
    /// the name node its audit log and its retry cache.
    async fn fill(&self, tree: u64) -> Result<f64> {
        let (name_node, per_tree) = (&self.connect(), self.shape.per_tree);
        let (started, next) = (Instant::now(), AtomicU64::new(0));
        let (holder, header) =
            (|| "bench".to_owned(), || Header::system(self.cluster, CALL_TIMEOUT));
        let writer = async |_| {
            while let Some(number) = Some(next.fetch_add(1, Relaxed)).filter(|&it| it < per_tree) {
                let path = self.shape.path(tree * per_tree + number);
                let create = Create { path, holder: holder(), parents: true, ..Default::default() };
                let file = rpc::call(name_node, header(), create).await?.id;
                let add = AddBlock { file, holder: holder(), ..Default::default() };
                let added = rpc::call(name_node, header(), add).await?;
                let block = Block { length: LENGTH, ..added.block.unwrap_or_default() };
                added
                    .nodes
                    .iter()
                    .for_each(|node| self.stand_ins[node.id as usize - 1].store(block));
                let complete = Complete { file, holder: holder(), last: Some(block) };
                rpc::call(name_node, header(), complete).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..WRITERS).map(&writer)).await?;
        Ok(per_tree as f64 / started.elapsed().as_secs_f64())
    }

    /// Calls a second, on files chosen at random.
    async fn read(
        &self,
        files: u64,
        call: impl AsyncFn(&Client, &str) -> Result<()>,
    ) -> Result<f64> {
        let (started, calls) = (Instant::now(), AtomicU64::new(0));
        let reader = async |_| {
            while started.elapsed() < RUN {
                let path = self.shape.path(rand::rng().random_range(0..files));
                call(&self.client, &path).await?;
                calls.fetch_add(1, Relaxed);
            }
            anyhow::Ok(())
        };
        try_join_all((0..READERS).map(&reader)).await?;
        Ok(calls.into_inner() as f64 / started.elapsed().as_secs_f64())
    }

    async fn until_counted(&self, blocks: u64) -> Result<()> {
        loop {
            if let Some(counts) = self.client.status().await?.blocks.filter(|it| !it.is_outdated) {
                let faults = counts.short + counts.damaged + counts.missing;
                ensure!((counts.total, faults) == (blocks, 0), "the counts are wrong: {counts:?}");
                return Ok(());
            }
            sleep(INTERVAL / 2).await;
        }
    }

    /// Has each stand-in read the name node's clock every second, as a real node's process does.
    fn read_clock(&self) -> JoinSet<()> {
        let reader = |name_node: Connection| async move {
            sleep(INTERVAL.mul_f64(rand::random())).await;
            loop {
                let _ =
                    rpc::call(&name_node, Header::system(0, INTERVAL), GetReport::default()).await;
                sleep(INTERVAL).await;
            }
        };
        self.stand_ins.iter().map(|_| reader(self.connect())).collect()
    }

    /// Starts a stat and a mkdir every few milliseconds, answered or not, and says how long they
    /// took.
    async fn time_calls(&self, files: u64, is_done: impl Fn() -> bool) -> Result<String> {
        let (mut ticks, mut calls) =
            (tokio::time::interval(Duration::from_millis(5)), JoinSet::new());
        while !is_done() {
            let due = ticks.tick().await;
            let (reader, writer) = (self.client.clone(), self.client.clone());
            let path = self.shape.path(rand::rng().random_range(0..files));
            calls.spawn(async move { stat(&reader, &path).await.map(|()| due.elapsed()) });
            calls.spawn(async move {
                writer.files().mkdir_all(&format!("/other/{:x}", rand::random::<u64>())).await?;
                Ok(due.elapsed())
            });
        }
        let mut times = calls.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        times.sort();
        let at = |percent: usize| {
            times.get(times.len().saturating_sub(1) * percent / 100).copied().unwrap_or_default()
        };
        Ok(format!("calls take {:.1?} (p50), {:.1?} (p99), {:.1?} (most)", at(50), at(99), at(100)))
    }
}

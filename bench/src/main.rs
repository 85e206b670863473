//! Measures real clusters, beside what this machine can do without Basalt.

mod chart;
mod copy;
mod exchange;
mod failover;
mod files;
mod memory;
mod mount;
mod namespace;
mod network;
mod peers;
mod snapshots;
mod spread;
mod tables;
mod tls;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use basalt_harness::Cluster;
use clap::{Parser, ValueEnum};
use tempfile::TempDir;

use crate::network::Network;
use crate::tables::failover::Mishap;

#[derive(Parser)]
#[command(about = "Measures Basalt on this machine")]
struct Arguments {
    /// What to measure.
    #[arg(value_enum, default_values = ["hdfs", "hbase", "lifecycle"])]
    parts: Vec<Part>,
    /// A directory on the disk to measure. What is put there is removed afterwards.
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    dir: PathBuf,
    /// The network that `cut-off` has made, and runs in.
    #[arg(long, hide = true)]
    network: Option<String>,
    #[command(flatten)]
    namespace: namespace::Options,
    #[command(flatten)]
    peers: peers::Options,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Files, beside HDFS
    Hdfs,
    /// Files on three name nodes, beside HDFS with a standby and three journal nodes
    HdfsHa,
    /// Tables that fit in the cache, beside HBase
    Hbase,
    /// A table of four times the cache, beside HBase
    HbaseLarge,
    /// Starting, idling and losing a node, beside both
    Lifecycle,
    /// Files at each level of Kerberos's protection, beside HDFS, through the Java client
    Kerberos,
    /// No measurement: draws the results on standard input as SVG
    Chart,
    /// `fs put` and `fs get` beside `cp`, on one node
    Copy,
    /// Streaming a large file, on one node
    Files,
    /// The same through the mount, beside the SDK
    Mount,
    /// `import` and `export` of ten times the rows
    Exchange,
    /// Secure mode beside an open cluster, on three nodes each
    Tls,
    /// Gets, puts and scans, on one node
    Tables,
    /// The pauses of writers when one node of three is killed or frozen
    Failover,
    /// A name node with many files and data nodes: speed, memory, a restart, idling and a delete
    Namespace,
    /// Snapshots of a million files beside those of ten, and live calls under a thousand of them
    Snapshots,
    /// The pauses of a table's writers when one node of three is killed or frozen
    TableFailover,
    /// The same when it is cut off, in network namespaces; needs root and `ip`
    CutOff,
    /// Merging 256 regions, splitting them and restarting every server, under load
    Regions,
    /// Loading 10 GiB into a table with 1 GiB of memory
    LargeLoad,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { parts, dir, network, namespace, peers } = Arguments::parse();
    for part in parts {
        let scratch = TempDir::with_prefix_in("basalt-bench-", &dir)
            .with_context(|| format!("cannot make a directory in {}", dir.display()))?;
        let dir = scratch.path();
        match part {
            Part::Hdfs => peers::files(&peers, dir).await?,
            Part::HdfsHa => peers::highly_available_files(&peers, dir).await?,
            Part::Hbase => peers::tables(&peers, dir).await?,
            Part::HbaseLarge => peers::large_table(&peers, dir).await?,
            Part::Lifecycle => peers::lifecycle::run(&peers, dir).await?,
            Part::Kerberos => peers::kerberos::run(&peers, dir).await?,
            Part::Chart => chart::run()?,
            Part::Copy => copy::run(start(1, dir).await, dir).await?,
            Part::Files => files::run(&start(1, dir).await.client().await, dir).await?,
            Part::Mount => mount::run(start(1, dir).await).await?,
            Part::Exchange => exchange::run(start(1, dir).await, dir).await?,
            Part::Tls => {
                let secure = launch(Cluster::plan(3, &[]).secured(), dir).await;
                tls::run(start(3, dir).await, secure).await?
            }
            Part::Tables => tables::speed::run(&start(1, dir).await.client().await).await?,
            Part::Namespace => namespace::run(&namespace, dir).await?,
            Part::Snapshots => {
                let (one, other) = (start(1, dir).await, start(1, dir).await);
                snapshots::run(&one.client().await.files(), &other.client().await.files()).await?
            }
            Part::Failover => failover::run(start(3, dir).await).await?,
            Part::TableFailover => {
                tables::failover::run(start(3, dir).await, &[Mishap::Killed, Mishap::Frozen])
                    .await?
            }
            Part::CutOff => match network.clone().map(Network) {
                Some(network) => {
                    tables::failover::run(
                        start_in(&network, dir).await,
                        &[Mishap::CutOff(&network)],
                    )
                    .await?
                }
                None => Network::run_inside(&["cut-off".as_ref(), "--dir".as_ref(), dir.as_ref()])?,
            },
            Part::Regions => tables::regions::run(start(3, dir).await).await?,
            Part::LargeLoad => tables::large::run(start(1, dir).await).await?,
        }
    }
    Ok(())
}

/// A cluster with default settings, and its data in `dir`.
async fn start(nodes: usize, dir: &Path) -> Cluster {
    launch(Cluster::plan(nodes, &[]), dir).await
}

async fn launch(mut cluster: Cluster, dir: &Path) -> Cluster {
    for node in &mut cluster.nodes {
        node.dir = dir.join(&node.host);
    }
    cluster.start_all().await;
    cluster
}

async fn start_in(network: &Network, dir: &Path) -> Cluster {
    let mut cluster = Cluster::plan(3, &[]);
    for (place, node) in cluster.nodes.iter_mut().enumerate() {
        (node.host, node.network) = (Network::host(place), Some(network.namespace(place)));
        (node.join, node.dir) = ([0, 1, 2].map(Network::host).join(","), dir.join(&node.host));
    }
    cluster.start_all().await;
    cluster
}

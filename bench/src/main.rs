//! Measures real clusters, beside what this machine can do without Basalt.

mod failover;
mod files;
mod namespace;
mod tables;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use basalt_tests::Cluster;
use clap::{Parser, ValueEnum};
use tempfile::TempDir;

#[derive(Parser)]
#[command(about = "Measures Basalt on this machine")]
struct Arguments {
    /// What to measure.
    #[arg(value_enum, default_values = ["files", "tables"])]
    parts: Vec<Part>,
    /// A directory on the disk to measure. What is put there is removed afterwards.
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    dir: PathBuf,
    /// How many million files `namespace` makes.
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(2..))]
    millions: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Streaming a large file, on one node
    Files,
    /// Gets, puts and scans, on one node
    Tables,
    /// The pauses of writers when one node of three is killed or frozen
    Failover,
    /// A name node with millions of files: speed, memory, a restart and a large delete
    Namespace,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { parts, dir, millions } = Arguments::parse();
    for part in parts {
        let scratch = TempDir::with_prefix_in("basalt-bench-", &dir)
            .with_context(|| format!("cannot make a directory in {}", dir.display()))?;
        let dir = scratch.path();
        match part {
            Part::Files => files::run(&start(1, dir).await.client().await, dir).await?,
            Part::Tables => tables::run(&start(1, dir).await.client().await).await?,
            Part::Namespace => namespace::run(dir, millions).await?,
            Part::Failover => failover::run(start(3, dir).await).await?,
        }
    }
    Ok(())
}

/// A cluster with default settings, and its data in `dir`.
async fn start(nodes: usize, dir: &Path) -> Cluster {
    let mut cluster = Cluster::plan(nodes, &[]);
    for node in &mut cluster.nodes {
        node.dir = dir.join(&node.host);
    }
    cluster.start_all().await;
    cluster
}

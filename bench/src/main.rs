//! Measures a real one-node cluster, beside what this machine can do without Basalt.

mod files;
mod tables;

use std::path::PathBuf;

use anyhow::{Context, Result};
use basalt_tests::Cluster;
use clap::Parser;
use tempfile::TempDir;

#[derive(Parser)]
#[command(about = "Measures a one-node Basalt cluster on this machine")]
struct Arguments {
    /// A directory on the disk to measure. What is put there is removed afterwards.
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    dir: PathBuf,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { dir } = Arguments::parse();
    let scratch = TempDir::with_prefix_in("basalt-bench-", &dir)
        .with_context(|| format!("cannot make a directory in {}", dir.display()))?;
    let mut cluster = Cluster::plan(1, &[]);
    cluster.nodes[0].dir = scratch.path().join("data");
    cluster.start_all().await;
    let client = cluster.client().await;

    files::run(&client, scratch.path()).await?;
    tables::run(&client).await
}

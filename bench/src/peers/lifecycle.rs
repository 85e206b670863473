//! Starting, idling, and losing a server.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use basalt_workload::Level;
use basalt_workload::Workload::Load;
use tempfile::TempDir;

use super::side::{Shape, Side};
use super::usage::Usage;
use super::{NODES, Options, SIZES};
use crate::spread::Spread;

const IDLE: Duration = Duration::from_secs(10);
/// It leaves the logs something to replay.
const LOAD: Duration = Duration::from_secs(5);
const FIGURES: [&str; 4] = [
    "Launch to the first file, s",
    "Launch to the first row, s",
    "Resident when idle, MiB",
    "A killed node to a write in every region, s",
];

pub async fn run(options: &Options, dir: &Path) -> Result<()> {
    let (mut peers, mut basalts) = (Vec::new(), Vec::new());
    for _ in 0..options.rounds {
        let scratch = TempDir::new_in(dir)?;
        peers.push(live(Side::peer(scratch.path(), SIZES, Shape::Tables, None).await?).await?);
        basalts.push(live(Side::basalt(scratch.path(), SIZES, Shape::Tables, None).await?).await?);
    }
    println!("| | HDFS and HBase | Basalt | Ratio |\n|---|---|---|---|");
    for (place, figure) in FIGURES.iter().enumerate() {
        let [peer, basalt] =
            [&peers, &basalts].map(|runs| Spread::of(runs.iter().map(|run| run[place])));
        println!("| {figure} | {peer} | {basalt} | {:.3} |", basalt.median / peer.median);
    }
    Ok(())
}

async fn live(Side { mut java, mut servers, first_writes: [file, row] }: Side) -> Result<[f64; 4]> {
    tokio::time::sleep(IDLE).await;
    let idle = Usage::of(&servers.pids())?;
    java.ask("tables spread")?;
    java.run(Load, Level::Sync, LOAD)?;
    let killed = Instant::now();
    servers.kill(NODES - 1);
    java.ask("tables touch")?;
    Ok([
        file.as_secs_f64(),
        row.as_secs_f64(),
        (idle.resident_bytes >> 20) as f64,
        killed.elapsed().as_secs_f64(),
    ])
}

//! `basalt fs put` and `get`, beside `cp`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use basalt_harness::Cluster;
use rand::Rng;

use crate::memory;
use crate::spread::Spread;

const FILE_BYTES: usize = 1 << 30;
const PATTERN_BYTES: usize = 64 << 20;
const ROUNDS: usize = 5;

pub async fn run(cluster: Cluster, dir: &Path) -> Result<()> {
    let (source, copy) = (dir.join("source"), dir.join("copy"));
    let (mut file, mut pattern) = (File::create_new(&source)?, vec![0; PATTERN_BYTES]);
    rand::rng().fill_bytes(&mut pattern);
    (0..FILE_BYTES / PATTERN_BYTES).try_for_each(|_| file.write_all(&pattern))?;

    let (client, mut rounds) = (cluster.client().await, Vec::new());
    for _ in 0..ROUNDS {
        let cp = speed(Command::new("cp").args([&source, &copy]))?;
        fs::remove_file(&copy)?;
        let put = speed(cluster.command(["fs", "put"]).arg(&source).arg("/copy").as_std_mut())?;
        let get = speed(cluster.command(["fs", "get", "/copy"]).arg(&copy).as_std_mut())?;
        ensure!(fs::metadata(&copy)?.len() == FILE_BYTES as u64, "the copy is short");
        fs::remove_file(&copy)?;
        crate::files::remove(&client, "/copy").await?;
        rounds.push([cp, put, get]);
    }
    println!("| | MiB/s | Of `cp` |\n|---|---|---|");
    for (place, name) in ["cp", "fs put", "fs get"].iter().enumerate() {
        let speed = Spread::of(rounds.iter().map(|round| round[place]));
        let share = Spread::of(rounds.iter().map(|round| round[place] / round[0]));
        println!("| `{name}` | {speed} | {share} |");
    }
    Ok(())
}

/// In MiB a second.
fn speed(command: &mut Command) -> Result<f64> {
    memory::warm(2 * FILE_BYTES);
    let started = Instant::now();
    let status = tokio::task::block_in_place(|| command.status())?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok((FILE_BYTES >> 20) as f64 / started.elapsed().as_secs_f64())
}

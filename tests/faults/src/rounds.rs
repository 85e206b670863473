//! Runs each round as a process with its own network, mounts and directory.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use tempfile::TempDir;

use crate::Series;
use crate::clients::Java;
use crate::record::{FAILED, Tally};

pub async fn run(kind: &str, series: &Series) -> Result<()> {
    let class_path = series.java.then(Java::class_path).transpose()?;
    let seeds = series.seed..series.seed + series.rounds;
    let rounds = stream::iter(seeds).map(|seed| round(kind, seed, series, class_path.as_deref()));
    let tallies: Vec<_> = rounds.buffer_unordered(series.jobs.get()).try_collect().await?;
    let mut total = Tally::new();
    for (what, count) in tallies.iter().flatten().flatten() {
        *total.entry(what.clone()).or_default() += count;
    }
    total.iter().for_each(|(what, count)| println!("{count:>9}  {what}"));
    let failed = tallies.iter().filter(|tally| tally.is_none()).count();
    ensure!(failed == 0, "{failed} of {} rounds", series.rounds);
    Ok(())
}

/// The round's tally, if it passes.
async fn round(
    kind: &str,
    seed: u64,
    &Series { faults, java, .. }: &Series,
    class_path: Option<&str>,
) -> Result<Option<Tally>> {
    let (start, dir) = (Instant::now(), TempDir::with_prefix(format!("basalt-{kind}-{seed}-"))?);
    let notes = dir.path().join("round.log");
    let mut command = Command::new("unshare");
    command.args(["--net", "--mount"]);
    command.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
    command.arg(std::env::current_exe()?).args(["round", kind]);
    command.args([seed.to_string(), faults.to_string()]).args(class_path);
    command.env("TMPDIR", dir.path()).stdout(Stdio::piped()).stderr(File::create(&notes)?);
    let child = basalt_harness::spawn(command);
    let output = tokio::task::spawn_blocking(|| child.wait_with_output()).await??;
    if output.status.success() {
        println!("{kind} seed {seed} passed in {:.0?}", start.elapsed());
        return Ok(Some(serde_json::from_slice(&output.stdout)?));
    }
    let notes = fs::read_to_string(notes)?;
    let cause = notes.split_once(FAILED).map_or(&*notes, |(_, cause)| cause).trim();
    let java = if java { " --java" } else { "" };
    println!("{kind} seed {seed} FAILED: {cause}\n  Its logs are in {}", dir.keep().display());
    println!("  make faults ARGS='{kind} --seed {seed} --rounds 1 --faults {faults}{java}'");
    Ok(None)
}

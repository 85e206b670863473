//! `basalt bench`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use basalt_client::Client;
use basalt_workload::{Driver, Level, Sizes, Workload};
use clap::{Args, ValueEnum, value_parser};

#[derive(Args)]
pub struct BenchArgs {
    /// What to measure; all of them if none is named
    #[arg(value_enum, value_name = "WORKLOAD")]
    workloads: Vec<Workload>,
    /// How long each lasts
    #[arg(long, default_value = "3s", value_parser = humantime::parse_duration)]
    time: Duration,
    /// When a write is acknowledged
    #[arg(long, value_enum, default_value = "sync")]
    durability: Level,
    /// Where the files go, if not in your home directory
    #[arg(long, value_name = "PATH")]
    dir: Option<String>,
    /// The size of the large file
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u64).range(1..=1 << 20))]
    file_mib: u64,
    /// How many files there are to look up, list, rename or delete
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u64).range(1..=1 << 30))]
    files: u64,
    /// How many rows of 1 kB the table starts with
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u64).range(1..=1 << 32))]
    rows: u64,
}

pub async fn run(client: &Client, arguments: BenchArgs) -> Result<()> {
    let BenchArgs { file_mib, files, rows, .. } = arguments;
    let name = format!("basalt-bench-{:016x}", rand::random::<u64>());
    let parent = arguments.dir.clone().unwrap_or_else(|| client.files().home());
    let directory = format!("{}/{name}", parent.trim_end_matches('/'));
    let mut driver = Driver::new(client, &directory, &name, Sizes { file_mib, files, rows });
    let measured = tokio::select! {
        measured = measure(&mut driver, &arguments) => measured,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
    };
    let cleaned = driver.clean().await;
    measured
        .and(cleaned.with_context(|| format!("cannot remove {directory} and the tables {name}*")))
}

async fn measure(driver: &mut Driver, arguments: &BenchArgs) -> Result<()> {
    let BenchArgs { workloads, time, durability, .. } = arguments;
    if time.is_zero() {
        bail!("--time must be more than 0");
    }
    writeln!(
        io::stdout(),
        "{:<12}{:>10}  {:<9}{:>10}{:>10}",
        "WORKLOAD",
        "A SECOND",
        "UNIT",
        "P50",
        "P99"
    )?;
    for &workload in if workloads.is_empty() { Workload::value_variants() } else { workloads } {
        let figures = async {
            driver.prepare(workload).await?;
            driver.run(workload, *durability, *time).await
        };
        let figures = figures.await.with_context(|| workload.to_string())?;
        let (speed, unit, p50, p99) =
            (figures.per_second(), workload.unit(), figures.p50, figures.p99);
        writeln!(io::stdout(), "{workload:<12}{speed:>10.0}  {unit:<9}{p50:>10.1?}{p99:>10.1?}")?;
    }
    Ok(())
}

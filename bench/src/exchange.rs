//! `basalt import` and `export` of a table, and of one with ten times the rows.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use basalt_harness::Cluster;
use procfs::process::Process;

const ROWS: [u64; 2] = [500_000, 5_000_000];
const FORMATS: [&str; 3] = ["csv", "jsonl", "parquet"];

pub async fn run(cluster: Cluster, dir: &Path) -> Result<()> {
    let mut sizes = Vec::new();
    for rows in ROWS {
        sizes.push(measure_all(&cluster, dir, rows).await?);
    }
    println!("| | {} rows | {} rows | Time | Memory |\n|---|---|---|---|---|", ROWS[0], ROWS[1]);
    for ((name, small), (_, large)) in sizes[0].iter().zip(&sizes[1]) {
        let [before, after] =
            [small, large].map(|(seconds, mib)| format!("{seconds:.1} s, {mib:.0} MiB"));
        println!(
            "| {name} | {before} | {after} | {:.1} | {:.2} |",
            large.0 / small.0,
            large.1 / small.1
        );
    }
    Ok(())
}

async fn measure_all(
    cluster: &Cluster,
    dir: &Path,
    rows: u64,
) -> Result<Vec<(String, (f64, f64))>> {
    let mut csv = BufWriter::new(File::create(dir.join("rows.csv"))?);
    writeln!(csv, "id,name,city,amount,note")?;
    for row in 0..rows {
        let id = row.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        writeln!(
            csv,
            "{id:016x},name {row},city {},{}.50,a note of some length",
            row % 997,
            id % 10_000
        )?;
    }
    csv.flush()?;

    let mut figures = Vec::new();
    for (format, next) in FORMATS.into_iter().zip(FORMATS.into_iter().cycle().skip(1)) {
        cluster.ok("table create rows f").await;
        let import =
            measure(cluster, "import", &dir.join("rows").with_extension(format), &[]).await?;
        let export =
            measure(cluster, "export", &dir.join("rows").with_extension(next), &["-f"]).await?;
        ensure!(cluster.ok("count rows").await.trim() == rows.to_string(), "rows were lost");
        cluster.ok("table drop rows --skip-undo").await;
        figures
            .extend([(format!("`import` {format}"), import), (format!("`export` {next}"), export)]);
    }
    Ok(figures)
}

/// Seconds, and the most MiB that were resident.
async fn measure(
    cluster: &Cluster,
    verb: &str,
    file: &Path,
    options: &[&str],
) -> Result<(f64, f64)> {
    let (started, mut command) = (Instant::now(), cluster.command([verb, "rows", "--key", "id"]));
    let mut child = command.arg(file).args(options).stderr(Stdio::inherit()).spawn()?;
    let (process, mut peak) = (Process::new(child.id().context("it has ended")? as i32)?, 0);
    while child.try_wait()?.is_none() {
        peak = process.status().ok().and_then(|status| status.vmhwm).unwrap_or(peak);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    ensure!(child.wait().await?.success(), "{verb} failed");
    Ok((started.elapsed().as_secs_f64(), peak as f64 / 1024.0))
}

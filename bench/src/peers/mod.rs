//! Basalt beside real HDFS and HBase. `docs/performance.md` has the method.

mod contest;
mod hadoop;
mod java;
mod kdc;
pub mod kerberos;
pub mod lifecycle;
mod report;
mod sdk;
mod side;
mod standby;
pub mod usage;

use std::path::Path;

use anyhow::Result;
use basalt_workload::{Level, Sizes, Workload};
use clap::{Args, ValueEnum, value_parser};

use self::contest::{Contender, Contest, Heat};
use self::kerberos::Protection;
use self::report::Report;
use self::side::Shape;
use crate::spread::short;

const NODES: usize = 3;
/// Of each region server: 40% for its block cache, and as much for its memstores.
const TABLE_MEMORY_MIB: u64 = 512;
const FLUSH_MIB: u64 = 64;
const SIZES: Sizes = Sizes { file_mib: 512, files: 10_000, rows: 100_000 };
/// A row's key, and its columns' names and values.
const ROW_BYTES: u64 = 23 + 10 * (6 + 100);
const CACHE_BYTES: u64 = NODES as u64 * (TABLE_MEMORY_MIB << 20) * 2 / 5;

#[derive(Args, Clone)]
#[command(next_help_heading = "Beside HDFS and HBase")]
pub struct Options {
    /// Only these workloads.
    #[arg(long, value_enum, value_delimiter = ',', value_name = "WORKLOADS")]
    only: Vec<Workload>,
    /// The levels of durability for those that write.
    #[arg(long, value_enum, value_delimiter = ',', default_value = "flush,sync")]
    levels: Vec<Level>,
    #[arg(long, value_enum, value_delimiter = ',', default_value = "peer,java,sdk")]
    contenders: Vec<Contender>,
    /// How many runs of each are counted.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u64).range(1..))]
    rounds: u64,
    /// How long a run lasts.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u64).range(1..))]
    seconds: u64,
    /// Ends a contender's warm-up for a workload after this long, even if the JVMs are not warm.
    #[arg(long, value_name = "SECONDS")]
    warm_up: Option<u64>,
    /// The levels of protection that `kerberos` measures.
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "none,authentication,integrity,privacy"
    )]
    protections: Vec<Protection>,
}

pub async fn files(options: &Options, dir: &Path) -> Result<()> {
    files_on(Shape::Files, options, dir).await
}

pub async fn highly_available_files(options: &Options, dir: &Path) -> Result<()> {
    files_on(Shape::HighlyAvailable, options, dir).await
}

async fn files_on(shape: Shape, options: &Options, dir: &Path) -> Result<()> {
    let mut contest = Contest::start(options, dir, SIZES, shape, None).await?;
    hold_each(&mut contest, options, "HDFS", Workload::is_of_files).await.map(Report::finish)
}

pub async fn tables(options: &Options, dir: &Path) -> Result<()> {
    let mut contest = Contest::start(options, dir, SIZES, Shape::Tables, None).await?;
    hold_each(&mut contest, options, "HBase", |it| !it.is_of_files()).await.map(Report::finish)
}

/// Four times the size of the block caches.
pub async fn large_table(options: &Options, dir: &Path) -> Result<()> {
    let rows = (4 * CACHE_BYTES / ROW_BYTES).next_multiple_of(1000);
    let mut contest =
        Contest::start(options, dir, Sizes { rows, ..SIZES }, Shape::Tables, None).await?;
    for (contender, name) in [(Contender::Peer, "HBase"), (Contender::Java, "Basalt")] {
        if options.contenders.contains(&contender) {
            let used = contest.fill(contender).await?;
            let amplification =
                used.written_bytes as f64 / (rows * ROW_BYTES * NODES as u64) as f64;
            let (amplification, cpu) = (short(amplification), short(used.cpu.as_secs_f64()));
            println!(
                "{name} loads {rows} rows in {cpu} s of CPU, and each replica's disk writes {amplification} times their size\n"
            );
        }
    }
    let reads_it =
        |it: Workload| !it.is_of_files() && !matches!(it, Workload::Load | Workload::Counter);
    let mut report = hold_each(&mut contest, options, "HBase", reads_it).await?;
    let heat = Heat { workload: Workload::YcsbA, level: options.levels[0], compacts: true };
    report.add(heat, true, &contest.hold(heat).await?);
    report.finish();
    Ok(())
}

async fn hold_each(
    contest: &mut Contest<'_>,
    options: &Options,
    peer: &'static str,
    is_wanted: fn(Workload) -> bool,
) -> Result<Report> {
    let mut report = Report::start(peer);
    for (heat, has_levels) in heats(options, is_wanted) {
        report.add(heat, has_levels, &contest.hold(heat).await?);
    }
    Ok(report)
}

/// Each comes with whether its workload has levels of durability.
fn heats(options: &Options, is_wanted: fn(Workload) -> bool) -> Vec<(Heat, bool)> {
    use Workload::*;
    let mut heats = Vec::new();
    let chosen = if options.only.is_empty() { Workload::value_variants() } else { &options.only };
    for &workload in chosen.iter().filter(|&&it| is_wanted(it)) {
        let has_levels = match workload.is_of_files() {
            true => matches!(workload, Write | Flush | SmallFiles),
            false => !matches!(workload, YcsbC | Scan),
        };
        for &level in &options.levels[..if has_levels { options.levels.len() } else { 1 }] {
            heats.push((Heat { workload, level, compacts: false }, has_levels));
        }
    }
    heats
}

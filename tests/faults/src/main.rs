//! Real clusters under faults and power cuts, judged by what their clients saw.

mod audit;
mod clients;
mod crowd;
mod descriptors;
mod disk;
mod lab;
mod load;
mod migration;
mod network;
mod operator;
mod power;
mod readers;
mod record;
mod rounds;
mod schedule;
mod soak;
mod upgrade;
mod writers;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

#[derive(Parser)]
#[command(about)]
enum Command {
    /// Rounds of mixed faults
    Mixed(Series),
    /// Rounds of power cuts. Each seed in 18 takes another job, in a quiet cluster or a busy one.
    Power(Series),
    /// Too many, too large and stalled requests on every port
    Crowd,
    /// Idle files that are open for writing, beside a bystander
    Writers {
        #[arg(long, default_value_t = 1)]
        nodes: usize,
        #[arg(long, default_value_t = 10_000)]
        files: usize,
    },
    /// The largest reads of each port, 64 at once, from a node that is capped at 4 GiB
    Readers(readers::Options),
    /// A long load on fixed keys, under which memory, descriptors and disk use must level off
    Soak {
        #[arg(long, default_value_t = 30)]
        minutes: u32,
    },
    /// A rolling upgrade under load, in which one node goes back for a while, and a migration that is killed
    Upgrade {
        /// What `scripts/build-release.sh` printed
        release: std::path::PathBuf,
    },
    /// One round, in namespaces that are its own
    #[command(subcommand, hide = true)]
    Round(Kind),
}

#[derive(Subcommand)]
enum Kind {
    Mixed(Round),
    Power(Round),
}

#[derive(Args)]
struct Series {
    /// The first round's seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[arg(long, default_value_t = 18)]
    rounds: u64,
    /// The faults or cuts in each round
    #[arg(long, default_value_t = 20)]
    faults: usize,
    /// How many rounds run at once
    #[arg(long, default_value = "1")]
    jobs: NonZeroUsize,
    /// Have Hadoop's and HBase's clients take part, beside the SDK
    #[arg(long)]
    java: bool,
}

#[derive(Args)]
struct Round {
    seed: u64,
    faults: usize,
    class_path: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    // Whichever task finds a promise broken ends the round, and leaves the logs as they are.
    std::panic::set_hook(Box::new(|panic| fail(panic)));
    run(Command::parse()).await.unwrap_or_else(|cause| fail(format!("{cause:#}")));
    ExitCode::SUCCESS
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Mixed(series) => rounds::run("mixed", &series).await,
        Command::Power(series) => rounds::run("power", &series).await,
        Command::Crowd => crowd::run().await,
        Command::Writers { nodes, files } => writers::run(nodes, files).await,
        Command::Readers(options) => readers::run(options).await,
        Command::Soak { minutes } => soak::run(Duration::from_secs(60) * minutes).await,
        Command::Upgrade { release } => {
            upgrade::run(&release).await?;
            migration::run(&release).await
        }
        Command::Round(kind) => {
            match kind {
                Kind::Mixed(round) => schedule::run(&round).await?,
                Kind::Power(round) => power::run(&round).await?,
            }
            record::print_counts();
            Ok(())
        }
    }
}

fn fail(cause: impl std::fmt::Display) -> ! {
    note!("{}{cause}", record::FAILED);
    std::process::exit(1)
}

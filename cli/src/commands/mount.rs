//! `basalt mount`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use basalt_client::Client;
use basalt_fuse::{Mount, Options};
use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Args)]
pub struct MountArgs {
    /// A directory on this machine
    dir: PathBuf,
    /// The cluster's directory to show there
    #[arg(long, default_value = "/", value_name = "PATH")]
    root: String,
    /// Refuse every change
    #[arg(long)]
    read_only: bool,
    /// Let this machine's other users in, each with their own rights
    #[arg(long)]
    allow_other: bool,
    /// How long another machine's changes to names and attributes may go unseen
    #[arg(long, default_value = "1s", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    cache: Duration,
    /// Where to copy files that are changed in the middle [default: the temporary directory]
    #[arg(long, value_name = "DIR")]
    staging: Option<PathBuf>,
}

pub async fn run(client: Client, arguments: MountArgs) -> Result<()> {
    let MountArgs { dir, root, read_only, allow_other, cache, staging } = arguments;
    let name = dir.display();
    let unusable = || format!("cannot mount on {name}");
    let directory = dir.canonicalize().with_context(unusable)?;
    ensure!(directory.is_dir(), "{name} is not a directory");
    let staging = staging.unwrap_or_else(std::env::temp_dir);
    let staging = (staging.canonicalize())
        .with_context(|| format!("cannot stage in {}", staging.display()))?;
    ensure!(!staging.starts_with(&directory), "--staging must name a directory outside {name}");

    // A reply fails whenever its caller has gone, as at unmounting.
    let logger = tracing_subscriber::fmt().with_env_filter("warn,fuser=error,fuser::reply=off");
    logger.with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).init();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let options = Options { root, read_only, allow_other, cache, staging };
    let mount = Mount::start(client, &directory, options).await.with_context(unusable)?;
    let _ = writeln!(io::stdout(), "Basalt is mounted on {name}. Ctrl-C unmounts it.");
    let stop = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hang_up.recv() => {}
        }
    };
    Ok(mount.serve_until(stop).await?)
}

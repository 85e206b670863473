//! `basalt backup` and `basalt restore`. `docs/backup.md` describes them.

mod chunks;
mod files;
mod manifest;
mod repository;
mod restore;
mod run;
mod tables;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use tokio_util::sync::CancellationToken;

use self::manifest::Totals;
use self::repository::Repository;
use super::Target;
use super::interrupt::{unless_interrupted, until_stopped};
use super::output::{Aside, Output, note};
use super::text::counted;

const FILES_AT_ONCE: usize = 16;
/// The most passes over the namespace. A file that is deleted or truncated before it is read may
/// live on under an unlisted name, as when a job rewrites a directory or a log is rotated. So the
/// listing is then made again.
const ROUNDS: usize = 3;

#[derive(Args)]
pub struct BackupArgs {
    /// A directory on this machine. Each run adds a backup, and stores only what is new
    dir: PathBuf,
    /// Afterwards, delete all but this many of this cluster's latest backups
    #[arg(long, value_name = "COUNT")]
    keep: Option<NonZeroUsize>,
    /// Trust what earlier runs stored, without reading it again
    #[arg(long)]
    quick: bool,
    /// Leave out the files and tables that cannot be read, instead of failing
    #[arg(long)]
    skip_unreadable: bool,
    /// Make no backup, and list those that are there
    #[arg(long, conflicts_with_all = ["keep", "quick", "skip_unreadable", "check"])]
    list: bool,
    /// Make no backup, and verify every byte of those that are there
    #[arg(long, conflicts_with_all = ["keep", "quick", "skip_unreadable"])]
    check: bool,
}

#[derive(Args)]
pub struct RestoreArgs {
    /// A directory that `basalt backup` wrote
    dir: PathBuf,
    /// Which of its backups, if not the latest
    #[arg(long)]
    number: Option<u64>,
}

pub async fn back_up(target: &Target, args: BackupArgs) -> Result<()> {
    if args.list || args.check {
        return inspect(&Repository::open(&args.dir)?, args.check).await;
    }
    let client = &target.connect().await?;
    let (repository, stop) = (&Repository::open_to_add(&args.dir)?, &CancellationToken::new());
    let work = async {
        let made = until_stopped(stop, run::make(client, repository, &args)).await;
        // Leftover snapshots would pin store files for ever.
        if let Err(cause) = tables::drop_snapshots(client, &repository.snapshot_prefix()).await {
            note(&format!("its snapshots are left for the next run to drop: {cause}"));
        }
        made
    };
    let (number, added) = unless_interrupted(stop, work).await?;
    let totals = Totals::of(repository.read(number)?)?;
    let told =
        writeln!(io::stdout(), "Backup {number} holds {totals}. It added {}.", ByteSize(added));
    match args.keep {
        Some(_) if totals.unreadable > 0 => {
            note("no backup has been deleted, since older ones may have what this one lacks")
        }
        // This backup lacks the vanished files' replacements, so keep the last, which has the
        // originals.
        Some(keep) if totals.vanished > 0 => {
            repository.prune(client.cluster(), keep.get().max(2))?
        }
        Some(keep) => repository.prune(client.cluster(), keep.get())?,
        None => {}
    }
    Ok(told?)
}

async fn inspect(repository: &Repository, check: bool) -> Result<()> {
    let (numbers, mut out, mut damaged) = (repository.numbers()?, Aside(Output::new()), Vec::new());
    let mut sound = Default::default();
    out.0.heading("NUMBER\tSTARTED\tCLUSTER\tCONTENTS");
    for &number in &numbers {
        let describe = async {
            if check {
                repository.chunks().verify(repository.read(number)?, &mut sound).await?;
            }
            let manifest = repository.read(number)?;
            let head = manifest.head;
            anyhow::Ok(format!("{}\t{:016x}\t{}", head.time(), head.cluster, Totals::of(manifest)?))
        };
        match describe.await {
            Ok(line) => writeln!(out, "{number}\t{line}")?,
            Err(cause) => damaged.push(format!("backup {number} is damaged: {cause:#}")),
        }
    }
    ensure!(damaged.is_empty(), "{}", damaged.join("; "));
    ensure!(!numbers.is_empty(), "no backup there has been finished");
    if check {
        writeln!(out, "Verified {}.", counted(numbers.len() as u64, "backup"))?;
    }
    Ok(out.flush()?)
}

pub async fn restore(target: &Target, args: RestoreArgs) -> Result<()> {
    let repository = Repository::open(&args.dir)?;
    let number = repository.choose(args.number)?;
    restore::run(&target.connect().await?, &repository, number).await?;
    let manifest = repository.read(number)?;
    let (time, totals) = (manifest.head.time(), Totals::of(manifest)?);
    Ok(writeln!(io::stdout(), "Restored backup {number}, of {time}: {totals}.")?)
}

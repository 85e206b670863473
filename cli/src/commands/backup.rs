//! `basalt backup` and `basalt restore`. `docs/backup.md` describes them.

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use basalt_backup::{Access, Address, Options, Part, Repository};
use basalt_client::{Client, ClientBuilder, Credentials};
use basalt_node::urls::split_scheme;
use bytesize::ByteSize;
use clap::Args;
use tokio_util::sync::CancellationToken;

use super::Target;
use basalt_local::interrupt::{unless_interrupted, until_stopped};
use basalt_local::output::{Aside, Output, note};
use basalt_local::text::{counted, one_line};

#[derive(Args)]
struct Place {
    /// Where the backups are: a directory on this machine, basalt://HOST[,HOST]/PATH in another
    /// cluster, or s3://BUCKET/PREFIX
    dir: OsString,
    /// For basalt://: a user's certificate, if that cluster is secure
    #[arg(long, env = "BASALT_BACKUP_CERT", value_name = "FILE")]
    backup_cert: Option<PathBuf>,
}

#[derive(Args)]
pub struct BackupArgs {
    #[command(flatten)]
    place: Place,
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
    #[command(flatten)]
    place: Place,
    /// Which of the backups, if not the latest
    #[arg(long)]
    number: Option<u64>,
    /// Restore only this file or directory, into a cluster that need not be empty
    #[arg(long, group = "part")]
    path: Option<String>,
    /// Restore only this table, into a cluster that need not be empty
    #[arg(long, group = "part")]
    table: Option<String>,
    /// The path or the name that it gets, if not its own
    #[arg(long, requires = "part", value_name = "NAME")]
    to: Option<String>,
    /// Replace what has that name. It goes to the trash, or into an undo snapshot
    #[arg(short, long, requires = "part")]
    force: bool,
}

impl Place {
    async fn address(&self) -> Result<Address> {
        let Some((scheme, rest)) = self.dir.to_str().and_then(split_scheme) else {
            return Ok(Address::Directory(self.dir.clone().into()));
        };
        match (scheme, rest.strip_prefix("//")) {
            ("s3", Some(place)) => Ok(Address::S3(place.into())),
            ("basalt", Some(place)) => {
                let (hosts, path) = place.split_once('/').unwrap_or((place, ""));
                ensure!(!hosts.is_empty() && !path.is_empty(), "write it as basalt://HOST/PATH");
                // The credentials of the cluster that is backed up are not shown to another.
                let credentials =
                    self.backup_cert.as_ref().map(Credentials::from_file).transpose()?;
                let builder =
                    credentials.into_iter().fold(Client::builder(), ClientBuilder::credentials);
                let name = format!("basalt://{place}");
                let client =
                    builder.connect(hosts).await.context(format!("cannot reach {name}"))?;
                Ok(Address::Basalt { client: client.into(), path: format!("/{path}"), name })
            }
            _ => bail!(
                "backups go in a directory, basalt://HOST/PATH or s3://BUCKET/PREFIX, not a URL that \
                 starts with {scheme}: (write ./{scheme}:/... for a directory so named)"
            ),
        }
    }
}

/// Does `work` in a locked repository, which is unlocked even after Ctrl-C.
async fn within(
    address: &Address,
    access: Access,
    work: impl AsyncFnOnce(&Repository, &CancellationToken) -> Result<()>,
) -> Result<()> {
    let (repository, stop) = (Repository::open(address, access).await?, &CancellationToken::new());
    let outcome = unless_interrupted(stop, work(&repository, stop)).await;
    repository.close().await;
    outcome
}

pub async fn back_up(target: &Target, args: BackupArgs) -> Result<()> {
    let address = &args.place.address().await?;
    if args.list || args.check {
        let work =
            async |it: &Repository, stop: &_| until_stopped(stop, inspect(it, args.check)).await;
        return within(address, Access::Read, work).await;
    }
    let client = &target.connect().await?;
    if let Address::Basalt { client: other, name, .. } = address {
        ensure!(other.cluster() != client.cluster(), "{name} is in the cluster that is backed up");
    }
    within(address, Access::Add, async |it: &Repository, stop: &_| {
        add(client, it, &args, stop).await
    })
    .await
}

async fn add(
    client: &Client,
    repository: &Repository,
    args: &BackupArgs,
    stop: &CancellationToken,
) -> Result<()> {
    let options = Options { is_quick: args.quick, skips_unreadable: args.skip_unreadable };
    let (number, added) = basalt_backup::back_up(client, repository, options, stop).await?;
    let totals = repository.read(number).await?.totals()?;
    let told =
        writeln!(io::stdout(), "Backup {number} holds {totals}. It added {}.", ByteSize(added));
    match args.keep {
        Some(_) if totals.unreadable > 0 => {
            note("no backup has been deleted, since older ones may have what this one lacks")
        }
        Some(keep) => {
            // The backup before this one may have what this one missed.
            let keep = keep.get().max(if totals.has_missed() { 2 } else { 1 });
            until_stopped(stop, repository.prune(client.cluster(), keep)).await?
        }
        None => {}
    }
    Ok(told?)
}

async fn inspect(repository: &Repository, check: bool) -> Result<()> {
    let (numbers, mut out, mut damaged) = (repository.numbers(), Aside(Output::new()), Vec::new());
    let mut verified = Default::default();
    out.0.heading("NUMBER\tSTARTED\tCLUSTER\tCONTENTS");
    for &number in numbers {
        let describe = async {
            let backup = repository.read(number).await?;
            if check {
                backup.verify(&mut verified).await?;
            }
            let (head, totals) = (backup.head, backup.totals()?);
            anyhow::Ok(format!("{}\t{:016x}\t{totals}", head.time(), head.cluster))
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
    let work =
        async |it: &Repository, stop: &_| until_stopped(stop, bring_back(target, it, &args)).await;
    within(&args.place.address().await?, Access::Read, work).await
}

async fn bring_back(target: &Target, repository: &Repository, args: &RestoreArgs) -> Result<()> {
    let number = repository.choose(args.number).await?;
    let damaged = || format!("backup {number} is damaged, and nothing has been restored");
    let backup = &repository.read(number).await.with_context(damaged)?;
    let (client, mut out) = (&target.connect().await?, io::stdout());
    let source = format!("backup {number}, of {}", backup.head.time());
    let Some(from) = args.path.as_ref().or(args.table.as_ref()) else {
        basalt_backup::restore(client, backup).await?;
        return Ok(writeln!(out, "Restored {source}: {}.", backup.totals()?)?);
    };
    let part = Part { from, to: args.to.as_ref().unwrap_or(from), replaces: args.force };
    if args.table.is_some() {
        let undo = basalt_backup::restore_table(client, backup, part).await?;
        writeln!(out, "Restored table {} from {source}.", part.to)?;
        undo.map_or(Ok(()), |undo| writeln!(out, "to undo: basalt snapshot restore {undo}"))?;
    } else {
        let (totals, trashed) = basalt_backup::restore_path(client, backup, part).await?;
        writeln!(out, "Restored {} from {source}: {}.", one_line(part.to), totals.of_files())?;
        trashed
            .map_or(Ok(()), |path| writeln!(out, "What it replaced is at {}.", one_line(&path)))?;
    }
    Ok(())
}

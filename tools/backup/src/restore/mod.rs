//! Filling an empty cluster from a backup, or bringing one part of it into a live cluster. Either
//! can be run again if it is interrupted.

mod files;
mod part;
mod tables;

use anyhow::{Context, Result, bail};
use basalt_client::{Client, CreateOptions, ErrorKind, MkdirOptions, QuotaChange};
use basalt_local::output::{note, progress_in_bytes};
use basalt_proto::layout::RESTORE_DIR;
use futures::TryStreamExt;
use indicatif::ProgressBar;

use self::files::Selection;
pub use self::part::{Part, restore_path, restore_table};
use crate::manifest::{Chunk, Item};
use crate::repository::Backup;
use crate::run::unless;

struct Restore<'a> {
    client: &'a Client,
    backup: &'a Backup,
    /// A private directory for work in progress.
    staging: String,
    is_resumed: bool,
    progress: ProgressBar,
}

/// Restores a whole backup, or goes on with a restore of it that was interrupted.
pub async fn restore(client: &Client, backup: &Backup) -> Result<()> {
    let staging = format!("{RESTORE_DIR}/{:016x}-{}", backup.head.cluster, backup.head.time_ms);
    let (files, all) = (client.files(), &Selection::all());
    let is_resumed = unless(ErrorKind::NotFound, files.stat(&staging).await)?.is_some();
    let check_target = async || if is_resumed { Ok(()) } else { check_empty(client).await };
    check_target().await?;
    check_rights(client).await?;
    verify(backup, backup.items()?).await?;
    // Check again, since verifying may have taken hours.
    check_target().await?;

    let progress = progress_in_bytes(None);
    let restore = Restore { client, backup, staging, is_resumed, progress };
    files.mkdir_with(&restore.staging, MkdirOptions::new().parents(true).mode(0o700)).await?;
    let steps = async {
        // Directories get their quotas and default ACLs only afterwards, and then must get no more files.
        if !restore.has_reached("filled").await? {
            restore.tree(all, "/").await?;
            restore.tables().await?;
            restore.reach("filled").await?;
        }
        restore.directories(all, "/").await?;
        restore.snapshot_roots(all).await?;
        anyhow::Ok(files.remove_all(RESTORE_DIR).await?)
    };
    steps.await.context("the restore is not finished; run it again to go on")?;
    if let Err(cause) = restore.root().await {
        note(&format!("all is restored but the time of /: {cause:#}"));
    }
    Ok(())
}

async fn verify(
    backup: &Backup,
    items: impl Iterator<Item = Result<(Item, Vec<Chunk>)>>,
) -> Result<()> {
    let damaged = || format!("backup {} is damaged, and nothing has been restored", backup.number);
    backup.chunks.verify(items, &mut Default::default()).await.with_context(damaged)
}

/// Checks for a superuser by an empty quota change, which only a superuser may make.
async fn check_rights(client: &Client) -> Result<()> {
    client.files().set_quota("/", QuotaChange::new()).await.context("a restore needs a superuser")
}

async fn check_empty(client: &Client) -> Result<()> {
    let has_tables = unless(ErrorKind::Unsupported, client.list_tables().await)?;
    let found = match (client.files().list("/").try_next().await?, has_tables) {
        (Some(entry), _) if entry.path() == RESTORE_DIR => "part of another backup".into(),
        (Some(entry), _) => entry.path().to_owned(),
        (None, None) => return Ok(()),
        (None, Some(tables)) => {
            // Emptying a cluster leaves undo snapshots, which do not block a restore.
            let snapshots = client.list_snapshots().await?;
            match (tables.first(), snapshots.iter().find(|it| it.expires().is_none())) {
                (Some(table), _) => format!("table {}", table.name()),
                (None, Some(snapshot)) => format!("snapshot {}", snapshot.name()),
                (None, None) => return Ok(()),
            }
        }
    };
    bail!("a backup is restored only into an empty cluster, and this one has {found}")
}

impl Restore<'_> {
    async fn reach(&self, step: &str) -> Result<()> {
        Ok(self.client.files().mkdir_all(&format!("{}/{step}", self.staging)).await?)
    }

    /// Whether this run or an earlier one has reached `step`.
    async fn has_reached(&self, step: &str) -> Result<bool> {
        let mark = self.client.files().stat(&format!("{}/{step}", self.staging)).await;
        Ok(unless(ErrorKind::NotFound, mark)?.is_some())
    }

    /// The file appears whole or not at all.
    async fn upload(&self, path: &str, options: CreateOptions, chunks: Vec<Chunk>) -> Result<()> {
        let mut writer = self
            .client
            .files()
            .create_with(path, options.parents(false).atomic(true).mode(0o600))
            .await?;
        let mut pieces = self.backup.chunks.read(chunks);
        while let Some(bytes) = pieces.try_next().await? {
            self.progress.inc(bytes.len() as u64);
            writer.write_bytes(bytes).await?;
        }
        Ok(writer.close().await?)
    }
}

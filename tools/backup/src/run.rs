//! The making of one backup.

use anyhow::{Result, ensure};
use basalt_client::{Client, ErrorKind};
use basalt_clock::now_ms;
use basalt_local::interrupt::until_stopped;
use basalt_local::output::note;
use basalt_proto::layout::RESTORE_DIR;
use basalt_proto::version;
use tokio_util::sync::CancellationToken;

use crate::chunks::Copier;
use crate::files::{self, Tree};
use crate::manifest::{Entry, Item};
use crate::records::Head;
use crate::repository::{Backup, Repository};
use crate::tables;
use crate::temporary::{Names, drop_root_snapshots, drop_table_snapshots};

pub struct Run<'a> {
    pub client: &'a Client,
    pub repository: &'a Repository,
    pub copier: Copier,
    /// The backup has all that was acknowledged before its time.
    pub head: Head,
    pub names: Names,
    /// Whether the cluster's version allows a cut of the tables and a snapshot of the files.
    pub is_of_one_instant: bool,
    pub skips_unreadable: bool,
}

#[derive(Clone, Copy)]
pub struct Options {
    /// Trusts what earlier runs stored, without reading it again.
    pub is_quick: bool,
    /// Leaves out what cannot be read, instead of failing.
    pub skips_unreadable: bool,
}

/// Adds a backup, unless `stop` is cancelled. Returns its number, and the bytes that it added.
pub async fn back_up(
    client: &Client,
    repository: &Repository,
    options: Options,
    stop: &CancellationToken,
) -> Result<(u64, u64)> {
    let mut run = Run {
        client,
        repository,
        copier: repository.copier(options.is_quick),
        head: Head { cluster: client.cluster(), time_ms: now_ms() },
        names: Names::new(repository.id()),
        is_of_one_instant: client.require_version(version::SECOND, "a snapshot").is_ok(),
        skips_unreadable: options.skips_unreadable,
    };
    let made = until_stopped(stop, run.make()).await;
    // Leftover snapshots would pin blocks and store files for ever.
    if let Err(cause) = run.drop_snapshots(run.names.own()).await {
        note(&format!("its snapshots are left for the next run to drop: {cause}"));
    }
    made
}

impl Run<'_> {
    async fn make(&mut self) -> Result<(u64, u64)> {
        let is_restoring =
            unless(ErrorKind::NotFound, self.client.files().stat(RESTORE_DIR).await)?.is_some();
        ensure!(!is_restoring, "the cluster is half restored, as {RESTORE_DIR} shows");
        if !self.is_of_one_instant {
            note("the cluster's upgrade is not finished, so this backup is not of one instant");
        }
        // This run has the repository to itself, so these are what killed runs have left.
        self.drop_snapshots(self.names.shared()).await?;

        let latest = self.repository.latest().await;
        let latest =
            latest.inspect_err(|cause| note(&format!("everything is read again: {cause:#}")));
        let latest = latest.ok().flatten().filter(|it| it.head.cluster == self.head.cluster);
        latest.iter().try_for_each(|latest| self.copier.build_on(latest))?;
        let previous = || latest.as_ref().map(Backup::manifest).transpose();

        // The files come second, so that a file which was written before a row is kept with it.
        let taken = tables::snapshot(self).await?;
        let tree = if self.is_of_one_instant { Some(Tree::snapshot(self).await?) } else { None };
        let tables = tables::copy(self, taken, previous()?).await?;
        let manifest = files::copy(self, tree, &tables, previous()?).await?;
        Ok((self.repository.commit(manifest, self.head).await?, self.copier.added()))
    }

    async fn drop_snapshots(&self, prefix: &str) -> Result<()> {
        let of_tables = drop_table_snapshots(self.client, prefix).await;
        if self.is_of_one_instant {
            drop_root_snapshots(self.client, prefix).await?;
        }
        of_tables
    }

    /// Records `what` as skipped. It fails unless skipping is allowed and the error is the
    /// cluster's.
    pub fn leave_out(&self, what: String, cause: anyhow::Error) -> Result<Entry> {
        if !self.skips_unreadable || !cause.is::<basalt_client::Error>() {
            return Err(cause);
        }
        note(&format!("{what} is left out: {cause:#}"));
        Ok(Entry::of(Item::Unreadable(what), Vec::new()))
    }
}

/// Maps an error of this `kind` to `None`.
pub fn unless<T>(
    kind: ErrorKind,
    outcome: basalt_client::Result<T>,
) -> basalt_client::Result<Option<T>> {
    outcome.map(Some).or_else(|cause| if cause.kind() == kind { Ok(None) } else { Err(cause) })
}

//! The snapshots that backups and restores take for their own use.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use basalt_client::{Client, ErrorKind, Snapshot};

use crate::run::unless;

const PREFIX: &str = "basalt-backup-";

/// Names one run's snapshots `basalt-backup-REPOSITORY-RUN-COUNT`.
pub struct Names {
    of_repository: String,
    of_run: String,
    count: AtomicU64,
}

impl Names {
    pub fn new(repository: u64) -> Self {
        let of_repository = format!("{PREFIX}{repository:016x}-");
        let of_run = format!("{of_repository}{}-", rand::random::<u32>());
        Self { of_repository, of_run, count: AtomicU64::new(0) }
    }

    pub fn next(&self) -> String {
        format!("{}{}", self.of_run, self.count.fetch_add(1, Relaxed))
    }

    /// The prefix of this run's names.
    pub fn own(&self) -> &str {
        &self.of_run
    }

    /// The prefix of the names of every run into the same repository.
    pub fn shared(&self) -> &str {
        &self.of_repository
    }
}

/// The name under which a restore imports a table.
pub fn restored(number: u64) -> String {
    format!("{PREFIX}restored-{number}")
}

/// Whether it has just the form of these names.
pub fn is_temporary(snapshot: &str) -> bool {
    let is_number = |part: &str| part.parse::<u64>().is_ok();
    match Vec::from_iter(snapshot.strip_prefix(PREFIX).unwrap_or("").split('-'))[..] {
        ["restored", table] => is_number(table),
        [repository, run, count] => {
            let is_id = repository.len() == 16 && u64::from_str_radix(repository, 16).is_ok();
            is_id && is_number(run) && is_number(count)
        }
        _ => false,
    }
}

pub async fn drop_restored(client: &Client) -> Result<()> {
    drop_table_snapshots(client, &format!("{PREFIX}restored-")).await
}

pub async fn drop_table_snapshots(client: &Client, prefix: &str) -> Result<()> {
    let snapshots =
        unless(ErrorKind::Unsupported, client.list_snapshots().await)?.unwrap_or_default();
    let names = snapshots.iter().map(Snapshot::name);
    for name in names.filter(|name| name.starts_with(prefix) && is_temporary(name)) {
        client.drop_snapshot(name).await?;
    }
    Ok(())
}

pub async fn drop_root_snapshots(client: &Client, prefix: &str) -> Result<()> {
    let files = client.files();
    for snapshot in files.snapshots("/").await? {
        if snapshot.name.starts_with(prefix) && is_temporary(&snapshot.name) {
            files.drop_snapshot("/", &snapshot.name).await?;
        }
    }
    Ok(())
}

//! Bringing one path or one table back into a live cluster. It is built out of sight, and then gets
//! its name in one step.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use basalt_client::{Client, ErrorKind, FileSystem, MkdirOptions};
use basalt_local::output::{note, progress_in_bytes};
use basalt_proto::layout::{RESTORE_DIR, path_by_id};
use basalt_proto::master::{DescribeNamespace, Namespace, RestoreSnapshot, Undo};
use basalt_proto::namenode::Delete;
use basalt_proto::table::{is_plain_name, split_table_name, undo_name};
use basalt_proto::{rights, version};
use xxhash_rust::xxh3::xxh3_64;

use super::files::Selection;
use super::tables::schema;
use super::{Restore, check_rights, verify};
use crate::manifest::{Item, Totals};
use crate::repository::Backup;
use crate::run::unless;
use crate::tables::file_refs;
use crate::temporary::restored;

/// A path or a table to restore.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    /// Its name in the backup.
    pub from: &'a str,
    /// The name that it gets.
    pub to: &'a str,
    /// Whether it may replace what has that name.
    pub replaces: bool,
}

/// Restores a file or a tree. Returns its totals, and where in the trash anything that it replaced is.
pub async fn restore_path(
    client: &Client,
    backup: &Backup,
    part: Part<'_>,
) -> Result<(Totals, Option<String>)> {
    let (files, path, to) = (client.files(), tidy(part.from)?, tidy(part.to)?);
    ensure!(to != "/", "/ cannot be replaced: give --to, or restore all into an empty cluster");
    check_rights(client).await?;
    let job = Job::clear(client, &to).await?;
    require_path(backup, &path)?;

    let is_taken = exists(&files, &to).await?;
    ensure!(!is_taken || part.replaces, "{to} already exists; -f replaces it");
    ensure!(
        !is_taken || !Path::new(&files.trash_root()).starts_with(&to),
        "{to} cannot be replaced, since the trash lies within it"
    );
    // Lost parents come back as they were, since their permissions may be what guarded the path.
    let mut place = to.as_str();
    while !exists(&files, parent(place)).await? {
        ensure!(path == to, "{} does not exist", parent(place));
        place = parent(place);
    }
    let selection = Selection { top: if path == to { place } else { &path }.into(), path };
    let is_selected =
        |item: &Result<(Item, _)>| item.as_ref().map_or(true, |it| selection.has(&it.0));
    verify(backup, backup.items()?.filter(is_selected)).await?;

    let restore = async |restore: &Restore| {
        // An atomic file is closed under its path, where it must not meet another attempt's tree.
        let staged = format!("{}/{:016x}", restore.staging, rand::random::<u64>());
        restore.tree(&selection, &staged).await?;
        restore.directories(&selection, &staged).await?;
        let trashed = match part.replaces && place == to && exists(&files, place).await? {
            true => replace(&files, &staged, place).await?,
            false => files.rename(&staged, place).await.map(|()| None)?,
        };
        // A copy elsewhere is for looking at, and should not start to take snapshots.
        if selection.path == to {
            restore.snapshot_roots(&selection).await.context(format!("{to} is restored"))?;
        }
        Ok(trashed)
    };
    let trashed = job.run(backup, restore).await?;
    Ok((Totals::of(backup.items()?.filter(is_selected))?, trashed))
}

/// Restores a table. Returns the undo snapshot of any that it replaced.
pub async fn restore_table(
    client: &Client,
    backup: &Backup,
    Part { from, to, replaces }: Part<'_>,
) -> Result<Option<String>> {
    let (namespace, bare) = split_table_name(to);
    let is_name = |name: &str| !name.is_empty() && is_plain_name(name);
    ensure!(is_name(namespace) && is_name(bare), "{to:?} is not a table's name");
    check_rights(client).await?;
    let job = Job::clear(client, &format!("{namespace}:{bare}")).await?;
    let snapshot = restored(job.id);
    unless(ErrorKind::SnapshotNotFound, client.drop_snapshot(&snapshot).await)?;

    let (mut contents, mut found) = (HashMap::new(), None);
    let mut home = Namespace { name: namespace.into(), attributes: Vec::new() };
    for item in backup.items()? {
        match item? {
            (Item::StoreFile(file), chunks) => drop(contents.insert(file.id, chunks)),
            (Item::Namespace(it), _) if it.name == namespace => home = it,
            (Item::Table(it), _)
                if split_table_name(&schema(&it).name) == split_table_name(from) =>
            {
                found = Some(it)
            }
            (Item::File(_), _) => break,
            _ => {}
        }
    }
    let mut export =
        found.with_context(|| format!("backup {} has no table {from}", backup.number))?;
    let is_taken = unless(ErrorKind::TableNotFound, client.table(to).schema().await)?.is_some();
    if is_taken {
        ensure!(replaces, "table {to} already exists; -f replaces it");
        client.require_version(version::SECOND, "the undo snapshot of a table that is replaced")?;
    }
    let needed: HashSet<_> = file_refs(&export).map(|file| file.file_id()).collect();
    let is_needed =
        |item: &Item| matches!(item, Item::StoreFile(file) if needed.contains(&file.id));
    verify(backup, backup.items()?.filter(|it| it.as_ref().map_or(true, |it| is_needed(&it.0))))
        .await?;

    // As with any snapshot, permissions that have since been revoked must not come back.
    let imported = export.snapshot.get_or_insert_default();
    let grants = std::mem::take(&mut imported.schema.get_or_insert_default().grants);
    imported.name.clone_from(&snapshot);
    let undo = undo_name(to, format_args!("{:08x}", rand::random::<u32>()));
    let restore = async |restore: &Restore| {
        restore.import(vec![export], &contents).await?;
        let described = client.ask(DescribeNamespace { name: namespace.into() }).await;
        if unless(ErrorKind::NamespaceNotFound, described)?.is_none() {
            restore.namespace(home).await?;
        }
        if is_taken {
            let undo = Some(Undo { name: undo.clone(), skip: false });
            let (name, table) = (snapshot.clone(), to.into());
            client.change(RestoreSnapshot { name, table, undo, only_disabled: false }).await?;
        } else {
            client.clone_snapshot(&snapshot, to).await?;
        }
        Ok(())
    };
    let outcome = job.run(backup, restore).await;
    if let Err(cause) = unless(ErrorKind::SnapshotNotFound, client.drop_snapshot(&snapshot).await) {
        note(&format!("snapshot {snapshot} is left, and may be dropped: {cause}"));
    }
    outcome?;
    if is_taken {
        return Ok(client.find_snapshot(&undo).await?.map(|_| undo));
    }
    for grant in grants {
        let rights = Vec::from_iter(rights::names(grant.rights)).join(",");
        note(&format!(
            "this grant is not restored: basalt table grant {to} {} {rights}",
            grant.grantee
        ));
    }
    Ok(None)
}

/// The restoring of something to one name. Its staging directory is named after that, so that the
/// next attempt finds what a killed one has left.
struct Job<'a> {
    client: &'a Client,
    id: u64,
    staging: String,
}

impl<'a> Job<'a> {
    /// Removes what an earlier attempt has left. If that is still running, it then fails.
    async fn clear(client: &'a Client, target: &str) -> Result<Self> {
        let id = xxh3_64(target.as_bytes());
        let staging = format!("{RESTORE_DIR}-{id:016x}");
        unless(ErrorKind::NotFound, client.files().remove_all(&staging).await)?;
        Ok(Self { client, id, staging })
    }

    async fn run<T>(
        self,
        backup: &Backup,
        work: impl AsyncFnOnce(&Restore) -> Result<T>,
    ) -> Result<T> {
        let (client, files) = (self.client, self.client.files());
        let made = files.mkdir_for_status(&self.staging, MkdirOptions::new().mode(0o700)).await?;
        // By its id, it cannot be confused with the directory of another attempt.
        let (staging, progress) = (path_by_id(made.id()), progress_in_bytes(None));
        let restore = Restore { client, backup, staging, is_resumed: false, progress };
        let work = async {
            // What is restored must not inherit a default ACL of the root's.
            files.remove_default_acl(&restore.staging).await?;
            work(&restore).await
        };
        let outcome = work.await;
        let delete = Delete {
            path: self.staging.clone(),
            recursive: true,
            only_file: made.id(),
            ..Delete::default()
        };
        if let Err(cause) = client.change(delete).await {
            note(&format!("cannot remove {}: {cause}", self.staging));
        }
        outcome
    }
}

fn require_path(backup: &Backup, path: &str) -> Result<()> {
    for item in backup.items()? {
        match item?.0 {
            Item::File(entry) if entry.path == path => return Ok(()),
            Item::Unreadable(lost) | Item::Vanished(lost) if lost == path => {
                bail!("{path} could not be read for backup {}", backup.number)
            }
            _ => {}
        }
    }
    bail!("backup {} has nothing at {path}", backup.number)
}

/// Puts `new` in the place of `old`, which goes to the trash if there is one. Returns where it went.
async fn replace(files: &FileSystem, new: &str, old: &str) -> Result<Option<String>> {
    let trashed = files.move_to_trash(old).await?;
    let aside = match &trashed {
        Some(trashed) => trashed.clone(),
        None => {
            let aside = format!("{}/.basalt-replaced-{:08x}", parent(old), rand::random::<u32>());
            files.rename(old, &aside).await.map(|()| aside)?
        }
    };
    if let Err(cause) = files.rename(new, old).await {
        files
            .rename(&aside, old)
            .await
            .with_context(|| format!("{cause}; {old} is now {aside}"))?;
        return Err(cause.into());
    }
    if trashed.is_none() {
        files.remove_all(&aside).await.with_context(|| format!("{old} is restored"))?;
    }
    Ok(trashed)
}

async fn exists(files: &FileSystem, path: &str) -> Result<bool> {
    Ok(unless(ErrorKind::NotFound, files.stat(path).await)?.is_some())
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map(|it| it.0).filter(|it| !it.is_empty()).unwrap_or("/")
}

/// Spells a path as a manifest does.
fn tidy(path: &str) -> Result<String> {
    let names = Vec::from_iter(path.split('/').filter(|name| !name.is_empty()));
    let is_plain = path.starts_with('/') && !names.iter().any(|name| matches!(*name, "." | ".."));
    ensure!(is_plain, "{path:?} must start with /, and have no . or .. in it");
    Ok(format!("/{}", names.join("/")))
}

//! Restoring files, directories and links, with their attributes.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use basalt_client::{CreateOptions, ErrorKind, MkdirOptions, QuotaChange, XattrWrite};
use basalt_proto::namenode::{
    AclChange, AclEntry, AclKind, ChangeAcl, FileStatus, ImageEntry, ScheduleSnapshots,
    SetAttributes, SnapshotSchedule,
};
use futures::{TryStreamExt, stream};

use super::Restore;
use crate::FILES_AT_ONCE;
use crate::manifest::{Chunk, Item};
use crate::run::unless;
use basalt_local::output::note;

/// Some of a backup's paths: the tree at `path`, and the directories that lead to it from `top`.
pub(super) struct Selection {
    pub path: String,
    pub top: String,
}

impl Selection {
    pub fn all() -> Self {
        Self { path: "/".into(), top: "/".into() }
    }

    /// Whether the item belongs to the tree itself.
    pub fn has(&self, item: &Item) -> bool {
        item.path().is_some_and(|path| Path::new(path).starts_with(&self.path))
    }

    /// Where a path goes when `top` is put at `base`, if it is selected.
    fn place(&self, path: &str, base: &str) -> Option<String> {
        let (path, tree) = (Path::new(path), Path::new(&self.path));
        let rest = path.strip_prefix(&self.top).ok()?.to_str()?;
        (path.starts_with(tree) || tree.starts_with(path)).then(|| match rest {
            "" => base.to_owned(),
            _ => format!("{}/{rest}", base.trim_end_matches('/')),
        })
    }
}

impl Restore<'_> {
    /// Restores all but the directories' attributes, at `base`. Until those are set, only superusers
    /// can look inside.
    pub(super) async fn tree(&self, selection: &Selection, base: &str) -> Result<()> {
        let files = &self.client.files();
        let closed = MkdirOptions::new().parents(true).mode(0o700);
        self.each(selection, base, true, async |entry, _| {
            Ok(files.mkdir_with(&entry.path, closed).await?)
        })
        .await?;
        self.each(selection, base, false, async |entry, chunks| {
            let (path, status) = (&entry.path, entry.status.clone().unwrap_or_default());
            let layout =
                CreateOptions::new().replication(status.replication).block_size(status.block_size);
            match unless(ErrorKind::NotFound, files.stat(path).await)? {
                Some(found) => {
                    let is_ours = self.is_resumed
                        && !found.is_dir()
                        && found.len() == status.length
                        && found.link_target().unwrap_or("") == status.link;
                    ensure!(is_ours, "someone else has put something there");
                }
                None if status.link.is_empty() => self.upload(path, layout, chunks).await?,
                None => drop(files.symlink(&status.link, path).await?),
            }
            self.set_attributes(entry).await
        })
        .await?;
        for item in self.backup.items()? {
            let (item, _) = item?;
            let lack = match &item {
                // A table that was left out has no path, and is named by a whole restore.
                _ if selection.path != "/" && !selection.has(&item) => continue,
                Item::Unreadable(_) | Item::Vanished(_) => {
                    "could not be read for this backup, and is missing"
                }
                Item::File(file) if file.status.as_ref().is_some_and(|it| it.was_open) => {
                    "was being written, and may lack its end"
                }
                Item::SnapshotRoot(root) if root.snapshots > 0 => {
                    "had snapshots, which backups do not keep"
                }
                _ => continue,
            };
            self.progress.suspend(|| note(&format!("{item} {lack}")));
        }
        Ok(())
    }

    pub(super) async fn directories(&self, selection: &Selection, base: &str) -> Result<()> {
        self.each(selection, base, true, async |entry, _| self.set_attributes(entry).await).await
    }

    /// Allows and schedules snapshots. This comes last, since a schedule takes one at once.
    pub(super) async fn snapshot_roots(&self, selection: &Selection) -> Result<()> {
        for item in self.backup.items()? {
            let (item, _) = item?;
            let (true, Item::SnapshotRoot(root)) = (selection.has(&item), item) else { continue };
            let restore = async {
                if root.is_allowed {
                    self.client.files().allow_snapshots(&root.path, true).await?;
                }
                for schedule in &root.schedules {
                    let schedule = Some(SnapshotSchedule { last_ms: 0, ..schedule.clone() });
                    self.client
                        .change(ScheduleSnapshots { path: root.path.clone(), schedule })
                        .await?;
                }
                anyhow::Ok(())
            };
            restore
                .await
                .with_context(|| format!("cannot set up the snapshots of {}", root.path))?;
        }
        Ok(())
    }

    /// Restores the root's attributes again, since removing the staging directory changed its time.
    pub(super) async fn root(&self) -> Result<()> {
        for item in self.backup.items()? {
            if let (Item::File(root), _) = item? {
                return self.set_attributes(&root).await;
            }
        }
        Ok(())
    }

    async fn each(
        &self,
        selection: &Selection,
        base: &str,
        directories: bool,
        restore: impl AsyncFn(&ImageEntry, Vec<Chunk>) -> Result<()>,
    ) -> Result<()> {
        let restore = async |(item, chunks): (Item, Vec<Chunk>)| {
            let Item::File(mut entry) = item else { return Ok(()) };
            let is_due = entry.status.as_ref().is_some_and(|it| it.is_directory == directories);
            let Some(place) = is_due.then(|| selection.place(&entry.path, base)).flatten() else {
                return Ok(());
            };
            let path = std::mem::replace(&mut entry.path, place);
            restore(&entry, chunks).await.with_context(|| format!("cannot restore {path}"))
        };
        stream::iter(self.backup.items()?).try_for_each_concurrent(FILES_AT_ONCE, restore).await
    }

    async fn set_attributes(&self, entry: &ImageEntry) -> Result<()> {
        let (files, path) = (self.client.files(), &entry.path);
        let FileStatus { owner, group, mode, modified_ms, accessed_ms, .. } =
            entry.status.clone().unwrap_or_default();
        if !entry.acl.is_empty() {
            // The mask of the access entries is kept in the mode.
            let mask = AclEntry {
                kind: AclKind::Mask.into(),
                access: mode >> 3 & 7,
                ..AclEntry::default()
            };
            let mut entries = entry.acl.clone();
            entries.extend(entry.acl.iter().any(|it| !it.is_default).then_some(mask));
            self.client
                .change(ChangeAcl { path: path.clone(), change: AclChange::Modify.into(), entries })
                .await?;
        }
        for xattr in &entry.xattrs {
            files
                .set_xattr(path, &xattr.name, xattr.value.clone(), XattrWrite::CreateOrReplace)
                .await?;
        }
        if entry.name_quota.or(entry.space_quota).is_some() {
            files
                .set_quota(
                    path,
                    QuotaChange::new().names(entry.name_quota).space(entry.space_quota),
                )
                .await?;
        }
        let attributes = SetAttributes {
            path: path.clone(),
            mode: Some(mode),
            owner: Some(owner),
            group: Some(group),
            modified_ms: Some(modified_ms),
            accessed_ms: Some(accessed_ms),
            replication: None,
        };
        Ok(self.client.change(attributes).await.map(drop)?)
    }
}

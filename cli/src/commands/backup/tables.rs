//! Backing tables up: a snapshot of each, and then copies of its store files, which never change.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use basalt_client::{Client, ErrorKind};
use basalt_proto::layout::store_file;
use basalt_proto::master::{DescribeNamespace, Export, ExportSnapshot};
use basalt_proto::table::{FileId, FileRef};
use futures::{StreamExt, TryStreamExt, stream};

use super::FILES_AT_ONCE;
use super::chunks::Copier;
use super::manifest::{Chunk, Entry, Item, Manifest};

/// Of the snapshots that backups and restores make for their own use.
pub const SNAPSHOT_PREFIX: &str = "basalt-backup-";
const TABLES_AT_ONCE: usize = 4;

/// Gives the part of a manifest that comes before the files.
pub async fn copy(
    client: &Client,
    copier: &Copier,
    prefix: &str,
    previous: Option<&mut Manifest>,
) -> Result<Vec<Entry>> {
    let Some(tables) = unless(ErrorKind::Unsupported, client.list_tables().await)? else {
        return Ok(Vec::new());
    };
    drop_snapshots(client, prefix).await?;
    let take = async |(number, table): (usize, &basalt_client::Schema)| {
        let (table, name) = (client.table(table.name()), format!("{prefix}{number}"));
        let taken = unless(ErrorKind::TableNotFound, table.snapshot(&name).await);
        anyhow::Ok(
            taken
                .with_context(|| format!("cannot take a snapshot of {}", table.name()))?
                .map(|_| name),
        )
    };
    let own: Vec<_> = stream::iter(tables.iter().enumerate())
        .map(take)
        .buffered(TABLES_AT_ONCE)
        .try_collect()
        .await?;

    let mut stock = Stock { client, copier, earlier: HashMap::new(), copied: HashMap::new() };
    for entry in previous.into_iter().flatten() {
        match entry?.into_parts()? {
            (Item::StoreFile(id), chunks) => drop(stock.earlier.insert(id, chunks)),
            (Item::File(_), _) => break,
            _ => {}
        }
    }
    let mut items = Vec::new();
    for name in client.list_namespaces().await? {
        let namespace =
            unless(ErrorKind::NamespaceNotFound, client.ask(DescribeNamespace { name }).await)?;
        items.extend(namespace.map(Item::Namespace));
    }
    for name in own.into_iter().flatten() {
        let export = client.ask(ExportSnapshot { name: name.clone() }).await?;
        stock.take_in(&export).await?;
        client.drop_snapshot(&name).await?;
        items.push(Item::Table(export));
    }
    for snapshot in
        client.list_snapshots().await?.iter().filter(|it| !it.name().starts_with(SNAPSHOT_PREFIX))
    {
        let export = async || {
            unless(
                ErrorKind::SnapshotNotFound,
                client.ask(ExportSnapshot { name: snapshot.name().into() }).await,
            )
        };
        let Some(found) = export().await? else { continue };
        match stock.take_in(&found).await {
            Ok(()) => items.push(Item::Snapshot(found)),
            // Its owner has dropped it meanwhile.
            Err(_) if export().await?.is_none_or(|now| now.snapshot != found.snapshot) => {}
            Err(cause) => return Err(cause),
        }
    }
    let files = stock.copied.into_iter().map(|(id, chunks)| Entry::of(Item::StoreFile(id), chunks));
    Ok(files.chain(items.into_iter().map(|item| Entry::of(item, Vec::new()))).collect())
}

pub async fn drop_snapshots(client: &Client, prefix: &str) -> Result<()> {
    let snapshots =
        unless(ErrorKind::Unsupported, client.list_snapshots().await)?.unwrap_or_default();
    for snapshot in snapshots.iter().filter(|snapshot| snapshot.name().starts_with(prefix)) {
        client.drop_snapshot(snapshot.name()).await?;
    }
    Ok(())
}

/// Nothing, if it failed in that way.
pub fn unless<T>(
    kind: ErrorKind,
    outcome: basalt_client::Result<T>,
) -> basalt_client::Result<Option<T>> {
    outcome.map(Some).or_else(|cause| if cause.kind() == kind { Ok(None) } else { Err(cause) })
}

pub fn shares(export: &Export) -> impl Iterator<Item = &FileRef> {
    export.regions.iter().flat_map(|region| &region.files)
}

/// The store files that the backup has.
struct Stock<'a> {
    client: &'a Client,
    copier: &'a Copier,
    earlier: HashMap<FileId, Vec<Chunk>>,
    copied: HashMap<FileId, Vec<Chunk>>,
}

impl Stock<'_> {
    async fn take_in(&mut self, export: &Export) -> Result<()> {
        let wanted = shares(export).map(|share| (share.file_id(), share.length));
        let wanted: BTreeSet<_> = wanted.filter(|(id, _)| !self.copied.contains_key(id)).collect();
        let copy = async |(id, length)| {
            if let Some(chunks) = self.earlier.get(&id)
                && self.copier.still_has(chunks).await
            {
                return Ok((id, chunks.clone()));
            }
            let reader = self.client.files().open(&store_file(id)).await?;
            ensure!(
                reader.len() == length,
                "{} has {} bytes, not {length}",
                store_file(id),
                reader.len()
            );
            Ok((id, self.copier.copy(&reader).await?))
        };
        let copies = stream::iter(wanted)
            .map(copy)
            .buffer_unordered(FILES_AT_ONCE)
            .try_collect::<Vec<_>>()
            .await;
        let table =
            export.snapshot.as_ref().and_then(|it| it.schema.as_ref()).map_or("", |it| &it.name);
        self.copied.extend(copies.with_context(|| format!("cannot back up table {table}"))?);
        Ok(())
    }
}

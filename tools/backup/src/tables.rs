//! Backing tables up: a snapshot of each, and then copies of its store files, which never change.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use basalt_client::{ErrorKind, Schema};
use basalt_proto::layout::store_file;
use basalt_proto::master::{DescribeNamespace, Export, ExportSnapshot};
use basalt_proto::table::{FileId, FileRef};
use futures::{StreamExt, TryStreamExt, stream};

use crate::manifest::{Chunk, Entry, Item, Manifest, StoreFile};
use crate::run::{Run, unless};
use crate::temporary::is_temporary;
use crate::{FILES_AT_ONCE, ROUNDS, cut};
use basalt_local::output::note;

pub const TABLES_AT_ONCE: usize = 4;

/// For each table, the name of its snapshot, or why it has none.
pub type Taken = BTreeMap<String, basalt_client::Result<String>>;

/// Snapshots every table. Gives `None` for a cluster that has no masters.
pub async fn snapshot(run: &Run<'_>) -> Result<Option<Taken>> {
    match unless(ErrorKind::Unsupported, run.client.list_namespaces().await)? {
        None => Ok(None),
        Some(_) if run.is_of_one_instant => cut::take(run).await.map(Some),
        Some(_) => snapshot_each(run).await.map(Some),
    }
}

/// Gives the part of a manifest that comes before the files.
pub async fn copy(
    run: &Run<'_>,
    taken: Option<Taken>,
    previous: Option<Manifest>,
) -> Result<Vec<Entry>> {
    let Some(taken) = taken else { return Ok(Vec::new()) };
    let (client, mut stock) = (run.client, Stock::after(run, previous)?);
    let mut entries = Vec::new();
    for name in client.list_namespaces().await? {
        let namespace =
            unless(ErrorKind::NamespaceNotFound, client.ask(DescribeNamespace { name }).await)?;
        entries.extend(namespace.map(|it| Entry::of(Item::Namespace(it), Vec::new())));
    }
    for (table, snapshot) in taken {
        let copy = async {
            let name = snapshot?;
            let export = client.ask(ExportSnapshot { name: name.clone() }).await?;
            stock.take_in(&export).await?;
            client.drop_snapshot(&name).await?;
            Ok(Entry::of(Item::Table(export), Vec::new()))
        };
        entries.push(or_left_out(run, format!("table {table}"), copy.await)?);
    }
    let snapshots = client.list_snapshots().await?;
    for name in snapshots.iter().map(|it| it.name()) {
        if is_temporary(name) {
            note(&format!("snapshot {name} is left out: another backup or a restore made it"));
            continue;
        }
        let export = async || {
            unless(
                ErrorKind::SnapshotNotFound,
                client.ask(ExportSnapshot { name: name.into() }).await,
            )
        };
        let Some(found) = export().await? else { continue };
        let copied = stock.take_in(&found).await;
        // Its owner may have dropped it meanwhile.
        if copied.is_ok() || export().await?.is_some_and(|now| now.snapshot == found.snapshot) {
            let entry = copied.map(|()| Entry::of(Item::Snapshot(found), Vec::new()));
            entries.push(or_left_out(run, format!("snapshot {name}"), entry)?);
        }
    }
    Ok(stock.copied.into_values().chain(entries).collect())
}

/// Snapshots the tables one by one, for a cluster at version 1. A table is renamed by cloning and
/// dropping it, so if one has vanished, the tables are listed again.
async fn snapshot_each(run: &Run<'_>) -> Result<Taken> {
    let (client, mut taken) = (run.client, Taken::new());
    for _ in 0..ROUNDS {
        let take = async |table: Schema| {
            let name = run.names.next();
            let snapshot = client.table(table.name()).snapshot(&name).await;
            (table.name().to_owned(), snapshot.map(|_| name))
        };
        let mut tables = client.list_tables().await?;
        tables.retain(|table| !taken.contains_key(table.name()));
        let expected = taken.len() + tables.len();
        let takes = stream::iter(tables).map(take).buffered(TABLES_AT_ONCE);
        taken.extend(takes.collect::<Vec<_>>().await);
        taken.retain(|_, it| !it.as_ref().is_err_and(|it| it.kind() == ErrorKind::TableNotFound));
        if taken.len() == expected {
            break;
        }
    }
    Ok(taken)
}

fn or_left_out(run: &Run, what: String, copy: Result<Entry>) -> Result<Entry> {
    copy.or_else(|cause| run.leave_out(what.clone(), cause))
        .with_context(|| format!("cannot back up {what}"))
}

pub fn file_refs(export: &Export) -> impl Iterator<Item = &FileRef> {
    export.regions.iter().flat_map(|region| &region.files)
}

/// The store files that the backup has.
struct Stock<'a> {
    run: &'a Run<'a>,
    earlier: HashMap<StoreFile, Vec<Chunk>>,
    copied: HashMap<FileId, Entry>,
}

impl<'a> Stock<'a> {
    fn after(run: &'a Run<'a>, previous: Option<Manifest>) -> Result<Self> {
        let mut earlier = HashMap::new();
        for entry in previous.into_iter().flatten() {
            let (Item::StoreFile(file), chunks) = entry?.into_parts()? else { break };
            earlier.insert(file, chunks);
        }
        Ok(Self { run, earlier, copied: HashMap::new() })
    }

    async fn take_in(&mut self, export: &Export) -> Result<()> {
        let wanted = file_refs(export).map(|file_ref| (file_ref.file_id(), file_ref.length));
        let wanted: BTreeSet<_> = wanted.filter(|(id, _)| !self.copied.contains_key(id)).collect();
        let copies = stream::iter(wanted).map(|(id, length)| self.copy(id, length));
        let copies: Vec<_> = copies.buffer_unordered(FILES_AT_ONCE).try_collect().await?;
        self.copied.extend(copies);
        Ok(())
    }

    async fn copy(&self, id: FileId, length: u64) -> Result<(FileId, Entry)> {
        let (Run { client, copier, .. }, path) = (self.run, store_file(id));
        let reader = client.files().open(&path).await?;
        ensure!(reader.len() == length, "{path} has {} bytes, not {length}", reader.len());
        let file = StoreFile { id, written_ms: reader.status().into_record().modified_ms };
        let chunks = match self.earlier.get(&file) {
            Some(chunks) if copier.still_has(chunks).await => chunks.clone(),
            _ => copier.copy(&reader).await?,
        };
        Ok((id, Entry::of(Item::StoreFile(file), chunks)))
    }
}

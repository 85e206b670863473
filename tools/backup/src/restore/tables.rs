//! Restoring tables. Their store files are brought in as they are, under new names, as snapshots;
//! and the tables are cloned from those.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use basalt_client::{CreateOptions, ErrorKind};
use basalt_clock::now_ms;
use basalt_proto::master::{
    AdoptFile, AlterNamespace, BeginImport, ChangeGrant, CreateNamespace, EndImport, Export,
    ImportSnapshot, Namespace, Snapshot,
};
use basalt_proto::table::{DEFAULT_NAMESPACE, FileId, Grant, Schema, split_table_name};
use futures::{StreamExt, TryStreamExt, stream};

use super::Restore;
use crate::FILES_AT_ONCE;
use crate::manifest::{Chunk, Item};
use crate::run::unless;
use crate::tables::file_refs;
use crate::temporary::{drop_restored, restored};
use basalt_local::output::note;

impl Restore<'_> {
    pub(super) async fn tables(&self) -> Result<()> {
        let client = self.client;
        let (mut contents, mut tables, mut snapshots) = (HashMap::new(), Vec::new(), Vec::new());
        for item in self.backup.items()? {
            match item? {
                (Item::Namespace(namespace), _) => self.namespace(namespace).await?,
                (Item::StoreFile(file), chunks) => drop(contents.insert(file.id, chunks)),
                (Item::Table(export), _) => tables.push(export),
                (Item::Snapshot(export), _) => {
                    snapshots.extend(is_current(&export).then_some(export))
                }
                (Item::Unreadable(_), _) => {}
                (Item::File(_) | Item::Vanished(_) | Item::SnapshotRoot(_), _) => break,
            }
        }
        if tables.is_empty() && snapshots.is_empty() {
            return Ok(());
        }

        // An earlier attempt may have got part of the way.
        drop_restored(client).await?;
        let (has_tables, has_snapshots) =
            (client.list_tables().await?, client.list_snapshots().await?);
        // A snapshot that matches only by name is someone else's, and makes the import fail.
        snapshots.retain(|export| {
            let Snapshot { name, time_ms, .. } = export.snapshot.clone().unwrap_or_default();
            let taken = UNIX_EPOCH + Duration::from_millis(time_ms.max(0) as u64);
            has_snapshots.iter().all(|it| (it.name(), it.taken()) != (&name, taken))
        });
        let (schemas, mut clones) = (Vec::from_iter(tables.iter().map(schema)), Vec::new());
        for (number, mut export) in (0..).zip(tables) {
            let (table, snapshot) = (schema(&export).name, restored(number));
            if has_tables.iter().any(|it| it.name() == table) {
                ensure!(
                    self.has_reached(&snapshot).await?,
                    "someone else has made table {table}: drop it"
                );
                continue;
            }
            export.snapshot.get_or_insert_default().name.clone_from(&snapshot);
            clones.push((snapshot, table));
            snapshots.push(export);
        }
        self.import(snapshots, &contents).await?;
        for (snapshot, table) in clones {
            // The namespace may have been dropped, with the table, after the snapshot was taken.
            let name = split_table_name(&table).0.to_owned();
            self.namespace(Namespace { name, attributes: Vec::new() }).await?;
            self.reach(&snapshot).await?;
            let cloned = client.clone_snapshot(&snapshot, &table).await;
            if cloned.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::AlreadyExists) {
                client.files().remove(&format!("{}/{snapshot}", self.staging)).await?;
            }
            cloned?;
        }
        drop_restored(client).await?;
        for schema in schemas {
            self.finish_table(&schema)
                .await
                .with_context(|| format!("cannot restore table {}", schema.name))?;
        }
        Ok(())
    }

    pub(super) async fn namespace(&self, Namespace { name, attributes }: Namespace) -> Result<()> {
        if name != DEFAULT_NAMESPACE {
            let create = CreateNamespace { name: name.clone(), attributes: Vec::new() };
            unless(ErrorKind::AlreadyExists, self.client.change(create).await)?;
        }
        if !attributes.is_empty() {
            self.client.change(AlterNamespace { name, attributes }).await?;
        }
        Ok(())
    }

    /// Imports all the snapshots at once, since they may share store files.
    pub(super) async fn import(
        &self,
        exports: Vec<Export>,
        contents: &HashMap<FileId, Vec<Chunk>>,
    ) -> Result<()> {
        let last_epoch = exports.iter().map(|export| export.last_epoch).max().unwrap_or(0);
        let epoch = self.client.change(BeginImport { last_epoch }).await?.epoch;
        let old: BTreeSet<_> =
            exports.iter().flat_map(file_refs).map(|file_ref| file_ref.file_id()).collect();
        let new: HashMap<_, _> =
            old.into_iter().zip((1..).map(|number| FileId { epoch, number })).collect();
        let bring = async |(old, &id): (&FileId, &FileId)| {
            let chunks = contents.get(old).with_context(|| format!("the backup lacks {old:?}"))?;
            let path = format!("{}/{epoch}-{}", self.staging, id.number);
            self.upload(&path, CreateOptions::new(), chunks.clone()).await?;
            anyhow::Ok(self.client.ask(AdoptFile { path, id: Some(id) }).await.map(drop)?)
        };
        stream::iter(&new).map(bring).buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
        for mut export in exports {
            for file_ref in export.regions.iter_mut().flat_map(|region| &mut region.files) {
                file_ref.id = Some(new[&file_ref.file_id()]);
            }
            self.client.change(ImportSnapshot { export: Some(export) }).await?;
        }
        Ok(self.client.change(EndImport {}).await.map(drop)?)
    }

    async fn finish_table(&self, schema: &Schema) -> Result<()> {
        for Grant { grantee, rights } in schema.grants.clone() {
            let grant = ChangeGrant { table: schema.name.clone(), grantee, rights, revokes: false };
            if unless(ErrorKind::Unsupported, self.client.change(grant).await)?.is_none() {
                note(&format!(
                    "table {} is open to all, since this cluster is not secure",
                    schema.name
                ));
                break;
            }
        }
        if schema.disabled {
            self.client.table(&schema.name).disable().await?;
        }
        Ok(())
    }
}

fn is_current(export: &Export) -> bool {
    let expires_ms = export.snapshot.as_ref().map_or(0, |snapshot| snapshot.expires_ms);
    expires_ms == 0 || expires_ms > now_ms()
}

pub(super) fn schema(export: &Export) -> Schema {
    export.snapshot.as_ref().and_then(|snapshot| snapshot.schema.clone()).unwrap_or_default()
}

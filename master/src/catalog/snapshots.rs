//! Snapshots: a table's schema and its regions' shares of store files, kept under a name.

use basalt_proto::master::{CloneSnapshot, CreateSnapshot, RestoreSnapshot, Snapshot};
use basalt_proto::table::Schema;
use basalt_proto::{Result, bail, error};

use super::names::{MAX_NAME_BYTES, check_name, stored_name};
use super::{Change, RegionImage, RegionRecord, SnapshotRecord, TableRecord, keys, next, queries};

impl Change<'_> {
    pub(super) fn create_snapshot(
        &mut self,
        CreateSnapshot { name, table, is_flushed }: CreateSnapshot,
    ) -> Result<Snapshot> {
        check_name("snapshot", &name, MAX_NAME_BYTES)?;
        if keys::snapshot(&name).get(self.state)?.is_some() {
            bail!(AlreadyExists, "snapshot {name} exists already");
        }
        let table = queries::table(self.state, &table)?;
        let regions = self.regions_of(&table)?;
        if !is_flushed && !table.is_disabled() {
            bail!(Fenced, "table {} is being served, so it must be flushed first", table.name());
        }
        if !is_flushed && !regions.iter().all(RegionRecord::is_at_rest) {
            bail!(Busy, "table {} is still being disabled", table.name());
        }
        let id = next(&mut self.root.last_table);
        for (number, region) in (0..).zip(&regions) {
            // With its receipts, so that a retry which reaches a restored table is recognised.
            let image = self.image_of(region)?;
            self.hold(&image.files)?;
            keys::image(id, number).put(self.state, &image);
        }
        let snapshot = Snapshot { name, schema: table.schema, time_ms: self.now_ms };
        let record =
            SnapshotRecord { snapshot: Some(snapshot.clone()), id, last_family: table.last_family };
        keys::snapshot(&snapshot.name).put(self.state, &record);
        Ok(snapshot)
    }

    pub(super) fn drop_snapshot(&mut self, name: &str) -> Result<()> {
        let (table, regions) = self.contents(name)?;
        for (number, image) in (0..).zip(regions) {
            self.let_go(&image.files)?;
            keys::image(table.id(), number).delete(self.state);
        }
        keys::snapshot(name).delete(self.state);
        Ok(())
    }

    pub(super) fn clone_snapshot(&mut self, clone: CloneSnapshot) -> Result<Schema> {
        let (mut table, regions) = self.contents(&clone.name)?;
        table.schema.get_or_insert_default().name = self.free_table_name(&clone.table)?;
        self.add_table(table, regions)
    }

    /// Returns the table that is being replaced; one with no id if there is none.
    pub(super) fn restore(&mut self, restore: RestoreSnapshot) -> Result<TableRecord> {
        let (mut new, regions) = self.contents(&restore.name)?;
        if !restore.table.is_empty() {
            new.schema.get_or_insert_default().name = stored_name(&restore.table).to_owned();
        }
        match queries::any_table(self.state, new.name())? {
            Some(old) if !old.dropping => {
                if restore.only_disabled {
                    old.check_disabled()?;
                }
                new.schema.get_or_insert_default().disabled = old.is_disabled();
                self.replace(old, new, regions)
            }
            _ => {
                self.free_table_name(new.name())?;
                self.add_table(new, regions).map(|_| TableRecord::default())
            }
        }
    }

    /// The snapshot as an enabled table, under the snapshot's id.
    fn contents(&self, name: &str) -> Result<(TableRecord, Vec<RegionImage>)> {
        let SnapshotRecord { snapshot, id, last_family } = (keys::snapshot(name)
            .get(self.state)?)
        .ok_or_else(|| error!(SnapshotNotFound, "snapshot {name} does not exist"))?;
        let schema = snapshot.and_then(|it| it.schema).map(|schema| Schema {
            id,
            disabled: false,
            ..schema
        });
        let table = TableRecord { schema, last_family, ..TableRecord::default() };
        Ok((table, keys::image(id, 0).all(self.state)?))
    }
}

//! Snapshots: a table's schema and its regions' shares of store files, kept under a name.

use basalt_proto::master::{CloneSnapshot, CreateSnapshot, RestoreSnapshot, Snapshot};
use basalt_proto::table::Schema;
use basalt_proto::{Result, bail};

use super::names::{MAX_NAME_BYTES, check_name, stored_name};
use super::{Change, RegionImage, RegionRecord, SnapshotRecord, TableRecord, keys, next, queries};

impl Change<'_> {
    pub(super) fn create_snapshot(
        &mut self,
        CreateSnapshot { name, table, is_flushed }: CreateSnapshot,
    ) -> Result<Snapshot> {
        self.check_free(&name)?;
        let table = queries::table(self.state, &table)?;
        let regions = self.regions_of(&table)?;
        if !is_flushed && !table.is_disabled() {
            bail!(Fenced, "table {} is being served, so it must be flushed first", table.name());
        }
        if !is_flushed && !regions.iter().all(RegionRecord::is_at_rest) {
            bail!(Busy, "table {} is still being disabled", table.name());
        }
        // With their receipts, so that a retry which reaches a restored table is recognised.
        let images = regions.iter().map(|region| self.image_of(region)).collect::<Result<_>>()?;
        let snapshot = Snapshot { name, schema: table.schema, time_ms: self.now_ms };
        self.add_snapshot(snapshot.clone(), table.last_family, images).map(|()| snapshot)
    }

    pub(super) fn add_snapshot(
        &mut self,
        snapshot: Snapshot,
        last_family: u32,
        regions: Vec<RegionImage>,
    ) -> Result<()> {
        self.check_free(&snapshot.name)?;
        let (id, key) = (next(&mut self.root.last_table), keys::snapshot(&snapshot.name));
        for (number, image) in (0..).zip(&regions) {
            self.hold(&image.files)?;
            keys::image(id, number).put(self.state, image);
        }
        key.put(self.state, &SnapshotRecord { snapshot: Some(snapshot), id, last_family });
        Ok(())
    }

    fn check_free(&self, name: &str) -> Result<()> {
        check_name("snapshot", name, MAX_NAME_BYTES)?;
        if keys::snapshot(name).get(self.state)?.is_some() {
            bail!(AlreadyExists, "snapshot {name} exists already");
        }
        Ok(())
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
                let schema = new.schema.get_or_insert_default();
                schema.disabled = old.is_disabled();
                schema.grants = old.schema.iter().flat_map(|old| old.grants.clone()).collect();
                self.replace(old, new, regions)
            }
            _ => {
                self.free_table_name(new.name())?;
                self.add_table(new, regions).map(|_| TableRecord::default())
            }
        }
    }

    /// The snapshot as an enabled table, under the snapshot's id. Rights that have since been revoked
    /// must not come back with it.
    fn contents(&self, name: &str) -> Result<(TableRecord, Vec<RegionImage>)> {
        let SnapshotRecord { snapshot, id, last_family } = queries::snapshot(self.state, name)?;
        let schema = snapshot.and_then(|it| it.schema).map(|schema| Schema {
            id,
            disabled: false,
            grants: Vec::new(),
            ..schema
        });
        let table = TableRecord { schema, last_family, ..TableRecord::default() };
        Ok((table, keys::image(id, 0).all(self.state)?))
    }
}

//! Snapshots: a table's schema and its regions' store-file references, kept under a name.

use basalt_proto::master::{CloneSnapshot, CreateSnapshot, RestoreSnapshot, Snapshot};
use basalt_proto::table::{Grant, Schema};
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
        // The retry caches are included, so that a retry which reaches a restored table is
        // recognised.
        let images = regions.iter().map(|region| self.image_of(region)).collect::<Result<_>>()?;
        let snapshot =
            Snapshot { name, schema: table.schema, time_ms: self.now_ms, ..<_>::default() };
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
        self.track_expiry(&snapshot, true)?;
        let snapshot = Some(snapshot);
        key.put(self.state, &SnapshotRecord { snapshot, id, last_family, missing_regions: 0 });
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
        let SnapshotRecord { snapshot, id, missing_regions, .. } =
            queries::snapshot(self.state, name)?;
        let snapshot = snapshot.unwrap_or_default();
        if let Some(table) = snapshot.schema.as_ref().filter(|_| missing_regions > 0) {
            self.stop_saving(table.id)?;
        }
        for (number, image) in (0..).zip(keys::image(id, 0).all(self.state)?) {
            self.let_go(&image.files)?;
            keys::image(id, number).delete(self.state);
        }
        keys::snapshot(name).delete(self.state);
        self.track_expiry(&snapshot, false)
    }

    pub(super) fn clone_snapshot(&mut self, clone: CloneSnapshot) -> Result<Schema> {
        let (mut table, regions) = self.contents(&clone.name)?;
        table.schema.get_or_insert_default().name = self.free_table_name(&clone.table)?;
        self.add_table(table, regions)
    }

    /// Returns the table that is being replaced, or a record with id 0 if there is none.
    pub(super) fn restore(&mut self, restore: RestoreSnapshot) -> Result<TableRecord> {
        let (mut new, regions) = self.contents(&restore.name)?;
        if !restore.table.is_empty() {
            new.schema.get_or_insert_default().name = stored_name(&restore.table).to_owned();
        }
        let own_grants = self.take_grants_of_dropped(&restore.name, new.name())?;
        match queries::any_table(self.state, new.name())? {
            Some(old) if !old.dropping => {
                if restore.only_disabled {
                    old.check_disabled()?;
                }
                let (schema, is_another) =
                    (new.schema.get_or_insert_default(), own_grants.is_some());
                schema.disabled = old.is_disabled();
                schema.grants =
                    own_grants.unwrap_or_else(|| old.schema.clone().unwrap_or_default().grants);
                self.replace(old, new, regions, restore.undo, is_another)
            }
            _ => {
                self.free_table_name(new.name())?;
                new.schema.get_or_insert_default().grants = own_grants.unwrap_or_default();
                self.add_table(new, regions).map(|_| TableRecord::default())
            }
        }
    }

    /// The grants that `table` had when it was dropped, if the snapshot undoes that. They come back
    /// only once, since they may be revoked afterwards.
    fn take_grants_of_dropped(&mut self, name: &str, table: &str) -> Result<Option<Vec<Grant>>> {
        let mut record = queries::snapshot(self.state, name)?;
        let snapshot = record.snapshot.get_or_insert_default();
        let dropped = snapshot.schema.clone().filter(|it| snapshot.undoes_drop && it.name == table);
        let Some(Schema { grants, .. }) = dropped else { return Ok(None) };
        snapshot.undoes_drop = false;
        keys::snapshot(name).put(self.state, &record);
        Ok(Some(grants))
    }

    /// The snapshot as an enabled table, under the snapshot's id. It has no grants, because
    /// permissions that have since been revoked must not come back.
    fn contents(&self, name: &str) -> Result<(TableRecord, Vec<RegionImage>)> {
        let SnapshotRecord { snapshot, id, last_family, .. } =
            queries::whole_snapshot(self.state, name)?;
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

//! Making, altering, replacing and dropping tables.

use basalt_proto::master::{
    AlterTable, CreateTable, DropTable, Intent, SetEnabled, TruncateTable, Undo,
};
use basalt_proto::table::{KeyRange, Schema, check_row_key};
use basalt_proto::{Result, bail};
use bytes::Bytes;

use super::{Change, RegionImage, RegionRecord, TableRecord, keys, next, queries};

const MAX_FIRST_REGIONS: usize = 10_000;

impl Change<'_> {
    pub(super) fn create_table(&mut self, create: CreateTable) -> Result<Schema> {
        let CreateTable { name, families, mut splits, durability, attributes } = create;
        let schema = Schema { name: self.free_table_name(&name)?, attributes, ..Schema::default() };
        let mut table = TableRecord { schema: Some(schema), ..TableRecord::default() };
        table.alter(
            AlterTable { add: families, durability, ..AlterTable::default() },
            0,
            self.now_ms,
        )?;

        if splits.len() >= MAX_FIRST_REGIONS {
            bail!(InvalidArgument, "a table starts with at most {MAX_FIRST_REGIONS} regions");
        }
        splits.iter().try_for_each(|row| check_row_key(row))?;
        splits.sort();
        splits.dedup();
        self.add_table(table, empty_regions(splits))
    }

    /// Gives the table its id. Unless it is waiting, its name must be free.
    pub(super) fn add_table(
        &mut self,
        mut table: TableRecord,
        regions: Vec<RegionImage>,
    ) -> Result<Schema> {
        let id = next(&mut self.root.last_table);
        table.schema.get_or_insert_default().id = id;
        if !table.waiting {
            keys::name(table.name()).put(self.state, &id);
        }
        self.revise(keys::table(id), &table);
        regions.into_iter().try_for_each(|image| self.add_region(id, image, 0, 0))?;
        Ok(table.schema.unwrap_or_default())
    }

    /// Each region learns the new schema by being closed and reopened on the same server.
    pub(super) fn alter_table(&mut self, mut alter: AlterTable) -> Result<TableRecord> {
        let (old, undo) = (queries::table(self.state, &alter.name)?, alter.undo.take());
        let mut table = old.clone();
        table.alter(alter, self.root.last_epoch, self.now_ms)?;
        if old.keeps_more_than(&table) {
            table.saving = self.start_saving(&old, undo, false)?;
        }
        table.altered_at_epoch = self.root.last_epoch;
        self.recall_regions(table, Intent::HandOver)
    }

    pub(super) fn set_enabled(
        &mut self,
        SetEnabled { name, enabled, must_change }: SetEnabled,
    ) -> Result<TableRecord> {
        let mut table = queries::table(self.state, &name)?;
        match (must_change, enabled) {
            (true, true) => table.check_disabled()?,
            (true, false) if table.is_disabled() => {
                bail!(TableDisabled, "table {name} is disabled")
            }
            _ => {}
        }
        table.schema.get_or_insert_default().disabled = !enabled;
        if !enabled {
            return self.recall_regions(table, Intent::HandOver);
        }
        self.revise(keys::table(table.id()), &table);
        Ok(table)
    }

    /// The name stays taken until no server serves the table, or a client with a stale cache could
    /// write to the old table after a new one was made.
    pub(super) fn drop_table(&mut self, drop: DropTable) -> Result<TableRecord> {
        let table = queries::table(self.state, &drop.name)?;
        if drop.only_disabled {
            table.check_disabled()?;
        }
        self.start_dropping(table, drop.undo, true)
    }

    fn start_dropping(
        &mut self,
        table: TableRecord,
        undo: Option<Undo>,
        ends_grants: bool,
    ) -> Result<TableRecord> {
        let saving = self.start_saving(&table, undo, ends_grants)?;
        let intent = if saving.is_empty() { Intent::Discard } else { Intent::HandOver };
        self.recall_regions(TableRecord { dropping: true, saving, ..table }, intent)
    }

    pub(super) fn truncate(
        &mut self,
        TruncateTable { name, keep_regions, from_disabled, undo }: TruncateTable,
    ) -> Result<TableRecord> {
        let old = queries::table(self.state, &name)?;
        let mut new = old.clone();
        let schema = new.schema.get_or_insert_default();
        schema.families.iter_mut().for_each(|family| family.eras.clear());
        if from_disabled {
            old.check_disabled()?;
            schema.disabled = false;
        }
        let regions = if keep_regions { self.regions_of(&old)? } else { Vec::new() };
        let splits = regions.iter().skip(1).map(|region| region.rows().start).collect();
        self.replace(old, new, empty_regions(splits), undo, false)
    }

    /// Drops `old`, and makes the table that then takes its name.
    pub(super) fn replace(
        &mut self,
        old: TableRecord,
        new: TableRecord,
        regions: Vec<RegionImage>,
        undo: Option<Undo>,
        ends_grants: bool,
    ) -> Result<TableRecord> {
        let replacement = self.add_table(TableRecord { waiting: true, ..new }, regions)?.id;
        self.start_dropping(TableRecord { replacement, ..old }, undo, ends_grants)
    }

    pub(super) fn remove_table(&mut self, id: u64) -> Result<()> {
        let Some(table) = keys::table(id).get(self.state)? else { return Ok(()) };
        let regions = self.regions_of(&table)?;
        if !table.is_ready_to_go() || regions.iter().any(|region| region.owner.is_some()) {
            return Ok(());
        }
        for region in &regions {
            self.remove_region(region)?;
        }
        keys::table(id).delete(self.state);
        match keys::table(table.replacement).get(self.state)? {
            Some(new) => {
                keys::name(table.name()).put(self.state, &new.id());
                self.revise(keys::table(new.id()), &TableRecord { waiting: false, ..new });
            }
            None => keys::name(table.name()).delete(self.state),
        }
        Ok(())
    }

    pub(super) fn regions_of(&self, table: &TableRecord) -> Result<Vec<RegionRecord>> {
        queries::regions(self.state, table.id(), &[], usize::MAX)
    }

    /// Stores the changed table, and asks the owners of its regions to close them.
    pub(super) fn recall_regions(
        &mut self,
        table: TableRecord,
        intent: Intent,
    ) -> Result<TableRecord> {
        self.revise(keys::table(table.id()), &table);
        self.regions_of(&table)?.into_iter().try_for_each(|region| self.recall(region, intent))?;
        Ok(table)
    }
}

/// `splits` are sorted.
fn empty_regions(splits: Vec<Bytes>) -> Vec<RegionImage> {
    let edges = [vec![Bytes::new()], splits, vec![Bytes::new()]].concat();
    let region = |edges: &[Bytes]| {
        let range = KeyRange { start: edges[0].clone(), end: edges[1].clone() };
        RegionImage { range: Some(range), ..RegionImage::default() }
    };
    edges.windows(2).map(region).collect()
}

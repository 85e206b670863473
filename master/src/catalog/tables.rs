//! Making, altering and dropping tables.

use basalt_proto::master::{AlterTable, Checkpoint, CreateTable, Intent};
use basalt_proto::table::{Family, MAX_FAMILY_NAME_BYTES, Schema};
use basalt_proto::{Result, bail};

use super::{Change, RegionRecord, TableRecord, keys, next, queries};

const MAX_TABLE_NAME_BYTES: usize = 255;
const MAX_FAMILIES: usize = 256;

impl Change<'_> {
    pub(super) fn create_table(&mut self, create: CreateTable) -> Result<Schema> {
        let CreateTable { name, families } = create;
        check_name("table", &name, MAX_TABLE_NAME_BYTES)?;
        match queries::any_table(self.state, &name)? {
            Some(table) if table.dropping => bail!(Busy, "table {name} is still being dropped"),
            Some(_) => bail!(AlreadyExists, "table {name} exists already"),
            None => {}
        }
        let id = next(&mut self.root.last_table);
        let mut schema = Schema { id, name, families: Vec::new() };
        add_families(&mut schema, families)?;

        keys::name(&schema.name).put(self.state, &id);
        let table = TableRecord { schema: Some(schema.clone()), ..TableRecord::default() };
        self.revise(keys::table(id), &table);
        let whole = RegionRecord { table: id, ..RegionRecord::default() };
        self.add_region(whole, &[], &Checkpoint::default(), 0)?;
        Ok(schema)
    }

    /// Each region learns the new schema by being handed over to its own server.
    pub(super) fn alter_table(&mut self, alter: AlterTable) -> Result<TableRecord> {
        let mut table = queries::table(self.state, &alter.name)?;
        add_families(table.schema.get_or_insert_default(), alter.add)?;
        table.altered_at_epoch = self.root.last_epoch;
        self.revise(keys::table(table.id()), &table);
        self.recall_regions(table.id(), Intent::HandOver)?;
        Ok(table)
    }

    /// The name stays taken until no server serves the table, or a client with a stale cache could
    /// write to the old table after a new one was made.
    pub(super) fn drop_table(&mut self, name: &str) -> Result<TableRecord> {
        let table = TableRecord { dropping: true, ..queries::table(self.state, name)? };
        self.revise(keys::table(table.id()), &table);
        self.recall_regions(table.id(), Intent::Discard)?;
        Ok(table)
    }

    pub(super) fn remove_table(&mut self, id: u64) -> Result<()> {
        let Some(table) = keys::table(id).get(self.state)? else { return Ok(()) };
        let regions = queries::regions(self.state, id, &[], usize::MAX)?;
        if !table.dropping || regions.iter().any(|region| region.owner.is_some()) {
            return Ok(());
        }
        for region in &regions {
            self.remove_region(region)?;
        }
        keys::name(&table.schema.unwrap_or_default().name).delete(self.state);
        keys::table(id).delete(self.state);
        Ok(())
    }

    fn recall_regions(&mut self, table: u64, intent: Intent) -> Result<()> {
        for mut region in queries::regions(self.state, table, &[], usize::MAX)? {
            if let Some(owner) = &mut region.owner {
                if owner.intent() == Intent::Serve {
                    owner.successor = owner.server;
                }
                owner.set_intent(intent);
                self.revise(keys::region(region.id), &region);
            }
        }
        Ok(())
    }
}

fn add_families(schema: &mut Schema, families: Vec<Family>) -> Result<()> {
    if families.is_empty() {
        bail!(InvalidArgument, "name at least one family for table {}", schema.name);
    }
    if schema.families.len() + families.len() > MAX_FAMILIES {
        bail!(InvalidArgument, "a table has at most {MAX_FAMILIES} families");
    }
    for family in families {
        let name = &family.name;
        check_name("family", name, MAX_FAMILY_NAME_BYTES)?;
        if family.max_versions == 0 {
            bail!(InvalidArgument, "family {name} must keep at least one version");
        }
        let Err(place) = schema.families.binary_search_by(|other| other.name.cmp(name)) else {
            bail!(AlreadyExists, "table {} would have family {name} twice", schema.name);
        };
        let id = schema.families.iter().map(|family| family.id).max().unwrap_or(0) + 1;
        schema.families.insert(place, Family { id, ..family });
    }
    Ok(())
}

fn check_name(what: &str, name: &str, limit: usize) -> Result<()> {
    if name.is_empty() || name.len() > limit {
        bail!(InvalidArgument, "a {what} name has 1 to {limit} bytes, not {}", name.len());
    }
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    if !name.chars().all(allowed) || name.starts_with(['-', '.']) {
        bail!(
            InvalidArgument,
            "{name:?} is not a {what} name: use letters, digits, _, - and ., starting with no - or ."
        );
    }
    Ok(())
}

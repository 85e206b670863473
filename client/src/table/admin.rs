//! Making, changing and dropping tables and namespaces.

use basalt_proto::master::{
    AlterTable, CreateNamespace, CreateTable, DescribeTable, DropNamespace, DropTable,
    ListNamespaces, ListTables, SetEnabled, TruncateTable,
};
use basalt_proto::version::SECOND;
use basalt_proto::{Result, table};

use super::{Durability, Family, Schema, Table, owned};
use crate::Client;

/// Settings for a new table.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TableOptions(CreateTable);

impl TableOptions {
    /// The defaults: one region, and writes that are synced.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts a region at each of `rows` too.
    pub fn split_at(mut self, rows: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        self.0.splits.extend(rows.into_iter().map(owned));
        self
    }

    /// Sets the durability of writes that choose none.
    pub fn durability(self, durability: Durability) -> Self {
        Self(CreateTable { durability: durability.to_proto().into(), ..self.0 })
    }
}

/// Changes to a table's schema, made together: drops first, then changes, then additions.
#[derive(Clone, Debug, Default)]
#[must_use = "an alteration does nothing until it is passed to a table"]
pub struct Alteration(AlterTable);

impl Alteration {
    /// No changes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a family.
    pub fn add_family(mut self, family: impl Into<Family>) -> Self {
        self.0.add.push(family.into().0);
        self
    }

    /// Replaces all the settings of the family of this name. Cells that the old settings have
    /// removed stay removed, and the [`DeleteRule`](crate::DeleteRule) changes only if one is given.
    /// HBase's `KEEP_DELETED_CELLS` stays unless one is.
    pub fn change_family(mut self, family: Family) -> Self {
        self.0.change.push(family.0);
        self
    }

    /// Deletes a family and all its cells.
    pub fn drop_family(mut self, name: &str) -> Self {
        self.0.drop.push(name.to_owned());
        self
    }

    /// Sets the durability of writes that choose none.
    pub fn durability(self, durability: Durability) -> Self {
        Self(AlterTable { durability: durability.to_proto().into(), ..self.0 })
    }
}

impl Client {
    /// Makes a table with at least one family.
    pub async fn create_table(
        &self,
        name: &str,
        families: impl IntoIterator<Item: Into<Family>>,
    ) -> Result<Table> {
        self.create_table_with(name, families, TableOptions::new()).await
    }

    /// Like [`create_table`](Self::create_table), with the settings in `options`.
    pub async fn create_table_with(
        &self,
        name: &str,
        families: impl IntoIterator<Item: Into<Family>>,
        options: TableOptions,
    ) -> Result<Table> {
        let families: Vec<_> = families.into_iter().map(|family| family.into().0).collect();
        self.check_schema(&families, &[])?;
        self.change(CreateTable { name: name.to_owned(), families, ..options.0 }).await?;
        Ok(self.table(name))
    }

    /// Refuses the parts of a schema that an older master would drop without a word.
    #[doc(hidden)]
    pub fn check_schema<'a>(
        &self,
        families: impl IntoIterator<Item = &'a table::Family>,
        attributes: &[table::Attribute],
    ) -> Result<()> {
        let feature = table::second_version_feature(families, attributes);
        feature.map_or(Ok(()), |feature| self.require_version(SECOND, feature))
    }

    /// Deletes a table and all its rows. Its snapshots stay, and it leaves an
    /// [undo snapshot](crate::Snapshot::expires).
    pub async fn drop_table(&self, name: &str) -> Result<()> {
        self.change(DropTable { name: name.to_owned(), only_disabled: false, undo: self.undo() })
            .await
            .map(drop)
    }

    /// Every table, by name.
    pub async fn list_tables(&self) -> Result<Vec<Schema>> {
        let mut tables: Vec<Schema> = Vec::new();
        loop {
            let after = tables.last().map(Schema::name).unwrap_or_default().to_owned();
            let page = self.ask(ListTables { after }).await?;
            tables.extend(page.tables.into_iter().map(Schema));
            if !page.more {
                return Ok(tables);
            }
        }
    }

    /// Makes a namespace, whose tables are named `NAMESPACE:TABLE`.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        self.change(CreateNamespace { name: name.to_owned(), attributes: Vec::new() })
            .await
            .map(drop)
    }

    /// Deletes a namespace that has no tables.
    pub async fn drop_namespace(&self, name: &str) -> Result<()> {
        self.change(DropNamespace { name: name.to_owned() }).await.map(drop)
    }

    /// Every namespace, by name; `default` is always one.
    pub async fn list_namespaces(&self) -> Result<Vec<String>> {
        Ok(self.ask(ListNamespaces {}).await?.names)
    }
}

impl Table {
    /// The table's families and settings.
    pub async fn schema(&self) -> Result<Schema> {
        self.client.ask(DescribeTable { name: self.name().to_owned() }).await.map(Schema)
    }

    /// Changes the schema while the table serves. Once it returns, no region uses the old schema.
    pub async fn alter(&self, alteration: Alteration) -> Result<Schema> {
        self.client.check_schema(alteration.0.add.iter().chain(&alteration.0.change), &[])?;
        self.client
            .change(AlterTable {
                name: self.name().to_owned(),
                undo: self.client.undo(),
                ..alteration.0
            })
            .await
            .map(Schema)
    }

    /// Stops serving the table and keeps its rows. Reads and writes then fail with
    /// [`TableDisabled`](crate::ErrorKind::TableDisabled).
    pub async fn disable(&self) -> Result<()> {
        self.set_enabled(false).await
    }

    /// Serves the table again, if it was disabled.
    pub async fn enable(&self) -> Result<()> {
        self.set_enabled(true).await
    }

    /// Deletes every row, and leaves one region.
    pub async fn truncate(&self) -> Result<()> {
        self.empty(false).await
    }

    /// Deletes every row, and leaves the regions' bounds as they are.
    pub async fn truncate_keeping_regions(&self) -> Result<()> {
        self.empty(true).await
    }

    async fn set_enabled(&self, enabled: bool) -> Result<()> {
        let name = self.name().to_owned();
        self.client.change(SetEnabled { name, enabled, must_change: false }).await.map(drop)
    }

    async fn empty(&self, keep_regions: bool) -> Result<()> {
        let name = self.name().to_owned();
        self.client
            .change(TruncateTable {
                name,
                keep_regions,
                from_disabled: false,
                undo: self.client.undo(),
            })
            .await
            .map(drop)
    }
}

//! Making, dropping and maintaining tables.

use basalt_proto::master::{
    AlterTable, CreateTable, DescribeTable, DropTable, ListTables, LocateRegions,
};
use basalt_proto::regionserver::{Compact, Flush, RegionServer, Split};
use basalt_proto::rpc::{Method, RETRY_WINDOW};
use basalt_proto::table::check_row_key;
use basalt_proto::{Result, bail};
use bytes::Bytes;

use super::{Family, Schema, Table, owned, schema};
use crate::Client;
use crate::calls::Retry;

/// A range of a table's rows, and the server that has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    start: Bytes,
    end: Bytes,
    server: String,
}

impl Region {
    /// Its first row; empty for the table's first region.
    pub fn start(&self) -> &[u8] {
        &self.start
    }

    /// The first row after it; empty for the table's last region.
    pub fn end(&self) -> &[u8] {
        &self.end
    }

    /// Its server as `HOST:PORT`, unless it is between servers.
    pub fn server(&self) -> Option<&str> {
        Some(self.server.as_str()).filter(|server| !server.is_empty())
    }
}

impl Client {
    /// Makes a table with at least one family.
    pub async fn create_table(
        &self,
        name: &str,
        families: impl IntoIterator<Item: Into<Family>>,
    ) -> Result<Table> {
        self.change(CreateTable { name: name.to_owned(), families: schema::to_proto(families) })
            .await?;
        Ok(self.table(name))
    }

    /// Deletes a table and all its rows.
    pub async fn drop_table(&self, name: &str) -> Result<()> {
        self.change(DropTable { name: name.to_owned() }).await.map(drop)
    }

    /// Every table, by name.
    pub async fn list_tables(&self) -> Result<Vec<Schema>> {
        let mut tables: Vec<Schema> = Vec::new();
        loop {
            let after = tables.last().map(Schema::name).unwrap_or_default().to_owned();
            let page = self.ask(ListTables { after }).await?;
            tables.extend(page.tables.into_iter().map(Schema::new));
            if !page.more {
                return Ok(tables);
            }
        }
    }
}

impl Table {
    /// The table's families.
    pub async fn schema(&self) -> Result<Schema> {
        self.client.ask(DescribeTable { name: self.name().to_owned() }).await.map(Schema::new)
    }

    /// Adds families while the table serves.
    pub async fn add_families(
        &self,
        families: impl IntoIterator<Item: Into<Family>>,
    ) -> Result<Schema> {
        let alter = AlterTable { name: self.name().to_owned(), add: schema::to_proto(families) };
        self.client.change(alter).await.map(Schema::new)
    }

    /// The table's regions, in row order.
    pub async fn regions(&self) -> Result<Vec<Region>> {
        let mut regions: Vec<Region> = Vec::new();
        loop {
            let row = regions.last().map(|last| last.end.clone()).unwrap_or_default();
            let page =
                self.client.ask(LocateRegions { table: self.name().to_owned(), row }).await?;
            regions.extend(page.regions.into_iter().map(|location| {
                let range = location.range.unwrap_or_default();
                Region { start: range.start, end: range.end, server: location.server }
            }));
            if regions.last().is_none_or(|last| last.end.is_empty()) {
                return Ok(regions);
            }
        }
    }

    /// Writes what is in memory to store files. Durability does not depend on it.
    pub async fn flush(&self) -> Result<()> {
        self.in_each_region(Flush {}).await
    }

    /// Rewrites each region's store files as one for each family, dropping what has been deleted.
    /// Each region may take five minutes, whatever the client's timeout.
    pub async fn compact(&self) -> Result<()> {
        self.in_each_region(Compact {}).await
    }

    /// Makes `row` the first row of a region, if it is not already.
    pub async fn split_at(&self, row: impl AsRef<[u8]>) -> Result<()> {
        let row = owned(row);
        check_row_key(&row)?;
        self.call(Retry::new(&self.client), &row, Split { row: row.clone() }).await.map(drop)
    }

    /// Splits each region that has rows enough near its middle. Fails if none has.
    pub async fn split(&self) -> Result<()> {
        let before = self.regions().await?;
        for region in &before {
            self.call(Retry::new(&self.client), &region.start, Split::default()).await?;
        }
        if self.regions().await?.len() == before.len() {
            bail!(
                InvalidArgument,
                "table {} is too small to have a middle; name a row",
                self.name()
            );
        }
        Ok(())
    }

    async fn in_each_region<M: Method<Protocol = RegionServer> + Clone>(
        &self,
        method: M,
    ) -> Result<()> {
        let mut row = Bytes::new();
        loop {
            let retry = Retry::patient(&self.client, RETRY_WINDOW);
            let (route, _) = self.call(retry, &row, method.clone()).await?;
            row = route.range.end.clone();
            if row.is_empty() {
                return Ok(());
            }
        }
    }
}

//! Tables: sorted rows of versioned cells.

mod admin;
mod batch;
mod locate;
mod mutation;
mod row;
mod scan;
mod schema;

use std::fmt;
use std::sync::Arc;

pub use admin::Region;
use basalt_proto::regionserver::Get;
use basalt_proto::table::check_row_key;
use basalt_proto::{Result, error};
pub use batch::{Applied, BatchError};
use bytes::Bytes;
use locate::RegionMap;
pub(crate) use locate::RegionMaps;
pub use mutation::Mutation;
pub use row::{Cell, Row};
pub use scan::{Rows, Scan, Select};
pub use schema::{Family, Schema};

use crate::Client;
use crate::calls::Retry;

/// A handle on the table of some name. Clones are cheap.
///
/// Operations on one row are linearizable, and a change that returns `Ok` is on disk.
#[derive(Clone)]
pub struct Table {
    client: Client,
    regions: Arc<RegionMap>,
}

impl Client {
    /// The table called `name`. Whether it exists shows on first use.
    pub fn table(&self, name: &str) -> Table {
        Table { client: self.clone(), regions: self.shared.regions.of(name) }
    }
}

impl Table {
    /// The table's name.
    pub fn name(&self) -> &str {
        self.regions.table()
    }

    /// The newest version of each column of a row, or `None` if the row has no cells.
    pub async fn get(&self, row: impl AsRef<[u8]>) -> Result<Option<Row>> {
        self.get_with(row, Select::all()).await
    }

    /// The selected cells of a row, or `None` if there are none.
    pub async fn get_with(&self, row: impl AsRef<[u8]>, select: Select) -> Result<Option<Row>> {
        let row = owned(row);
        check_row_key(&row)?;
        let get = Get { row: row.clone(), selection: Some(select.into_proto()?) };
        let (_, found) = self.call(Retry::new(&self.client), &row, get).await?;
        Ok((!found.cells.is_empty()).then(|| Row::new(found)))
    }

    /// Writes one cell.
    pub async fn put(
        &self,
        row: impl AsRef<[u8]>,
        family: &str,
        qualifier: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<()> {
        self.mutate(Mutation::new(row).put(family, qualifier, value)).await.map(drop)
    }

    /// Deletes a whole row. A row that is not there is no error.
    pub async fn delete(&self, row: impl AsRef<[u8]>) -> Result<()> {
        self.mutate(Mutation::new(row).delete_row()).await.map(drop)
    }

    /// Adds to a counter and returns its new value. See [`Mutation::increment`].
    pub async fn increment(
        &self,
        row: impl AsRef<[u8]>,
        family: &str,
        qualifier: impl AsRef<[u8]>,
        amount: i64,
    ) -> Result<i64> {
        let applied = self.mutate(Mutation::new(row).increment(family, qualifier, amount)).await?;
        let counter = applied.counters().first().copied();
        counter.ok_or_else(|| error!(Internal, "an increment was answered without its counter"))
    }

    /// Applies all of a mutation's changes to its row, or none.
    pub async fn mutate(&self, mutation: Mutation) -> Result<Applied> {
        Ok(self.batch([mutation]).await?.pop().unwrap_or_default())
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({})", self.name())
    }
}

fn owned(bytes: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(bytes.as_ref())
}

//! HBase's two gateways, and what they share. `docs/hbase-gateways.md` describes them.

mod column;
mod rest;
mod scanners;
mod thrift;

use basalt_client::internal::Wire;
use basalt_client::{Client, Scan, Select, Table};
use basalt_proto::Result;
use basalt_proto::hbase::RegionName;
use basalt_proto::master::Location;
use basalt_proto::table::{KeyRange, Mutation, Row, Selection};
use bytes::Bytes;

pub use self::rest::serve_rest;
pub use self::thrift::serve_thrift;

/// Of one request.
const REQUEST_BYTES: usize = 64 << 20;
/// Of all the requests that a gateway is reading or answering.
const ALL_REQUESTS_BYTES: usize = 256 << 20;
/// Of the rows of one get, which unlike a scan's cannot be left for the next call.
const GOT_BYTES: usize = 256 << 20;

fn select(selection: Selection) -> Select {
    Select::from_wire(selection)
}

fn scan(KeyRange { start, end }: KeyRange, reversed: bool, selection: Selection) -> Scan {
    let scan = Scan::all().start(start).stop(end).select(select(selection));
    if reversed { scan.reversed() } else { scan }
}

/// About what a row takes in memory, and in a reply.
fn weight(row: &Row) -> usize {
    let cells =
        row.cells.iter().map(|cell| size_of_val(cell) + cell.qualifier.len() + cell.value.len());
    row.key.len() + cells.sum::<usize>()
}

/// Adds those of the rows that exist to `found`.
async fn get_rows(
    table: &Table,
    keys: &[Bytes],
    selection: &Selection,
    found: &mut Vec<Row>,
) -> Result<()> {
    let room = GOT_BYTES.saturating_sub(found.iter().map(weight).sum());
    let rows = table.get_many_within(keys, select(selection.clone()), room).await?;
    found.extend(rows.into_iter().flatten().map(Wire::into_wire));
    Ok(())
}

async fn apply(table: &Table, mutations: Vec<Mutation>) -> Result<()> {
    table.batch(mutations.into_iter().map(Wire::from_wire)).await?;
    Ok(())
}

/// Says whether its condition held.
async fn apply_if(table: &Table, mutation: Mutation) -> Result<bool> {
    Ok(!table.mutate(Wire::from_wire(mutation)).await?.is_skipped())
}

/// Gives the cells that it wrote.
async fn apply_for_cells(table: &Table, mutation: Mutation) -> Result<Row> {
    table.mutate_for_cells(Wire::from_wire(mutation)).await.map(Wire::into_wire)
}

/// Each with its name and the row that it ends before.
async fn regions(client: &Client, table: &str) -> Result<Vec<(RegionName, Bytes, Location)>> {
    let named = |location: Location| {
        let KeyRange { start, end } = location.range.clone().unwrap_or_default();
        (RegionName::new(client.cluster(), table, start, location.region), end, location)
    };
    Ok(client.table(table).locations().await?.regions.into_iter().map(named).collect())
}

//! What the REST and Thrift gateways both do with tables.

use crate::region::RegionName;
use basalt_budget::{Portion, Reservation, SMALL_BYTES};
use basalt_client::internal::Wire;
use basalt_client::{Client, Select, Table};
use basalt_proto::master::Location;
use basalt_proto::table::{
    ChangeKind, KeyRange, Mutation, PackedRow, Row, Selection, check_batch_length,
};
use basalt_proto::{Error, Result};
use bytes::Bytes;

/// The size limit of one request.
pub const REQUEST_BYTES: usize = 64 << 20;
/// The limit on the total size of the requests that a gateway is reading or answering.
pub const ALL_REQUESTS_BYTES: usize = 256 << 20;
/// The size limit of one get's rows, which unlike a scan's cannot be left for the next call.
pub const GOT_BYTES: usize = 256 << 20;

/// About what a piece of a row takes in memory beside its key and cells.
pub const PIECE_BYTES: usize = 128;

/// A row, or some cells of one, in the pieces in which it was read. None is empty.
pub type Pieces = Vec<PackedRow>;

pub fn weight(piece: &PackedRow) -> usize {
    PIECE_BYTES + piece.key.len() + piece.cells.len()
}

/// Adds those of the rows that exist to `found`. The current reservation counts them.
pub async fn get_rows(
    table: &Table,
    keys: &[Bytes],
    selection: &Selection,
    found: &mut Vec<Pieces>,
) -> Result<()> {
    let room = GOT_BYTES.saturating_sub(found.iter().flatten().map(weight).sum());
    let rows = table.get_many_within(keys, Select::from_wire(selection.clone()), room).await?;
    found.extend(rows.into_iter().flatten().map(|row| vec![row.into_packed()]));
    Ok(())
}

/// Gets rows that each have their own selection. One that does not exist has no pieces. Neighbours
/// with the same selection are read together. The current reservation counts the rows.
pub async fn get_each<T: Sync, E: From<Error>>(
    table: &Table,
    asked: &[T],
    translate: impl Fn(&T) -> Result<(Bytes, Selection), E>,
) -> Result<Vec<Pieces>, E> {
    check_batch_length(asked.len())?;
    let (mut found, mut room) = (Vec::new(), GOT_BYTES);
    while let Some(first) = asked.get(found.len()) {
        let (key, selection) = translate(first)?;
        let mut keys = vec![key];
        for next in &asked[found.len() + 1..] {
            match translate(next)? {
                (key, alike) if alike == selection => keys.push(key),
                _ => break,
            }
        }
        for row in table.get_many_within(keys, Select::from_wire(selection), room).await? {
            let pieces = Pieces::from_iter(row.map(|row| row.into_packed()));
            room = room.saturating_sub(pieces.iter().map(weight).sum());
            found.push(pieces);
        }
    }
    Ok(found)
}

pub async fn apply(table: &Table, mutations: Vec<Mutation>) -> Result<()> {
    table.batch(mutations.into_iter().map(Wire::from_wire)).await?;
    Ok(())
}

/// Applies a conditional mutation, and returns whether its condition held.
pub async fn apply_if(table: &Table, mutation: Mutation) -> Result<bool> {
    Ok(!table.mutate(Wire::from_wire(mutation)).await?.is_skipped())
}

/// Applies a mutation, and returns the cells that it wrote, in the order of a row's.
pub async fn apply_for_cells(table: &Table, mutation: Mutation) -> Result<Row> {
    // The result's size is known too late to refuse it, so an append waits while memory is low.
    if mutation.changes.iter().any(|change| change.kind() == ChangeKind::Append) {
        Reservation::current().grow(2 * SMALL_BYTES).await?;
    }
    let mut row = table.mutate_for_cells(Wire::from_wire(mutation)).await?.into_wire();
    row.cells.sort_by(|a, b| (&a.family, &a.qualifier).cmp(&(&b.family, &b.qualifier)));
    Ok(row)
}

/// Counts the cells of a write until they have been sent back.
pub fn count_written(row: Row) -> (Vec<Pieces>, Portion) {
    let (row, mut portion) = (row.pack(), Reservation::current().portion());
    portion.resize(weight(&row));
    (vec![vec![row]], portion)
}

/// Returns a table's regions, each with its name and its end key.
pub async fn regions(client: &Client, table: &str) -> Result<Vec<(RegionName, Bytes, Location)>> {
    let named = |location: Location| {
        let KeyRange { start, end } = location.range.clone().unwrap_or_default();
        (RegionName::new(client.cluster(), table, start, location.region), end, location)
    };
    Ok(client.table(table).locations().await?.regions.into_iter().map(named).collect())
}

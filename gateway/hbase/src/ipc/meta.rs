//! `hbase:meta`, worked out from the catalog as it is read.
//!
//! A table has a row of its own name, with its state, and then a row for each region, under the
//! region's name.

use std::collections::VecDeque;
use std::ops::{Bound, RangeBounds};

use crate::semantics::{Bounds, Edge};
use basalt_lsm::RowFilter;
use basalt_proto::master::{LocateRegions, Location, Locations};
use basalt_proto::table::{Cell, DEFAULT_NAMESPACE, PackedRow, Row, Selection};
use basalt_proto::{ErrorKind, Result};
use bytes::Bytes;
use prost::Message;

use super::exception::{Exception, Outcome, class};
use super::names::{self, META_TABLE};
use super::scan::{End, ScanBatch};
use super::wire::table_state::State;
use super::{RowsCall, wire};

pub const FAMILIES: [&str; 3] = ["info", "rep_barrier", "table"];
/// The prefix of a protobuf message that is stored as a value.
pub const MAGIC: &[u8] = b"PBUF";
/// Going backwards each region costs a call to the master. A client that looks up a row asks for as
/// many as it will cache, and reads only the first reply.
const BACKWARD_REGIONS: usize = 128;

/// A row's sort key. Rows are ordered by table, start key and id, and not by their bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    table: Bytes,
    region: Option<(Bytes, Bytes)>,
}

impl Key {
    fn of(row: &Bytes) -> Self {
        let is_comma = |&byte: &u8| byte == b',';
        let Some(first) = row.iter().position(is_comma) else {
            return Self { table: row.clone(), region: None };
        };
        let rest = row.slice(first + 1..);
        let region = match rest.iter().rposition(is_comma) {
            Some(last) => (rest.slice(..last), rest.slice(last + 1..)),
            None => (rest, Bytes::new()),
        };
        Self { table: row.slice(..first), region: Some(region) }
    }

    fn bound(edge: &Edge) -> Bound<Self> {
        match edge {
            _ if edge.row.is_empty() => Bound::Unbounded,
            Edge { row, is_included: true } => Bound::Included(Self::of(row)),
            Edge { row, is_included: false } => Bound::Excluded(Self::of(row)),
        }
    }
}

fn key_of(bound: &Bound<Key>) -> Option<&Key> {
    match bound {
        Bound::Included(key) | Bound::Excluded(key) => Some(key),
        Bound::Unbounded => None,
    }
}

pub async fn get(call: &RowsCall<'_>, row: Bytes, selection: Selection) -> Outcome<PackedRow> {
    basalt_proto::table::check_row_key(&row)?;
    let mut scan = MetaScan::new(&Bounds::classic(row.clone(), row, false), selection)?;
    Ok(scan.next(call, 1).await?.rows.pop().unwrap_or_default())
}

pub struct MetaScan {
    range: (Bound<Key>, Bound<Key>),
    reversed: bool,
    selection: Selection,
    row_filter: Option<RowFilter>,
    /// The tables still to be read, next first. This is `None` until they have been listed.
    tables: Option<VecDeque<String>>,
    /// In a reverse scan, the start key of the last region that was read.
    reached: Option<Bytes>,
}

impl MetaScan {
    pub fn new(bounds: &Bounds, selection: Selection) -> Outcome<Self> {
        if let Some(unknown) =
            selection.columns.iter().find(|it| !FAMILIES.contains(&it.family.as_str()))
        {
            return Err(Exception::new(
                class::NO_SUCH_FAMILY,
                format_args!("{META_TABLE} has no family {}", unknown.family),
            ));
        }
        if selection.family_offset != 0 || selection.family_limit.is_some() {
            return Err(Exception::unsupported(format_args!(
                "a limit for each family of {META_TABLE}"
            )));
        }
        let ((low, high), reversed) = (bounds.low_and_high(), bounds.reversed);
        let row_filter =
            selection.filter.as_ref().map(|filter| RowFilter::new(filter, reversed)).transpose()?;
        Ok(Self {
            range: (Key::bound(low), Key::bound(high)),
            reversed,
            selection,
            row_filter,
            tables: None,
            reached: None,
        })
    }

    pub fn weight(&self) -> usize {
        self.selection.encoded_len() + self.tables.iter().flatten().map(String::len).sum::<usize>()
    }

    pub async fn next(&mut self, call: &RowsCall<'_>, wanted: usize) -> Outcome<ScanBatch> {
        let mut tables = match self.tables.take() {
            Some(tables) => tables,
            None => self.list_tables(call).await?,
        };
        let (mut rows, enough) =
            (Vec::new(), if self.reversed { wanted.min(BACKWARD_REGIONS) } else { 1 });
        while rows.len() < enough
            && let Some(table) = tables.front()
        {
            let read = match self.reversed {
                true => self.step_back(call, table).await,
                false => self.read_table(call, table).await,
            };
            let read = match read {
                Err(denied)
                    if denied.kind() == ErrorKind::PermissionDenied && !self.seeks_in(table) =>
                {
                    self.reached = None;
                    let schema = call.client()?.table(table).schema().await;
                    schema.map(|schema| vec![state_row(table, !schema.is_enabled())])
                }
                read => read,
            };
            match read {
                Ok(read) => {
                    for row in read {
                        rows.extend(self.select(row)?);
                    }
                }
                Err(cause) if cause.kind() == ErrorKind::TableNotFound => self.reached = None,
                Err(cause) => return Err(cause.into()),
            }
            if self.reached.is_none() {
                tables.pop_front();
            }
        }
        let end = tables.is_empty().then_some(End::OfRegion);
        self.tables = Some(tables);
        Ok(ScanBatch { rows, end, ..ScanBatch::default() })
    }

    async fn list_tables(&self, call: &RowsCall<'_>) -> Result<VecDeque<String>> {
        let [low, high] =
            [&self.range.0, &self.range.1].map(|bound| key_of(bound).map(|key| &key.table));
        let mut names = match low.filter(|_| low == high) {
            // The catalog would take the name for that of the bare table.
            Some(only) if only.starts_with(format!("{DEFAULT_NAMESPACE}:").as_bytes()) => {
                Vec::new()
            }
            Some(only) => str::from_utf8(only).iter().map(ToString::to_string).collect(),
            None => call
                .client()?
                .list_tables()
                .await?
                .iter()
                .map(|schema| schema.name().to_owned())
                .collect(),
        };
        names.retain(|name| {
            low.is_none_or(|low| low <= name) && high.is_none_or(|high| name <= high)
        });
        if self.reversed {
            names.reverse();
        }
        Ok(names.into())
    }

    /// Whether the scan starts among the regions of `table`, as a lookup does. That must fail for a
    /// user without permission, who would otherwise be told that there is no such table.
    fn seeks_in(&self, table: &str) -> bool {
        let start = key_of(if self.reversed { &self.range.1 } else { &self.range.0 });
        start.is_some_and(|key| key.table == table && key.region.is_some())
    }

    /// The start key that a bound names within `table`. That of the table's own row is empty.
    fn start_in(bound: &Bound<Key>, table: &str) -> Option<Bytes> {
        let key = key_of(bound).filter(|key| key.table == table)?;
        Some(key.region.clone().unwrap_or_default().0)
    }

    /// Reads a table's regions at once, so that a concurrent split or merge leaves no gap or
    /// overlap.
    async fn read_table(&self, call: &RowsCall<'_>, table: &str) -> Result<Vec<Row>> {
        let low = Self::start_in(&self.range.0, table).unwrap_or_default();
        let found = match Self::start_in(&self.range.1, table) {
            Some(high) if high == low => locate(call, table, high, false).await?,
            _ => call.client()?.table(table).locations().await?,
        };
        let regions =
            found.regions.iter().map(|region| region_row(call, table, region, found.disabled));
        Ok(std::iter::once(state_row(table, found.disabled)).chain(regions).collect())
    }

    async fn step_back(&mut self, call: &RowsCall<'_>, table: &str) -> Result<Vec<Row>> {
        let found = match (self.reached.take(), Self::start_in(&self.range.1, table)) {
            (None, Some(row)) => locate(call, table, row, false).await?,
            (reached, _) => locate(call, table, reached.unwrap_or_default(), true).await?,
        };
        let mut rows = Vec::new();
        for region in &found.regions {
            rows.push(region_row(call, table, region, found.disabled));
            let (start, low) = (
                region.range.clone().unwrap_or_default().start,
                Self::start_in(&self.range.0, table),
            );
            rows.extend(start.is_empty().then(|| state_row(table, found.disabled)));
            self.reached = Some(start).filter(|start| *start > low.unwrap_or_default());
        }
        Ok(rows)
    }

    fn select(&mut self, mut row: Row) -> Result<Option<PackedRow>> {
        let Selection { columns, time_range, family_time_ranges, .. } = &self.selection;
        row.cells.retain(|cell| {
            let mut named = columns.iter().filter(|columns| columns.family == cell.family);
            let own_range = family_time_ranges.iter().find(|(family, _)| **family == cell.family);
            let range = own_range.map(|(_, range)| range).or(time_range.as_ref());
            (columns.is_empty()
                || named
                    .any(|it| it.qualifiers.is_empty() || it.qualifiers.contains(&cell.qualifier)))
                && range.is_none_or(|range| range.contains(cell.timestamp))
        });
        if !self.range.contains(&Key::of(&row.key)) {
            return Ok(None);
        }
        let row = match &mut self.row_filter {
            Some(row_filter) => row_filter.sift(row)?,
            None => row.pack(),
        };
        Ok(Some(row).filter(|row| !row.is_empty()))
    }
}

async fn locate(call: &RowsCall<'_>, table: &str, row: Bytes, before: bool) -> Result<Locations> {
    call.client()?
        .ask(LocateRegions {
            table: table.to_owned(),
            row,
            before,
            even_disabled: true,
            alone: true,
        })
        .await
}

fn row(key: Bytes, family: &'static str, columns: Vec<(&'static str, Vec<u8>)>) -> Row {
    let cell = |(qualifier, value): (&'static str, Vec<u8>)| Cell {
        family: family.into(),
        qualifier: qualifier.into(),
        // Java's asynchronous client asks only for cells older than its own clock.
        timestamp: 0,
        value: value.into(),
        ..Cell::default()
    };
    Row { key, cells: columns.into_iter().map(cell).collect() }
}

impl wire::TableState {
    pub fn new(disabled: bool) -> Self {
        Self { state: if disabled { State::Disabled } else { State::Enabled }.into() }
    }
}

fn state_row(table: &str, disabled: bool) -> Row {
    let state = wire::TableState::new(disabled);
    row(table.to_owned().into(), "table", vec![("state", state.encode_to_vec())])
}

fn region_row(call: &RowsCall, table: &str, region: &Location, disabled: bool) -> Row {
    let name = names::region_name(call.cluster(), table, region.region, &region.range);
    let info = names::region_info(&name, &region.range);
    let mut columns = vec![("regioninfo", [MAGIC, &info.encode_to_vec()].concat())];
    let (server, state) = match region.hbase_address.as_str() {
        // Clients learn that a table is disabled only once a server has turned them away.
        _ if disabled => (Some(call.server.me.clone()), "CLOSED"),
        "" => (None, "OPENING"),
        address => (Some(names::server_name(address, region.incarnation)), "OPEN"),
    };
    if let Some(server) = server {
        let (host, port, start_code) = (&server.host_name, server.port(), server.start_code());
        columns.extend([
            ("seqnumDuringOpen", region.epoch.to_be_bytes().into()),
            ("server", format!("{host}:{port}").into()),
            ("serverstartcode", start_code.to_be_bytes().into()),
            ("sn", format!("{host},{port},{start_code}").into()),
        ]);
    }
    columns.push(("state", state.into()));
    row(name.full(), "info", columns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_sort_by_table_then_start_key_then_id() {
        let rows = [
            "t", "t,,1", "t,\0,1", "t, ,1", "t,,,1", "t,a,1", "t,a,99", "t,a\0,1", "t,a+,1",
            "t,a,,1", "t,b,1", "t ,,", "t-2,,1",
        ];
        assert!(rows.map(|row| Key::of(&row.into())).is_sorted_by(|a, b| a < b));
    }
}

//! Gets and scans: `TGet` and `TScan`.

use basalt_budget::Reservation;
use basalt_client::Table;
use basalt_proto::filter::{self, Filter, KeyOnly, Kind};
use basalt_proto::table::{Columns, Selection, TimeRange};
use basalt_proto::{Error, Result, bail};
use bytes::Bytes;

use super::check_no_visibility;
use crate::column::{Column, by_family, versions};
use crate::cursor::Cursor;
use crate::scanners::{Scanner, most};
use crate::semantics::{Bounds, LATEST};
use crate::tables::get_each;
use crate::thrift::reads::take_rows;
use crate::thrift::rows::{Rows, Shape};
use crate::thrift::ttl_among;
use crate::thrift::value::{Fields, Value};

/// The numbers of the fields that gets and scans have in common.
struct Numbers {
    columns: i16,
    time_range: i16,
    versions: i16,
    filter_string: i16,
    filter_bytes: i16,
    attributes: i16,
    authorizations: i16,
    replica: i16,
}

const GET: Numbers = Numbers {
    columns: 2,
    time_range: 4,
    versions: 5,
    filter_string: 6,
    filter_bytes: 15,
    attributes: 7,
    authorizations: 8,
    replica: 10,
};
const SCAN: Numbers = Numbers {
    columns: 3,
    time_range: 6,
    versions: 5,
    filter_string: 7,
    filter_bytes: 18,
    attributes: 9,
    authorizations: 10,
    replica: 17,
};
/// The flag of a get that asks for no cells.
const EXISTENCE_ONLY: i16 = 14;

fn selection(asked: &Fields, ids: &Numbers) -> Result<Selection> {
    ttl_among(asked.or_default(ids.attributes)?)?;
    check_no_visibility(asked, ids.authorizations)?;
    if asked.or_default::<i32>(ids.replica)? > 0 {
        bail!(Unsupported, "Basalt does not support region replicas");
    }
    Ok(Selection {
        columns: columns(asked.or_default(ids.columns)?)?,
        versions: versions(asked.optional::<i32>(ids.versions)?.unwrap_or(1).into())?,
        time_range: asked.optional(ids.time_range)?.map(time_range).transpose()?,
        filter: filter(asked, ids)?,
        ..Selection::default()
    })
}

fn columns(asked: Vec<&Fields>) -> Result<Vec<Columns>> {
    by_family(asked.iter().map(|it| Ok(Column { family: it.get(1)?, qualifier: it.optional(2)? })))
}

fn time_range(asked: &Fields) -> Result<TimeRange> {
    Ok(TimeRange { start: asked.get(1)?, end: Some(asked.get(2)?).filter(|&end| end != LATEST) })
}

/// As in HBase, a filter in protobuf replaces one in the filter language.
fn filter(asked: &Fields, ids: &Numbers) -> Result<Option<Filter>> {
    match asked.optional(ids.filter_bytes)? {
        Some(message) => crate::ipc::decode_filter(message).map(Some),
        None => {
            asked.optional::<Bytes>(ids.filter_string)?.map(|it| filter::parse(&it)).transpose()
        }
    }
}

fn translate_get(asked: &Fields) -> Result<(Bytes, Selection)> {
    let mut selection = Selection {
        family_limit: asked.optional::<i32>(12)?.and_then(|limit| limit.try_into().ok()),
        family_offset: asked.or_default::<i32>(13)?.max(0) as u32,
        ..selection(asked, &GET)?
    };
    if let Some(start) = asked.optional::<i64>(3)? {
        selection.time_range = Some(TimeRange { start, end: start.checked_add(1) });
    }
    Ok((asked.get(1)?, selection))
}

pub async fn get(table: Table, asked: &Fields) -> Result<Rows> {
    Ok(Rows { shape: Shape::Result, ..get_many(table, vec![asked]).await? })
}

pub async fn get_many(table: Table, gets: Vec<&Fields>) -> Result<Rows> {
    let mut rows = get_each(&table, &gets, |asked| translate_get(asked)).await?;
    for (row, asked) in rows.iter_mut().zip(gets) {
        if asked.or_default(EXISTENCE_ONLY)? {
            row.clear();
        }
    }
    Ok(Rows::new(rows, Shape::Results, Reservation::current().portion()))
}

pub async fn exist(table: Table, gets: Vec<&Fields>) -> Result<Vec<Value>> {
    let without_values = |asked: &&Fields| {
        let (row, mut selection) = translate_get(asked)?;
        selection.filter.get_or_insert_with(|| Kind::KeyOnly(KeyOnly::default()).into());
        Ok::<_, Error>((row, selection))
    };
    let rows = get_each(&table, &gets, without_values).await?;
    Ok(rows.iter().map(|row| Value::from(!row.is_empty())).collect())
}

pub fn scanner(table: Table, asked: &Fields) -> Result<Scanner<Shape>> {
    let bounds = Bounds::classic(asked.or_default(1)?, asked.or_default(2)?, asked.or_default(11)?);
    let of_family = |(family, range)| Ok((family, time_range(range)?));
    let ranges: Vec<(String, &Fields)> = asked.or_default(13)?;
    let selection = Selection {
        family_time_ranges: ranges.into_iter().map(of_family).collect::<Result<_>>()?,
        ..selection(asked, &SCAN)?
    };
    selection.check()?;
    let [batch, limit] =
        [8, 15].map(|id| asked.optional::<i32>(id).map(|it| most(it.map(Into::into))));
    let cursor =
        Cursor::new(table, bounds.range(), bounds.reversed, selection, &Reservation::current());
    Ok(Scanner { cursor: cursor.limit(limit? as u64), batch: batch?, options: Shape::Results })
}

/// The caller has no scanner with which to go on, so a reply that is too large is refused whole.
pub async fn scan(table: Table, asked: &Fields, count: i32) -> Result<Rows> {
    let mut scanner = scanner(table, asked)?;
    let rows = take_rows(&mut scanner, count).await?;
    if rows.rows.len() < count.max(0) as usize && scanner.cursor.next(1).await?.is_some() {
        bail!(InvalidArgument, "the rows are over the limit of size for one reply: open a scanner");
    }
    Ok(rows)
}

//! Gets and scanners. A timestamp argument is an exclusive upper bound.

use crate::semantics::Bounds;
use basalt_budget::Reservation;
use basalt_client::Table;
use basalt_proto::table::{KeyRange, Selection};
use basalt_proto::{Result, filter};
use bytes::Bytes;

use super::rows::{Rows, Shape};
use super::value::Fields;
use super::{Arguments, Failure, Gateway, Outcome};
use crate::column::{selection, versions};
use crate::cursor::Cursor;
use crate::scanners::{Scanner, most};
use crate::tables::{GOT_BYTES, get_rows, weight};

impl Gateway {
    pub fn table(&self, call: &mut Arguments) -> Result<Table> {
        Ok(self.client.table(&call.next::<String>()?))
    }

    pub async fn get_versions(&self, call: &mut Arguments<'_>, has_count: bool) -> Outcome<Rows> {
        let (table, row, column) = (self.table(call)?, call.next()?, call.next()?);
        let mut selection = selection(&[column], None, call.timestamp()?)?;
        if has_count {
            selection.versions = versions(call.next::<i32>()?.into())?;
        }
        call.attributes()?;
        let mut found = Vec::new();
        get_rows(&table, &[row], &selection, &mut found).await?;
        Ok(Rows::new(found, Shape::Cells, Reservation::current().portion()))
    }

    pub async fn get_rows(
        &self,
        call: &mut Arguments<'_>,
        is_many: bool,
        has_columns: bool,
    ) -> Outcome<Rows> {
        let table = self.table(call)?;
        let keys: Vec<Bytes> = if is_many { call.next()? } else { vec![call.next()?] };
        let columns: Vec<Bytes> = if has_columns { call.next_or_default()? } else { Vec::new() };
        let selection = selection(&columns, None, call.timestamp()?)?;
        call.attributes()?;
        let mut found = Vec::new();
        get_rows(&table, &keys, &selection, &mut found).await?;
        Ok(Rows::new(found, Shape::Maps, Reservation::current().portion()))
    }

    pub fn open_between(&self, call: &mut Arguments, has_stop: bool) -> Outcome {
        let (table, start) = (self.table(call)?, call.next_or_default()?);
        let stop = if has_stop { call.next_or_default()? } else { Bytes::new() };
        self.open_range(table, Bounds::classic(start, stop, false).range(), call)
    }

    pub fn open_at_prefix(&self, call: &mut Arguments) -> Outcome {
        self.open_range(self.table(call)?, KeyRange::of_prefix(&call.next()?), call)
    }

    fn open_range(&self, table: Table, range: KeyRange, call: &mut Arguments) -> Outcome {
        let selection = selection(&call.next_or_default::<Vec<_>>()?, None, call.timestamp()?)?;
        call.attributes()?;
        let cursor = Cursor::new(table, range, false, selection, &Reservation::current());
        self.open(Scanner { cursor, batch: usize::MAX, options: Shape::Maps })
    }

    pub fn open(&self, scanner: Scanner<Shape>) -> Outcome {
        Ok(Some(self.scanners.open(self.client.user(), scanner)?.into()))
    }

    pub fn open_scan(&self, call: &mut Arguments) -> Outcome {
        let (table, asked): (_, &Fields) = (self.table(call)?, call.next()?);
        call.attributes()?;
        let bounds =
            Bounds::classic(asked.or_default(1)?, asked.or_default(2)?, asked.or_default(9)?);
        let selection = Selection {
            filter: asked.optional::<Bytes>(6)?.map(|text| filter::parse(&text)).transpose()?,
            ..selection(&asked.or_default::<Vec<_>>(4)?, None, asked.optional(3)?)?
        };
        let batch = most(asked.optional::<i32>(7)?.map(Into::into));
        let shape = if asked.or_default(8)? { Shape::Lists } else { Shape::Maps };
        let reservation = &Reservation::current();
        let cursor = Cursor::new(table, bounds.range(), bounds.reversed, selection, reservation);
        self.open(Scanner { cursor, batch, options: shape })
    }

    /// A scanner answers only in the interface that opened it.
    pub async fn next_rows(&self, id: i32, count: i32, is_second: bool) -> Outcome<Rows> {
        let scanner = self.scanners.get(self.client.user(), id).ok_or_else(|| unknown(id))?;
        let scanner = &mut *scanner.lock().await;
        if (scanner.options == Shape::Results) != is_second {
            return Err(unknown(id));
        }
        Ok(take_rows(scanner, count).await?)
    }

    pub fn close(&self, id: i32) -> Outcome {
        self.scanners.close(self.client.user(), id).map(|()| None).ok_or_else(|| unknown(id))
    }
}

/// Some clients take a short list for the end, so only a very large reply is cut short.
pub async fn take_rows(scanner: &mut Scanner<Shape>, count: i32) -> Result<Rows> {
    let Scanner { cursor, batch, options: shape } = scanner;
    cursor.begin_call()?;
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while rows.len() < count.max(0) as usize
        && bytes < GOT_BYTES
        && let Some(row) = cursor.next(*batch).await?
    {
        bytes += rows.push_mut(row).iter().map(weight).sum::<usize>();
    }
    let mut partial: Vec<_> =
        rows.windows(2).map(|pair| pair[0][0].key == pair[1][0].key).collect();
    partial.push(cursor.is_within_row());
    Ok(Rows { rows, partial, shape: *shape, portion: cursor.take_given() })
}

fn unknown(id: i32) -> Failure {
    Failure::Illegal(format!("scanner ID is invalid: {id} is closed, or was idle for too long"))
}

//! Scans: in one request, or through a scanner.

use crate::semantics::Bounds;
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use basalt_budget::{Portion, Reservation};
use basalt_client::Table;
use basalt_proto::table::{KeyRange, Selection};
use base64::Engine;
use bytes::Bytes;

use super::document::BASE64;
use super::media::{FOR_A_CELL, Format, JSON_FIRST};
use super::rows::{self, Layout};
use super::{Call, Failure, Outcome, filter, models};
use crate::column::{selection, versions};
use crate::cursor::Cursor;
use crate::scanners::{Scanner, most};
use crate::tables::weight;

/// A scanner's reply takes no further row once it is this large.
const REPLY_BYTES: usize = 16 << 20;
/// The parameters, or fields, that say whether a scan includes its ends.
const INCLUDES: [&str; 2] = ["includeStartRow", "includeStopRow"];

fn bounds(start: Bytes, stop: Bytes, reversed: bool, includes: [Option<bool>; 2]) -> Bounds {
    let mut bounds = Bounds::classic(start, stop, reversed);
    for (edge, is_included) in [&mut bounds.start, &mut bounds.stop].into_iter().zip(includes) {
        edge.is_included = is_included.unwrap_or(edge.is_included);
    }
    bounds
}

impl Call<'_> {
    /// As in HBase, neither the prefix nor the parameters are ever in Base64.
    pub async fn scan(&self, table: Table, prefix: Bytes) -> Outcome {
        let (query, media) = (&self.query, self.negotiate(JSON_FIRST)?);
        let reversed = query.parsed("reversed")?.unwrap_or(false);
        let start = query.bytes("startrow").or_else(|| (!reversed).then(|| prefix.clone()));
        let [start, end] = [start, query.bytes("endrow")].map(Option::unwrap_or_default);
        let [with_start, with_stop] = INCLUDES.map(|name| query.parsed(name));
        let bounds = bounds(start, end, reversed, [with_start?, with_stop?]);
        let columns: Vec<_> = query.all("column").map(|it| it.slice_ref(it.trim_ascii())).collect();
        let Selection { versions, filter, .. } = query.selection("maxversions")?;
        let selection = Selection {
            versions,
            filter,
            ..selection(&columns, query.parsed("starttime")?, query.parsed("endtime")?)?
        };
        let range = bounds.range().intersect(&KeyRange::of_prefix(&prefix));
        let limit = query.parsed("limit")?.map_or(usize::MAX, |limit: i64| limit.max(0) as usize);
        if limit == 0 {
            table.schema().await?;
        }
        let cursor = Cursor::new(table, range, reversed, selection, &Reservation::current());
        let layout =
            Layout { media, batch: most(query.parsed("batchsize")?), limit, has_frames: true };
        match rows::stream(cursor.limit(limit as u64), layout).await? {
            Some(rows) => Ok(rows),
            None => rows::reply(media, Vec::new(), Portion::default()).await,
        }
    }

    pub async fn open_scanner(&self, table: Table) -> Outcome {
        let asked = self.read_body(&models::SCANNER)?;
        let fields = models::SCANNER.fields.iter().map(|field| field.1);
        asked.allow(&fields.chain(INCLUDES).chain(["limit"]).collect::<Vec<_>>())?;
        if !asked.children("labels").is_empty() {
            return Err(Failure::bad("Basalt does not support visibility labels"));
        }
        let [with_start, with_stop] = INCLUDES.map(|name| asked.get(name));
        let (start, end) = (asked.or_default("startRow")?, asked.or_default("endRow")?);
        let range = bounds(start, end, false, [with_start?, with_stop?]).range();
        // HBase sorts them, so that a column narrows its family wherever it is named.
        let mut columns: Vec<Bytes> = asked.all("column")?;
        columns.sort();
        let filter = asked.or_default::<String>("filter")?;
        let selection = Selection {
            versions: versions(asked.get("maxVersions")?.unwrap_or(i64::MAX))?,
            filter: filter::parse(&filter, &mut self.memory.lock())?,
            ..selection(&columns, asked.get("startTime")?, asked.get("endTime")?)?
        };
        selection.check()?;
        table.schema().await?;
        let cursor = Cursor::new(table, range, false, selection, &self.principal.reserve());
        let cursor = cursor.limit(most(asked.get("limit")?) as u64);
        let scanner = Scanner { cursor, batch: most(asked.get("batch")?), options: () };
        let id = self.scanners.open(self.principal.name(), scanner)?;
        self.created(format_args!("/{id}"))
    }

    /// The parameter `n` limits the rows, and `c` the cells.
    pub async fn next_cells(&self, id: &str) -> Outcome {
        if self.head.method != Method::GET {
            return Err(self.not_allowed());
        }
        let media = self.negotiate(FOR_A_CELL)?;
        let (most_rows, asked_cells) = (most(self.query.parsed("n")?), self.query.parsed("c")?);
        let scanner = id
            .parse()
            .ok()
            .and_then(|id| self.scanners.get(self.principal.name(), id))
            .ok_or_else(unknown)?;
        let Scanner { cursor, batch, .. } = &mut *scanner.lock().await;
        cursor.begin_call()?;
        let mut cells = match asked_cells {
            _ if media.format == Format::Binary => 1,
            Some(1..) => most(asked_cells),
            _ => *batch,
        };
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while rows.len() < most_rows
            && cells > 0
            && bytes < REPLY_BYTES
            && let Some(row) = cursor.next(cells).await?
        {
            cells -= row.iter().map(|piece| piece.count as usize).sum::<usize>();
            bytes += row.iter().map(weight).sum::<usize>();
            rows.push(row);
        }
        let first = rows.first().and_then(|row| row.first());
        let Some((piece, cell)) = first.and_then(|piece| Some((piece, piece.iter().next()?)))
        else {
            return Ok(StatusCode::NO_CONTENT.into_response());
        };
        let portion = cursor.take_given();
        if media.format != Format::Binary {
            return rows::reply(media, rows, portion).await;
        }
        let mut column = Vec::new();
        rows::put_column(&mut column, cell);
        let place = [("x-row", BASE64.encode(&piece.key)), ("x-column", BASE64.encode(column))];
        Ok((place, rows::bare_value(cell)).into_response())
    }

    pub fn close_scanner(&self, id: &str) -> Outcome {
        id.parse()
            .ok()
            .and_then(|id| self.scanners.close(self.principal.name(), id))
            .map(IntoResponse::into_response)
            .ok_or_else(unknown)
    }
}

fn unknown() -> Failure {
    Failure::not_found("the scanner is closed, or was idle for too long")
}

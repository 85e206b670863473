//! Scans: in one request, or through a scanner.

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use basalt_client::Table;
use basalt_proto::hbase::{Bounds, Edge};
use basalt_proto::table::{KeyRange, Selection};
use bytes::Bytes;
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{self, Base64};
use super::{Call, Failure, JSON, Outcome, address, filter};
use crate::hbase::column::selection;
use crate::hbase::scanners::Cursor;
use crate::hbase::{scan, weight};

/// A scanner's reply takes no further row once it is this large.
const REPLY_BYTES: usize = 16 << 20;
const SCAN_PARAMETERS: [&str; 10] = [
    "startrow",
    "endrow",
    "column",
    "starttime",
    "endtime",
    "maxversions",
    "filter",
    "limit",
    "batchsize",
    "reversed",
];

pub struct Scanner {
    cursor: Cursor,
    /// The most cells in one reply.
    batch: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Asked {
    start_row: Base64,
    end_row: Base64,
    include_start_row: Option<bool>,
    include_stop_row: Option<bool>,
    column: Vec<Base64>,
    start_time: Option<i64>,
    end_time: Option<i64>,
    max_versions: Option<u32>,
    filter: Option<String>,
    batch: Option<i64>,
    limit: Option<i64>,
    labels: Vec<String>,
    #[serde(rename = "caching")]
    _caching: IgnoredAny,
    #[serde(rename = "cacheBlocks")]
    _cache_blocks: IgnoredAny,
}

/// Clients write 0 or -1 for no limit.
fn most(asked: Option<i64>) -> usize {
    asked.filter(|&count| count > 0).map_or(usize::MAX, |count| count as usize)
}

impl Call<'_> {
    pub async fn scan(&self, table: Table, prefix: Bytes) -> Outcome {
        let query = &self.query;
        query.allow(&SCAN_PARAMETERS)?;
        let [start, end] =
            ["startrow", "endrow"].map(|name| query.bytes(name).map(Option::unwrap_or_default));
        let bounds = Bounds::classic(start?, end?, query.parsed("reversed")?.unwrap_or(false));
        let columns: Vec<_> = query.all("column").flat_map(address::columns).collect();
        let selection = Selection {
            versions: query.parsed("maxversions")?.unwrap_or(1),
            filter: query.filter()?,
            ..selection(&columns, query.parsed("starttime")?, query.parsed("endtime")?)?
        };
        let scan = scan(
            bounds.range().intersect(&KeyRange::of_prefix(&prefix)),
            bounds.reversed,
            selection,
        );
        let rows = table.scan(scan.limit(query.parsed("limit")?.unwrap_or(u64::MAX)));
        let rows = self.stream(Cursor::new(rows), most(query.parsed("batchsize")?)).await?;
        rows.map_or_else(|| self.reply(json::of_rows(Vec::new())), Ok)
    }

    /// `None` if there is no row. A failure after the first cuts the connection and the JSON short.
    pub async fn stream(&self, mut cursor: Cursor, batch: usize) -> Outcome<Option<Response>> {
        self.accepts_json()?;
        let Some(first) = cursor.next(batch).await? else { return Ok(None) };
        let opening = stream::iter([Ok(format!(r#"{{"Row":[{}"#, json::of_row(first)))]);
        let rest = stream::try_unfold(Some(cursor), move |cursor| async move {
            let Some(mut cursor) = cursor else { return Ok(None) };
            Ok::<_, basalt_proto::Error>(Some(match cursor.next(batch).await? {
                Some(row) => (format!(",{}", json::of_row(row)), Some(cursor)),
                None => ("]}".to_owned(), None),
            }))
        });
        Ok(Some(([(CONTENT_TYPE, JSON)], Body::from_stream(opening.chain(rest))).into_response()))
    }

    pub async fn open_scanner(&self, table: Table) -> Outcome {
        self.query.allow(&[])?;
        let asked: Asked = self.read_body()?;
        if !asked.labels.is_empty() {
            return Err(Failure::bad("Basalt does not support visibility labels"));
        }
        let Bounds { start, stop, reversed } =
            Bounds::classic(asked.start_row.0, asked.end_row.0, false);
        let start = Edge { is_included: asked.include_start_row.unwrap_or(true), ..start };
        let stop = Edge { is_included: asked.include_stop_row.unwrap_or(stop.is_included), ..stop };
        let columns: Vec<_> = asked.column.into_iter().map(|column| column.0).collect();
        let selection = Selection {
            versions: asked.max_versions.unwrap_or(u32::MAX),
            filter: asked.filter.as_deref().map(filter::parse).transpose()?,
            ..selection(&columns, asked.start_time, asked.end_time)?
        };
        selection.check()?;
        table.schema().await?;
        let scan = scan(Bounds { start, stop, reversed }.range(), false, selection)
            .limit(most(asked.limit) as u64);
        let id = self.scanners.open(self.guest.name(), || Scanner {
            cursor: Cursor::new(table.scan(scan)),
            batch: most(asked.batch),
        })?;
        self.created(format_args!("/{id}"))
    }

    /// The parameter `n` limits the rows, and `c` the cells.
    pub async fn next_cells(&self, id: &str) -> Outcome {
        self.query.allow(&["n", "c"])?;
        self.accepts_json()?;
        if self.head.method != Method::GET {
            return Err(self.not_allowed());
        }
        let (most_rows, asked_cells) = (most(self.query.parsed("n")?), self.query.parsed("c")?);
        let scanner = id
            .parse()
            .ok()
            .and_then(|id| self.scanners.get(self.guest.name(), id))
            .ok_or_else(unknown)?;
        let Scanner { cursor, batch } = &mut *scanner.lock().await;
        let (mut rows, mut cells, mut bytes) =
            (Vec::new(), asked_cells.map_or(*batch, |_| most(asked_cells)), 0);
        while rows.len() < most_rows
            && cells > 0
            && bytes < REPLY_BYTES
            && let Some(row) = cursor.next(cells).await?
        {
            (cells, bytes) = (cells - row.cells.len(), bytes + weight(&row));
            rows.push(row);
        }
        if rows.is_empty() {
            Ok(StatusCode::NO_CONTENT.into_response())
        } else {
            self.reply(json::of_rows(rows))
        }
    }

    pub fn close_scanner(&self, id: &str) -> Outcome {
        id.parse()
            .ok()
            .and_then(|id| self.scanners.close(self.guest.name(), id))
            .map(IntoResponse::into_response)
            .ok_or_else(unknown)
    }
}

fn unknown() -> Failure {
    Failure::not_found("the scanner is closed, or was idle for too long")
}

//! Gets.

use basalt_budget::Reservation;
use basalt_client::Table;
use bytes::Bytes;

use super::address::{self, Cells, Rows};
use super::media::{BINARY, FOR_A_CELL, FOR_ROWS, Format, JSON_FIRST};
use super::rows::{self, Layout};
use super::{Call, Failure, Outcome};
use crate::cursor::Cursor;
use crate::tables::{get_each, get_rows};

impl Call<'_> {
    pub async fn get(&self, table: Table, path: &str) -> Outcome {
        let (cells, mut found) = (Cells::parse(path.as_bytes(), self.encoding()?)?, Vec::new());
        let selection = cells.selection(&self.query.selection("v")?)?;
        let media = match cells.columns.len() {
            1 => self.negotiate(FOR_A_CELL)?,
            _ => self.negotiate(&[JSON_FIRST, &[BINARY]].concat())?,
        };
        let is_bare = media.format == Format::Binary;
        if is_bare && cells.columns.len() != 1 {
            return Err(Failure::bad(format_args!("{} is for one column at a time", media.name)));
        }
        match cells.rows {
            Rows::One(row) => get_rows(&table, &[row], &selection, &mut found).await?,
            Rows::Range(range) => {
                let cursor = Cursor::new(table, range, false, selection, &Reservation::current());
                if !is_bare {
                    let layout =
                        Layout { media, batch: usize::MAX, limit: usize::MAX, has_frames: false };
                    return rows::stream(cursor, layout).await?.ok_or_else(none_found);
                }
                found.extend(cursor.limit(1).next(1).await?);
            }
        }
        let first = found.first().and_then(|row| row.first()?.iter().next());
        let first = first.ok_or_else(none_found)?;
        if is_bare {
            return Ok(rows::bare_value(first));
        }
        rows::reply(media, found, Reservation::current().portion()).await
    }

    /// Each `row` parameter is a path of its own, and so is percent-encoded twice. The `columns` of
    /// the request's own path are never in Base64. Rows that do not exist are left out.
    pub async fn get_many(&self, table: Table, columns: Option<&&str>) -> Outcome {
        let (media, encoding) = (self.negotiate(FOR_ROWS)?, self.encoding()?);
        let (asked, columns) = (self.query.selection("v")?, columns.unwrap_or(&""));
        let columns: Vec<Bytes> =
            address::list(&address::unescape(columns)).map(Bytes::copy_from_slice).collect();
        // Each selection is made only when its turn comes, since each has a copy of the filter.
        let get = |path: &Bytes| -> Outcome<_> {
            let mut cells = Cells::parse(path, encoding)?;
            cells.add_columns(columns.iter().cloned());
            Ok((cells.row()?, cells.selection(&asked)?))
        };
        let paths: Vec<_> = self.query.all("row").collect();
        let mut found = get_each(&table, &paths, |path| get(path)).await?;
        found.retain(|row| !row.is_empty());
        if found.is_empty() {
            return Err(none_found());
        }
        rows::reply(media, found, Reservation::current().portion()).await
    }
}

fn none_found() -> Failure {
    Failure::not_found("no cell was found")
}

//! Gets.

use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::response::IntoResponse;
use basalt_budget::Reservation;
use basalt_client::Table;
use bytes::Bytes;

use super::address::{self, Cells, Rows};
use super::{BINARY, Call, Failure, Outcome};
use crate::cursor::Cursor;
use crate::tables::get_rows;

impl Call<'_> {
    pub async fn get(&self, table: Table, path: &[&str]) -> Outcome {
        self.query.allow(&["v", "filter"])?;
        let (cells, mut found) = (Cells::parse(path)?, Vec::new());
        let selection = cells.selection(&self.query)?;
        match cells.rows {
            Rows::One(row) => get_rows(&table, &[row], &selection, &mut found).await?,
            Rows::Range(range) => {
                let cursor = Cursor::new(table, range, false, selection, &Reservation::current());
                return self.stream(cursor, usize::MAX).await?.ok_or_else(none_found);
            }
        }
        let row = found.first().and_then(|row| row.first()).ok_or_else(none_found)?;
        if self.types(ACCEPT).first().is_none_or(|preferred| preferred != BINARY) {
            return self.reply_rows(found, Reservation::current().portion()).await;
        }
        let newest = row.iter().next().ok_or_else(none_found)?;
        if cells.columns.len() != 1 {
            return Err(Failure::bad(format_args!("{BINARY} is for one column at a time")));
        }
        Ok((
            [(CONTENT_TYPE, BINARY)],
            [("x-timestamp", newest.timestamp.to_string())],
            // A slice would keep the other versions in memory.
            Bytes::copy_from_slice(newest.value),
        )
            .into_response())
    }

    /// Each `row` parameter is a path of its own. Rows that do not exist are left out.
    pub async fn get_many(&self, table: Table, columns: Option<&&str>) -> Outcome {
        self.query.allow(&["row", "v", "filter"])?;
        let mut gets = Vec::new();
        for path in self.query.all("row") {
            let mut cells = Cells::parse(&path.split('/').collect::<Vec<_>>())?;
            cells.columns.extend(address::columns(columns.unwrap_or(&"")));
            let Rows::One(row) = &cells.rows else {
                return Err(Failure::bad(
                    "a multiget takes no ranges: write a comma as %2C, and a star as %2A",
                ));
            };
            gets.push((row.clone(), cells.selection(&self.query)?));
        }
        let mut found = Vec::new();
        for alike in gets.chunk_by(|a, b| a.1 == b.1) {
            let keys: Vec<_> = alike.iter().map(|(row, _)| row.clone()).collect();
            get_rows(&table, &keys, &alike[0].1, &mut found).await?;
        }
        if found.is_empty() {
            return Err(none_found());
        }
        self.reply_rows(found, Reservation::current().portion()).await
    }
}

fn none_found() -> Failure {
    Failure::not_found("no cell was found")
}

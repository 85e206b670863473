//! Puts and deletes, plain and conditional, and increments and appends.

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use basalt_client::Table;
use basalt_proto::table::{Change, ChangeKind, Mutation};
use bytes::Bytes;

use super::address::{Cells, parsed};
use super::json::{self, Base64};
use super::{BINARY, Call, Failure, Outcome, done};
use crate::column::{Column, delete_row};
use crate::tables::{apply, apply_for_cells, apply_if, count_written};

/// A cell of the body, with what it left to the path filled in.
struct Given {
    column: Column,
    timestamp: Option<i64>,
    value: Bytes,
}

impl Given {
    fn write(self, kind: ChangeKind) -> Outcome<Change> {
        let value = match kind {
            ChangeKind::Increment => {
                parsed::<i64>("an increment", &self.value)?.to_be_bytes().to_vec().into()
            }
            _ => self.value,
        };
        Ok(self.column.write(kind, value, self.timestamp)?)
    }
}

fn mutation(
    row: Bytes,
    cells: Vec<Given>,
    change: impl Fn(Given) -> Outcome<Change>,
) -> Outcome<Mutation> {
    let changes = cells.into_iter().map(change).collect::<Outcome<_>>()?;
    Ok(Mutation { row, changes, ..Mutation::default() })
}

impl Call<'_> {
    pub async fn write(&self, table: Table, path: &[&str]) -> Outcome {
        self.query.allow(&["check", "rr"])?;
        let mut rows = self.given(&Cells::parse(path)?)?;
        let Some(check) = self.query.parsed::<String>("check")? else {
            let put = |(row, cells)| mutation(row, cells, |cell| cell.write(ChangeKind::Put));
            let puts = rows.into_iter().map(put).collect::<Outcome<Vec<_>>>()?;
            puts.iter().try_for_each(Mutation::check)?;
            return done(apply(&table, puts).await);
        };
        let (Some((row, cells)), None) = (rows.pop(), rows.pop()) else {
            return Err(Failure::bad(format_args!("check={check} takes one row")));
        };
        let kind = match check.as_str() {
            "put" | "delete" => return write_if(table, row, cells, check == "put").await,
            "append" => ChangeKind::Append,
            "increment" => ChangeKind::Increment,
            _ => return Err(Failure::bad("check must be put, delete, append or increment")),
        };
        let wants_results = self.query.parsed("rr")?.unwrap_or(false);
        if wants_results {
            self.accepts_json()?;
        }
        let written =
            apply_for_cells(&table, mutation(row, cells, |cell| cell.write(kind))?).await?;
        if wants_results {
            let (rows, portion) = count_written(written);
            self.reply_rows(rows, portion).await
        } else {
            Ok(().into_response())
        }
    }

    pub async fn delete(&self, table: Table, path: &[&str]) -> Outcome {
        self.query.allow(&[])?;
        let cells = Cells::parse(path)?;
        let ((row, timestamp), mut changes) = (cells.target()?, Vec::new());
        for column in &cells.columns {
            changes.push(Column::parse(column)?.delete(timestamp));
        }
        changes.extend(cells.columns.is_empty().then(|| delete_row(timestamp)));
        done(apply(&table, vec![Mutation { row, changes, ..Mutation::default() }]).await)
    }

    fn given(&self, path: &Cells) -> Outcome<Vec<(Bytes, Vec<Given>)>> {
        let (key, timestamp) = path.target()?;
        let rows = match self.types(CONTENT_TYPE) == [BINARY] {
            true => vec![self.binary_row()?],
            false => self.read_body::<json::Rows>()?.rows,
        };
        let fill_in = |row: json::Row| {
            let mut of_path = path.columns.iter().cloned();
            let cell = |cell: json::Cell| {
                let column = cell.column.map(|column| column.0).or_else(|| of_path.next());
                let column =
                    Column::parse(&column.ok_or_else(|| Failure::bad("a cell has no column"))?)?;
                Ok(Given { column, timestamp: cell.timestamp.or(timestamp), value: cell.value.0 })
            };
            Ok((
                row.key.map_or(key.clone(), |key| key.0),
                row.cells.into_iter().map(cell).collect::<Outcome<_>>()?,
            ))
        };
        rows.into_iter().map(fill_in).collect()
    }

    fn binary_row(&self) -> Outcome<json::Row> {
        let header = |name| self.header(name).map(|value| Base64(Bytes::copy_from_slice(value)));
        let timestamp =
            self.header("x-timestamp").map(|text| parsed("X-Timestamp", text)).transpose()?;
        let cell =
            json::Cell { column: header("x-column"), timestamp, value: Base64(self.body.clone()) };
        Ok(json::Row { key: header("x-row"), cells: vec![cell] })
    }
}

/// The last cell is the one to check. A delete with no other removes that column.
async fn write_if(table: Table, row: Bytes, mut cells: Vec<Given>, is_put: bool) -> Outcome {
    let checked = cells.pop().filter(|_| !is_put || !cells.is_empty());
    let checked = checked
        .ok_or_else(|| Failure::bad("give the cells to write, and then the one to check"))?;
    let mut mutation = mutation(row, cells, |cell| match cell.column.qualifier {
        _ if is_put => cell.write(ChangeKind::Put),
        Some(_) => Ok(cell.column.change(ChangeKind::DeleteVersion, cell.timestamp)),
        None => Ok(cell.column.delete(cell.timestamp)),
    })?;
    if mutation.changes.is_empty() {
        mutation.changes.push(checked.column.clone().delete(None));
    }
    mutation.condition = checked.column.has(checked.value)?;
    Ok(if apply_if(&table, mutation).await? { StatusCode::OK } else { StatusCode::NOT_MODIFIED }
        .into_response())
}

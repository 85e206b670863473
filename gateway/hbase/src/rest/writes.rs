//! Puts and deletes, plain and conditional, and increments and appends.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use basalt_client::Table;
use basalt_proto::table::{Change, ChangeKind, Mutation};
use bytes::Bytes;

use super::address::{Cells, parsed};
use super::document::{CONTENT, Node};
use super::media::{FOR_A_CELL, Format, JSON_FIRST};
use super::{Call, Failure, Outcome, done, models, rows};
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
        // As in HBase, only a put has its own timestamp. Many clients send one with every cell.
        let timestamp = self.timestamp.filter(|_| kind == ChangeKind::Put);
        Ok(self.column.write(kind, value, timestamp)?)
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
    pub async fn write(&self, table: Table, path: &str) -> Outcome {
        let path = Cells::parse(path.as_bytes(), self.encoding()?)?;
        let mut rows = match self.body_format(FOR_A_CELL)? {
            Format::Binary => vec![self.bare_cell(&path)?],
            _ => given_rows(&self.read_body(&models::CELL_SET)?, &path)?,
        };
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
        let media = wants_results.then(|| self.negotiate(JSON_FIRST)).transpose()?;
        let written =
            apply_for_cells(&table, mutation(row, cells, |cell| cell.write(kind))?).await?;
        let Some(media) = media else { return Ok(().into_response()) };
        let (rows, portion) = count_written(written);
        rows::reply(media, rows, portion).await
    }

    pub async fn delete(&self, table: Table, path: &str) -> Outcome {
        let cells = Cells::parse(path.as_bytes(), self.encoding()?)?;
        let (row, timestamp, mut changes) = (cells.row()?, cells.timestamp()?, Vec::new());
        for column in &cells.columns {
            changes.push(Column::parse(column)?.delete(timestamp));
        }
        changes.extend(cells.columns.is_empty().then(|| delete_row(timestamp)));
        done(apply(&table, vec![Mutation { row, changes, ..Mutation::default() }]).await)
    }

    /// Headers may overrule the path. They are never in Base64.
    fn bare_cell(&self, path: &Cells) -> Outcome<(Bytes, Vec<Given>)> {
        let header = |name| self.header(name).map(Bytes::copy_from_slice);
        let timestamp = header("x-timestamp").map(|text| parsed("X-Timestamp", &text));
        let cell = Given {
            column: column(header("x-column").or_else(|| path.columns.first().cloned()))?,
            timestamp: timestamp.transpose()?.or(path.timestamp()?),
            value: self.body.clone(),
        };
        Ok((header("x-row").map_or_else(|| path.row(), Ok)?, vec![cell]))
    }
}

fn column(name: Option<Bytes>) -> Outcome<Column> {
    Ok(Column::parse(&name.ok_or_else(|| Failure::bad("a cell has no column"))?)?)
}

fn given_rows(body: &Node, path: &Cells) -> Outcome<Vec<(Bytes, Vec<Given>)>> {
    let row = |row: &Node| {
        row.allow(&["key", "Cell"])?;
        let (key, mut of_path) =
            (row.get("key")?.map_or_else(|| path.row(), Ok)?, path.columns.iter());
        let cell = |cell: &Node| {
            cell.allow(&["row", "column", "timestamp", CONTENT])?;
            if cell.get::<Bytes>("row")?.is_some_and(|own| !own.is_empty() && own != key) {
                return Err(Failure::bad("a row has a cell of another row"));
            }
            Ok(Given {
                column: column(cell.get("column")?.or_else(|| of_path.next().cloned()))?,
                timestamp: cell.get("timestamp")?.or(path.timestamp()?),
                value: cell.or_default(CONTENT)?,
            })
        };
        let cells = row.children("Cell").into_iter().map(cell).collect::<Outcome<_>>()?;
        Ok((key, cells))
    };
    body.allow(&["Row"])?;
    body.children("Row").into_iter().map(row).collect()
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

//! `put`, `get`, `scan`, `delete`, `incr` and `count`.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, bail};
use basalt_client::{Client, Mutation, Row, Scan, Select};
use clap::{Args, Subcommand, value_parser};
use futures::TryStreamExt;
use serde::{Serialize, Serializer};

use super::arguments::{Assignment, Column, Columns, parser};
use super::text::{Json, JsonColumn, Plain, write_json};

#[derive(Subcommand)]
pub enum RowCommand {
    /// Write cells of one row, all at once
    Put {
        #[command(flatten)]
        at: RowArgs,
        #[arg(required = true, value_name = "FAMILY:QUALIFIER=VALUE")]
        #[arg(value_parser = parser(Assignment::parse))]
        cells: Vec<Assignment>,
    },
    /// Print one row
    Get {
        #[command(flatten)]
        at: RowArgs,
        #[command(flatten)]
        show: ShowArgs,
    },
    /// Print rows in key order
    Scan(ScanArgs),
    /// Delete a row, or some of its families or columns
    Delete {
        #[command(flatten)]
        at: RowArgs,
        #[arg(value_name = "FAMILY[:QUALIFIER]", value_parser = parser(Columns::parse))]
        columns: Vec<Columns>,
    },
    /// Add to a counter and print its new value
    Incr {
        #[command(flatten)]
        at: RowArgs,
        #[arg(value_name = "FAMILY:QUALIFIER", value_parser = parser(Column::parse))]
        column: Column,
        /// The amount, which may be negative
        #[arg(value_name = "N", default_value_t = 1, allow_negative_numbers = true)]
        amount: i64,
    },
    /// Print the number of rows in a table
    Count { table: String },
}

#[derive(Args)]
pub struct RowArgs {
    table: String,
    #[arg(allow_negative_numbers = true)]
    row: OsString,
}

#[derive(Args)]
pub struct ScanArgs {
    table: String,
    /// Begin at this row
    #[arg(long, value_name = "ROW", allow_negative_numbers = true)]
    start: Option<OsString>,
    /// End before this row
    #[arg(long, value_name = "ROW", allow_negative_numbers = true)]
    stop: Option<OsString>,
    /// Only rows whose keys begin with this
    #[arg(long, allow_negative_numbers = true)]
    prefix: Option<OsString>,
    /// At most this many rows
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    limit: Option<u64>,
    #[command(flatten)]
    show: ShowArgs,
}

#[derive(Args)]
pub struct ShowArgs {
    /// Only this family or column; may be repeated
    #[arg(long = "column", value_name = "FAMILY[:QUALIFIER]")]
    #[arg(value_parser = parser(Columns::parse))]
    columns: Vec<Columns>,
    /// Up to this many versions of each column, with their timestamps
    #[arg(long, value_name = "N", conflicts_with = "json", value_parser = value_parser!(u32).range(1..))]
    versions: Option<u32>,
    /// One JSON object a row
    #[arg(long)]
    json: bool,
}

pub async fn run(client: &Client, command: RowCommand) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout());
    match command {
        RowCommand::Put { at, cells } => {
            let put = |mutation: Mutation, Assignment { column, value }| {
                mutation.put(&column.family, column.qualifier, value)
            };
            let mutation = cells.into_iter().fold(Mutation::new(at.row.as_bytes()), put);
            client.table(&at.table).mutate(mutation).await?;
        }
        RowCommand::Get { at, show } => {
            let (table, key) = (at.table, at.row.as_bytes());
            match client.table(&table).get_with(key, show.select()).await? {
                Some(row) => show.print(&mut out, &row)?,
                None if show.columns.is_empty() => bail!("table {table} has no row {}", Plain(key)),
                None => bail!("table {table} has no such column in row {}", Plain(key)),
            }
        }
        RowCommand::Scan(arguments) => {
            let mut rows = client.table(&arguments.table).scan(arguments.scan());
            while let Some(row) = rows.try_next().await? {
                arguments.show.print(&mut out, &row)?;
            }
        }
        RowCommand::Delete { at, columns } => {
            client.table(&at.table).mutate(deletion(at.row.as_bytes(), columns)).await?;
        }
        RowCommand::Incr { at, column: Column { family, qualifier }, amount } => {
            let table = client.table(&at.table);
            let counter = table.increment(at.row.as_bytes(), &family, qualifier, amount).await?;
            writeln!(out, "{counter}")?;
        }
        RowCommand::Count { table } => writeln!(out, "{}", client.table(&table).count().await?)?,
    }
    Ok(out.flush()?)
}

fn deletion(row: &[u8], columns: Vec<Columns>) -> Mutation {
    if columns.is_empty() {
        return Mutation::new(row).delete_row();
    }
    columns.into_iter().fold(Mutation::new(row), |mutation, columns| match columns.qualifier {
        Some(qualifier) => mutation.delete_column(&columns.family, qualifier),
        None => mutation.delete_family(&columns.family),
    })
}

impl ScanArgs {
    fn scan(&self) -> Scan {
        // An empty bound is no bound.
        let [start, stop, prefix] = [&self.start, &self.stop, &self.prefix]
            .map(|bound| bound.as_deref().unwrap_or_default().as_bytes());
        let range = Scan::all().start(start).stop(stop).prefix(prefix);
        range.limit(self.limit.unwrap_or(u64::MAX)).select(self.show.select())
    }
}

impl ShowArgs {
    fn select(&self) -> Select {
        let all = Select::all().versions(self.versions.unwrap_or(1));
        self.columns.iter().fold(all, |select, columns| match &columns.qualifier {
            Some(qualifier) => select.column(&columns.family, qualifier),
            None => select.family(&columns.family),
        })
    }

    fn print(&self, out: &mut impl Write, row: &Row) -> io::Result<()> {
        if self.json {
            return write_json(out, &JsonRow { row: Json(row.key()), cells: row });
        }
        let key = Plain(row.key()).to_string();
        for cell in row.cells() {
            write!(out, "{key}\t{}:{}\t", cell.family(), Plain(cell.qualifier()))?;
            if self.versions.is_some() {
                write!(out, "{}\t", cell.timestamp())?;
            }
            writeln!(out, "{}", Plain(cell.value()))?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
struct JsonRow<'a> {
    row: Json<'a>,
    #[serde(serialize_with = "json_cells")]
    cells: &'a Row,
}

fn json_cells<S: Serializer>(row: &Row, serializer: S) -> Result<S::Ok, S::Error> {
    let cells = row.cells();
    serializer.collect_map(cells.map(|c| (JsonColumn(c.family(), c.qualifier()), Json(c.value()))))
}

//! `get`, `scan` and `count`.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, bail};
use basalt_client::{Client, Row, Scan, Select};
use clap::{Args, Subcommand, value_parser};
use futures::TryStreamExt;
use serde::{Serialize, Serializer};

use super::arguments::{Columns, FilterArgument, parser};
use super::text::{Json, JsonColumn, Plain, write_json};

#[derive(Subcommand)]
pub enum RowCommand {
    /// Print rows by key
    Get {
        table: String,
        #[arg(required = true, value_name = "ROW", allow_negative_numbers = true)]
        rows: Vec<OsString>,
        #[command(flatten)]
        show: ShowArgs,
    },
    /// Print rows in key order
    Scan(ScanArgs),
    /// Print the number of rows in a table
    Count { table: String },
}

#[derive(Args)]
pub struct ScanArgs {
    table: String,
    /// Only this row and those after it
    #[arg(long, value_name = "ROW", allow_negative_numbers = true)]
    start: Option<OsString>,
    /// Only rows before this one
    #[arg(long, value_name = "ROW", allow_negative_numbers = true)]
    stop: Option<OsString>,
    /// Only rows whose keys begin with this
    #[arg(long, allow_negative_numbers = true)]
    prefix: Option<OsString>,
    /// At most this many rows
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    limit: Option<u64>,
    /// The same rows, from the last to the first
    #[arg(long)]
    reverse: bool,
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
    /// Only versions with this timestamp or a later one
    #[arg(long, value_name = "TIMESTAMP", default_value_t = 0, hide_default_value = true)]
    since: i64,
    /// Only versions with an earlier timestamp than this
    #[arg(long, value_name = "TIMESTAMP")]
    before: Option<i64>,
    /// Only what passes this, in HBase's filter language: "ValueFilter(=, 'substring:a')"
    #[arg(long, value_parser = FilterArgument::parser())]
    filter: Option<FilterArgument>,
    /// One JSON object a row
    #[arg(long)]
    json: bool,
}

pub async fn run(client: &Client, command: RowCommand) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout());
    match command {
        RowCommand::Get { table, rows, show } => {
            let keys = || rows.iter().map(|row| row.as_bytes());
            let found = client.table(&table).get_many(keys(), show.select()).await?;
            found.iter().flatten().try_for_each(|row| show.print(&mut out, row))?;
            out.flush()?;
            match keys().zip(found).find(|(_, row)| row.is_none()).map(|(key, _)| Plain(key)) {
                Some(key) if show.is_narrowed() => {
                    bail!("table {table} has no such column in row {key}")
                }
                Some(key) => bail!("table {table} has no row {key}"),
                None => {}
            }
        }
        RowCommand::Scan(arguments) => {
            let mut rows = client.table(&arguments.table).scan(arguments.scan());
            while let Some(row) = rows.try_next().await? {
                arguments.show.print(&mut out, &row)?;
            }
        }
        RowCommand::Count { table } => writeln!(out, "{}", client.table(&table).count().await?)?,
    }
    Ok(out.flush()?)
}

impl ScanArgs {
    fn scan(&self) -> Scan {
        // An empty bound is no bound.
        let [start, stop, prefix] = [&self.start, &self.stop, &self.prefix]
            .map(|bound| bound.as_deref().unwrap_or_default().as_bytes());
        let range = Scan::all().start(start).stop(stop).prefix(prefix);
        let scan = range.limit(self.limit.unwrap_or(u64::MAX)).select(self.show.select());
        let scan = if self.reverse { scan.reversed() } else { scan };
        // Only JSON needs a row whole.
        if self.show.json { scan } else { scan.in_pieces() }
    }
}

impl ShowArgs {
    fn is_narrowed(&self) -> bool {
        !self.columns.is_empty()
            || self.since != 0
            || self.before.is_some()
            || self.filter.is_some()
    }

    fn select(&self) -> Select {
        let times =
            (Bound::Included(self.since), self.before.map_or(Bound::Unbounded, Bound::Excluded));
        let all = Select::all().versions(self.versions.unwrap_or(1)).time_range(times);
        let all = self.filter.iter().fold(all, |select, filter| select.filter(filter.0.clone()));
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

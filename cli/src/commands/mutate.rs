//! `put`, `append`, `delete` and `incr`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use basalt_client::{Applied, Client, Condition, Durability, Mutation, Select};
use clap::{Args, Subcommand};

use super::arguments::{Assignment, Column, Columns, FilterArgument, parser};
use super::family::{durability_parser, ttl};

#[derive(Subcommand)]
pub enum MutateCommand {
    /// Write cells of one row, all at once
    Put {
        #[command(flatten)]
        to: Target,
        #[arg(required = true, value_name = "FAMILY:QUALIFIER=VALUE")]
        #[arg(value_parser = parser(Assignment::parse))]
        cells: Vec<Assignment>,
        /// The cells' timestamp in milliseconds, instead of the server's time
        #[arg(long, value_name = "TIMESTAMP")]
        at: Option<i64>,
        #[command(flatten)]
        expiry: Expiry,
    },
    /// Add to the end of values of one row, all at once
    Append {
        #[command(flatten)]
        to: Target,
        #[arg(required = true, value_name = "FAMILY:QUALIFIER=VALUE")]
        #[arg(value_parser = parser(Assignment::parse))]
        cells: Vec<Assignment>,
        #[command(flatten)]
        expiry: Expiry,
    },
    /// Delete a row, or some of its families or columns
    Delete {
        #[command(flatten)]
        to: Target,
        #[arg(value_name = "FAMILY[:QUALIFIER]", value_parser = parser(Columns::parse))]
        columns: Vec<Columns>,
        /// Only versions up to this timestamp
        #[arg(long, value_name = "TIMESTAMP", group = "versions")]
        until: Option<i64>,
        /// Only the version with this timestamp
        #[arg(long, value_name = "TIMESTAMP", group = "versions", requires = "columns")]
        at: Option<i64>,
        /// Only the newest version of each column named
        #[arg(long, group = "versions", requires = "columns")]
        newest: bool,
    },
    /// Add to a counter and print its new value
    Incr {
        #[command(flatten)]
        to: Target,
        #[arg(value_name = "FAMILY:QUALIFIER", value_parser = parser(Column::parse))]
        column: Column,
        /// The amount, which may be negative
        #[arg(value_name = "N", default_value_t = 1, allow_negative_numbers = true)]
        amount: i64,
        #[command(flatten)]
        expiry: Expiry,
    },
}

#[derive(Args)]
pub struct Target {
    table: String,
    #[arg(allow_negative_numbers = true)]
    row: OsString,
    /// Fail, changing nothing, unless the column has this value
    #[arg(long = "if", group = "condition", value_name = "FAMILY:QUALIFIER=VALUE")]
    #[arg(value_parser = parser(Assignment::parse))]
    if_equal: Option<Assignment>,
    /// The same, unless the column has no value
    #[arg(long, group = "condition", value_name = "FAMILY:QUALIFIER", value_parser = parser(Column::parse))]
    if_absent: Option<Column>,
    /// The same, unless some cell of the row passes this filter
    #[arg(long, group = "condition", value_name = "FILTER", value_parser = FilterArgument::parser())]
    if_filter: Option<FilterArgument>,
    /// How far the write gets before it is acknowledged, instead of the table's setting
    #[arg(long, ignore_case = true, value_parser = durability_parser())]
    durability: Option<Durability>,
}

#[derive(Args)]
pub struct Expiry {
    /// How long after its timestamp what is written expires, such as 90s or 30d
    #[arg(long, value_name = "DURATION", value_parser = ttl)]
    ttl: Option<Duration>,
}

pub async fn run(client: &Client, command: MutateCommand) -> Result<()> {
    match command {
        MutateCommand::Put { to, cells, at, expiry } => {
            let put = |mutation: Mutation, Assignment { column, value }| {
                mutation.put(&column.family, column.qualifier, value)
            };
            to.apply(client, cells.into_iter().fold(to.start(at, expiry.ttl), put)).await?;
        }
        MutateCommand::Append { to, cells, expiry } => {
            let append = |mutation: Mutation, Assignment { column, value }| {
                mutation.append(&column.family, column.qualifier, value)
            };
            to.apply(client, cells.into_iter().fold(to.start(None, expiry.ttl), append)).await?;
        }
        MutateCommand::Delete { to, columns, until, at, newest } => {
            let mut mutation = to.start(until.or(at), None);
            if columns.is_empty() {
                mutation = mutation.delete_row();
            }
            for Columns { family, qualifier } in columns {
                mutation = match qualifier {
                    Some(qualifier) if newest || at.is_some() => {
                        mutation.delete_version(&family, qualifier)
                    }
                    Some(qualifier) => mutation.delete_column(&family, qualifier),
                    None if newest => bail!("--newest needs a column, and {family} is a family"),
                    None if at.is_some() => mutation.delete_family_version(&family),
                    None => mutation.delete_family(&family),
                };
            }
            to.apply(client, mutation).await?;
        }
        MutateCommand::Incr { to, column, amount, expiry } => {
            let mutation =
                to.start(None, expiry.ttl).increment(&column.family, column.qualifier, amount);
            for counter in to.apply(client, mutation).await?.counters() {
                writeln!(io::stdout(), "{counter}")?;
            }
        }
    }
    Ok(())
}

impl Target {
    fn start(&self, timestamp: Option<i64>, ttl: Option<Duration>) -> Mutation {
        let mutation = timestamp.into_iter().fold(Mutation::new(self.row.as_bytes()), Mutation::at);
        self.condition()
            .into_iter()
            .fold(ttl.into_iter().fold(mutation, Mutation::ttl), Mutation::when)
    }

    fn condition(&self) -> Option<Condition> {
        match (&self.if_equal, &self.if_absent, &self.if_filter) {
            (Some(Assignment { column, value }), ..) => {
                Some(Condition::equals(&column.family, &column.qualifier, value))
            }
            (_, Some(column), _) => Some(!Condition::exists(&column.family, &column.qualifier)),
            (.., filter) => Some(Condition::matches(Select::all().filter(filter.clone()?.0))),
        }
    }

    async fn apply(&self, client: &Client, mutation: Mutation) -> Result<Applied> {
        let table = self
            .durability
            .iter()
            .fold(client.table(&self.table), |table, level| table.with_durability(*level));
        let applied = table.mutate(mutation).await?;
        ensure!(!applied.is_skipped(), "the condition does not hold, so nothing was changed");
        Ok(applied)
    }
}

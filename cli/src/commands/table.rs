//! `basalt table`.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use basalt_client::{Client, Family, Region};
use clap::{Args, Subcommand, value_parser};
use serde::Serialize;

use super::text::{Json, Plain, counted, write_json};

#[derive(Subcommand)]
pub enum TableCommand {
    /// Make a table
    Create {
        table: String,
        #[arg(required = true, value_name = "FAMILY")]
        families: Vec<String>,
        #[command(flatten)]
        settings: FamilySettings,
    },
    /// Print the name of every table
    List,
    /// Print a table's families
    Describe { table: String },
    /// Change a table while it serves
    Alter {
        table: String,
        /// Families to add
        #[arg(long, required = true, num_args = 1.., value_name = "FAMILY")]
        add: Vec<String>,
        #[command(flatten)]
        settings: FamilySettings,
    },
    /// Delete a table and all its rows
    Drop { table: String },
    /// Write what is in memory to store files
    Flush { table: String },
    /// Rewrite the store files, dropping what has been deleted
    Compact { table: String },
    /// Start a region at ROW, or split each region near its middle
    Split {
        table: String,
        #[arg(allow_negative_numbers = true)]
        row: Option<OsString>,
    },
    /// Print each region's first row, the row after its last, and its server
    Regions {
        table: String,
        /// One JSON object a region
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub struct FamilySettings {
    /// Versions that the new families keep of each column
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    versions: u32,
}

impl FamilySettings {
    fn apply(&self, names: Vec<String>) -> Vec<Family> {
        names.into_iter().map(|name| Family::new(name).with_max_versions(self.versions)).collect()
    }
}

pub async fn run(client: &Client, command: TableCommand) -> Result<()> {
    let mut out = BufWriter::new(io::stdout());
    match command {
        TableCommand::Create { table, families, settings } => {
            client.create_table(&table, settings.apply(families)).await?;
        }
        TableCommand::List => {
            for schema in client.list_tables().await? {
                writeln!(out, "{}", schema.name())?;
            }
        }
        TableCommand::Describe { table } => {
            for family in client.table(&table).schema().await?.families() {
                let versions = counted(family.max_versions().into(), "version");
                writeln!(out, "{}\t{versions}", family.name())?;
            }
        }
        TableCommand::Alter { table, add, settings } => {
            client.table(&table).add_families(settings.apply(add)).await?;
        }
        TableCommand::Drop { table } => client.drop_table(&table).await?,
        TableCommand::Flush { table } => client.table(&table).flush().await?,
        TableCommand::Compact { table } => client.table(&table).compact().await?,
        TableCommand::Split { table, row: None } => client.table(&table).split().await?,
        TableCommand::Split { table, row: Some(row) } => {
            client.table(&table).split_at(row.as_bytes()).await?;
        }
        TableCommand::Regions { table, json } => {
            for region in client.table(&table).regions().await? {
                print_region(&mut out, &region, json)?;
            }
        }
    }
    Ok(out.flush()?)
}

fn print_region(out: &mut impl Write, region: &Region, json: bool) -> io::Result<()> {
    #[derive(Serialize)]
    struct JsonRegion<'a> {
        start: Json<'a>,
        end: Json<'a>,
        server: Option<&'a str>,
    }
    let (start, end, server) = (region.start(), region.end(), region.server());
    if json {
        write_json(out, &JsonRegion { start: Json(start), end: Json(end), server })
    } else {
        writeln!(out, "{}\t{}\t{}", Plain(start), Plain(end), server.unwrap_or("unassigned"))
    }
}

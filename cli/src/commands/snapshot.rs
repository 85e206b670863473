//! `basalt snapshot`.

use std::io::Write;

use anyhow::Result;
use basalt_client::Client;
use clap::Subcommand;
use serde_json::json;

use super::output::Output;
use super::text::write_json;

#[derive(Subcommand)]
pub enum SnapshotCommand {
    /// Take a snapshot of a table while it serves
    Create { table: String, snapshot: String },
    /// Print each snapshot's name, table and time
    List {
        /// One JSON object a snapshot
        #[arg(long)]
        json: bool,
    },
    /// Make a new table from a snapshot
    Clone { snapshot: String, table: String },
    /// Put the snapshot's table back as it was, losing later writes
    Restore { snapshot: String },
    /// Delete a snapshot
    Drop { snapshot: String },
}

pub async fn run(client: &Client, command: SnapshotCommand) -> Result<()> {
    match command {
        SnapshotCommand::Create { table, snapshot } => {
            drop(client.table(&table).snapshot(&snapshot).await?)
        }
        SnapshotCommand::List { json } => {
            let mut out = Output::new();
            for snapshot in client.list_snapshots().await? {
                let taken = humantime::format_rfc3339_seconds(snapshot.taken()).to_string();
                let (name, schema) = (snapshot.name(), snapshot.schema());
                match json {
                    true => write_json(
                        &mut out,
                        &json!({ "snapshot": name, "table": schema.name(), "taken": taken }),
                    )?,
                    false => writeln!(out, "{name}\t{}\t{taken}", schema.name())?,
                }
            }
            out.flush()?;
        }
        SnapshotCommand::Clone { snapshot, table } => {
            drop(client.clone_snapshot(&snapshot, &table).await?)
        }
        SnapshotCommand::Restore { snapshot } => client.restore_snapshot(&snapshot).await?,
        SnapshotCommand::Drop { snapshot } => client.drop_snapshot(&snapshot).await?,
    }
    Ok(())
}

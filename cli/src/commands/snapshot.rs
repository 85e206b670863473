//! `basalt snapshot`.

use std::io::{self, Write};

use anyhow::Result;
use basalt_client::Client;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum SnapshotCommand {
    /// Take a snapshot of a table while it serves
    Create { table: String, snapshot: String },
    /// Print each snapshot's name, table and time
    List,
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
        SnapshotCommand::List => {
            for snapshot in client.list_snapshots().await? {
                let taken = humantime::format_rfc3339_seconds(snapshot.taken());
                writeln!(
                    io::stdout(),
                    "{}\t{}\t{taken}",
                    snapshot.name(),
                    snapshot.schema().name()
                )?;
            }
        }
        SnapshotCommand::Clone { snapshot, table } => {
            drop(client.clone_snapshot(&snapshot, &table).await?)
        }
        SnapshotCommand::Restore { snapshot } => client.restore_snapshot(&snapshot).await?,
        SnapshotCommand::Drop { snapshot } => client.drop_snapshot(&snapshot).await?,
    }
    Ok(())
}

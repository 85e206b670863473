//! The commands that talk to a cluster. `docs/shell.md` describes them.

mod admin;
mod backup;
mod bench;
mod config;
mod family;
mod fs;
mod mount;
mod mutate;
mod namespace;
mod rights;
mod rows;
mod snapshot;
mod status;
mod table;
mod target;
mod undo;

use anyhow::Result;
use basalt_exchange::{export, import};
use clap::Subcommand;

pub use self::target::Target;

#[derive(Subcommand)]
pub enum ClientCommand {
    /// Show the cluster's health; fail unless it can serve files and tables
    Status(status::StatusArgs),
    /// Work with files
    #[command(subcommand)]
    Fs(fs::FsCommand),
    /// Show the files in a local directory, until Ctrl-C
    Mount(mount::MountArgs),
    /// Make, inspect and maintain tables
    #[command(subcommand)]
    Table(table::TableCommand),
    /// Group tables under names
    #[command(subcommand)]
    Namespace(namespace::NamespaceCommand),
    /// Keep tables as they are now, without copying them
    #[command(subcommand)]
    Snapshot(snapshot::SnapshotCommand),
    #[command(flatten)]
    Mutate(mutate::MutateCommand),
    #[command(flatten)]
    Rows(rows::RowCommand),
    /// Load a CSV, TSV, JSON Lines or Parquet file into a table
    Import(import::ImportArgs),
    /// Write a table's rows as CSV, TSV, JSON Lines or Parquet
    Export(export::ExportArgs),
    /// Copy all files and tables to a directory, another cluster or S3, while the cluster serves
    Backup(backup::BackupArgs),
    /// Fill an empty cluster from a backup, or bring back one path or table
    Restore(backup::RestoreArgs),
    /// Print Basalt's settings, or those that other systems' clients need
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// Measure the cluster, on files and tables that are removed afterwards
    Bench(bench::BenchArgs),
    /// Change the cluster itself
    #[command(subcommand)]
    Admin(admin::AdminCommand),
}

pub async fn run(target: &Target, command: ClientCommand) -> Result<()> {
    let client = target.connect();
    match command {
        ClientCommand::Status(arguments) => status::run(target, arguments).await,
        ClientCommand::Config(command) => config::run(target, command).await,
        ClientCommand::Admin(command) => admin::run(target, command).await,
        ClientCommand::Backup(arguments) => backup::back_up(target, arguments).await,
        ClientCommand::Restore(arguments) => backup::restore(target, arguments).await,
        ClientCommand::Fs(command) => fs::run(target, command).await,
        ClientCommand::Mount(arguments) => mount::run(client.await?, arguments).await,
        ClientCommand::Table(command) => table::run(&client.await?, command).await,
        ClientCommand::Namespace(command) => namespace::run(&client.await?, command).await,
        ClientCommand::Snapshot(command) => snapshot::run(&client.await?, command).await,
        ClientCommand::Mutate(command) => mutate::run(&client.await?, command).await,
        ClientCommand::Rows(command) => rows::run(&client.await?, command).await,
        ClientCommand::Bench(arguments) => bench::run(&client.await?, arguments).await,
        ClientCommand::Import(arguments) => import::run(&client.await?, arguments).await,
        ClientCommand::Export(arguments) => {
            let client = client.await?;
            export::run(&client, arguments, client.is_secure()).await
        }
    }
}

//! The commands that talk to a cluster. `docs/shell.md` describes them.

mod admin;
mod arguments;
mod bench;
mod config;
mod export;
mod family;
mod format;
mod fs;
mod import;
mod interrupt;
mod local;
mod mount;
mod mutate;
mod namespace;
pub mod output;
mod rows;
mod selection;
mod snapshot;
mod status;
mod table;
pub mod text;

use anyhow::{Result, anyhow};
use basalt_client::Client;
use clap::Subcommand;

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
    /// Print the settings that other systems' clients need
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// Measure the cluster, on files and tables that are removed afterwards
    Bench(bench::BenchArgs),
    /// Change the cluster itself
    #[command(subcommand)]
    Admin(admin::AdminCommand),
}

pub async fn run(cluster: &str, command: ClientCommand) -> Result<()> {
    let client = connect(cluster);
    match command {
        ClientCommand::Status(arguments) => status::run(cluster, arguments).await,
        ClientCommand::Config(command) => config::run(cluster, command).await,
        ClientCommand::Admin(command) => admin::run(cluster, command).await,
        ClientCommand::Fs(command) => {
            let client = client.await?;
            let outcome = fs::run(&client, command).await;
            client.files().finish_reports().await;
            outcome
        }
        ClientCommand::Mount(arguments) => mount::run(client.await?, arguments).await,
        ClientCommand::Table(command) => table::run(&client.await?, command).await,
        ClientCommand::Namespace(command) => namespace::run(&client.await?, command).await,
        ClientCommand::Snapshot(command) => snapshot::run(&client.await?, command).await,
        ClientCommand::Mutate(command) => mutate::run(&client.await?, command).await,
        ClientCommand::Rows(command) => rows::run(&client.await?, command).await,
        ClientCommand::Bench(arguments) => bench::run(&client.await?, arguments).await,
        ClientCommand::Import(arguments) => import::run(&client.await?, arguments).await,
        ClientCommand::Export(arguments) => export::run(&client.await?, arguments).await,
    }
}

pub async fn connect(cluster: &str) -> Result<Client> {
    let mut builder = Client::builder();
    for variable in ["HADOOP_USER_NAME", "BASALT_USER"] {
        if let Some(user) = std::env::var_os(variable).filter(|user| !user.is_empty()) {
            builder =
                builder.user(user.into_string().map_err(|_| anyhow!("{variable} is not text"))?);
        }
    }
    Ok(builder.connect(cluster).await?)
}

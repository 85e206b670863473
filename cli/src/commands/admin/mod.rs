//! `basalt admin`: changes to the cluster itself.

mod drain;
mod quorum;

use anyhow::Result;
use clap::Subcommand;

use super::connect;

#[derive(Subcommand)]
pub enum AdminCommand {
    /// Copy a data node's blocks to others, and wait until it can be stopped
    Drain(drain::DrainArgs),
    /// Strike a stopped data node from the cluster
    Forget {
        /// The data node, as HOST or HOST:PORT
        host: String,
    },
    /// Add, remove and list the name nodes and masters
    #[command(subcommand)]
    Quorum(quorum::QuorumCommand),
}

/// Each command connects by itself, since one may work on a stopped node.
pub async fn run(cluster: &str, command: AdminCommand) -> Result<()> {
    match command {
        AdminCommand::Drain(args) => drain::run(&connect(cluster).await?.files(), args).await,
        AdminCommand::Forget { host } => {
            Ok(connect(cluster).await?.files().forget_data_node(&host).await?)
        }
        AdminCommand::Quorum(command) => quorum::run(cluster, command).await,
    }
}

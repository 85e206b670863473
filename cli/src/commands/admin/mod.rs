//! `basalt admin`: changes to the cluster itself.

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum AdminCommand {}

/// Each command connects by itself, since one may work on a stopped node.
pub async fn run(_cluster: &str, command: AdminCommand) -> Result<()> {
    match command {}
}

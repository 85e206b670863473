//! `basalt admin`: changes to the cluster itself.

mod drain;
mod fsimage;
mod quorum;
mod revoke;
mod upgrade;

use anyhow::Result;
use basalt_proto::master::{SetSwitch, Switch};
use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Subcommand};

use super::Target;

#[derive(Subcommand)]
pub enum AdminCommand {
    /// Move a node's blocks and regions to others, and wait until it can be stopped
    Drain(drain::DrainArgs),
    /// Strike a stopped data node from the cluster
    Forget {
        /// The data node, as HOST or HOST:PORT
        host: String,
    },
    /// Turn the balancing of regions on or off
    Balancer {
        #[arg(value_name = "on|off", action = ArgAction::Set, hide_possible_values = true, value_parser = BoolishValueParser::new())]
        enabled: bool,
    },
    /// Turn splits, merges or the deletion of tables' old files on or off
    Switch {
        #[arg(value_parser = switches())]
        name: Switch,
        #[arg(value_name = "on|off", action = ArgAction::Set, hide_possible_values = true, value_parser = BoolishValueParser::new())]
        is_on: bool,
    },
    /// Make every node refuse a user's certificate or token
    Revoke(revoke::RevokeArgs),
    /// Save and inspect the metadata of all files
    #[command(subcommand)]
    Fsimage(fsimage::ImageCommand),
    /// Add, remove and list the name nodes and masters
    #[command(subcommand)]
    Quorum(quorum::QuorumCommand),
    /// Show, hold or finish an upgrade of the cluster
    #[command(subcommand)]
    Upgrade(upgrade::UpgradeCommand),
}

fn switches() -> impl TypedValueParser<Value = Switch> {
    PossibleValuesParser::new(Switch::ALL.map(Switch::name)).try_map(|name| {
        Switch::ALL.into_iter().find(|it| it.name() == name).ok_or("no such switch")
    })
}

/// Each command connects by itself, since one may work on a stopped node.
pub async fn run(target: &Target, command: AdminCommand) -> Result<()> {
    match command {
        AdminCommand::Drain(args) => drain::run(&target.connect().await?, args).await,
        AdminCommand::Balancer { enabled } => {
            Ok(target.connect().await?.set_balancer(enabled).await?)
        }
        AdminCommand::Switch { name, is_on } => {
            target.connect().await?.change(SetSwitch { switch: name.into(), is_on }).await?;
            Ok(())
        }
        AdminCommand::Forget { host } => {
            Ok(target.connect().await?.files().forget_data_node(&host).await?)
        }
        AdminCommand::Revoke(args) => revoke::run(&target.connect().await?, args).await,
        AdminCommand::Fsimage(command) => fsimage::run(target, command).await,
        AdminCommand::Quorum(command) => quorum::run(target, command).await,
        AdminCommand::Upgrade(command) => upgrade::run(&target.connect().await?, command).await,
    }
}

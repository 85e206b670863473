//! `basalt namespace`.

use std::io::{self, Write};

use anyhow::Result;
use basalt_client::Client;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum NamespaceCommand {
    /// Make a namespace, whose tables are named NAMESPACE:TABLE
    Create { namespace: String },
    /// Print the name of every namespace
    List,
    /// Delete a namespace that has no tables
    Drop { namespace: String },
}

pub async fn run(client: &Client, command: NamespaceCommand) -> Result<()> {
    match command {
        NamespaceCommand::Create { namespace } => client.create_namespace(&namespace).await?,
        NamespaceCommand::List => {
            writeln!(io::stdout(), "{}", client.list_namespaces().await?.join("\n"))?
        }
        NamespaceCommand::Drop { namespace } => client.drop_namespace(&namespace).await?,
    }
    Ok(())
}

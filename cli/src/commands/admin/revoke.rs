//! `basalt admin revoke`.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use basalt_client::Client;
use basalt_client::internal::Overview;
use basalt_proto::namenode::{CancelToken, GetRevocations, Revoke};

#[derive(clap::Args)]
pub struct RevokeArgs {
    /// The serial number, as issued.txt has it. With none, list those that are revoked
    #[arg(value_parser = hexadecimal)]
    serial: Option<u64>,
    /// Take it off the list instead
    #[arg(long, requires = "serial")]
    undo: bool,
    /// Cancel a delegation token instead, by the number that the audit log gives as its credential
    #[arg(long, value_name = "ID", conflicts_with = "serial")]
    delegation_token: Option<u64>,
}

/// A shorter number is more likely a delegation token's, which would be left working.
fn hexadecimal(text: &str) -> Result<u64> {
    let serial = u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16);
    serial.context(
        "a serial number has 16 hexadecimal digits; a delegation token needs --delegation-token, \
         and a principal is disabled in the KDC",
    )
}

pub async fn run(client: &Client, args: RevokeArgs) -> Result<()> {
    match (args.serial, args.delegation_token) {
        (Some(serial), _) => {
            let nodes = Overview::gather(client, 0).await?.nodes;
            let holder = nodes
                .iter()
                .find(|it| it.report.as_ref().is_some_and(|it| it.certificate_serial == serial));
            if let Some(node) = holder.filter(|_| client.is_secure() && !args.undo) {
                bail!(
                    "that is the certificate of node {}, whose file holds the cluster's key: make a new authority instead",
                    node.address
                );
            }
            client.change(Revoke { serial, undoes: args.undo }).await?;
        }
        (None, Some(id)) => drop(client.change(CancelToken { id }).await?),
        (None, None) => {
            for serial in client.ask(GetRevocations {}).await?.serials {
                writeln!(io::stdout(), "{serial:016x}")?;
            }
        }
    }
    Ok(())
}

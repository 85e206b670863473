//! `hdfs://` addresses in the place of paths.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use basalt_client::Client;
use basalt_node::Ports;
use basalt_node::urls::split_scheme;
use basalt_proto::node::{Identify, QuorumKind};
use basalt_rpc::with_port;
use tokio::net::lookup_host;

use crate::commands::Target;
use crate::commands::config::NAME_SERVICE;

/// Reduces each URL to its path, and connects to the cluster. A URL that names another cluster is
/// refused, since its path would mean something else here.
pub async fn connect(target: &Target, paths: Vec<&mut String>) -> Result<Client> {
    let (mut named, mut are_all_named) = (BTreeSet::new(), true);
    for path in paths {
        match take_authority(path)?.filter(|it| !it.is_empty() && it != NAME_SERVICE) {
            Some(authority) => drop(named.insert(with_port(&authority, Ports::default().hadoop)?)),
            None => are_all_named = false,
        }
    }
    let hosts = match named.first().and_then(|address| address.rsplit_once(':')) {
        Some((host, _)) if are_all_named && target.is_default() => host,
        _ => &target.cluster,
    };
    let client = target.builder()?.connect(hosts).await?;
    if !named.is_empty() {
        let own = listeners(&client).await?;
        for address in &named {
            let found = lookup_host(address).await;
            let mut found = found.with_context(|| format!("cannot find hdfs://{address}"))?;
            ensure!(
                found.any(|it| own.contains(&it)),
                "hdfs://{address} is no name node of the cluster at {hosts}"
            );
        }
    }
    Ok(client)
}

fn take_authority(typed: &mut String) -> Result<Option<String>> {
    let Some((scheme, rest)) = split_scheme(typed) else { return Ok(None) };
    ensure!(
        scheme.eq_ignore_ascii_case("hdfs"),
        "{typed} is neither a path nor an hdfs:// address"
    );
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None => ("", rest),
    };
    let authority = authority.to_owned();
    *typed = if path.is_empty() { "/".into() } else { path.into() };
    Ok(Some(authority))
}

/// Where the name nodes serve Hadoop's clients. Each is taken to use the same port.
async fn listeners(client: &Client) -> Result<BTreeSet<SocketAddr>> {
    let identity = client.ask_about(QuorumKind::NameNode, Identify {}).await?;
    // If Hadoop RPC is off here, whatever listens at the address is another cluster.
    let port = u16::try_from(identity.hadoop_port).ok().filter(|&port| port != 0);
    let port = port.with_context(|| {
        format!(
            "this cluster serves no Hadoop clients, so its only address is hdfs://{NAME_SERVICE}"
        )
    })?;
    let mut all = BTreeSet::new();
    for member in identity.cluster.unwrap_or_default().name_nodes {
        for mut address in lookup_host(&member.address).await.into_iter().flatten() {
            address.set_port(port);
            all.insert(address);
        }
    }
    Ok(all)
}

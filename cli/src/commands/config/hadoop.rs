//! The site files for Hadoop's clients. They define the same name service for a cluster of any
//! size, since tables and jobs store their paths with it.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use basalt_client::Client;
use basalt_node::Ports;
use basalt_proto::namenode::{DataNodeHealth, GetHealth};
use basalt_proto::node::{Identity, KerberosSettings};

use super::{NAME_SERVICE, Properties, core_properties, properties};

const FAILOVER_PROVIDER: &str =
    "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider";

/// Where clients reach one name node, as `HOST:PORT`.
struct Addresses {
    rpc: String,
    http: String,
}

pub async fn files(
    client: &Client,
    name_nodes: &[(String, Identity)],
) -> Result<Vec<(&'static str, Properties)>> {
    let is_served = name_nodes.iter().all(|(_, identity)| identity.hadoop_port != 0);
    ensure!(
        is_served,
        "Hadoop RPC is off: security.kerberos_keytab or security.hadoop_networks opens it"
    );
    // Only data nodes report the port of their gateway. The files are still wanted with no leader.
    let health = client.ask(GetHealth {}).await;
    let data_nodes = health.map(|health| health.data_nodes).unwrap_or_default();
    let addresses = name_nodes.iter().enumerate().map(|(place, (host, identity))| {
        let member = identity.member.as_ref().map_or("", |member| &member.address);
        let http = gateway_for(member, place, &data_nodes).unwrap_or_else(|| {
            let port = Ports::default().http;
            let _ = writeln!(io::stderr(), "basalt: assuming that {host} serves HTTP on {port}");
            format!("{host}:{port}")
        });
        Addresses { rpc: format!("{host}:{}", identity.hadoop_port), http }
    });
    let [mut core, mut hdfs] = site_files(&Vec::from_iter(addresses), client.is_secure());
    if let Some(kerberos) = name_nodes.iter().find_map(|(_, identity)| identity.kerberos.as_ref()) {
        add_kerberos(kerberos, &mut core.1, &mut hdfs.1);
    }
    Ok(vec![core, hdfs])
}

fn add_kerberos(kerberos: &KerberosSettings, core: &mut Properties, hdfs: &mut Properties) {
    let KerberosSettings { realm, protection, .. } = kerberos;
    core.extend(core_properties(kerberos));
    core.extend(properties([("hadoop.rpc.protection", protection)]));
    // With a pattern, a client need not find a node's name from its address.
    for role in ["namenode", "datanode"] {
        hdfs.push((format!("dfs.{role}.kerberos.principal"), format!("nn/_HOST@{realm}")));
        hdfs.push((format!("dfs.{role}.kerberos.principal.pattern"), format!("nn/*@{realm}")));
    }
    hdfs.extend(properties([
        ("dfs.web.authentication.kerberos.principal", &format!("HTTP/_HOST@{realm}")),
        ("dfs.data.transfer.protection", protection),
        ("dfs.encrypt.data.transfer.cipher.suites", "AES/CTR/NoPadding"),
    ]));
}

/// The name node's own gateway. One that has none is given a live one, each in turn.
fn gateway_for(member: &str, place: usize, data_nodes: &[DataNodeHealth]) -> Option<String> {
    let gateways = data_nodes.iter().filter_map(|it| Some((it.node.as_ref()?, it.alive)));
    let gateways = gateways.filter(|(node, _)| node.http_port != 0);
    let own = gateways.clone().find(|(node, _)| node.address == member);
    let (node, _) = own.or_else(|| gateways.filter(|(_, alive)| *alive).cycle().nth(place))?;
    Some(format!("{}:{}", node.address.rsplit_once(':')?.0, node.http_port))
}

fn site_files(name_nodes: &[Addresses], is_secure: bool) -> [(&'static str, Properties); 2] {
    let ids: Vec<_> = (1..=name_nodes.len()).map(|number| format!("nn{number}")).collect();
    let mut hdfs = vec![
        ("dfs.nameservices".to_owned(), NAME_SERVICE.to_owned()),
        (format!("dfs.ha.namenodes.{NAME_SERVICE}"), ids.join(",")),
        (
            format!("dfs.client.failover.proxy.provider.{NAME_SERVICE}"),
            FAILOVER_PROVIDER.to_owned(),
        ),
    ];
    let scheme = if is_secure { "https" } else { "http" };
    for (id, Addresses { rpc, http }) in ids.iter().zip(name_nodes) {
        hdfs.push((format!("dfs.namenode.rpc-address.{NAME_SERVICE}.{id}"), rpc.clone()));
        hdfs.push((format!("dfs.namenode.{scheme}-address.{NAME_SERVICE}.{id}"), http.clone()));
    }
    if is_secure {
        hdfs.push(("dfs.http.policy".to_owned(), "HTTPS_ONLY".to_owned()));
    }
    // A writer then asks for another node whenever it loses one, and so outlasts a rolling restart.
    for (key, value) in [("policy", "ALWAYS"), ("best-effort", "true")] {
        hdfs.push((
            format!("dfs.client.block.write.replace-datanode-on-failure.{key}"),
            value.into(),
        ));
    }
    let core = vec![("fs.defaultFS".to_owned(), format!("hdfs://{NAME_SERVICE}"))];
    [("core-site.xml", core), ("hdfs-site.xml", hdfs)]
}

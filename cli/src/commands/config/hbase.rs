//! The site file for HBase's clients.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use basalt_proto::node::{Identity, KerberosSettings};

use super::{Properties, core_properties, properties};

const RPC_REGISTRY: &str = "org.apache.hadoop.hbase.client.RpcConnectionRegistry";

pub fn site(
    masters: &[(String, Identity)],
    wants_tls: bool,
    certificate: Option<&Path>,
) -> Result<Properties> {
    let masters = masters.iter().map(|(_, identity)| identity);
    let masters = Vec::from_iter(masters.filter(|it| !it.hbase_master.is_empty()));
    ensure!(!masters.is_empty(), "no master serves HBase RPC");
    let mut site = addresses(&masters);
    match masters.iter().find_map(|it| it.kerberos.as_ref()) {
        Some(kerberos) if !wants_tls => {
            // With the RPC registry, clients of 2.5 cannot use a token, nor those of 2.6.4 a ticket.
            if masters.iter().any(|it| it.zookeeper_port != 0) {
                site.retain(|(_, value)| value != RPC_REGISTRY);
            }
            site.extend(with_kerberos(kerberos));
        }
        _ if wants_tls || masters.iter().any(|it| it.hbase_needs_login) => site
            .extend(with_tls(certificate.context("HBase's TLS needs a user's file, as --cert")?)?),
        _ => {}
    }
    Ok(site)
}

/// Clients before 2.5 lack the RPC registry, and use the ZooKeeper quorum once it is unset.
fn addresses(masters: &[&Identity]) -> Properties {
    let masters = || masters.iter().copied();
    let zookeeper = |it: &Identity| {
        let (host, _) = it.hbase_master.rsplit_once(':').filter(|_| it.zookeeper_port != 0)?;
        Some(format!("{host}:{}", it.zookeeper_port))
    };
    let properties = [
        ("hbase.client.registry.impl", vec![RPC_REGISTRY.to_owned()]),
        ("hbase.client.bootstrap.servers", masters().map(|it| it.hbase_master.clone()).collect()),
        ("hbase.zookeeper.quorum", masters().filter_map(zookeeper).collect()),
    ];
    let known = properties.into_iter().filter(|(_, values)| !values.is_empty());
    known.map(|(name, values)| (name.to_owned(), values.join(","))).collect()
}

fn with_kerberos(kerberos: &KerberosSettings) -> Properties {
    let principal = &format!("hbase/_HOST@{}", kerberos.realm);
    let own = properties([
        ("hbase.security.authentication", "kerberos"),
        ("hbase.rpc.protection", &kerberos.protection),
        ("hbase.master.kerberos.principal", principal),
        ("hbase.regionserver.kerberos.principal", principal),
    ]);
    own.into_iter().chain(core_properties(kerberos)).collect()
}

/// A user's file has the authority's certificate too, so it is both stores.
fn with_tls(certificate: &Path) -> Result<Properties> {
    let file = std::path::absolute(certificate)?;
    let file = file.to_str().context("the certificate's path is not text")?;
    let own = properties([
        ("hbase.client.netty.tls.enabled", "true"),
        ("hbase.rpc.tls.keystore.location", file),
        ("hbase.rpc.tls.keystore.type", "PEM"),
        ("hbase.rpc.tls.truststore.location", file),
        ("hbase.rpc.tls.truststore.type", "PEM"),
    ]);
    Ok(own.into())
}

//! `basalt config`: Basalt's settings, and those for other systems' clients.

mod hadoop;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use basalt_node::{Ports, reference};
use basalt_proto::node::{Cluster, Identify, Identity, Member, QuorumKind};
use basalt_proto::rpc::{self, Header};
use basalt_rpc::Connection;
use basalt_rpc::host_and_port;
use basalt_rpc::security::Dialer;
use clap::Subcommand;
use futures::future::{join_all, select_ok};

use super::Target;

const TIMEOUT: Duration = Duration::from_secs(3);
/// What `hdfs://` addresses call the cluster.
pub const NAME_SERVICE: &str = "basalt";
const RPC_REGISTRY: &str = "org.apache.hadoop.hbase.client.RpcConnectionRegistry";

type Properties = Vec<(String, String)>;

#[derive(Subcommand)]
pub enum ConfigCommand {
    /// Print every setting of `basalt start`, with its default and its meaning
    Reference,
    /// Print the core-site.xml and hdfs-site.xml that point Hadoop's clients at the cluster
    Hadoop {
        /// Write the two files into this directory, for use as HADOOP_CONF_DIR
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Print the hbase-site.xml that points HBase's clients at the cluster
    Hbase {
        /// Write the file into this directory, for use as HBASE_CONF_DIR or on a class path
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
}

pub async fn run(target: &Target, command: ConfigCommand) -> Result<()> {
    let members = async |quorum| {
        let dialer = Dialer::new(target.credentials()?);
        members(&dialer, &find_cluster(&dialer, &target.cluster).await?, quorum).await
    };
    let (files, out) = match command {
        ConfigCommand::Reference => {
            return Ok(io::stdout().write_all(reference::markdown().as_bytes())?);
        }
        ConfigCommand::Hadoop { out } => {
            (hadoop::files(target, &members(QuorumKind::NameNode).await?).await?, out)
        }
        ConfigCommand::Hbase { out } => {
            let masters = members(QuorumKind::Master).await?;
            let is_served = masters.iter().any(|(_, it)| !it.hbase_master.is_empty());
            ensure!(is_served, "HBase RPC is off: security.hbase_networks opens it");
            (vec![("hbase-site.xml", hbase_site(&masters))], out)
        }
    };
    let files: Vec<_> =
        files.iter().map(|(name, properties)| (*name, xml(name, properties))).collect();
    match out {
        Some(dir) => write_files(&dir, &files),
        None => {
            let texts: Vec<_> = files.into_iter().map(|(_, text)| text).collect();
            Ok(io::stdout().write_all(texts.join("\n").as_bytes())?)
        }
    }
}

async fn identify(dialer: &Dialer, address: &str, cluster: u64) -> Result<Identity> {
    let header = Header { cluster, ..Header::default() }.with_timeout(TIMEOUT);
    Ok(rpc::call(&Connection::new(dialer, address), header, Identify {}).await?)
}

async fn find_cluster(dialer: &Dialer, hosts: &str) -> Result<Cluster> {
    let addresses =
        hosts.split(',').map(|host| basalt_rpc::with_port(host.trim(), Ports::default().grpc));
    let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
    let answers = addresses.iter().map(|address| {
        Box::pin(async move {
            let cluster = identify(dialer, address, 0).await?.cluster;
            cluster.ok_or_else(|| anyhow!("{address} has not joined a cluster yet"))
        })
    });
    Ok(select_ok(answers).await.with_context(|| format!("no cluster answers at {hosts}"))?.0)
}

/// Returns each member's host and identity. A member that is down is assumed to use the same ports
/// as the others.
async fn members(
    dialer: &Dialer,
    cluster: &Cluster,
    quorum: QuorumKind,
) -> Result<Vec<(String, Identity)>> {
    let members = cluster.member_list(quorum).addresses();
    let answers = join_all(members.iter().map(|member| identify(dialer, member, cluster.id))).await;
    let Some(usual) = answers.iter().flatten().next().cloned() else {
        bail!("no {} answers, so their ports are unknown", quorum.name());
    };
    let described = members.iter().zip(answers).map(|(member, answer)| {
        let (host, _) = member.rsplit_once(':').unwrap_or_default();
        let identity = answer.unwrap_or_else(|_| {
            let _ = writeln!(
                io::stderr(),
                "basalt: {host} does not answer; assuming the others' ports"
            );
            Identity {
                member: Some(Member { address: member.clone(), ..Member::default() }),
                hbase_master: format!("{host}:{}", host_and_port(&usual.hbase_master).1),
                ..usual.clone()
            }
        });
        (host.to_owned(), identity)
    });
    Ok(described.collect())
}

/// Clients before 2.5 lack the RPC registry, and use the ZooKeeper quorum once it is unset.
fn hbase_site(masters: &[(String, Identity)]) -> Properties {
    let masters =
        || masters.iter().map(|(_, identity)| identity).filter(|it| !it.hbase_master.is_empty());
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

fn xml(file: &str, properties: &Properties) -> String {
    let mut text =
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!-- {file} -->\n<configuration>\n");
    for (name, value) in properties {
        let (name, value) = (escape(name), escape(value));
        text += &format!(
            "  <property>\n    <name>{name}</name>\n    <value>{value}</value>\n  </property>\n"
        );
    }
    text + "</configuration>\n"
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Writes the files, but never overwrites one that has different contents.
fn write_files(dir: &Path, files: &[(&str, String)]) -> Result<()> {
    for (name, text) in files {
        let path = dir.join(name);
        if std::fs::read(&path).is_ok_and(|present| present != text.as_bytes()) {
            bail!("{} exists and differs: remove it, or choose another directory", path.display());
        }
    }
    std::fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    files.iter().try_for_each(|(name, text)| {
        let path = dir.join(name);
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_escaped() {
        let properties = vec![("address".to_owned(), "a&b<c>:8020".to_owned())];
        assert!(xml("site", &properties).contains("<value>a&amp;b&lt;c&gt;:8020</value>"));
    }
}

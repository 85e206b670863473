//! `basalt config`: Basalt's settings, and those for other systems' clients.

mod hadoop;
mod hbase;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use basalt_client::Client;
use basalt_node::reference;
use basalt_proto::node::{Identify, Identity, KerberosSettings, Member, QuorumKind};
use basalt_rpc::host_and_port;
use clap::Subcommand;
use futures::future::join_all;

use super::Target;

const TIMEOUT: Duration = Duration::from_secs(3);
/// What `hdfs://` addresses call the cluster.
pub const NAME_SERVICE: &str = "basalt";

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
        /// Use TLS with the certificate of --cert, even if the cluster has Kerberos or an open network
        #[arg(long)]
        tls: bool,
    },
}

pub async fn run(target: &Target, command: ConfigCommand) -> Result<()> {
    let connect = async || anyhow::Ok(target.connect().await?.with_timeout(TIMEOUT)?);
    let (files, out) = match command {
        ConfigCommand::Reference => {
            return Ok(io::stdout().write_all(reference::markdown().as_bytes())?);
        }
        ConfigCommand::Hadoop { out } => {
            let client = &connect().await?;
            (hadoop::files(client, &members(client, QuorumKind::NameNode).await?).await?, out)
        }
        ConfigCommand::Hbase { out, tls } => {
            let masters = members(&connect().await?, QuorumKind::Master).await?;
            (vec![("hbase-site.xml", hbase::site(&masters, tls, target.cert.as_deref())?)], out)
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

/// Returns each member's host and identity. A member that is down is assumed to use the same ports
/// as the others.
async fn members(client: &Client, quorum: QuorumKind) -> Result<Vec<(String, Identity)>> {
    let members = client.members_of(quorum);
    let answers = join_all(members.iter().map(|member| client.ask_at(member, Identify {}))).await;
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

fn properties<const N: usize>(pairs: [(&str, &str); N]) -> [(String, String); N] {
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned()))
}

/// What Hadoop's own classes need, which HBase's clients use too.
fn core_properties(kerberos: &KerberosSettings) -> [(String, String); 2] {
    properties([
        ("hadoop.security.authentication", "kerberos"),
        ("hadoop.security.auth_to_local", &kerberos.auth_to_local),
    ])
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

//! `--config` and `--set`.

use std::num::NonZeroU8;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use basalt_proto::rpc::with_port;
use serde::Deserialize;
use toml::{Table, Value};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub node: Node,
    pub ports: Ports,
    pub hbase: Hbase,
    pub consensus: basalt_consensus::Config,
    pub namenode: basalt_namenode::Config,
    pub datanode: basalt_datanode::Config,
    pub master: basalt_master::Config,
    pub regionserver: basalt_regionserver::Config,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    /// How many threads answer calls, if not one for each core.
    pub threads: Option<NonZeroU8>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ports {
    /// Calls from clients and other nodes, and Raft.
    pub grpc: u16,
    /// Block data.
    pub transfer: u16,
    /// Hadoop RPC to the name node: the port of `hdfs://` addresses.
    pub hadoop: u16,
    /// Hadoop RPC to the data node.
    pub datanode_rpc: u16,
    /// WebHDFS.
    pub http: u16,
    /// HBase RPC on a node that may be a master, and on a region server.
    pub hbase_master: u16,
    pub hbase_regionserver: u16,
    /// These three are often taken by other programs, and 0 turns each off.
    pub zookeeper: u16,
    pub thrift: u16,
    pub rest: u16,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hbase {
    /// What HBase's clients are told to connect to, as `HOST` or `HOST:PORT`, if not what is bound.
    pub advertised_master: Option<String>,
    pub advertised_regionserver: Option<String>,
    #[serde(with = "humantime_serde")]
    pub scanner_lease: Duration,
}

impl Default for Hbase {
    fn default() -> Self {
        Self {
            advertised_master: None,
            advertised_regionserver: None,
            scanner_lease: Duration::from_secs(60),
        }
    }
}

impl Default for Ports {
    fn default() -> Self {
        Self {
            grpc: 7420,
            transfer: 9866,
            hadoop: 8020,
            datanode_rpc: 9867,
            http: 9870,
            hbase_master: 16000,
            hbase_regionserver: 16020,
            zookeeper: 2181,
            thrift: 9090,
            rest: 8080,
        }
    }
}

impl Ports {
    fn check(&self) -> Result<()> {
        let mut ports = vec![
            ("grpc", self.grpc),
            ("transfer", self.transfer),
            ("hadoop", self.hadoop),
            ("datanode_rpc", self.datanode_rpc),
            ("http", self.http),
            ("hbase_master", self.hbase_master),
            ("hbase_regionserver", self.hbase_regionserver),
        ];
        let optional =
            [("zookeeper", self.zookeeper), ("thrift", self.thrift), ("rest", self.rest)];
        ports.extend(optional.into_iter().filter(|&(_, port)| port != 0));
        for (place, &(name, port)) in ports.iter().enumerate() {
            if port == 0 {
                bail!("ports.{name} must not be 0");
            }
            if let Some((other, _)) = ports[..place].iter().find(|(_, taken)| *taken == port) {
                bail!("ports.{other} and ports.{name} must differ, but both are {port}");
            }
        }
        Ok(())
    }
}

impl Settings {
    pub fn load(file: Option<&Path>, assignments: &[String]) -> Result<Self> {
        let mut table = match file {
            Some(file) => read(file).with_context(|| file.display().to_string())?,
            None => Table::new(),
        };
        for assignment in assignments {
            assign(&mut table, assignment).with_context(|| format!("--set {assignment}"))?;
        }
        let settings = Self::from_table(table)?;
        settings.check()?;
        Ok(settings)
    }

    /// Where HBase's clients reach the master's port, and the region server's, of the node at `host`.
    pub fn hbase_addresses(&self, host: &str) -> Result<[String; 2]> {
        let address = |advertised: &Option<String>, port| {
            with_port(advertised.as_deref().unwrap_or(host), port)
        };
        Ok([
            address(&self.hbase.advertised_master, self.ports.hbase_master)
                .context("hbase.advertised_master")?,
            address(&self.hbase.advertised_regionserver, self.ports.hbase_regionserver)
                .context("hbase.advertised_regionserver")?,
        ])
    }

    fn from_table(table: Table) -> Result<Self> {
        table.try_into().map_err(|error: toml::de::Error| {
            let words = error.to_string().replace("unknown field", "unknown setting");
            anyhow!("{}", words.trim().replace('\n', " "))
        })
    }

    fn check(&self) -> Result<()> {
        self.ports.check()?;
        if !(Duration::from_millis(100)..=Duration::from_secs(86_400))
            .contains(&self.hbase.scanner_lease)
        {
            bail!("hbase.scanner_lease must be from 100 ms to a day");
        }
        self.consensus.check()?;
        self.namenode.check()?;
        self.datanode.check()?;
        self.master.check()?;
        Ok(self.regionserver.check()?)
    }
}

fn read(file: &Path) -> Result<Table> {
    let text = std::fs::read_to_string(file)?;
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        anyhow!("line {line}: {}", error.message().replace('\n', " "))
    })?;
    Settings::from_table(table.clone())?;
    Ok(table)
}

fn assign(table: &mut Table, assignment: &str) -> Result<()> {
    let parts = assignment.split_once('=').and_then(|(key, v)| Some((key.split_once('.')?, v)));
    let ((section, key), value) = parts.context("expected SECTION.KEY=VALUE")?;
    // Sizes and times need no quotes.
    let value = value.parse().unwrap_or_else(|_| Value::from(value));
    let section = table.entry(section).or_insert_with(|| Table::new().into());
    section.as_table_mut().context("that is not a section")?.insert(key.to_owned(), value);
    Settings::from_table(table.clone()).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str, assignments: &[&str]) -> Result<Settings, String> {
        let config = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&config, file).unwrap();
        let assignments: Vec<_> = assignments.iter().map(ToString::to_string).collect();
        Settings::load(Some(config.path()), &assignments).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn assignments_override_the_file() {
        let sets = ["ports.grpc=3", "consensus.election_timeout=2s", "consensus.cache_size=2MiB"];
        let settings = load("[ports]\ngrpc = 1\ntransfer = 2", &sets).unwrap();
        assert_eq!((settings.ports.grpc, settings.ports.transfer), (3, 2));
        assert_eq!(settings.consensus.election_timeout, Duration::from_secs(2));
        assert_eq!(settings.consensus.cache_size.as_u64(), 2 << 20);
    }

    #[test]
    fn a_mistake_is_named_in_one_line() {
        for (file, assignment, named) in [
            ("", "ports.ftp=1", "unknown setting `ftp`"),
            ("", "ports.http=8020", "ports.hadoop and ports.http"),
            ("", "gateway.port=1", "unknown setting `gateway`"),
            ("", "ports.grpc=many", "ports.grpc"),
            ("", "ports.grpc=0", "ports.grpc"),
            ("", "grpc", "SECTION.KEY=VALUE"),
            ("", "consensus.heartbeat_interval=1ms", "heartbeat_interval"),
            ("[master]\ncolour = 1", "ports.grpc=1", "unknown setting `colour`"),
            ("[ports]\ngrpc", "ports.grpc=1", "line 2"),
        ] {
            let error = load(file, &[assignment]).err().unwrap();
            assert!(error.contains(named) && !error.contains('\n'), "{error}");
        }
    }
}

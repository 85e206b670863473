//! The settings that belong to no role. Their comments are the reference.

use std::collections::BTreeMap;
use std::num::NonZeroU8;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use basalt_rpc::net::IpNet;
use basalt_rpc::security::Protection;
use bytesize::ByteSize;
use documented::DocumentedFields;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize, DocumentedFields)]
#[serde(default)]
pub struct Node {
    /// The threads that answer calls, from 1 to 255: one for each core unless set. Fewer do better
    /// on cores that are shared. Disks and block transfers have their own.
    pub threads: Option<NonZeroU8>,
    /// Names by which HTTP clients reach a node that is not secure, besides its `--host`, its
    /// machine's name and `localhost`. Others are refused, since a web page could have made them up.
    pub http_hosts: Vec<String>,
    /// How long a step of most nodes' wall clocks must last before [the cluster's time](time.md)
    /// follows it. A running node that has no other to ask waits five times as long. From 1s to a day.
    #[serde(with = "humantime_serde")]
    pub clock_patience: Duration,
}

impl Default for Node {
    fn default() -> Self {
        Self { threads: None, http_hosts: Vec::new(), clock_patience: Duration::from_mins(1) }
    }
}

#[derive(Deserialize, Serialize, DocumentedFields)]
#[serde(default)]
pub struct Ports {
    /// Calls from clients and other nodes, and Raft.
    pub grpc: u16,
    /// Block data.
    pub transfer: u16,
    /// Hadoop RPC to a name node: the port of `hdfs://` addresses.
    pub hadoop: u16,
    /// Hadoop RPC to a data node.
    pub datanode_rpc: u16,
    /// The console, metrics, probes and WebHDFS.
    pub http: u16,
    /// HBase RPC to a master: the registry, `hbase:meta` and administration.
    pub hbase_master: u16,
    /// HBase RPC to a region server.
    pub hbase_regionserver: u16,
    /// Where HBase's clients look the cluster up. 0 turns it off.
    pub zookeeper: u16,
    /// HBase's Thrift gateway. 0 turns it off.
    pub thrift: u16,
    /// HBase's REST gateway. 0 turns it off.
    pub rest: u16,
}

#[derive(Deserialize, Serialize, DocumentedFields)]
#[serde(default)]
pub struct Hbase {
    /// Where HBase's clients are told to find this node's master port, as `HOST` or `HOST:PORT`, if
    /// not at its `--host`.
    pub advertised_master: Option<String>,
    /// The same for its region server's port.
    pub advertised_regionserver: Option<String>,
    /// How long an HBase RPC scanner outlasts its last call. From 100ms to a day.
    #[serde(with = "humantime_serde")]
    pub scanner_lease: Duration,
}

#[derive(PartialEq, Deserialize, Serialize, DocumentedFields)]
#[serde(default)]
pub struct Security {
    /// A keytab with the keys of `nn/HOST`, `hbase/HOST` and `HTTP/HOST`. It turns
    /// [Kerberos](kerberos.md) on.
    pub kerberos_keytab: Option<PathBuf>,
    /// Hadoop's rules that turn a principal into a user's name, with white space between them.
    pub auth_to_local: String,
    /// The weakest protection that a client of Kerberos may choose: `authentication`, `integrity` or
    /// `privacy`. Only the last encrypts.
    pub protection: Protection,
    /// How long a delegation token lasts unless it is renewed. From 1s to the next setting.
    #[serde(with = "humantime_serde")]
    pub token_renewal: Duration,
    /// How long one lasts at most, and how long HBase's last. Up to a year.
    #[serde(with = "humantime_serde")]
    pub token_lifetime: Duration,
    /// The [proxy users](security.md#proxy-users), each as `NAME.users`, `NAME.groups` and
    /// `NAME.hosts`. This one setting applies without `--cert` too.
    pub proxy_users: BTreeMap<String, ProxyUser>,
    /// Networks, such as `10.1.0.0/16`, that may use Hadoop RPC and transfer blocks without
    /// authenticating. Anyone there can act as any user.
    pub hadoop_networks: Vec<IpNet>,
    /// The same for HBase RPC and the ZooKeeper look-ups.
    pub hbase_networks: Vec<IpNet>,
    /// Networks that may use Thrift without authenticating.
    pub thrift_networks: Vec<IpNet>,
    /// The user whose rights those callers have.
    pub thrift_user: String,
    /// The serial numbers of users' certificates and tokens to refuse, besides those that
    /// `basalt admin revoke` lists.
    pub revoked: Vec<String>,
    /// How long a name node's grant of a block is good for, from 1s to a day. It must be longer than
    /// the nodes' clocks are apart.
    #[serde(with = "humantime_serde")]
    pub block_token_lifetime: Duration,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProxyUser {
    pub users: Vec<String>,
    pub groups: Vec<String>,
    pub hosts: Vec<String>,
}

#[derive(Deserialize, Serialize, DocumentedFields)]
#[serde(default)]
pub struct Log {
    /// Of the lines on standard error: `text`, or `json` for one object a line.
    pub format: LogFormat,
    /// The least that is written there: `error`, `warn`, `info` or `debug`. `RUST_LOG` can name
    /// levels for single modules.
    pub level: LogLevel,
    /// A user's call that takes this long goes into the slow-call log.
    #[serde(with = "humantime_serde")]
    pub slow_call: Duration,
    /// Whether to keep the audit log. Unless set, it is kept in secure mode.
    pub audit: Option<bool>,
    /// Where those two logs are: `logs` in the data directory unless set.
    pub dir: Option<PathBuf>,
    /// Either starts a new file at this size, and keeps three old ones. From 4KiB.
    pub file_size: ByteSize,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

impl Default for Security {
    fn default() -> Self {
        Self {
            kerberos_keytab: None,
            auth_to_local: "DEFAULT".into(),
            protection: Protection::default(),
            token_renewal: Duration::from_hours(24),
            token_lifetime: Duration::from_hours(7 * 24),
            proxy_users: BTreeMap::new(),
            hadoop_networks: Vec::new(),
            hbase_networks: Vec::new(),
            thrift_networks: Vec::new(),
            thrift_user: "thrift".into(),
            revoked: Vec::new(),
            block_token_lifetime: Duration::from_hours(1),
        }
    }
}

impl Default for Log {
    fn default() -> Self {
        Self {
            format: LogFormat::Text,
            level: LogLevel::Warn,
            slow_call: Duration::from_secs(1),
            audit: None,
            dir: None,
            file_size: ByteSize::mib(32),
        }
    }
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
    pub(super) fn check(&self) -> Result<()> {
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

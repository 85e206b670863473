//! The node's ports. All are bound before anything is written, so a clash leaves no trace.

use std::io;

use anyhow::{Context, Result, anyhow, bail};
use basalt_proto::rpc;
use tokio::net::TcpListener;

use super::roles::Role;
use super::settings::Ports;

/// The listeners of the roles, each present if its role is.
pub struct Listeners {
    pub hadoop: Option<TcpListener>,
    pub transfer: Option<TcpListener>,
    pub datanode_rpc: Option<TcpListener>,
    pub http: Option<TcpListener>,
    pub hbase: HbaseListeners,
}

pub struct HbaseListeners {
    pub master: Option<TcpListener>,
    pub regionserver: Option<TcpListener>,
    pub zookeeper: Option<TcpListener>,
    pub thrift: Option<TcpListener>,
    pub rest: Option<TcpListener>,
}

impl Listeners {
    pub async fn bind(host: &str, ports: &Ports, runs: impl Fn(Role) -> bool) -> Result<Self> {
        let bind = async |role, port, setting| match runs(role) && port != 0 {
            true => listen(&address_on(host, port)?, setting).await.map(Some),
            false => Ok(None),
        };
        Ok(Self {
            transfer: bind(Role::DataNode, ports.transfer, "ports.transfer").await?,
            datanode_rpc: bind(Role::DataNode, ports.datanode_rpc, "ports.datanode_rpc").await?,
            hadoop: bind(Role::NameNode, ports.hadoop, "ports.hadoop").await?,
            http: bind(Role::Gateway, ports.http, "ports.http").await?,
            hbase: HbaseListeners {
                master: bind(Role::Master, ports.hbase_master, "ports.hbase_master").await?,
                regionserver: bind(
                    Role::RegionServer,
                    ports.hbase_regionserver,
                    "ports.hbase_regionserver",
                )
                .await?,
                zookeeper: bind(Role::Master, ports.zookeeper, "ports.zookeeper").await?,
                thrift: bind(Role::Gateway, ports.thrift, "ports.thrift").await?,
                rest: bind(Role::Gateway, ports.rest, "ports.rest").await?,
            },
        })
    }
}

pub fn address_on(host: &str, port: u16) -> Result<String> {
    let address = rpc::with_port(host, port).context("--host")?;
    if address == host {
        bail!("--host takes no port: use --set ports.grpc=PORT");
    }
    Ok(address)
}

pub async fn listen(address: &str, setting: &str) -> Result<TcpListener> {
    let cannot = |cause: io::Error| match cause.kind() {
        io::ErrorKind::AddrInUse => {
            anyhow!("{address} is already in use: stop its owner, or --set {setting}=PORT")
        }
        _ => anyhow!("cannot listen on {address}: {cause}"),
    };
    let resolved: Vec<_> = tokio::net::lookup_host(address).await.map_err(cannot)?.collect();
    if resolved.iter().any(|socket| socket.ip().to_canonical().is_unspecified()) {
        bail!("--host must be an address that others can reach, and {address} is a wildcard");
    }
    // Falling back to a name's other addresses would hide a port that is in use.
    let socket = resolved.iter().min().with_context(|| format!("{address} does not resolve"))?;
    TcpListener::bind(socket).await.map_err(cannot)
}

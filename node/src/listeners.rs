//! The node's ports. All are bound before anything is written, so a clash leaves no trace.

use std::io;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, anyhow, bail};
use basalt_rpc::net::{IpNet, Listener, Networks};
use tokio::net::TcpListener;

use super::roles::Role;
use super::settings::{Ports, Security, Settings};

/// The roles' listeners. Each is present if its role runs and its port is not turned off.
pub struct Listeners {
    pub hadoop: Option<Listener>,
    pub transfer: Option<TcpListener>,
    pub datanode_rpc: Option<Listener>,
    pub hbase: HbaseListeners,
}

pub struct HbaseListeners {
    pub master: Option<Listener>,
    pub regionserver: Option<Listener>,
    pub zookeeper: Option<Listener>,
    pub thrift: Option<Listener>,
    pub rest: Option<TcpListener>,
}

/// Where a node listens.
#[derive(Clone, Copy)]
pub struct Binder {
    pub address: IpAddr,
    pub is_secure: bool,
    pub has_kerberos: bool,
}

impl Binder {
    pub async fn listen(self, port: u16, setting: &str) -> Result<TcpListener> {
        let address = SocketAddr::new(self.address, port);
        TcpListener::bind(address).await.map_err(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse => {
                anyhow!(
                    "{address} is already in use: stop its owner, or --set ports.{setting}=PORT"
                )
            }
            _ => anyhow!("cannot listen on {address}: {cause}"),
        })
    }

    /// Whether a protocol whose callers need Kerberos, or to be in `networks`, is served at all.
    pub fn opens_to(self, networks: &[IpNet]) -> bool {
        !self.is_secure || self.has_kerberos || !networks.is_empty()
    }

    /// Listens for such a protocol.
    pub async fn listen_to(
        self,
        networks: &[IpNet],
        port: u16,
        setting: &str,
    ) -> Result<Option<Listener>> {
        if !self.opens_to(networks) || port == 0 {
            return Ok(None);
        }
        Ok(Some(self.trusting(self.listen(port, setting).await?, networks, self.has_kerberos)))
    }

    fn trusting(self, socket: TcpListener, networks: &[IpNet], authenticates: bool) -> Listener {
        let trusted = if self.is_secure { Networks::new(networks) } else { Networks::all() };
        Listener { socket, trusted, authenticates }
    }

    pub async fn for_roles(
        self,
        settings: &Settings,
        runs: impl Fn(Role) -> bool,
    ) -> Result<Listeners> {
        let Ports {
            transfer,
            hadoop,
            datanode_rpc,
            hbase_master,
            hbase_regionserver,
            zookeeper,
            thrift,
            rest,
            ..
        } = settings.ports;
        let Security { hadoop_networks, hbase_networks, thrift_networks, .. } = &settings.security;
        let open = async |role, port, setting| match runs(role) && port != 0 {
            true => self.listen(port, setting).await.map(Some),
            false => Ok(None),
        };
        let trusting = async |role, networks: &[IpNet], port, setting| match runs(role) {
            true => self.listen_to(networks, port, setting).await,
            false => Ok(None),
        };
        // HBase's clients can always authenticate, with a certificate.
        let for_hbase = |socket| self.trusting(socket, hbase_networks, true);
        Ok(Listeners {
            transfer: open(Role::DataNode, transfer, "transfer").await?,
            datanode_rpc: trusting(Role::DataNode, hadoop_networks, datanode_rpc, "datanode_rpc")
                .await?,
            hadoop: trusting(Role::NameNode, hadoop_networks, hadoop, "hadoop").await?,
            hbase: HbaseListeners {
                master: open(Role::Master, hbase_master, "hbase_master").await?.map(for_hbase),
                regionserver: open(Role::RegionServer, hbase_regionserver, "hbase_regionserver")
                    .await?
                    .map(for_hbase),
                zookeeper: trusting(Role::Master, hbase_networks, zookeeper, "zookeeper").await?,
                thrift: trusting(Role::Gateway, thrift_networks, thrift, "thrift").await?,
                rest: open(Role::Gateway, rest, "rest").await?,
            },
        })
    }
}

pub fn address_on(host: &str, port: u16) -> Result<String> {
    let address = basalt_rpc::with_port(host, port).context("--host")?;
    if address == host {
        bail!("--host takes no port: use --set ports.grpc=PORT");
    }
    Ok(address)
}

/// Resolves `--host`, given with a port, to an IP address.
pub async fn resolve(address: &str) -> Result<IpAddr> {
    let found = tokio::net::lookup_host(address).await;
    let found: Vec<_> = found.with_context(|| format!("cannot resolve {address}"))?.collect();
    if found.iter().any(|socket| socket.ip().to_canonical().is_unspecified()) {
        bail!(
            "--host must be an address that others can reach, and {address} is a wildcard, which is for --bind"
        );
    }
    // Falling back to a name's other addresses would hide a port that is in use.
    found.iter().min().map(SocketAddr::ip).with_context(|| format!("{address} does not resolve"))
}

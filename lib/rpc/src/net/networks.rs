//! Listeners that trust some networks only.

use std::net::IpAddr;
use std::sync::Arc;

pub use ipnet::IpNet;
use tokio::net::TcpListener;

#[derive(Clone, Debug, Default)]
pub struct Networks(Arc<[IpNet]>);

impl Networks {
    pub fn new(networks: &[IpNet]) -> Self {
        Self(networks.into())
    }

    pub fn all() -> Self {
        Self::new(&[IpNet::V4(Default::default()), IpNet::V6(Default::default())])
    }

    pub fn has(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address.to_canonical()))
    }
}

pub struct Listener {
    pub socket: TcpListener,
    /// The networks whose callers are believed when they name themselves.
    pub trusted: Networks,
    /// Whether others may authenticate. If not, their connections are closed.
    pub authenticates: bool,
}

impl From<TcpListener> for Listener {
    fn from(socket: TcpListener) -> Self {
        Self { socket, trusted: Networks::all(), authenticates: false }
    }
}

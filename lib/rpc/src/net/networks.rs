//! Listeners that are open to some networks only.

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

    pub fn has(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address.to_canonical()))
    }
}

pub struct Listener {
    pub socket: TcpListener,
    /// If this is set, connections from any other network are closed.
    pub only_from: Option<Networks>,
}

impl From<TcpListener> for Listener {
    fn from(socket: TcpListener) -> Self {
        Self { socket, only_from: None }
    }
}

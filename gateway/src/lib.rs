//! WebHDFS, and HBase's REST and Thrift gateways. They reach the cluster through the SDK, like any
//! other client.

mod hbase;
mod listener;
mod webhdfs;

use std::convert::Infallible;

use basalt_client::Client;
use tokio::net::TcpListener;

pub use self::hbase::{serve_rest, serve_thrift};

/// What WebHDFS knows of its cluster.
pub struct Options {
    /// The cluster's id.
    pub cluster: u64,
    /// The one user who may act for another.
    pub superuser: String,
}

/// Serves until it is dropped. Each request is made as its own user, never as `client`'s.
pub async fn serve_webhdfs(listener: TcpListener, client: Client, options: Options) -> Infallible {
    listener::serve_http(listener, webhdfs::router(client, options)).await
}

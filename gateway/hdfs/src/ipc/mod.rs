//! Hadoop RPC, version 9, and the protocols that HDFS's clients and tools speak over it.
//!
//! `protos/hadoop_files.proto` lists the methods that are served. Each is a method of the same name
//! on its service's call, such as `NameNodeCall`.

mod advice;
mod convert;
mod data_node;
mod exception;
mod name_node;
mod rpc;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::Arc;

use basalt_proto::datanode::DataNode;
use basalt_proto::namenode::NameNode;
use basalt_proto::rpc::Service;
use basalt_rpc::net::Listener;
use basalt_rpc::security::Authenticator;

use self::data_node::{DataNodeCall, DataNodeProtocol};
pub(crate) use self::name_node::paths::Shown;
use self::name_node::{HaServiceCall, NameNodeCall, NameNodeProtocol, UserMappingsCall};
pub use self::name_node::{LocalMember, OpenFile};
use self::rpc::Limits;

mod wire {
    include!(concat!(env!("OUT_DIR"), "/basalt.hadoop.rs"));
}

/// The identity and security settings of a listener.
#[derive(Clone)]
pub struct Options {
    pub cluster: u64,
    /// The id of this node.
    pub node: u64,
    pub superuser: String,
    pub authenticator: Authenticator,
}

/// Serves a name node's protocols. Dropping the future closes the listener and its connections.
pub async fn serve_name_node(
    listener: impl Into<Listener>,
    service: Arc<dyn Service<NameNode>>,
    member: Arc<dyn LocalMember>,
    options: Options,
) -> Infallible {
    let authenticator = options.authenticator.clone();
    let protocol = NameNodeProtocol::new(service, member, options);
    rpc::serve(listener, protocol, authenticator, Limits::DEFAULT).await
}

/// Serves HDFS's `ClientDatanodeProtocol`, likewise.
pub async fn serve_data_node(
    listener: impl Into<Listener>,
    service: Arc<dyn Service<DataNode>>,
    options: Options,
) -> Infallible {
    let authenticator = options.authenticator.clone();
    rpc::serve(listener, DataNodeProtocol { service, options }, authenticator, Limits::DEFAULT)
        .await
}

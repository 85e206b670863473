//! `ClientDatanodeProtocol`, by which a reader learns the length of a block that is being written.

use std::sync::Arc;

use basalt_proto::ErrorKind::NotFound;
use basalt_proto::datanode::{self, DataNode, GetVisibleLength};
use basalt_proto::rpc::{Header, Method, Service};
use basalt_rpc::security::BlockRight;

use super::exception::{Exception, Outcome, class};
use super::rpc::{Protocol, Request};
use super::{Options, convert, wire};

pub struct DataNodeProtocol {
    pub service: Arc<dyn Service<DataNode>>,
    pub options: Options,
}

impl Protocol for DataNodeProtocol {
    const NAMES: &[&str] = &["org.apache.hadoop.hdfs.protocol.ClientDatanodeProtocol"];

    async fn answer(&self, request: &Request) -> Outcome<Vec<u8>> {
        DataNodeCall { protocol: self, user: &request.user }.dispatch(request).await
    }
}

pub struct DataNodeCall<'a> {
    protocol: &'a DataNodeProtocol,
    user: &'a str,
}

impl DataNodeCall<'_> {
    pub async fn get_replica_visible_length(
        &self,
        call: wire::GetReplicaVisibleLengthRequestProto,
    ) -> Outcome<wire::LengthResponse> {
        let Options { cluster, node, ref authenticator, .. } = self.protocol.options;
        let block = convert::block_from(&call.block, cluster)?;
        // Without SASL this call carries no token, and only trusted networks reach it.
        let token = authenticator.grant_block(BlockRight::Read, block.id);
        let request = GetVisibleLength { block: Some(block), token }.into_request();
        let request = datanode::Request { recipient: node, ..request };
        let header = Header { principal: self.user.to_owned(), cluster, ..Header::default() };
        let reply = self.protocol.service.serve(header, request).await;
        match reply.and_then(GetVisibleLength::from_reply) {
            Ok(visible) => Ok(wire::LengthResponse { bytes: visible.length }),
            Err(error) if error.is_transient() => Err(Exception::new(class::RETRIABLE, error)),
            Err(error) => Err(Exception::among(error, &[(NotFound, class::REPLICA_NOT_FOUND)])),
        }
    }
}

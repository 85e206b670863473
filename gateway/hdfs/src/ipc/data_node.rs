//! `ClientDatanodeProtocol`, by which a reader learns the length of a block that is being written.

use std::sync::Arc;

use basalt_proto::ErrorKind::NotFound;
use basalt_proto::datanode::{self, DataNode, GetVisibleLength};
use basalt_proto::rpc::{Authentication, Header, Method, Service};
use basalt_rpc::security::{BlockRight, Subject};

use super::exception::{Exception, Outcome, class};
use super::rpc::{Protocol, Request, Tokens};
use super::{Options, convert, wire};

pub struct DataNodeProtocol {
    pub service: Arc<dyn Service<DataNode>>,
    pub options: Options,
}

impl Protocol for DataNodeProtocol {
    const NAMES: &[&str] = &["org.apache.hadoop.hdfs.protocol.ClientDatanodeProtocol"];

    const TOKENS: Tokens = Tokens::Block;

    async fn answer(&self, request: &Request) -> Outcome<Vec<u8>> {
        DataNodeCall { protocol: self, caller: &request.caller }.dispatch(request).await
    }
}

pub struct DataNodeCall<'a> {
    protocol: &'a DataNodeProtocol,
    caller: &'a Subject,
}

impl DataNodeCall<'_> {
    pub async fn get_replica_visible_length(
        &self,
        call: wire::GetReplicaVisibleLengthRequestProto,
    ) -> Outcome<wire::LengthResponse> {
        let Options { cluster, node, ref authenticator, .. } = self.protocol.options;
        let block = convert::block_from(&call.block, cluster)?;
        // The call itself carries no token, so a client that is not trusted logs in with one.
        let is_granted = match self.caller.authentication() {
            Authentication::None => true,
            Authentication::BlockToken => self.caller.login.credential == block.id.to_string(),
            _ => false,
        };
        if !is_granted {
            let message = format!("the length of block {} needs a token for that block", block.id);
            return Err(Exception::new(class::ACCESS_CONTROL, message));
        }
        let token = authenticator.grant_block(BlockRight::Read, block.id);
        let request = GetVisibleLength { block: Some(block), token }.into_request();
        let request = datanode::Request { recipient: node, ..request };
        let header =
            Header { principal: self.caller.user.to_string(), cluster, ..Header::default() };
        let reply = self.protocol.service.serve(header, request).await;
        match reply.and_then(GetVisibleLength::from_reply) {
            Ok(visible) => Ok(wire::LengthResponse { bytes: visible.length }),
            Err(error) if error.is_transient() => Err(Exception::new(class::RETRIABLE, error)),
            Err(error) => Err(Exception::among(error, &[(NotFound, class::REPLICA_NOT_FOUND)])),
        }
    }
}

//! Converts between the protocol's messages and Basalt's own blocks, nodes and errors.

use std::net::SocketAddr;

use super::*;
use crate::block::{Block, DataNodeInfo, LocatedBlock};
use crate::{Error, ErrorKind, Result, bail, error};

/// What Hadoop's clients call the cluster's block pool.
pub fn pool_id(cluster: u64) -> String {
    format!("BP-{cluster:016x}")
}

impl ClientOperationHeaderProto {
    pub fn new(cluster: u64, located: &LocatedBlock, name: &str) -> Self {
        let Block { id, gen_stamp, .. } = located.block.unwrap_or_default();
        let block = ExtendedBlockProto { pool: pool_id(cluster), id, gen_stamp, length: None };
        let token = TokenProto { identifier: located.token.clone(), ..TokenProto::default() };
        Self {
            access: BaseHeaderProto { block, token: Some(token) },
            name: name.to_owned(),
            user: None,
        }
    }
}

impl BaseHeaderProto {
    /// The block token. A client that uses SASL has it as the password, since the handshake shows
    /// the identifier.
    pub fn token(&self) -> &[u8] {
        self.token.as_ref().map_or(&[], |token| match token.password.is_empty() {
            true => &token.identifier,
            false => &token.password,
        })
    }

    /// The block that is named, with no length. It fails if the block belongs to another cluster.
    pub fn block(&self, cluster: u64) -> Result<Block> {
        let ExtendedBlockProto { pool, id, gen_stamp, .. } = &self.block;
        let ours = pool_id(cluster);
        if *pool != ours {
            bail!(WrongCluster, "the data node belongs to pool {ours}, not {pool:?}");
        }
        Ok(Block { id: *id, gen_stamp: *gen_stamp, length: 0 })
    }
}

impl DatanodeInfoProto {
    pub fn new(node: &DataNodeInfo) -> Result<Self> {
        let Ok(address) = node.transfer_address.parse::<SocketAddr>() else {
            bail!(InvalidArgument, "{:?} is not an IP address and port", node.transfer_address);
        };
        let endpoint = DatanodeIdProto {
            ip: address.ip().to_string(),
            host: address.ip().to_string(),
            uuid: format!("{:016x}", node.id),
            transfer_port: address.port().into(),
            ..DatanodeIdProto::default()
        };
        Ok(Self { endpoint })
    }

    /// The node as [`BlockOpResponseProto::bad_node`] spells it.
    pub fn name(&self) -> String {
        format!("{}:{}", self.endpoint.ip, self.endpoint.transfer_port)
    }

    pub fn address(&self) -> Result<SocketAddr> {
        match (self.endpoint.ip.parse(), self.endpoint.transfer_port.try_into()) {
            (Ok(ip), Ok(port)) => Ok(SocketAddr::new(ip, port)),
            _ => bail!(InvalidArgument, "{:?} is not an IP address and port", self.name()),
        }
    }
}

impl From<&Error> for Status {
    fn from(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Corrupt => Self::ChecksumError,
            ErrorKind::InvalidArgument => Self::Invalid,
            ErrorKind::AlreadyExists => Self::Exists,
            ErrorKind::Unsupported => Self::Unsupported,
            // Hadoop's readers then ask for another token.
            ErrorKind::PermissionDenied => Self::BadToken,
            _ => Self::Error,
        }
    }
}

impl BlockOpResponseProto {
    pub fn refusal(error: &Error) -> Self {
        Self {
            status: Status::from(error).into(),
            message: Some(error.to_string()),
            kind: Some(error.kind().into()),
            ..Self::default()
        }
    }

    /// Returns the error with which the operation was refused, if it was.
    pub fn check(&self) -> Result<()> {
        match self.kind {
            _ if self.status == Status::Success as i32 => Ok(()),
            Some(_) => Err(Error::new(self.kind(), self.message())),
            None => bail!(Unavailable, "refused with status {}: {}", self.status, self.message()),
        }
    }
}

impl PipelineAckProto {
    pub fn success(sequence: i64) -> Self {
        Self { sequence, statuses: vec![Status::Success.into()], failure: None }
    }

    pub fn failure(sequence: i64, error: Error) -> Self {
        Self { sequence, statuses: vec![Status::from(&error).into()], failure: Some(error.into()) }
    }

    /// This ack as a healthy node passes it upstream.
    pub fn relayed(mut self) -> Self {
        self.statuses.insert(0, Status::Success.into());
        self
    }

    /// Passes if all `nodes` have packet `sequence`. Otherwise gives the place in the pipeline of the
    /// node at fault, and why.
    pub fn check(&self, sequence: i64, nodes: usize) -> Result<(), (usize, Error)> {
        let mut statuses = self.statuses.iter().take(nodes);
        if let Some(place) = statuses.position(|status| *status != Status::Success as i32) {
            let bare = || error!(Unavailable, "failed with status {}", self.statuses[place]);
            return Err((place, self.failure.clone().map_or_else(bare, Error::from)));
        }
        if self.sequence != sequence || self.statuses.len() != nodes {
            let due = format_args!("packet {sequence} from {nodes} nodes");
            return Err((0, error!(Unavailable, "sent another ack than that of {due}")));
        }
        Ok(())
    }
}

//! Connections to other data nodes. One that has carried a whole block is kept for the next.

use std::net::TcpStream;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use basalt_proto::transfer::{BlockOpResponseProto, DatanodeInfoProto, Op, OpWriteBlockProto};
use basalt_proto::{ErrorKind, Result};
use prost::Message;

use super::peer::{Peer, broken};
use super::wire::Wire;
use super::{Server, Tracked};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Dialled<'a> {
    wire: Wire,
    _tracked: Tracked<'a>,
}

impl Deref for Dialled<'_> {
    type Target = Wire;

    fn deref(&self) -> &Wire {
        &self.wire
    }
}

impl Server {
    /// Starts an operation on another node, over a new connection.
    pub(super) fn dial(
        &self,
        node: &DatanodeInfoProto,
        op: Op,
        message: &impl Message,
    ) -> Result<Dialled<'_>> {
        let socket =
            TcpStream::connect_timeout(&node.address()?, CONNECT_TIMEOUT).map_err(broken)?;
        let tracked = self.prepare(Arc::new(socket))?;
        let wire = Wire::open(&self.authenticator.dialer(), tracked.socket.clone())?;
        Dialled { wire, _tracked: tracked }.begin(op, message)
    }

    /// Passes a write on to the next node of its pipeline, and takes that node's answer.
    pub(super) fn extend_pipeline(
        &self,
        next: &DatanodeInfoProto,
        write: &OpWriteBlockProto,
        timeout: Duration,
    ) -> Result<(Dialled<'_>, BlockOpResponseProto)> {
        if let Some(wire) = self.idle.take(&next.name()) {
            let kept = Dialled { _tracked: self.track(wire.socket.clone())?, wire };
            match kept.begin(Op::Write, write).and_then(|kept| kept.answered(timeout)) {
                // The other node has closed it meanwhile, or has restarted.
                Err(closed) if closed.kind() == ErrorKind::Unavailable => {}
                answered => return answered,
            }
        }
        self.dial(next, Op::Write, write)?.answered(timeout)
    }

    pub(super) fn keep(&self, next: &DatanodeInfoProto, Dialled { wire, .. }: Dialled) {
        wire.shrink();
        self.idle.put(next.name(), wire);
    }
}

impl Dialled<'_> {
    fn begin(self, op: Op, message: &impl Message) -> Result<Self> {
        let mut request = Vec::new();
        op.put(message, &mut request);
        self.send(&request).map(|()| self)
    }

    /// The timeout stays on the socket, for the acks that follow.
    fn answered(self, timeout: Duration) -> Result<(Self, BlockOpResponseProto)> {
        let mut peer = Peer::new(&self);
        peer.set_timeout(timeout)?;
        let response = peer.message()?;
        Ok((self, response))
    }
}

//! The block-transfer server. Each active connection has a thread, so that disk and socket calls
//! can simply block, and a packet is received, forwarded, verified and written while it is in one
//! core's cache.

mod acks;
mod batch;
mod copy;
mod dial;
mod digest;
mod limits;
mod peer;
mod pull;
mod read;
mod sasl;
mod sealed;
mod threads;
mod wire;
mod write;

use std::collections::HashMap;
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use basalt_proto::block::Block;
use basalt_proto::transfer::{
    BaseHeaderProto, BlockOpResponseProto, ClientOperationHeaderProto, ClientReadStatusProto,
    IDLE_TIMEOUT, Op,
};
use basalt_proto::{ErrorKind, Result, bail};
use basalt_rpc::net::{Pool, Slot};
use basalt_rpc::security::{Authenticator, BlockRight, PeerIdentity, audit_refusal};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use self::limits::{Admission, Limits};
use self::peer::{Peer, STALL_TIMEOUT, send_message};
pub use self::pull::{Repairs, catch_up};
use self::threads::{Parking, Threads};
use self::wire::Wire;
use crate::store::Store;

/// The pause after a failed accept, which gives descriptors a chance to come free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Server {
    cluster: u64,
    pub authenticator: Authenticator,
    /// The bytes of blocks that it has sent to readers, and taken from writers.
    pub read_bytes: AtomicU64,
    pub written_bytes: AtomicU64,
    store: Arc<Store>,
    limits: Limits,
    /// Every socket that a thread may be blocked on; `None` once stopped.
    sockets: Mutex<Option<HashMap<RawFd, Arc<TcpStream>>>>,
    /// Connections to other nodes, between one block and the next.
    idle: Pool<Wire>,
    threads: Arc<Threads>,
    conversations: TaskTracker,
}

impl Server {
    pub fn new(
        cluster: u64,
        authenticator: Authenticator,
        store: Arc<Store>,
        max_connections: usize,
    ) -> Self {
        let sockets = Mutex::new(Some(HashMap::new()));
        let (conversations, read_bytes, written_bytes) = Default::default();
        let (limits, threads) = (Limits::new(max_connections), Threads::new(Handle::current()));
        Self {
            cluster,
            authenticator,
            read_bytes,
            written_bytes,
            store,
            limits,
            sockets,
            idle: Pool::default(),
            threads,
            conversations,
        }
    }

    pub async fn listen(self: Arc<Self>, listener: TcpListener) {
        loop {
            if let Err(failure) = self.accept(&listener).await {
                tracing::warn!("cannot take a block-transfer connection: {failure}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }

    pub fn connections(&self) -> usize {
        self.conversations.len()
    }

    /// Breaks every connection, and refuses any more.
    pub fn interrupt(&self) {
        for socket in self.sockets.lock().take().iter().flat_map(HashMap::values) {
            let _ = socket.shutdown(Shutdown::Both);
        }
        self.conversations.close();
    }

    /// Waits until, after an interruption, no thread can touch the disk.
    pub async fn finished(&self) {
        self.conversations.wait().await;
        self.idle.clear();
    }

    async fn accept(self: &Arc<Self>, listener: &TcpListener) -> Result<()> {
        let (socket, from) = listener.accept().await?;
        let socket = Arc::new(socket.into_std()?);
        socket.set_nonblocking(false)?;
        let displaced = socket.clone();
        let displace = move || drop(displaced.shutdown(Shutdown::Both));
        let Some(slot) = self.limits.port.admit(from.ip(), displace).await else { return Ok(()) };
        let (server, running) = (self.clone(), self.conversations.token());
        self.threads.start(|parking| async move {
            match server.converse(socket, slot, parking).await {
                // Readers hang up whenever they have had enough.
                Err(gone) if gone.is_transient() => {
                    tracing::debug!("a block transfer ended: {gone}")
                }
                Err(late) if late.kind() == ErrorKind::NotFound => tracing::debug!("{late}"),
                Err(refused) if refused.kind() == ErrorKind::PermissionDenied => {}
                Err(failure) => tracing::warn!("a block transfer failed: {failure}"),
                Ok(()) => {}
            }
            drop(running);
        });
        Ok(())
    }

    async fn converse(&self, socket: Arc<TcpStream>, slot: Slot, parking: Parking) -> Result<()> {
        let tracked = self.prepare(socket)?;
        tracked.socket.set_read_timeout(Some(IDLE_TIMEOUT))?;
        let (wire, peer_identity) = Wire::accept(&self.authenticator, tracked.socket.clone())?;
        let mut peer = Peer::new(&wire);
        let mut claim =
            Admission::new(&self.limits, &slot, parking, &self.authenticator, &peer_identity);
        let served = match refuse(&wire, self.authenticator.check_transfer(&peer_identity)) {
            Ok(()) => self.serve(&mut peer, &mut claim, &peer_identity).await,
            refused => refused,
        };
        served.inspect_err(|cause| {
            if cause.kind() == ErrorKind::PermissionDenied {
                audit_refusal(peer_identity.address, cause);
            }
            peer.linger();
        })
    }

    /// The block that is named, if the token that comes with it grants `right`.
    fn granted(&self, access: &BaseHeaderProto, right: BlockRight) -> Result<Block> {
        let block = access.block(self.cluster)?;
        self.authenticator.check_block(access.token(), right, block.id).map(|()| block)
    }

    fn granted_to_write(&self, caller: &ClientOperationHeaderProto) -> Result<Block> {
        self.granted(&caller.access, BlockRight::to_write_as(&caller.name))
    }

    async fn serve(
        &self,
        peer: &mut Peer<'_>,
        claim: &mut Admission<'_>,
        identity: &PeerIdentity,
    ) -> Result<()> {
        peer.set_timeout(IDLE_TIMEOUT)?;
        while peer.has_more() {
            match refuse(peer.wire, Op::parse(peer.array()?))? {
                Op::Write => {
                    // The peer's certificate may have been revoked since the connection was made.
                    refuse(peer.wire, self.authenticator.check_transfer(identity))?;
                    if !write::serve(self, peer, claim).await? {
                        return Ok(());
                    }
                    claim.end_write()?;
                    peer.set_timeout(IDLE_TIMEOUT)?;
                    continue;
                }
                Op::Digest => return digest::serve(self, peer, claim),
                Op::Transfer => return copy::serve_transfer(self, peer, claim),
                Op::Read => read::serve(self, peer, claim)?,
            }
            if !peer.has_more() {
                break;
            }
            peer.message::<ClientReadStatusProto>()?;
        }
        Ok(())
    }

    /// Sets a new socket's options, and tracks it.
    fn prepare(&self, socket: Arc<TcpStream>) -> Result<Tracked<'_>> {
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(STALL_TIMEOUT))?;
        self.track(socket)
    }

    fn track(&self, socket: Arc<TcpStream>) -> Result<Tracked<'_>> {
        match &mut *self.sockets.lock() {
            Some(sockets) => sockets.insert(socket.as_raw_fd(), socket.clone()),
            None => bail!(Unavailable, "the data node is stopping"),
        };
        Ok(Tracked { server: self, socket })
    }
}

/// A socket that the server breaks when it stops.
struct Tracked<'a> {
    server: &'a Server,
    socket: Arc<TcpStream>,
}

impl Drop for Tracked<'_> {
    fn drop(&mut self) {
        if let Some(sockets) = &mut *self.server.sockets.lock() {
            sockets.remove(&self.socket.as_raw_fd());
        }
    }
}

/// Tells the peer if its operation cannot start.
fn refuse<T>(wire: &Wire, started: Result<T>) -> Result<T> {
    started.inspect_err(|failure| drop(send_message(wire, &BlockOpResponseProto::refusal(failure))))
}

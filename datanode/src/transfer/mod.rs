//! The block-transfer server. Each connection has a thread, so that disk and socket calls can simply
//! block and a packet is received, forwarded, verified and written while it is in one core's cache.

mod acks;
mod batch;
mod copy;
mod digest;
mod peer;
mod pull;
mod read;
mod threads;
mod wire;
mod write;

use std::collections::HashMap;
use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use basalt_proto::block::Block;
use basalt_proto::net::Intake;
use basalt_proto::security::{BlockRight, Gate, audit_refusal};
use basalt_proto::transfer::{Access, Caller, IDLE_TIMEOUT, Op, ReadOutcome, Response, Target};
use basalt_proto::{ErrorKind, Result, bail, error};
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;

use self::peer::{Peer, STALL_TIMEOUT, broken, send_message};
pub use self::pull::{Repairs, catch_up};
use self::threads::Threads;
use self::wire::Wire;
use crate::store::Store;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Gives descriptors a chance to come free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// The writers' buffers may take so much for each connection that is allowed.
const BUFFER_BYTES: usize = 512 << 10;
const LEAST_BUFFER_BYTES: usize = 256 << 20;

pub struct Server {
    cluster: u64,
    pub gate: Gate,
    /// The bytes of blocks that it has sent to readers, and taken from writers.
    pub read_bytes: AtomicU64,
    pub written_bytes: AtomicU64,
    store: Arc<Store>,
    max_connections: usize,
    intake: Intake,
    /// Apart, so that a few outsize packets cannot shut other writers out.
    outsize_intake: Intake,
    /// Every socket that a thread may be blocked on; `None` once stopped.
    sockets: Mutex<Option<HashMap<RawFd, Arc<TcpStream>>>>,
    threads: Arc<Threads>,
    conversations: TaskTracker,
}

impl Server {
    pub fn new(cluster: u64, gate: Gate, store: Arc<Store>, max_connections: usize) -> Self {
        let sockets = Mutex::new(Some(HashMap::new()));
        let (threads, conversations, read_bytes, written_bytes) = Default::default();
        let intake = Intake::new((max_connections * BUFFER_BYTES).max(LEAST_BUFFER_BYTES));
        let outsize_intake = Intake::new(LEAST_BUFFER_BYTES);
        Self {
            cluster,
            gate,
            read_bytes,
            written_bytes,
            store,
            max_connections,
            intake,
            outsize_intake,
            sockets,
            threads,
            conversations,
        }
    }

    pub async fn listen(self: Arc<Self>, listener: TcpListener) {
        loop {
            let accepted = listener.accept().await.and_then(|(socket, _)| socket.into_std());
            if let Err(failure) = accepted.map_err(Into::into).and_then(|socket| self.admit(socket))
            {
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
    }

    fn admit(self: &Arc<Self>, socket: TcpStream) -> Result<()> {
        if self.conversations.len() >= self.max_connections {
            let limit = self.max_connections;
            let busy = error!(Busy, "it is at its limit of {limit} connections");
            // The socket does not block yet. A TLS client could make nothing of this.
            if !self.gate.is_secure() {
                let _ =
                    (&socket).write_all(&Response::refusal(&busy).encode_length_delimited_to_vec());
            }
            return Ok(());
        }
        socket.set_nonblocking(false)?;
        let (server, running) = (self.clone(), self.conversations.token());
        self.threads.run(move || {
            match server.converse(socket) {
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
        })?;
        Ok(())
    }

    fn converse(&self, socket: TcpStream) -> Result<()> {
        let tracked = self.track(socket)?;
        tracked.socket.set_read_timeout(Some(IDLE_TIMEOUT))?;
        let (wire, visitor) = Wire::accept(&self.gate, tracked.socket.clone())?;
        let mut peer = Peer::new(&wire);
        let admitted = refuse(&wire, self.gate.check_transfer(&visitor));
        admitted.and_then(|()| self.serve(&mut peer)).inspect_err(|cause| {
            if cause.kind() == ErrorKind::PermissionDenied {
                audit_refusal(visitor.address, cause);
            }
            peer.linger();
        })
    }

    /// The block that is named, if the token that comes with it grants `right`.
    fn granted(&self, access: &Access, right: BlockRight) -> Result<Block> {
        let block = access.block(self.cluster)?;
        self.gate.check_block(access.token(), right, block.id).map(|()| block)
    }

    fn granted_to_write(&self, caller: &Caller) -> Result<Block> {
        self.granted(&caller.access, BlockRight::to_write_as(&caller.name))
    }

    fn serve(&self, peer: &mut Peer) -> Result<()> {
        peer.set_patience(IDLE_TIMEOUT)?;
        while peer.has_more() {
            match refuse(peer.wire, Op::parse(peer.array()?))? {
                Op::Write => return write::serve(self, peer),
                Op::Digest => return digest::serve(self, peer),
                Op::Transfer => return copy::serve_transfer(self, peer),
                Op::Read => read::serve(self, peer)?,
            }
            if !peer.has_more() {
                break;
            }
            peer.message::<ReadOutcome>()?;
        }
        Ok(())
    }

    /// Starts an operation on another node.
    fn dial(&self, node: &Target, op: Op, message: &impl Message) -> Result<Dialled<'_>> {
        let socket =
            TcpStream::connect_timeout(&node.address()?, CONNECT_TIMEOUT).map_err(broken)?;
        let (tracked, mut request) = (self.track(socket)?, Vec::new());
        let wire = Wire::open(&self.gate.dialer(), tracked.socket.clone())?;
        op.put(message, &mut request);
        wire.send(&request)?;
        Ok(Dialled { wire, _tracked: tracked })
    }

    fn track(&self, socket: TcpStream) -> Result<Tracked<'_>> {
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(STALL_TIMEOUT))?;
        let socket = Arc::new(socket);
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

struct Dialled<'a> {
    wire: Wire,
    _tracked: Tracked<'a>,
}

impl Deref for Dialled<'_> {
    type Target = Wire;

    fn deref(&self) -> &Wire {
        &self.wire
    }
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
    started.inspect_err(|failure| drop(send_message(wire, &Response::refusal(failure))))
}

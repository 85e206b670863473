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
mod write;

use std::collections::HashMap;
use std::net::{Shutdown, TcpStream};
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use basalt_proto::net::Intake;
use basalt_proto::transfer::{IDLE_TIMEOUT, Op, ReadOutcome, Response, Target};
use basalt_proto::{ErrorKind, Result, bail, error};
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;

use self::peer::{Peer, broken, send, send_message};
pub use self::pull::{Repairs, catch_up};
use self::threads::Threads;
use crate::store::Store;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Gives descriptors a chance to come free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// The writers' buffers may take so much for each connection that is allowed.
const BUFFER_BYTES: usize = 512 << 10;
const LEAST_BUFFER_BYTES: usize = 256 << 20;

pub struct Server {
    cluster: u64,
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
    pub fn new(cluster: u64, store: Arc<Store>, max_connections: usize) -> Self {
        let sockets = Mutex::new(Some(HashMap::new()));
        let (threads, conversations) = Default::default();
        let intake = Intake::new((max_connections * BUFFER_BYTES).max(LEAST_BUFFER_BYTES));
        let outsize_intake = Intake::new(LEAST_BUFFER_BYTES);
        Self {
            cluster,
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
            // The socket does not block yet.
            let _ = send_message(&socket, &Response::refusal(&busy));
            return Ok(());
        }
        socket.set_nonblocking(false)?;
        let (server, running) = (self.clone(), self.conversations.token());
        self.threads.run(move || {
            match server.track(socket).and_then(|socket| server.converse(&socket)) {
                // Readers hang up whenever they have had enough.
                Err(gone) if gone.is_transient() => {
                    tracing::debug!("a block transfer ended: {gone}")
                }
                Err(late) if late.kind() == ErrorKind::NotFound => tracing::debug!("{late}"),
                Err(failure) => tracing::warn!("a block transfer failed: {failure}"),
                Ok(()) => {}
            }
            drop(running);
        })?;
        Ok(())
    }

    fn converse(&self, socket: &TcpStream) -> Result<()> {
        let mut peer = Peer::new(socket)?;
        self.serve(&mut peer).inspect_err(|_| peer.linger())
    }

    fn serve(&self, peer: &mut Peer) -> Result<()> {
        peer.set_patience(IDLE_TIMEOUT)?;
        while peer.has_more() {
            match refuse(peer.socket, Op::parse(peer.array()?))? {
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
    fn dial(&self, node: &Target, op: Op, message: &impl Message) -> Result<Tracked<'_>> {
        let socket =
            TcpStream::connect_timeout(&node.address()?, CONNECT_TIMEOUT).map_err(broken)?;
        let (socket, mut request) = (self.track(socket)?, Vec::new());
        op.put(message, &mut request);
        send(&socket, &request)?;
        Ok(socket)
    }

    fn track(&self, socket: TcpStream) -> Result<Tracked<'_>> {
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

impl Deref for Tracked<'_> {
    type Target = TcpStream;

    fn deref(&self) -> &TcpStream {
        &self.socket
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
fn refuse<T>(socket: &TcpStream, started: Result<T>) -> Result<T> {
    started.inspect_err(|failure| drop(send_message(socket, &Response::refusal(failure))))
}

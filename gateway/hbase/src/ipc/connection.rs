//! One connection: its greeting, then calls that run side by side and are answered in any order.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use basalt_budget::{Owner, Recipient};
use basalt_client::Client;
use basalt_proto::rpc::STALL;
use basalt_rpc::InlineExecutor;
use basalt_rpc::multiplex::{self, Reply, closed};
use basalt_rpc::net::{Listener, MAX_CONNECTIONS, MemoryBudget, Occupant, Port, read_in_steps};
use basalt_rpc::security::PeerIdentity;
use basalt_rpc::wrapping::Input;
use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;

use super::exception::{Class, Exception, class};
use super::peer::Peer;
use super::rpc::{self, NO_CALL, Request, ServiceName};
use super::{Server, snappy};

/// A connection is not read while this many of its calls are unanswered.
const CALLS_PER_CONNECTION: usize = 256;
pub const FRAME_BYTES: usize = 256 << 20;
/// A larger frame reserves memory before it is read, from a different budget than smaller ones.
const SMALL_FRAME_BYTES: usize = 16 << 10;
const MEDIUM_FRAME_BYTES: usize = 256 << 10;
/// The least that a call counts for, which bounds how many run at once.
const CALL_BYTES: usize = 8 << 10;

/// What all connections share.
pub struct Budgets {
    port: Port,
    pub greetings: MemoryBudget,
    small_calls: Arc<Semaphore>,
    medium_calls: Arc<Semaphore>,
    large_calls: Arc<Semaphore>,
    /// A call takes from this while it holds one of the others, so it cannot be one of them.
    decompressed_cells: Arc<Semaphore>,
}

impl Default for Budgets {
    fn default() -> Self {
        let [small_calls, medium_calls, large_calls, decompressed_cells] =
            [64 << 20, 64 << 20, FRAME_BYTES, FRAME_BYTES]
                .map(|bytes| Arc::new(Semaphore::new(bytes)));
        let (port, greetings) =
            (Port::new("HBase RPC", MAX_CONNECTIONS), MemoryBudget::new(8 << 20));
        Self { port, greetings, small_calls, medium_calls, large_calls, decompressed_cells }
    }
}

pub async fn serve(listener: Listener, server: &Arc<Server>) -> Infallible {
    let converse = |socket, occupant| converse(server.clone(), socket, occupant);
    basalt_rpc::net::serve(listener, &server.budgets.port, converse).await
}

async fn converse(server: Arc<Server>, socket: TcpStream, occupant: Occupant) -> io::Result<()> {
    let (socket, peer_identity) =
        server.options.authenticator.accept_from_tls_1_2(socket, occupant.address).await?;
    let read = async |input: Input<'_>, replies, recipient| {
        Reader { server, occupant, peer_identity, input, replies, recipient }.run().await
    };
    multiplex::serve(socket, CALLS_PER_CONNECTION, STALL, read).await
}

/// Why no more frames are read.
pub enum End {
    Socket(io::Error),
    LastWord(Reply),
}

impl<E: Into<io::Error>> From<E> for End {
    fn from(error: E) -> Self {
        Self::Socket(error.into())
    }
}

impl From<Exception> for End {
    fn from(exception: Exception) -> Self {
        Self::LastWord(rpc::reply(NO_CALL, Err(exception), Default::default()))
    }
}

pub fn refuse<T>(class: Class, message: impl std::fmt::Display) -> Result<T, End> {
    Err(Exception::new(class, message).into())
}

pub struct Reader<'a> {
    pub server: Arc<Server>,
    occupant: Occupant,
    pub peer_identity: PeerIdentity,
    pub input: Input<'a>,
    pub replies: mpsc::Sender<Reply>,
    recipient: Recipient,
}

impl Reader<'_> {
    async fn run(mut self) -> io::Result<()> {
        match self.converse().await {
            Ok(()) => Ok(()),
            Err(End::Socket(cause)) => Err(cause),
            Err(End::LastWord(reply)) => {
                self.replies.send(Reply { is_last: true, ..reply }).await.map_err(closed)
            }
        }
    }

    async fn converse(&mut self) -> Result<(), End> {
        let (service, caller, peer) = timeout(STALL, self.read_greeting()).await??;
        self.occupant.belongs_to(&caller.user);
        let server = self.server.clone();
        let client = Arc::new(server.options.client.for_caller(&caller, self.occupant.address)?);
        tokio::select! {
            biased;
            // The client connects again, and is told then.
            () = server.options.authenticator.until_lapsed(&caller) => Ok(()),
            end = self.read_calls(service, client, peer) => end,
        }
    }

    async fn read_calls(
        &mut self,
        service: ServiceName,
        client: Arc<Client>,
        peer: Peer,
    ) -> Result<(), End> {
        let (executor, owner) =
            (InlineExecutor::open(), Owner::of(client.user(), self.occupant.address));
        while !self.server.budgets.port.bear_with(self.input.fill_buf()).await??.is_empty() {
            let place = self.replies.clone().reserve_owned().await.map_err(closed)?;
            let (frame, room) = self.read_call().await?;
            let (server, bytes) = (self.server.clone(), frame.len());
            let mut request =
                match Request::parse(frame, client.clone(), peer, &self.recipient, owner) {
                    Ok(request) => request,
                    Err(cause) => {
                        return refuse(class::FATAL, format_args!("a malformed frame: {cause}"));
                    }
                };
            let mut cells_room = None;
            if peer.compresses && !request.cells.is_empty() {
                cells_room = Some(self.decompress(&mut request.cells).await?);
            }
            executor.start(bytes.max(request.cells.len()), async move {
                let outcome = server.answer(service, &request).await;
                place.send(request.reply(outcome));
                drop((room, cells_room));
            });
        }
        Ok(())
    }

    async fn read_call(&mut self) -> Result<(Bytes, OwnedSemaphorePermit), End> {
        let length = timeout(STALL, self.read_length(FRAME_BYTES)).await??;
        let Budgets { small_calls, medium_calls, large_calls, .. } = &self.server.budgets;
        let room = |budget: &Arc<Semaphore>| {
            budget.clone().acquire_many_owned(length.max(CALL_BYTES) as u32)
        };
        let read = read_in_steps(&mut self.input, length, |_| Ok(()));
        if length <= SMALL_FRAME_BYTES {
            return Ok((timeout(STALL, read).await??, room(small_calls).await.map_err(closed)?));
        }
        let budget = if length <= MEDIUM_FRAME_BYTES { medium_calls } else { large_calls };
        // Without this timeout, stalled peers would each hold the budget in turn.
        let room = timeout(STALL, room(budget)).await?.map_err(closed)?;
        Ok((timeout(STALL, read).await??, room))
    }

    /// Decompresses a cell block in its place, and returns the memory reserved for it.
    async fn decompress(&mut self, cells: &mut Bytes) -> Result<OwnedSemaphorePermit, End> {
        let malformed = || Exception::new(class::FATAL, "a malformed compressed cell block");
        let length = snappy::length(cells).ok_or_else(malformed)?;
        if length > FRAME_BYTES {
            return refuse(
                class::FATAL,
                format_args!("a cell block of {length} bytes is over the limit of {FRAME_BYTES}"),
            );
        }
        let budget = self.server.budgets.decompressed_cells.clone();
        let room =
            timeout(STALL, budget.acquire_many_owned(length as u32)).await?.map_err(closed)?;
        *cells = snappy::decompress(cells, length).ok_or_else(malformed)?;
        Ok(room)
    }

    pub async fn read_length(&mut self, limit: usize) -> Result<usize, End> {
        match self.input.read_u32().await? as usize {
            length if length <= limit => Ok(length),
            length => refuse(
                class::FATAL,
                format_args!("a frame of {length} bytes is over the limit of {limit}"),
            ),
        }
    }
}

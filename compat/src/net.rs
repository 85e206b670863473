//! What every protocol here does with its sockets.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// How long the listener rests after a failure, such as a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The most waiting replies that are written together.
const BATCH_REPLIES: usize = 64;
const FIRST_READ_BYTES: usize = 64 << 10;
/// Closing a socket with unread input resets it, which can destroy the reply that says why.
const LINGER: Duration = Duration::from_secs(1);

/// An encoded reply.
#[derive(Default)]
pub struct Reply {
    pub bytes: Vec<u8>,
    /// Follows `bytes`, and may be too large to copy there.
    pub tail: Vec<u8>,
    pub is_last: bool,
    /// Its share of a budget, given back once it is written.
    #[expect(dead_code, reason = "only held")]
    pub room: Option<OwnedSemaphorePermit>,
}

/// Runs `converse` for each connection that gets one of the `places`. Dropping the future closes all.
pub async fn serve<F: Future<Output = io::Result<()>> + Send + 'static>(
    listener: TcpListener,
    protocol: &'static str,
    places: Arc<Semaphore>,
    converse: impl Fn(TcpStream, IpAddr) -> F,
) -> Infallible {
    let (mut tasks, limit) = (JoinSet::new(), places.available_permits());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = tasks.join_next() => continue,
        };
        match (accepted, places.clone().try_acquire_owned()) {
            (Ok((socket, peer)), Ok(place)) => {
                let tuned = tune(&socket);
                let conversation = converse(socket, peer.ip());
                tasks.spawn(async move {
                    if let Err(cause) = async { tuned.map(|()| conversation)?.await }.await {
                        tracing::debug!("{protocol} connection from {peer}: {cause}");
                    }
                    drop(place);
                });
            }
            (Ok((_, peer)), Err(_)) => {
                tracing::warn!("turned {peer} away: {limit} {protocol} connections are open");
            }
            (Err(cause), _) => {
                tracing::warn!("cannot accept a {protocol} connection: {cause}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

fn tune(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    Ok(rustix::net::sockopt::set_socket_keepalive(socket, true)?)
}

/// Lets `read` start calls, and writes their replies in the order that they come. A call takes its
/// place in the queue before it starts, so at most `calls` are unanswered.
pub async fn multiplex(
    mut socket: TcpStream,
    calls: usize,
    stall: Duration,
    read: impl AsyncFnOnce(ReadHalf<'_>, mpsc::Sender<Reply>) -> io::Result<()>,
) -> io::Result<()> {
    let (input, output) = socket.split();
    let (replies, queue) = mpsc::channel(calls);
    {
        let mut writing = std::pin::pin!(write_replies(output, queue, stall));
        tokio::select! {
            written = &mut writing => written?,
            read = read(input, replies) => {
                read?;
                writing.await?;
            }
        }
    }
    socket.shutdown().await?;
    timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await?.map(drop)
}

async fn write_replies(
    mut output: WriteHalf<'_>,
    mut queue: mpsc::Receiver<Reply>,
    stall: Duration,
) -> io::Result<()> {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, BATCH_REPLIES).await > 0 {
        let last = batch.iter().position(|reply| reply.is_last);
        batch.truncate(last.map_or(BATCH_REPLIES, |last| last + 1));
        timeout(stall, write_together(&mut output, &batch)).await??;
        if last.is_some() {
            break;
        }
        batch.clear();
    }
    Ok(())
}

async fn write_together(output: &mut WriteHalf<'_>, replies: &[Reply]) -> io::Result<()> {
    let parts = replies.iter().flat_map(|reply| [&reply.bytes, &reply.tail]);
    let mut unsent = &mut parts.map(|part| IoSlice::new(part)).collect::<Vec<_>>()[..];
    while !unsent.is_empty() {
        let sent = output.write_vectored(unsent).await?;
        IoSlice::advance_slices(&mut unsent, sent);
    }
    Ok(())
}

/// The buffer grows with what arrives, not with what is announced.
pub async fn read_frame(input: &mut (impl AsyncRead + Unpin), length: usize) -> io::Result<Bytes> {
    let mut frame = Vec::with_capacity(length.min(FIRST_READ_BYTES));
    if input.take(length as u64).read_to_end(&mut frame).await? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(frame.into())
}

/// Takes a varint's length of bytes off the front of a frame.
pub fn take_delimited(frame: &mut Bytes) -> Result<Bytes, String> {
    match prost::decode_length_delimiter(&mut *frame) {
        Ok(length) if length <= frame.remaining() => Ok(frame.split_to(length)),
        _ => Err("the frame ends too soon".to_owned()),
    }
}

pub fn take_message<M: Message + Default>(frame: &mut Bytes) -> Result<M, String> {
    M::decode(take_delimited(frame)?).map_err(|cause| cause.to_string())
}

pub fn closed<E>(_: E) -> io::Error {
    io::ErrorKind::BrokenPipe.into()
}

//! Socket handling shared by Hadoop RPC and HBase RPC: many calls at once, answered in any order.

use std::io::{self, IoSlice};
use std::time::Duration;

use basalt_budget::{Recipient, Reservation};
use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use prost::Message;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::timeout;

/// The most waiting replies that are written together.
const BATCH_REPLIES: usize = 64;
/// How long input is drained before a close. Closing a socket with unread input resets it, which
/// can destroy the reply that says why it was closed.
const LINGER: Duration = Duration::from_secs(1);

/// An encoded reply.
#[derive(Default)]
pub struct Reply {
    pub bytes: Vec<u8>,
    /// Follows `bytes`, and may be too large to copy there.
    pub tail: Vec<u8>,
    /// Follows `tail`, and is encoded as it is written.
    pub rest: Option<BoxStream<'static, basalt_proto::Result<Bytes>>>,
    pub is_last: bool,
    /// The reply's memory, which is released once the reply is written.
    pub reservation: Reservation,
}

/// Lets `read` start calls, and writes their replies in the order that they come. A call takes its
/// place in the queue before it starts, so at most `calls` are unanswered.
pub async fn serve(
    mut socket: TcpStream,
    calls: usize,
    stall: Duration,
    read: impl AsyncFnOnce(ReadHalf<'_>, mpsc::Sender<Reply>, Recipient) -> io::Result<()>,
) -> io::Result<()> {
    let (input, output) = socket.split();
    let ((replies, queue), recipient) = (mpsc::channel(calls), Recipient::default());
    {
        let mut writing = std::pin::pin!(async {
            tokio::select! {
                biased;
                written = write_replies(output, queue, stall, &recipient) => written,
                cause = recipient.fell_behind() => Err(cause.into()),
            }
        });
        tokio::select! {
            written = &mut writing => written?,
            read = read(input, replies, recipient.clone()) => {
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
    recipient: &Recipient,
) -> io::Result<()> {
    let mut batch = Vec::new();
    while recipient.excused(queue.recv_many(&mut batch, BATCH_REPLIES)).await > 0 {
        let last = batch.iter().position(|reply| reply.is_last);
        batch.truncate(last.map_or(BATCH_REPLIES, |last| last + 1));
        for run in batch.split_inclusive_mut(|reply| reply.rest.is_some()) {
            let parts = run.iter().flat_map(|reply| [&reply.bytes, &reply.tail]);
            let parts = parts.map(|part| IoSlice::new(part)).collect();
            timeout(stall, write_together(&mut output, parts, recipient)).await??;
            if let Some(rest) = run.last_mut().and_then(|reply| reply.rest.take()) {
                recipient.write(&mut output, rest).await?;
            }
            run.fill_with(Reply::default);
        }
        if last.is_some() {
            break;
        }
        batch.clear();
    }
    Ok(())
}

async fn write_together(
    output: &mut WriteHalf<'_>,
    mut parts: Vec<IoSlice<'_>>,
    recipient: &Recipient,
) -> io::Result<()> {
    let mut unsent = &mut parts[..];
    while !unsent.is_empty() {
        let sent = output.write_vectored(unsent).await?;
        recipient.took(sent);
        IoSlice::advance_slices(&mut unsent, sent);
    }
    Ok(())
}

/// Takes a varint length, and then that many bytes, off the front of a frame.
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

/// Returns `alice` for the Kerberos-style names `alice@REALM` and `alice/host@REALM`.
pub fn short_name(name: &str) -> &str {
    match name.split_once('@') {
        Some((local, _)) => local.split_once('/').map_or(local, |(user, _)| user),
        None => name,
    }
}

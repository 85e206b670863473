//! Socket handling shared by Hadoop RPC and HBase RPC: many calls at once, answered in any order.

use std::io::{self, IoSlice};
use std::time::Duration;

use basalt_budget::{Recipient, Reservation};
use bytes::{Buf, Bytes};
use futures::StreamExt;
use futures::stream::BoxStream;
use prost::Message;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::security::{Socket, halves};
use crate::wrapping::{Input, PIECE_BYTES, Wrapping};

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
    /// The security layer for everything that is written after this reply.
    pub then_wrap: Option<Wrapping>,
    /// The reply's memory, which is released once the reply is written.
    pub reservation: Reservation,
}

/// Lets `read` start calls, and writes their replies in the order that they come. A call takes its
/// place in the queue before it starts, so at most `calls` are unanswered.
pub async fn serve(
    mut socket: Socket,
    calls: usize,
    stall: Duration,
    read: impl AsyncFnOnce(Input<'_>, mpsc::Sender<Reply>, Recipient) -> io::Result<()>,
) -> io::Result<()> {
    let ((replies, queue), recipient) = (mpsc::channel(calls), Recipient::default());
    {
        let (input, output) = halves(&mut socket);
        let mut writing = std::pin::pin!(async {
            tokio::select! {
                biased;
                written = write_replies(output, queue, stall, &recipient) => written,
                cause = recipient.fell_behind() => Err(cause.into()),
            }
        });
        tokio::select! {
            written = &mut writing => written?,
            read = read(Box::pin(BufReader::new(input)), replies, recipient.clone()) => {
                read?;
                writing.await?;
            }
        }
    }
    timeout(stall, socket.shutdown()).await??;
    timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await?.map(drop)
}

async fn write_replies(
    mut output: impl AsyncWrite + Unpin,
    mut queue: mpsc::Receiver<Reply>,
    stall: Duration,
    recipient: &Recipient,
) -> io::Result<()> {
    let (mut batch, mut wrapping) = (Vec::new(), None::<Wrapping>);
    while recipient.excused(queue.recv_many(&mut batch, BATCH_REPLIES)).await > 0 {
        let last = batch.iter().position(|reply| reply.is_last);
        batch.truncate(last.map_or(BATCH_REPLIES, |last| last + 1));
        for run in batch.split_inclusive_mut(|it| it.rest.is_some() || it.then_wrap.is_some()) {
            let parts = run.iter().flat_map(|reply| [&reply.bytes, &reply.tail]);
            let parts = parts.map(|part| IoSlice::new(part)).collect();
            match &wrapping {
                None => timeout(stall, write_together(&mut output, parts, recipient)).await??,
                Some(wrapping) => {
                    timeout(stall, write_wrapped(&mut output, parts, wrapping, recipient)).await??
                }
            }
            let Some(end) = run.last_mut() else { continue };
            match (end.rest.take(), &wrapping) {
                (Some(rest), None) => recipient.write(&mut output, rest).await?,
                (Some(rest), Some(it)) => {
                    recipient.write(&mut output, it.wrap_all(rest).boxed()).await?
                }
                (None, _) => {}
            }
            wrapping = end.then_wrap.take().or(wrapping);
            run.fill_with(Reply::default);
        }
        timeout(stall, output.flush()).await??;
        if last.is_some() {
            break;
        }
        batch.clear();
    }
    Ok(())
}

async fn write_together(
    output: &mut (impl AsyncWrite + Unpin),
    mut parts: Vec<IoSlice<'_>>,
    recipient: &Recipient,
) -> io::Result<()> {
    let mut unsent = &mut parts[..];
    IoSlice::advance_slices(&mut unsent, 0);
    while !unsent.is_empty() {
        let sent = output.write_vectored(unsent).await?;
        recipient.took(sent);
        IoSlice::advance_slices(&mut unsent, sent);
    }
    Ok(())
}

/// Small replies share a token.
async fn write_wrapped(
    output: &mut (impl AsyncWrite + Unpin),
    mut parts: Vec<IoSlice<'_>>,
    wrapping: &Wrapping,
    recipient: &Recipient,
) -> io::Result<()> {
    let (mut unsent, mut piece) = (&mut parts[..], Vec::new());
    IoSlice::advance_slices(&mut unsent, 0);
    while !unsent.is_empty() {
        piece.clear();
        for part in &*unsent {
            piece.extend_from_slice(&part[..part.len().min(PIECE_BYTES - piece.len())]);
        }
        output.write_all(&recipient.excused(wrapping.wrap(&piece)).await?).await?;
        recipient.took(piece.len());
        IoSlice::advance_slices(&mut unsent, piece.len());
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

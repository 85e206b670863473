//! A connection's bytes under a SASL security layer: a stream that is cut into tokens, each with
//! its length before it. Tokens and the protocol's own frames need not end together.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use basalt_proto::rpc::STALL;
use basalt_proto::{Result, bail};
use basalt_sasl::SecurityLayer;
use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use crate::blocking;
use crate::net::read_in_steps;

/// How much is wrapped at once. Clients ask for tokens of at most 64 KiB.
pub const PIECE_BYTES: usize = 60 << 10;
/// A longer token is unwrapped off tokio's workers.
const INLINE_BYTES: usize = 128 << 10;
/// What a token may have besides its message.
const OVERHEAD_BYTES: usize = 1 << 10;

/// A token up to this long waits for no budget.
const SMALL_BYTES: usize = 16 << 10;
const MEDIUM_BYTES: usize = 256 << 10;

/// The bytes of tokens that are arriving, or being read, on all ports together. Large ones have a
/// budget apart, so that a few of them cannot hold up the usual calls.
static MEDIUM: Semaphore = Semaphore::const_new(128 << 20);
static LARGE: Semaphore = Semaphore::const_new(512 << 20);

/// The reading half of a connection, which a handshake may replace.
pub type Input<'a> = Pin<Box<dyn AsyncBufRead + Send + 'a>>;

/// What a protocol puts between a token's length and the token.
#[derive(Clone, Copy)]
pub struct Envelope {
    /// Takes the token's length.
    pub head: fn(usize) -> Vec<u8>,
    pub strip: fn(Bytes) -> Result<Bytes>,
}

impl Envelope {
    pub const NONE: Self = Self { head: |_| Vec::new(), strip: Ok };
}

#[derive(Clone)]
pub struct Wrapping {
    layer: Arc<Mutex<Box<dyn SecurityLayer>>>,
    envelope: Envelope,
}

impl Wrapping {
    pub fn new(layer: Box<dyn SecurityLayer>, envelope: Envelope) -> Self {
        Self { layer: Arc::new(Mutex::new(layer)), envelope }
    }

    /// Makes `input` give unwrapped bytes. Java sends a whole call as one token, so `limit` is the
    /// length of the longest call.
    pub fn unwrap_input(&self, input: &mut Input, limit: usize) {
        let wrapped = std::mem::replace(input, Box::pin(tokio::io::empty()));
        let messages =
            stream::try_unfold((wrapped, self.clone()), move |(mut input, this)| async move {
                if input.fill_buf().await?.is_empty() {
                    return Ok(None);
                }
                let message = this.read(&mut input, limit).await?;
                // The reader keeps its last piece while it waits, so that must not be the message.
                io::Result::Ok(Some((
                    stream::iter([message, Bytes::new()].map(io::Result::Ok)),
                    (input, this),
                )))
            });
        *input = Box::pin(StreamReader::new(messages.try_flatten()));
    }

    async fn read(&self, input: &mut Input<'_>, limit: usize) -> Result<Bytes> {
        let length = timeout(STALL, input.read_u32()).await.map_err(io::Error::from)?? as usize;
        if length > limit + OVERHEAD_BYTES {
            bail!(InvalidArgument, "a wrapped call of {length} bytes is over the limit of {limit}");
        }
        let budget = if length > MEDIUM_BYTES { &LARGE } else { &MEDIUM };
        let share = budget.acquire_many(length.saturating_sub(SMALL_BYTES) as u32);
        let Ok(Ok(memory)) = timeout(STALL, share).await else {
            bail!(Busy, "the server has had no room for a wrapped call of {length} bytes");
        };
        let arrival = timeout(STALL, read_in_steps(input, length, |_| Ok(())));
        let token = Vec::from((self.envelope.strip)(arrival.await.map_err(io::Error::from)??)?);
        let mut layer = self.layer.clone().lock_owned().await;
        let bytes = match token.len() {
            ..=INLINE_BYTES => layer.unwrap(token)?,
            _ => blocking(move || layer.unwrap(token)).await?,
        };
        Ok(Bytes::from_owner(Message { bytes, _memory: memory }))
    }

    /// Wraps up to [`PIECE_BYTES`] for the wire.
    pub async fn wrap(&self, piece: &[u8]) -> Result<Bytes> {
        if piece.len() == PIECE_BYTES {
            // A full piece of triple DES takes milliseconds, and more are likely to follow.
            tokio::task::yield_now().await;
        }
        let token = self.layer.lock().await.wrap(piece)?;
        let head = (self.envelope.head)(token.len());
        let length = (head.len() + token.len()) as u32;
        Ok([&length.to_be_bytes()[..], &head, &token].concat().into())
    }

    pub fn wrap_all<'a>(
        &'a self,
        chunks: impl Stream<Item = Result<Bytes>> + 'a,
    ) -> impl Stream<Item = Result<Bytes>> + 'a {
        let pieces = |mut chunk: Bytes| {
            let next =
                move || (!chunk.is_empty()).then(|| chunk.split_to(chunk.len().min(PIECE_BYTES)));
            stream::iter(std::iter::from_fn(next).map(Ok))
        };
        chunks
            .map_ok(pieces)
            .try_flatten()
            .and_then(move |piece: Bytes| async move { self.wrap(&piece).await })
    }
}

/// An unwrapped message, which counts against the budget until it has been read.
struct Message {
    bytes: Vec<u8>,
    _memory: SemaphorePermit<'static>,
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

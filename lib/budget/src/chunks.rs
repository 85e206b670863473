//! Encodes a reply a chunk at a time, as its peer takes them.

use std::sync::Arc;
use std::task::Poll;

use basalt_proto::Result;
use bytes::Bytes;
use futures::{Stream, stream};
use parking_lot::Mutex;

/// A buffer is sent once it holds this many bytes.
pub const CHUNK_BYTES: usize = 128 << 10;
/// A step is a multiple of three bytes, so that each can be encoded in Base64 by itself.
const STEP_BYTES: usize = 48 << 10;

/// Takes an encoder's buffer whenever that is full.
pub struct Sink(Arc<Mutex<Option<Bytes>>>);

/// Streams what `encode` sends to its sink. The encoder runs only while a chunk is wanted, and
/// lives until the last chunk has been taken.
pub fn chunks<F: Future<Output = Result<()>>>(
    encode: impl FnOnce(Sink) -> F,
) -> impl Stream<Item = Result<Bytes>> + Unpin {
    let slot = Arc::<Mutex<Option<Bytes>>>::default();
    let mut encoder = Some(Box::pin(encode(Sink(slot.clone()))));
    stream::poll_fn(move |context| {
        let Some(running) = &mut encoder else { return Poll::Ready(None) };
        let Poll::Ready(outcome) = running.as_mut().poll(context) else {
            return slot.lock().take().map_or(Poll::Pending, |chunk| Poll::Ready(Some(Ok(chunk))));
        };
        encoder = None;
        Poll::Ready(outcome.err().map(Err))
    })
}

impl Sink {
    /// Chunks are copies, so one that is stuck in a socket's queue keeps no large reply alive.
    pub async fn append(&self, buffer: &mut Vec<u8>, bytes: &[u8]) {
        self.append_with(buffer, bytes, Vec::extend_from_slice).await;
    }

    pub async fn append_with(
        &self,
        buffer: &mut Vec<u8>,
        mut bytes: &[u8],
        encode: impl Fn(&mut Vec<u8>, &[u8]),
    ) {
        loop {
            let (step, rest) = bytes.split_at(bytes.len().min(STEP_BYTES));
            encode(buffer, step);
            if buffer.len() >= CHUNK_BYTES {
                self.flush(buffer).await;
                tokio::task::yield_now().await;
                buffer.reserve(CHUNK_BYTES + 2 * STEP_BYTES);
            }
            if rest.is_empty() {
                return;
            }
            bytes = rest;
        }
    }

    pub async fn flush(&self, buffer: &mut Vec<u8>) {
        if !buffer.is_empty() {
            *self.0.lock() = Some(std::mem::take(buffer).into());
            // The stream yields the chunk, and so is polled again with no wake-up.
            futures::pending!();
        }
    }
}

//! The caller's end of a file being written. It gathers bytes into packets for a [`Streamer`].

mod handover;
mod recovery;
mod streamer;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, io, mem};

use basalt_proto::layout::fewest_replicas;
use basalt_proto::namenode::{self, Appending, DataNodeHealth};
use basalt_proto::{Error, Result, bail, error};
use bytes::{Bytes, BytesMut};
use tokio::io::AsyncWrite;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard, PollSender};

use self::streamer::{Barrier, Order, Pass, Streamer};
use crate::block::PACKET_BYTES;
use crate::{Client, FileStatus};

/// The queue lets the caller keep writing while one block is finished and the next is opened.
const QUEUED_ORDERS: usize = 8;
/// Smaller buffers are cheaper to copy than to send as pieces of their own.
const SHARED_FROM: usize = 4 << 10;

/// A file that is open for writing, from [`FileSystem::create`](crate::FileSystem::create) or
/// [`append`](crate::FileSystem::append).
///
/// A data node that fails is dropped or replaced, and the writer goes on.
///
/// Writes are buffered and sent in the background, so a failure may show at a later call; every call
/// after that fails too. Only [`close`](Self::close) says that the whole file is stored. Dropping the
/// writer before then [abandons](Self::abandon) the file.
///
/// As an [`AsyncWrite`], flushing is [`flush`](Self::flush) and shutting down is `close`.
pub struct FileWriter {
    path: String,
    opened: namenode::FileStatus,
    is_atomic: bool,
    position: u64,
    /// Where the open block is known to end.
    reserved_to: u64,
    /// What the streamer has not been given yet: `pieces` and then `buffer`, `held` bytes in all.
    pieces: Vec<Bytes>,
    buffer: BytesMut,
    held: usize,
    orders: PollSender<Order>,
    /// The barrier that the `AsyncWrite` side is waiting for.
    awaited: Option<Awaited>,
    closing: bool,
    /// Set by the streamer before it drops any order.
    outcome: Arc<OnceLock<Result<namenode::FileStatus>>>,
    streamer: JoinHandle<()>,
    abandon_on_drop: DropGuard,
}

struct Awaited {
    position: u64,
    passed: oneshot::Receiver<Result<u64>>,
}

/// The file, as the writer's task needs to know it.
struct OpenFile {
    client: Client,
    id: u64,
    holder: String,
    block_size: u64,
    replication: u32,
    /// Whether a broken pipeline is set up again.
    recovers: bool,
}

impl OpenFile {
    /// How many nodes a pipeline must have in a cluster of these data nodes.
    fn fewest_nodes(&self, registered: &[DataNodeHealth]) -> usize {
        fewest_replicas(registered.iter().filter(|node| !node.draining).count(), self.replication)
    }
}

impl FileWriter {
    pub(super) fn new(
        client: &Client,
        path: &str,
        holder: String,
        Appending { status, reopened, last, is_atomic }: Appending,
        recovers: bool,
    ) -> Self {
        let status = status.unwrap_or_default();
        let file = OpenFile {
            client: client.clone(),
            id: status.id,
            holder,
            block_size: status.block_size.max(1),
            replication: status.replication,
            recovers,
        };
        let (orders, queue) = mpsc::channel(QUEUED_ORDERS);
        let (outcome, abandoned) = (Arc::new(OnceLock::new()), CancellationToken::new());
        let streamer =
            Streamer::new(file, last, reopened).run(queue, abandoned.clone(), outcome.clone());
        Self {
            path: path.into(),
            position: status.length,
            reserved_to: 0,
            opened: status,
            is_atomic,
            pieces: Vec::new(),
            buffer: BytesMut::new(),
            held: 0,
            orders: PollSender::new(orders),
            awaited: None,
            closing: false,
            outcome,
            streamer: tokio::spawn(streamer),
            abandon_on_drop: abandoned.drop_guard(),
        }
    }

    /// The file as it was when it was created, or opened for appending.
    pub fn status(&self) -> FileStatus {
        FileStatus::of(&self.path, self.opened.clone())
    }

    /// Whether what it writes is visible, and kept, only if the writer is closed.
    pub fn is_atomic(&self) -> bool {
        self.is_atomic
    }

    /// The file's length, with everything that has been written.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Writes `bytes` without copying them. If cancelled, it has written none of them.
    pub async fn write_bytes(&mut self, bytes: Bytes) -> Result<()> {
        poll_fn(|cx| self.poll_room(cx)).await?;
        let length = bytes.len();
        if length < SHARED_FROM {
            self.buffer.extend_from_slice(&bytes);
        } else {
            self.seal_buffer();
            self.pieces.push(bytes);
        }
        self.took(length);
        Ok(())
    }

    /// Makes everything written so far visible to new readers. It then survives the death of any
    /// process, but not a power cut. The name node is not told, so the length in a listing lags.
    pub async fn flush(&mut self) -> Result<()> {
        self.pass(Barrier::Flush).await
    }

    /// [Flushes](Self::flush), and waits until the bytes are on the disk of every replica.
    pub async fn sync(&mut self) -> Result<()> {
        self.pass(Barrier::Sync).await
    }

    /// [Syncs](Self::sync), and tells the name node, so that a listing has the length.
    #[doc(hidden)]
    pub async fn sync_length(&mut self) -> Result<()> {
        self.sync().await?;
        self.pass(Barrier::Report).await
    }

    /// A round trip through the pipeline, which fails once the file has been fenced.
    #[doc(hidden)]
    pub async fn heartbeat(&mut self) -> Result<()> {
        self.pass(Barrier::Heartbeat).await
    }

    /// Opens a block if need be, and returns how many bytes fit in it, which is at least one. The
    /// inner error means that a quota or the disks have no room; the writer is then still usable.
    #[doc(hidden)]
    pub async fn reserve(&mut self) -> Result<Result<u64>> {
        if self.position >= self.reserved_to {
            let awaited = poll_fn(|cx| self.poll_raise(cx, Barrier::Reserve)).await?;
            match awaited.passed.await.map_err(|_| self.failure())? {
                Ok(room) => self.reserved_to = self.position + room,
                refusal => return Ok(refusal),
            }
        }
        Ok(Ok(self.reserved_to - self.position))
    }

    /// Puts every byte on the disk of every replica, and closes the file.
    pub async fn close(self) -> Result<()> {
        self.finish().await.map(drop)
    }

    /// [Closes](Self::close) the file, and describes it as it was at that moment.
    pub async fn finish(mut self) -> Result<FileStatus> {
        poll_fn(|cx| self.poll_close(cx)).await
    }

    /// Abandons the file. What an [atomic](Self::is_atomic) writer wrote vanishes. Any other
    /// writer's file is closed with at least the bytes that were flushed. If the cluster cannot be
    /// told, that happens when the lease expires.
    pub async fn abandon(self) {
        drop(self.abandon_on_drop);
        let _ = self.streamer.await;
    }

    fn took(&mut self, length: usize) {
        self.position += length as u64;
        self.held += length;
        // Starts a full packet on its way if it can. Otherwise the next call waits, or fails.
        let _ = self.poll_room(&mut Context::from_waker(Waker::noop()));
    }

    fn seal_buffer(&mut self) {
        if !self.buffer.is_empty() {
            self.pieces.push(self.buffer.split().freeze());
        }
    }

    /// Ready once less than a packet is held.
    fn poll_room(&mut self, cx: &mut Context) -> Poll<Result<()>> {
        self.check_open()?;
        if self.held >= PACKET_BYTES {
            ready!(self.poll_reserve(cx))?;
            self.send(None);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_reserve(&mut self, cx: &mut Context) -> Poll<Result<()>> {
        self.check_open()?;
        self.orders.poll_reserve(cx).map_err(|_| self.failure())
    }

    /// Sends the held bytes to the streamer, in the queue slot that has been reserved.
    fn send(&mut self, barrier: Option<(Barrier, Pass)>) {
        self.seal_buffer();
        self.held = 0;
        // If the streamer has stopped, its outcome says why.
        let _ = self.orders.send_item(Order { data: mem::take(&mut self.pieces).into(), barrier });
    }

    fn poll_raise(&mut self, cx: &mut Context, barrier: Barrier) -> Poll<Result<Awaited>> {
        ready!(self.poll_reserve(cx))?;
        let (pass, passed) = oneshot::channel();
        self.send(Some((barrier, pass)));
        Poll::Ready(Ok(Awaited { position: self.position, passed }))
    }

    async fn pass(&mut self, barrier: Barrier) -> Result<()> {
        let awaited = poll_fn(|cx| self.poll_raise(cx, barrier)).await?;
        awaited.passed.await.map(drop).map_err(|_| self.failure())
    }

    fn poll_awaited(&mut self, cx: &mut Context) -> Poll<()> {
        if let Some(awaited) = &mut self.awaited {
            let _ = ready!(Pin::new(&mut awaited.passed).poll(cx));
            self.awaited = None;
        }
        Poll::Ready(())
    }

    fn poll_close(&mut self, cx: &mut Context) -> Poll<Result<FileStatus>> {
        if !self.closing {
            self.awaited = Some(ready!(self.poll_raise(cx, Barrier::Close))?);
            self.closing = true;
        }
        ready!(self.poll_awaited(cx));
        Poll::Ready(match self.outcome.get() {
            Some(Ok(closed)) => Ok(FileStatus::of(&self.path, closed.clone())),
            _ => Err(self.failure()),
        })
    }

    fn check_open(&self) -> Result<()> {
        match self.outcome.get() {
            Some(Err(_)) => Err(self.failure()),
            _ if self.closing => bail!(InvalidArgument, "cannot write {}: it is closed", self.path),
            _ => Ok(()),
        }
    }

    fn failure(&self) -> Error {
        let cause = self.outcome.get().and_then(|outcome| outcome.clone().err());
        let cause = cause.unwrap_or_else(|| error!(Unavailable, "the runtime has shut down"));
        cause.context(format_args!("cannot write {}", self.path))
    }
}

impl AsyncWrite for FileWriter {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_room(cx))?;
        let taken = data.len().min(PACKET_BYTES - self.held);
        if self.position >= PACKET_BYTES as u64 && self.buffer.len() + taken >= SHARED_FROM {
            // A long stream gets room for a whole packet at once, not by doubling and copying.
            let room = PACKET_BYTES - self.held;
            self.buffer.reserve(room);
        }
        self.buffer.extend_from_slice(&data[..taken]);
        self.took(taken);
        Poll::Ready(Ok(taken))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if self.closing {
            return self.poll_shutdown(cx);
        }
        // A flush that was cancelled does not cover what was written since.
        let position = self.position;
        let mut awaited = match self.awaited.take_if(|awaited| awaited.position == position) {
            Some(awaited) => awaited,
            None => ready!(self.poll_raise(cx, Barrier::Flush))?,
        };
        let passed = Pin::new(&mut awaited.passed).poll(cx);
        self.awaited = passed.is_pending().then_some(awaited);
        passed.map_ok(drop).map_err(|_| self.failure().into())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.poll_close(cx).map_ok(drop).map_err(Into::into)
    }
}

impl fmt::Debug for FileWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FileWriter({} at {})", self.path, self.position)
    }
}

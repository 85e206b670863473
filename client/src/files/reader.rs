//! The caller's end of a file being read.

mod cursor;
mod ranges;
mod source;

use std::future::poll_fn;
use std::io::SeekFrom;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io, mem};

use basalt_proto::{Result, error};
use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncSeek, ReadBuf};
use tokio_util::sync::ReusableBoxFuture;

use self::cursor::Cursor;
use self::source::Source;
use crate::{Client, FileStatus};

/// A file that is open for reading, from [`FileSystem::open`](crate::FileSystem::open).
///
/// Every byte is verified against its writer's checksum, and a replica that is corrupt, slow or
/// unreachable is passed over for another. The reader follows its file through renames, and sees
/// the length that it had when opened. For a file still being written, that is at least what had
/// been flushed. It never mixes two versions of a file: a read of a block that a truncation has
/// changed since then fails.
pub struct FileReader {
    source: Arc<Source>,
    position: u64,
    /// The bytes at `position`.
    buffer: Bytes,
    /// Fetches what follows `buffer`. It does nothing until polled.
    fetch: ReusableBoxFuture<'static, (Cursor, Result<Bytes>)>,
}

impl FileReader {
    pub(crate) async fn open(client: Client, path: &str) -> Result<Self> {
        let source = Arc::new(Source::open(client, path).await?);
        let fetch =
            ReusableBoxFuture::new(fetch(Cursor::new(source.clone(), 0..source.status.length)));
        Ok(Self { source, position: 0, buffer: Bytes::new(), fetch })
    }

    /// The file's length when it was opened.
    pub fn len(&self) -> u64 {
        self.source.status.length
    }

    /// The file as it was when opened, with the reader's [length](Self::len).
    pub fn status(&self) -> FileStatus {
        FileStatus::of(&self.source.path, self.source.status.clone())
    }

    /// Whether the file was empty when it was opened.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the next bytes, as many as arrived together, without copying them. The result is
    /// empty only at the end of the file. If cancelled, it has read nothing.
    pub async fn read_bytes(&mut self) -> Result<Bytes> {
        poll_fn(|cx| self.poll_fill(cx)).await?;
        self.position += self.buffer.len() as u64;
        Ok(mem::take(&mut self.buffer))
    }

    /// Reads `length` bytes at `offset`, or fewer only if the file ends first. It leaves the reader's
    /// position alone, and any number of calls may run at once.
    pub async fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        let length = self.len().saturating_sub(offset).min(length as u64);
        let mut cursor = Cursor::new(self.source.clone(), offset..offset + length);
        let first = cursor.next().await?;
        if first.len() as u64 == length {
            return Ok(first);
        }
        let mut whole = BytesMut::with_capacity(length as usize);
        whole.extend_from_slice(&first);
        drop(first);
        while (whole.len() as u64) < length {
            whole.extend_from_slice(&cursor.next().await?);
        }
        Ok(whole.freeze())
    }

    fn poll_fill(&mut self, cx: &mut Context) -> Poll<Result<()>> {
        if self.buffer.is_empty() {
            // Letting go of the spent packet lets the next one land in the same memory.
            self.buffer = Bytes::new();
            let (cursor, fetched) = ready!(self.fetch.poll(cx));
            self.fetch.set(fetch(cursor));
            self.buffer = fetched?;
        }
        Poll::Ready(Ok(()))
    }
}

async fn fetch(mut cursor: Cursor) -> (Cursor, Result<Bytes>) {
    let fetched = cursor.next().await;
    (cursor, fetched)
}

impl AsyncBufRead for FileReader {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        ready!(this.poll_fill(cx))?;
        Poll::Ready(Ok(&this.buffer))
    }

    fn consume(mut self: Pin<&mut Self>, amount: usize) {
        let amount = amount.min(self.buffer.len());
        self.buffer.advance(amount);
        self.position += amount as u64;
    }
}

impl AsyncRead for FileReader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let available = ready!(self.as_mut().poll_fill_buf(cx))?;
        let amount = available.len().min(out.remaining());
        out.put_slice(&available[..amount]);
        self.consume(amount);
        Poll::Ready(Ok(()))
    }
}

impl AsyncSeek for FileReader {
    fn start_seek(mut self: Pin<&mut Self>, to: SeekFrom) -> io::Result<()> {
        let target = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.len().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        let path = &self.source.path;
        let target =
            target.ok_or_else(|| error!(InvalidArgument, "cannot seek to {to:?} in {path}"))?;
        match target.checked_sub(self.position) {
            Some(ahead) if ahead <= self.buffer.len() as u64 => self.consume(ahead as usize),
            _ => {
                let cursor = Cursor::new(self.source.clone(), target..self.len());
                self.fetch.set(fetch(cursor));
                (self.position, self.buffer) = (target, Bytes::new());
            }
        }
        Ok(())
    }

    fn poll_complete(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<u64>> {
        Poll::Ready(Ok(self.position))
    }
}

impl fmt::Debug for FileReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FileReader({} at {} of {})", self.source.path, self.position, self.len())
    }
}

//! Files, with the standard library's I/O traits.

use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use basalt_proto::Result;
use bytes::Bytes;
use futures::StreamExt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio::runtime::Runtime;

use super::Iter;
use crate::{BlockLocation, CreateOptions, FileStatus, Summary};

/// A blocking [`crate::FileSystem`].
#[derive(Clone)]
pub struct FileSystem {
    pub(super) inner: crate::FileSystem,
    pub(super) runtime: &'static Runtime,
}

impl FileSystem {
    waiting! { FileSystem;
        fn mkdir(&self, path: &str) -> Result<()>;
        fn mkdir_all(&self, path: &str) -> Result<()>;
        fn stat(&self, path: &str) -> Result<FileStatus>;
        fn summarize(&self, path: &str) -> Result<Summary>;
        fn rename(&self, from: &str, to: &str) -> Result<()>;
        fn rename_over(&self, from: &str, to: &str) -> Result<()>;
        fn remove(&self, path: &str) -> Result<()>;
        fn remove_all(&self, path: &str) -> Result<()>;
        fn truncate(&self, path: &str, length: u64) -> Result<()>;
        fn set_mode(&self, path: &str, mode: u32) -> Result<()>;
        fn read(&self, path: &str) -> Result<Bytes>;
        fn write(&self, path: &str, contents: impl Into<Bytes>) -> Result<()>;
        fn write_with(&self, path: &str, contents: impl Into<Bytes>, options: CreateOptions) -> Result<FileStatus>;
        fn block_locations(&self, path: &str, range: Range<u64>) -> Result<Vec<BlockLocation>>;
    }

    /// See [`crate::FileSystem::list`].
    pub fn list(&self, path: &str) -> Iter<FileStatus> {
        Iter { stream: self.inner.list(path).fuse().boxed(), runtime: self.runtime }
    }

    /// See [`crate::FileSystem::open`].
    pub fn open(&self, path: &str) -> Result<FileReader> {
        Ok(FileReader {
            inner: self.runtime.block_on(self.inner.open(path))?,
            runtime: self.runtime,
        })
    }

    /// See [`crate::FileSystem::create`].
    pub fn create(&self, path: &str) -> Result<FileWriter> {
        self.create_with(path, CreateOptions::new())
    }

    /// See [`crate::FileSystem::create_with`].
    pub fn create_with(&self, path: &str, options: CreateOptions) -> Result<FileWriter> {
        let inner = self.runtime.block_on(self.inner.create_with(path, options))?;
        Ok(FileWriter { inner, runtime: self.runtime })
    }

    /// See [`crate::FileSystem::append`].
    pub fn append(&self, path: &str) -> Result<FileWriter> {
        let inner = self.runtime.block_on(self.inner.append(path))?;
        Ok(FileWriter { inner, runtime: self.runtime })
    }
}

/// A blocking [`crate::FileReader`].
#[derive(Debug)]
pub struct FileReader {
    inner: crate::FileReader,
    runtime: &'static Runtime,
}

impl FileReader {
    /// See [`crate::FileReader::status`].
    pub fn status(&self) -> FileStatus {
        self.inner.status()
    }

    waiting! { FileReader;
        fn read_at(&self, offset: u64, length: usize) -> Result<Bytes>;
        fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>>;
    }
}

impl Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.runtime.block_on(self.inner.read(buffer))
    }
}

impl BufRead for FileReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.runtime.block_on(self.inner.fill_buf())
    }

    fn consume(&mut self, amount: usize) {
        self.inner.consume(amount);
    }
}

impl Seek for FileReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.runtime.block_on(self.inner.seek(to))
    }
}

/// A blocking [`crate::FileWriter`]. Unlike a local file, it must be [closed](Self::close):
/// dropping it abandons whatever has not been flushed.
#[derive(Debug)]
pub struct FileWriter {
    inner: crate::FileWriter,
    runtime: &'static Runtime,
}

impl FileWriter {
    /// See [`crate::FileWriter::position`].
    pub fn position(&self) -> u64 {
        self.inner.position()
    }

    /// See [`crate::FileWriter::sync`].
    pub fn sync(&mut self) -> Result<()> {
        self.runtime.block_on(self.inner.sync())
    }

    /// See [`crate::FileWriter::close`].
    pub fn close(self) -> Result<()> {
        self.runtime.block_on(self.inner.close())
    }
}

impl Write for FileWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.runtime.block_on(self.inner.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(self.runtime.block_on(self.inner.flush())?)
    }
}

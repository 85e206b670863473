//! Files and directories.

mod checksum;
mod lease;
mod reader;
mod status;
mod writer;

use basalt_proto::namenode::{
    Create, Delete, List, MakeDirectory, RecoverLease, Rename, Stat, Summarize,
};
use basalt_proto::{Error, Result, bail, error};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
pub(crate) use lease::Lease;
pub use reader::FileReader;
pub use status::{FileStatus, Summary};
use tokio::time::Instant;
pub use writer::FileWriter;

use crate::Client;

/// A cluster's files. Clones are cheap and share the client's connections.
///
/// Paths are absolute. Repeated and trailing slashes are ignored, and `.` and `..` are refused.
/// Each change is atomic and takes effect once, however often the client has to resend it.
#[derive(Clone)]
pub struct FileSystem {
    client: Client,
}

impl FileSystem {
    pub(crate) fn new(client: Client) -> Self {
        Self { client }
    }

    /// Makes a directory, whose parent must exist and which itself must not.
    pub async fn mkdir(&self, path: &str) -> Result<()> {
        self.client
            .change(MakeDirectory { path: path.into(), parents: false, ..Default::default() })
            .await
            .map(drop)
    }

    /// Makes a directory and its missing parents. The directory may exist already.
    pub async fn mkdir_all(&self, path: &str) -> Result<()> {
        self.client
            .change(MakeDirectory { path: path.into(), parents: true, ..Default::default() })
            .await
            .map(drop)
    }

    /// Describes a file or directory.
    pub async fn stat(&self, path: &str) -> Result<FileStatus> {
        Ok(FileStatus::of(path, self.client.ask(Stat { path: path.into() }).await?))
    }

    /// The entries of a directory in byte order of their names, or a file alone.
    ///
    /// They are fetched a page at a time. An entry that exists throughout appears exactly once.
    pub fn list(
        &self,
        path: &str,
    ) -> impl Stream<Item = Result<FileStatus>> + Send + Unpin + 'static + use<> {
        let first = List { path: path.into(), ..List::default() };
        let pages = stream::try_unfold((self.clone(), Some(first)), |(files, next)| async move {
            let Some(request) = next else { return Ok::<_, Error>(None) };
            let (entries, next) = files.list_page(request).await?;
            Ok(Some((stream::iter(entries).map(Ok), (files, next))))
        });
        pages.try_flatten().boxed()
    }

    /// One page, and the request for the next.
    async fn list_page(&self, request: List) -> Result<(Vec<FileStatus>, Option<List>)> {
        let page = self.client.ask(request.clone()).await?;
        let status = if page.is_file { FileStatus::of } else { FileStatus::inside };
        let after = page.entries.last().filter(|_| page.more).map(|last| last.name.clone());
        let entries = page.entries.into_iter().map(|entry| status(&request.path, entry)).collect();
        Ok((entries, after.map(|after| List { after, ..request })))
    }

    /// Gives a file or directory the exact path `to`, which must be free and whose parent must
    /// exist. Open readers and writers follow it.
    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let rename =
            Rename { from: from.into(), to: to.into(), overwrite: false, ..Default::default() };
        self.client.change(rename).await.map(drop)
    }

    /// Like [`rename`](Self::rename), but a file may replace a file, and a directory may replace
    /// an empty directory.
    pub async fn rename_over(&self, from: &str, to: &str) -> Result<()> {
        let rename =
            Rename { from: from.into(), to: to.into(), overwrite: true, ..Default::default() };
        self.client.change(rename).await.map(drop)
    }

    /// Deletes a file or an empty directory.
    pub async fn remove(&self, path: &str) -> Result<()> {
        self.client.change(Delete { path: path.into(), recursive: false }).await.map(drop)
    }

    /// Deletes a file, or a directory with everything under it. Even a huge tree is gone at once;
    /// its space comes back in the background.
    pub async fn remove_all(&self, path: &str) -> Result<()> {
        self.client.change(Delete { path: path.into(), recursive: true }).await.map(drop)
    }

    /// Counts the files, directories and bytes of a tree.
    pub async fn summarize(&self, path: &str) -> Result<Summary> {
        self.client.ask(Summarize { path: path.into() }).await.map(Summary::of)
    }

    /// Takes a file from its writer, if it has one, and waits until it is closed. The file then
    /// holds every byte that the writer synced, and the writer can add no more.
    ///
    /// After `TimedOut` the cluster keeps trying, and the call may be repeated.
    pub async fn recover_lease(&self, path: &str) -> Result<()> {
        let deadline = Instant::now() + self.client.timeout();
        while !self
            .client
            .ask(RecoverLease { path: path.into(), ..Default::default() })
            .await?
            .closed
        {
            if Instant::now() >= deadline {
                bail!(TimedOut, "{path} is still open: the data nodes of its last block are away");
            }
        }
        Ok(())
    }

    /// Starts a new file, making its missing parents. The path must be free.
    pub async fn create(&self, path: &str) -> Result<FileWriter> {
        self.create_with(path, CreateOptions::new()).await
    }

    /// Starts a new file as `options` say.
    pub async fn create_with(&self, path: &str, options: CreateOptions) -> Result<FileWriter> {
        let CreateOptions { overwrite, parents, atomic, replication, block_size } = options;
        if replication == Some(0) || block_size == Some(0) {
            bail!(InvalidArgument, "{path}: neither replication nor block size may be 0");
        }
        let create = Create {
            path: path.into(),
            holder: self.client.holder().into(),
            overwrite,
            parents,
            atomic,
            replication: replication.unwrap_or(0),
            block_size: block_size.unwrap_or(0),
            ..Default::default()
        };
        let status = self.client.change(create).await?;
        Ok(FileWriter::new(self.client.clone(), path.into(), status))
    }

    /// Opens a file for reading, as far as it has been flushed.
    pub async fn open(&self, path: &str) -> Result<FileReader> {
        FileReader::open(self.client.clone(), path).await
    }

    /// Reads a whole file into memory.
    pub async fn read(&self, path: &str) -> Result<Bytes> {
        let reader = self.open(path).await?;
        let length = usize::try_from(reader.len())
            .map_err(|_| error!(InvalidArgument, "{path} is too large to hold in memory"))?;
        reader.read_at(0, length).await
    }

    /// Makes `contents` the file at `path`, durably and in one step: a reader sees the former file
    /// or all of the new one. Missing parents are made.
    pub async fn write(&self, path: &str, contents: impl Into<Bytes>) -> Result<()> {
        let contents = contents.into();
        let options = CreateOptions::new().overwrite(true).atomic(true);
        let mut writer = self.create_with(path, options).await?;
        writer.write_bytes(contents).await?;
        writer.close().await
    }
}

/// How [`FileSystem::create_with`] makes a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct CreateOptions {
    overwrite: bool,
    parents: bool,
    atomic: bool,
    replication: Option<u32>,
    block_size: Option<u64>,
}

impl Default for CreateOptions {
    fn default() -> Self {
        Self { overwrite: false, parents: true, atomic: false, replication: None, block_size: None }
    }
}

impl CreateOptions {
    /// No overwriting, parents made, visible at once, and the cluster's replication and block size.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to replace a file that has the path, even an open one.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Whether to make missing parent directories.
    pub fn parents(self, parents: bool) -> Self {
        Self { parents, ..self }
    }

    /// Whether the file gets its name only when it is closed. Until then the namespace is
    /// untouched, and if the writer dies nothing is left.
    pub fn atomic(self, atomic: bool) -> Self {
        Self { atomic, ..self }
    }

    /// How many replicas of each block to keep, from 1 to 512.
    pub fn replication(self, replication: u32) -> Self {
        Self { replication: Some(replication), ..self }
    }

    /// The most bytes in a block: a multiple of 512, from 4 KiB to 16 GiB.
    pub fn block_size(self, bytes: u64) -> Self {
        Self { block_size: Some(bytes), ..self }
    }
}

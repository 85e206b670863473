//! Files and directories.

mod access;
mod acl;
mod attributes;
mod capacity;
mod checksum;
mod drain;
mod handles;
mod lease;
mod locations;
mod locks;
mod options;
mod reader;
mod reservation;
mod snapshots;
mod status;
mod trash;
mod whole;
mod writer;
mod xattrs;

pub use access::Access;
pub use acl::{Acl, AclEntry, AclKey, AclSubject};
pub use attributes::QuotaChange;
use basalt_clock::Backoff;
use basalt_proto::namenode::{
    Append, Appending, Concat, CopyFile, Delete, List, MakeLink, RecoverLease, Stat, Summarize,
    Truncate,
};
use basalt_proto::{Error, ErrorKind, Result, bail, error};
use bytes::Bytes;
pub use capacity::{Defaults, Space};
pub use checksum::{ChecksumKind, FileChecksum};
pub use drain::DrainOptions;
use futures::{Stream, StreamExt, TryStreamExt, stream};
pub use handles::Kept;
pub(crate) use lease::Lease;
pub use locations::{BlockHolder, BlockLocation};
pub(crate) use locks::Fence;
pub use locks::{LockHolder, LockKey, LockRequest};
pub use options::{CreateOptions, MkdirOptions, RenameOptions};
pub use reader::FileReader;
pub use reservation::Reservation;
pub use snapshots::{
    Difference, DifferenceKind, DirectorySnapshot, SnapshotRoot, SnapshotSchedule,
};
pub(crate) use status::time_of;
pub use status::{FileStatus, Listing, Summary};
use tokio::time::Instant;
pub(crate) use whole::Batches;
pub use writer::FileWriter;
pub use xattrs::{XattrEncoding, XattrWrite};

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
        self.mkdir_with(path, MkdirOptions::new()).await
    }

    /// Makes a directory and its missing parents. The directory may exist already.
    pub async fn mkdir_all(&self, path: &str) -> Result<()> {
        self.mkdir_with(path, MkdirOptions::new().parents(true)).await
    }

    /// Makes a directory as `options` say.
    pub async fn mkdir_with(&self, path: &str, options: MkdirOptions) -> Result<()> {
        self.mkdir_for_status(path, options).await.map(drop)
    }

    /// Like [`mkdir_with`](Self::mkdir_with), and returns the directory's status.
    #[doc(hidden)]
    pub async fn mkdir_for_status(&self, path: &str, options: MkdirOptions) -> Result<FileStatus> {
        Ok(FileStatus::of(path, self.client.change(options.request(path)?).await?))
    }

    /// Makes a symbolic link at `path`, whose parent must exist. Only a mount follows links.
    pub async fn symlink(&self, target: &str, path: &str) -> Result<FileStatus> {
        let link = MakeLink { path: path.into(), target: target.into() };
        Ok(FileStatus::of(path, self.client.change(link).await?))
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
        let start = (self.clone(), path.to_owned(), Some(String::new()));
        let pages = stream::try_unfold(start, |(files, path, after)| async move {
            let Some(after) = after else { return Ok::<_, Error>(None) };
            let page = files.list_page(&path, &after).await?;
            let after = page.resume_after().map(str::to_owned);
            Ok(Some((stream::iter(page.entries).map(Ok), (files, path, after))))
        });
        pages.try_flatten().boxed()
    }

    /// One page of a [listing](Self::list): the entries whose names come after `after`, which is
    /// empty for the first page.
    pub async fn list_page(&self, path: &str, after: &str) -> Result<Listing> {
        let list = List { path: path.into(), after: after.into(), ..List::default() };
        Ok(Listing::of(path, self.client.ask(list).await?))
    }

    /// Gives a file or directory the exact path `to`, which must be free and whose parent must
    /// exist. Open readers and writers follow it.
    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.rename_with(from, to, RenameOptions::new()).await
    }

    /// Like [`rename`](Self::rename), but a file may replace a file, and a directory may replace
    /// an empty directory.
    pub async fn rename_over(&self, from: &str, to: &str) -> Result<()> {
        self.rename_with(from, to, RenameOptions::new().overwrite(true)).await
    }

    /// Renames as `options` say.
    pub async fn rename_with(&self, from: &str, to: &str, options: RenameOptions) -> Result<()> {
        self.client.change(options.request(from, to)).await.map(drop)
    }

    /// Deletes a file or an empty directory.
    pub async fn remove(&self, path: &str) -> Result<()> {
        self.client.change(Delete { path: path.into(), ..Delete::default() }).await.map(drop)
    }

    /// Deletes a file, or a directory with everything under it. Even a huge tree is gone at once;
    /// its space comes back in the background.
    pub async fn remove_all(&self, path: &str) -> Result<()> {
        self.client
            .change(Delete { path: path.into(), recursive: true, ..Delete::default() })
            .await
            .map(drop)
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
        let holder = Lease::new_holder(&self.client);
        let status = Some(self.client.change(options.request(path, &holder)?).await?);
        let created = Appending { status, is_atomic: options.atomic, ..Appending::default() };
        Ok(FileWriter::new(&self.client, path, holder, created, options.recovers))
    }

    /// Opens a closed file for writing at its end. It fails with `FileBusy` while the file has a
    /// writer, and with `RecoveryInProgress` during lease recovery.
    pub async fn append(&self, path: &str) -> Result<FileWriter> {
        self.reopen(path, false).await
    }

    /// Like [`append`](Self::append), but nothing that is written is visible until the writer is
    /// closed. If the writer fails or dies first, the file stays as it was.
    /// [`FileWriter::is_atomic`] is false until a cluster's upgrade from version 1 is finished.
    pub async fn append_atomically(&self, path: &str) -> Result<FileWriter> {
        self.reopen(path, true).await
    }

    async fn reopen(&self, path: &str, atomic: bool) -> Result<FileWriter> {
        let holder = Lease::new_holder(&self.client);
        let append = Append { path: path.into(), holder: holder.clone(), new_block: false, atomic };
        Ok(FileWriter::new(&self.client, path, holder, self.client.change(append).await?, true))
    }

    /// Truncates a closed file to `length` bytes, and waits until it is closed again.
    ///
    /// After `TimedOut` the cluster may still finish the truncation.
    pub async fn truncate(&self, path: &str, length: u64) -> Result<()> {
        let deadline = Instant::now() + self.client.timeout();
        let mut closed = self.client.change(Truncate { path: path.into(), length }).await?.closed;
        // Poll instead of recovering the lease, which could take the file from a writer that opened
        // it after the truncation.
        let mut backoff = Backoff::default();
        while !closed {
            if Instant::now() >= deadline {
                bail!(TimedOut, "{path} is still open: its last block may not have been cut yet");
            }
            backoff.pause().await;
            closed = match self.stat(path).await {
                Err(error) if error.kind() == ErrorKind::NotFound => true,
                status => !status?.is_open(),
            };
        }
        Ok(())
    }

    /// Moves the bytes of `sources`, in order, to the end of `target`, and deletes them. No data is
    /// copied. All must be closed files in one directory.
    pub async fn concat(
        &self,
        target: &str,
        sources: impl IntoIterator<Item: Into<String>>,
    ) -> Result<()> {
        let sources = sources.into_iter().map(Into::into).collect();
        self.client.change(Concat { target: target.into(), sources }).await.map(drop)
    }

    /// Makes `to` a copy of `from` in one step, by sharing its blocks: no data is copied, and a later
    /// change to either file leaves the other as it was. `from` must be closed, or in a snapshot.
    /// The copy has its block size.
    pub async fn copy(&self, from: &str, to: &str, options: CreateOptions) -> Result<FileStatus> {
        let copy = CopyFile { from: from.into(), to: Some(options.request(to, "")?) };
        Ok(FileStatus::of(to, self.client.change(copy).await?))
    }

    /// The checksum of a closed file, equal to HDFS's for the same bytes and layout. No data is read.
    pub async fn checksum(&self, path: &str, kind: ChecksumKind) -> Result<FileChecksum> {
        checksum::file_checksum(&self.client, path, kind).await
    }

    /// Opens a file for reading, as far as it has been flushed.
    pub async fn open(&self, path: &str) -> Result<FileReader> {
        FileReader::open(self.client.clone(), path).await
    }

    /// Waits, for a few seconds at most, until the corrupt replicas that reads have met are
    /// reported for repair. That happens in the background, so only a program about to exit needs
    /// this.
    pub async fn finish_reports(&self) {
        self.client.shared.reports.sent().await;
    }

    /// Reads a whole file into memory.
    pub async fn read(&self, path: &str) -> Result<Bytes> {
        let reader = self.open(path).await?;
        let length = usize::try_from(reader.len())
            .map_err(|_| error!(InvalidArgument, "{path} is too large to hold in memory"))?;
        reader.read_at(0, length).await
    }
}

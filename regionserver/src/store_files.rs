//! Store files in the file system, as the engine sees them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use basalt_client::{Client, CreateOptions, FileReader, FileSystem, FileWriter};
use basalt_lsm::{BlockCache, Sink, Source, StoreFile, StoreFileRef};
use basalt_proto::layout::store_file;
use basalt_proto::table::{FileId, FileRef};
use basalt_proto::{Error, ErrorKind, Result, error};
use basalt_rpc::net::Descriptors;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::room::DiskSpaceGuard;

/// This is less than a client's timeout, so that the client learns which file is at fault.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

pub struct StoreFiles {
    files: FileSystem,
    reading: FileSystem,
    /// Limits concurrent reads, since each takes a connection to a data node.
    reads: Arc<Semaphore>,
    cache: Arc<BlockCache>,
    /// A file is open once, however many regions and scanners hold it.
    open: Mutex<HashMap<FileId, Weak<StoreFile>>>,
}

impl StoreFiles {
    pub fn new(client: &Client, cache_bytes: u64) -> Self {
        let reading = client.with_timeout(READ_TIMEOUT).expect("the timeout is in range").files();
        Self {
            files: client.files(),
            reading,
            reads: Arc::new(Semaphore::new(Descriptors::of_process().for_store_reads())),
            cache: BlockCache::new(cache_bytes),
            open: Mutex::default(),
        }
    }

    pub async fn open(&self, share: &FileRef) -> Result<StoreFileRef> {
        let id = share.file_id();
        let already_open = self.open.lock().get(&id).and_then(Weak::upgrade);
        let file = match already_open {
            Some(file) => file,
            None => {
                let (files, reads) = (self.reading.clone(), self.reads.clone());
                let source = Box::new(Reader { files, reads, id, open: Mutex::default() });
                self.remember(StoreFile::open(id, share.length, source, self.cache.clone()).await?)
            }
        };
        Ok(StoreFileRef {
            file,
            family: share.family,
            range: share.range.clone().unwrap_or_default(),
        })
    }

    fn remember(&self, file: Arc<StoreFile>) -> Arc<StoreFile> {
        let mut open = self.open.lock();
        let entry = open.entry(file.id()).or_default();
        entry.upgrade().unwrap_or_else(|| {
            *entry = Arc::downgrade(&file);
            file
        })
    }

    /// Returns those of `files` that no region or scanner on this server has open.
    pub fn unused(&self, files: &[FileId]) -> Vec<FileId> {
        let mut open = self.open.lock();
        open.retain(|_, file| file.strong_count() > 0);
        files.iter().copied().filter(|id| !open.contains_key(id)).collect()
    }

    pub fn create(&self, id: FileId, room: Arc<DiskSpaceGuard>) -> NewFile {
        NewFile { files: self.files.clone(), id, room, writer: None }
    }
}

/// Reads a store file. It reopens the file after a failure, so a file that was restored is found.
struct Reader {
    files: FileSystem,
    reads: Arc<Semaphore>,
    id: FileId,
    open: Mutex<Option<Arc<FileReader>>>,
}

#[async_trait]
impl Source for Reader {
    async fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        let read = async {
            let open = self.open.lock().clone();
            let reader = match open {
                Some(reader) => reader,
                None => {
                    let reader = Arc::new(self.files.open(&store_file(self.id)).await?);
                    self.open.lock().insert(reader).clone()
                }
            };
            let turn = tokio::time::timeout(READ_TIMEOUT, self.reads.acquire()).await;
            let _turn =
                turn.map_err(|_| error!(Busy, "too many reads are waiting for data nodes"))?;
            reader.read_at(offset, length).await
        };
        read.await.map_err(|cause| {
            *self.open.lock() = None;
            Error::new(ErrorKind::Unavailable, cause.to_string())
        })
    }
}

/// A store file that exists only once something has been written to it and it is closed.
pub struct NewFile {
    files: FileSystem,
    id: FileId,
    room: Arc<DiskSpaceGuard>,
    writer: Option<FileWriter>,
}

impl NewFile {
    pub async fn close(self) -> Result<()> {
        match self.writer {
            Some(writer) => writer.close().await,
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Sink for NewFile {
    async fn write(&mut self, bytes: Bytes) -> Result<(), Error> {
        self.room.take_for_store_file(bytes.len() as u64).await?;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => {
                let options = CreateOptions::new().parents(false).atomic(true);
                none.insert(self.files.create_with(&store_file(self.id), options).await?)
            }
        };
        writer.write_bytes(bytes).await
    }
}

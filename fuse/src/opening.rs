//! Opening and closing files.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use basalt_client::{Access, CreateOptions, Error, ErrorKind, FileStatus, FileSystem};
use basalt_proto::layout::path_by_id;
use fuser::asynchronous::{OpenResponse, RequestContext, Result};
use fuser::{Errno, FileHandle, FopenFlags, INodeNo, OpenAccMode, OpenFlags};

use crate::errno::OrErrno;
use crate::file::{OpenFile, Opener};
use crate::read_ahead::ReadAhead;
use crate::volume::Volume;

/// One `open` of a file.
pub struct Descriptor {
    pub file: Arc<OpenFile>,
    pub opener: Opener,
    pub writes: bool,
    pub read_ahead: ReadAhead,
}

impl Volume {
    pub async fn create(
        &self,
        files: &FileSystem,
        path: &str,
        options: CreateOptions,
        flags: OpenFlags,
    ) -> Result<(FileStatus, FileHandle)> {
        let writer = files.create_with(path, options.parents(false)).await.or_errno()?;
        if flags.acc_mode() == OpenAccMode::O_RDONLY {
            // As for a lock file. Left open, it would be busy to others, and change when closed.
            let status = writer.finish().await.or_errno()?;
            self.cache.note(&status);
            let handle = self.add_descriptor(files, self.hold(files, &status), false);
            return Ok((status, handle));
        }
        let status = writer.status();
        self.cache.note(&status);
        let file = self.hold(files, &status);
        file.adopt_writer(writer).await;
        Ok((status, self.add_descriptor(files, file, true)))
    }

    /// Whatever was closed before, on any machine, shows from here on.
    pub async fn open(
        &self,
        caller: &RequestContext,
        inode: INodeNo,
        flags: OpenFlags,
    ) -> Result<OpenResponse> {
        let (user, files) = (self.user(caller)?, &self.files(caller)?);
        let (id, mode) = (self.id(inode), flags.acc_mode());
        let (path, writes) = (&path_by_id(id), mode != OpenAccMode::O_RDONLY);
        let (status, reader) = match self.open_file(id).map(|file| file.view()) {
            // As through /proc/self/fd. The name node can no longer check rights.
            Some(view) if view.is_unlinked => {
                match [view.status.owner(), self.client.user()].contains(&&*user) {
                    true => (view.status, None),
                    false => return Err(Errno::EACCES),
                }
            }
            _ => {
                if writes {
                    files.check_access(path, Access::WRITE).await.or_stale()?;
                }
                if mode == OpenAccMode::O_WRONLY {
                    (files.stat(path).await.or_stale()?, None)
                } else {
                    let reader = files.open(path).await.or_stale()?;
                    (reader.status(), Some(reader))
                }
            }
        };
        let file = self.hold(files, &status);
        file.offer_reader(reader);
        if file.learn(&status).unsaved.is_none() {
            self.cache.catch_up(&status).await;
        }
        let flush = if writes { FopenFlags::empty() } else { FopenFlags::FOPEN_NOFLUSH };
        let handle = self.add_descriptor(files, file, writes);
        Ok(OpenResponse::new(handle, FopenFlags::FOPEN_KEEP_CACHE | flush))
    }

    /// Each `close` saves the file, and fails if anything written since `open` has been lost.
    pub async fn flush(&self, handle: FileHandle) -> Result<()> {
        let descriptor = self.descriptors.get(handle)?;
        if descriptor.writes {
            self.change(descriptor.file.save()).await?;
            descriptor.file.check(&descriptor.opener)?;
        }
        Ok(())
    }

    /// A mapping may have been written to since the last `close`.
    pub async fn release(&self, handle: FileHandle) -> Result<()> {
        let descriptor = self.descriptors.remove(handle)?;
        let saved = if descriptor.writes { descriptor.file.save().await } else { Ok(()) };
        self.let_go(&descriptor.file).await;
        // The kernel tells no program of this failure.
        saved.inspect_err(|_| self.has_lost_unheard.store(true, Relaxed))
    }

    pub async fn resize(
        &self,
        files: &FileSystem,
        inode: INodeNo,
        size: u64,
        handle: Option<FileHandle>,
    ) -> Result<()> {
        let _serving = self.while_serving().await?;
        let descriptor = handle.map(|handle| self.descriptors.get(handle)).transpose()?;
        if let Some(descriptor) = descriptor.filter(|descriptor| descriptor.writes) {
            return descriptor.file.resize(&descriptor.opener, size).await;
        }
        let path = &self.path(inode);
        files.check_access(path, Access::WRITE).await.or_stale()?;
        let status = files.stat(path).await.or_stale()?;
        let file = self.hold(files, &status);
        file.learn(&status);
        let resized = async {
            file.resize(&file.opener(files), size).await?;
            file.save().await
        };
        let outcome = resized.await;
        self.let_go(&file).await;
        outcome
    }

    /// Has the kernel hand over what has been written to mappings.
    pub async fn collect_pages(&self) {
        let open: Vec<_> = self.open_files.lock().keys().copied().collect();
        for file in open {
            let _ = self.cache.discard(file).await;
        }
    }

    /// For a mount that is ending.
    pub async fn close_all(&self) -> basalt_client::Result<()> {
        *self.has_ended.write().await = true;
        let open: Vec<_> = self.open_files.lock().drain().map(|(_, (file, _))| file).collect();
        let close = async |file: &Arc<OpenFile>| (file.save().await, file.close().await).0;
        let outcomes = futures::future::join_all(open.iter().map(close)).await;
        match outcomes.iter().filter(|outcome| outcome.is_err()).count() {
            0 if self.has_lost_unheard.load(Relaxed) => {
                Err(Error::new(ErrorKind::Io, "what was written to a mapped file was not saved"))
            }
            0 => Ok(()),
            lost => {
                let message = format!("what was written to {lost} of the open files was not saved");
                Err(Error::new(ErrorKind::Io, message))
            }
        }
    }

    fn hold(&self, files: &FileSystem, status: &FileStatus) -> Arc<OpenFile> {
        let mut open_files = self.open_files.lock();
        let (file, users) = open_files.entry(status.id()).or_insert_with(|| {
            let (cache, staging) = (self.cache.clone(), self.options.staging.clone());
            (Arc::new(OpenFile::new(files, status, cache, staging)), 0)
        });
        *users += 1;
        file.clone()
    }

    async fn let_go(&self, file: &OpenFile) {
        let is_last = {
            let mut open_files = self.open_files.lock();
            let is_last = open_files.get_mut(&file.id).is_some_and(|(_, users)| {
                *users -= 1;
                *users == 0
            });
            is_last && open_files.remove(&file.id).is_some()
        };
        if is_last {
            file.close().await;
        }
    }

    fn add_descriptor(&self, files: &FileSystem, file: Arc<OpenFile>, writes: bool) -> FileHandle {
        let (opener, read_ahead) = (file.opener(files), ReadAhead::default());
        self.descriptors.add(Descriptor { file, opener, writes, read_ahead })
    }
}

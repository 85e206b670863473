//! Opening and closing files.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use basalt_client::internal::{LockHolder, LockKey};
use basalt_client::{Access, CreateOptions, Error, ErrorKind, FileReader, FileStatus, FileSystem};
use fuser::asynchronous::{OpenResponse, RequestContext, Result};
use fuser::{Errno, FileHandle, FopenFlags, INodeNo, LockOwner, OpenAccMode, OpenFlags};
use parking_lot::Mutex;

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
    /// The locks of the user who opened it.
    pub locks: Arc<LockHolder>,
    /// Who may hold locks that were taken through it.
    pub lock_owners: Mutex<HashSet<LockKey>>,
    /// The thread that opened it, if a mapping of it can be written to.
    pub mapper: Option<u32>,
}

impl Volume {
    pub async fn create(
        &self,
        caller: &RequestContext,
        path: &str,
        options: CreateOptions,
        flags: OpenFlags,
    ) -> Result<(FileStatus, FileHandle)> {
        let (locks, mode) = (self.locks(caller)?, flags.acc_mode());
        let files = locks.files();
        let writer = files.create_with(path, options.parents(false)).await.or_errno()?;
        if mode == OpenAccMode::O_RDONLY {
            // Lock files are created this way. Left open, the file would be busy to others, and
            // would change when closed.
            let status = writer.finish().await.or_errno()?;
            self.cache.note(status.id(), &status);
            let handle =
                self.add_descriptor(caller, &locks, self.hold(files, status.id(), &status), mode);
            return Ok((status, handle));
        }
        let status = writer.status();
        self.cache.note(status.id(), &status);
        let file = self.hold(files, status.id(), &status);
        file.adopt_writer(writer).await;
        Ok((status, self.add_descriptor(caller, &locks, file, mode)))
    }

    /// Opens a file. Everything that was closed earlier, on any machine, is visible to it.
    pub async fn open(
        &self,
        caller: &RequestContext,
        inode: INodeNo,
        flags: OpenFlags,
    ) -> Result<OpenResponse> {
        let (user, locks) = (self.user(caller)?, self.locks(caller)?);
        let files = locks.files();
        let (id, mode) = (self.id(inode), flags.acc_mode());
        if mode != OpenAccMode::O_RDONLY {
            self.check_writable(inode)?;
        }
        let (status, reader) = match self.open_file(id).map(|file| file.view()) {
            // This happens through /proc/self/fd. The name node can no longer check permissions.
            Some(view) if view.is_unlinked => {
                match [view.status.owner(), self.client.user()].contains(&&*user) {
                    true => (view.status, None),
                    false => return Err(Errno::EACCES),
                }
            }
            _ => match self.names.to_check(id, caller.pid())? {
                None => open_at(files, &self.path(inode), mode).await?,
                // Any other failure may come from another file at that path, so the kernel retries.
                Some(path) => match open_at(files, &path, mode).await {
                    Ok(opened) if self.ids.of(&opened.0) == Ok(id) => opened,
                    Err(Errno::EIO) => return Err(Errno::EIO),
                    _ => return Err(self.names.refuse(id, caller.pid())),
                },
            },
        };
        let file = self.hold(files, id, &status);
        file.offer_reader(reader);
        self.catch_up(&file, &status).await;
        let handle = self.add_descriptor(caller, &locks, file, mode);
        Ok(OpenResponse::new(handle, FopenFlags::FOPEN_KEEP_CACHE))
    }

    /// Returns once the kernel has nothing older than `status`.
    pub async fn catch_up(&self, file: &OpenFile, status: &FileStatus) {
        // A copy that is about to be made must get the present mode and ACL.
        if self.rights.note(file.id, status) {
            self.cache.discard_attributes(file.id);
        }
        let view = file.learn(status);
        if view.unsaved.is_none() {
            self.cache.catch_up(file.id, &view.status).await;
        }
    }

    /// Each `close` saves the file, and fails if anything written since `open` has been lost.
    pub async fn flush(&self, handle: FileHandle, owner: LockOwner) -> Result<()> {
        let descriptor = self.descriptors.get(handle)?;
        let mut saved = Ok(());
        if descriptor.writes {
            saved = self.change(descriptor.file.save()).await;
            saved = saved.and_then(|()| descriptor.file.check(&descriptor.opener));
        }
        saved.and(self.unlock_for_close(&descriptor, owner).await)
    }

    /// Saves the file again, because a mapping may have been written to since the last `close`.
    pub async fn release(&self, handle: FileHandle) -> Result<()> {
        let descriptor = self.descriptors.remove(handle)?;
        let save = async { if descriptor.writes { descriptor.file.save().await } else { Ok(()) } };
        // The unlock queues at once, since the next `open` may reuse this one's lock owner id.
        let (saved, ()) = tokio::join!(biased; save, self.unlock_for_release(&descriptor));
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
            descriptor.locks.confirm().await.or_errno()?;
            return descriptor.file.resize(&descriptor.opener, size).await;
        }
        let path = &self.path(inode);
        files.check_access(path, Access::WRITE).await.or_stale()?;
        let status = files.stat(path).await.or_stale()?;
        let file = self.hold(files, status.id(), &status);
        file.learn(&status);
        let resized = async {
            file.resize(&file.opener(files), size).await?;
            file.save().await
        };
        let outcome = resized.await;
        self.let_go(&file).await;
        outcome
    }

    /// Makes the kernel write back the dirty pages of mapped files.
    pub async fn collect_pages(&self) {
        let open: Vec<_> = self.open_files.lock().keys().copied().collect();
        for file in open {
            let _ = self.cache.discard(file).await;
        }
    }

    /// Saves and closes every open file when the mount ends.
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

    fn hold(&self, files: &FileSystem, id: u64, status: &FileStatus) -> Arc<OpenFile> {
        let mut open_files = self.open_files.lock();
        let (file, users) = open_files.entry(id).or_insert_with(|| {
            let (cache, staging) = (self.cache.clone(), self.options.staging.clone());
            (Arc::new(OpenFile::new(id, files, status, cache, staging)), 0)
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

    fn add_descriptor(
        &self,
        caller: &RequestContext,
        locks: &Arc<LockHolder>,
        file: Arc<OpenFile>,
        mode: OpenAccMode,
    ) -> FileHandle {
        let opener = file.opener(locks.files());
        if mode != OpenAccMode::O_WRONLY {
            file.add_reader(&opener);
        }
        self.descriptors.add(Descriptor {
            file,
            opener,
            writes: mode != OpenAccMode::O_RDONLY,
            read_ahead: ReadAhead::default(),
            locks: locks.clone(),
            lock_owners: Mutex::default(),
            mapper: (mode == OpenAccMode::O_RDWR).then(|| caller.pid()),
        })
    }
}

/// Checks the caller's permissions, and returns a reader unless the open is write-only.
async fn open_at(
    files: &FileSystem,
    path: &str,
    mode: OpenAccMode,
) -> Result<(FileStatus, Option<FileReader>)> {
    if mode != OpenAccMode::O_RDONLY {
        files.check_access(path, Access::WRITE).await.or_stale()?;
    }
    if mode == OpenAccMode::O_WRONLY {
        return Ok((files.stat(path).await.or_stale()?, None));
    }
    let reader = files.open(path).await.or_stale()?;
    Ok((reader.status(), Some(reader)))
}

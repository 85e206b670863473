//! A file that is open on this mount. All who have it open share one of these.
//!
//! Writes at the end of the file stream to the cluster. Any other write makes a local copy, the
//! [`Stage`], which takes all later reads and writes, and replaces the file's bytes at each save.

mod busy;
mod freshness;
mod saving;
mod stage;
mod writing;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use basalt_client::internal::Kept;
use basalt_client::{FileReader, FileStatus, FileSystem, FileWriter};
use bytes::Bytes;
use fuser::Errno;
use fuser::asynchronous::Result;
use parking_lot::Mutex;
use tokio::sync::MutexGuard;

use self::freshness::Freshness;
use self::stage::Stage;
use crate::cache::{Edition, KernelCache};
use crate::errno::OrErrno;
use crate::locks::Queues;
use crate::read_ahead::ReadAhead;

pub struct OpenFile {
    /// The mount's id for it, which is the cluster's unless it is in a snapshot.
    pub id: u64,
    /// A path that leads to it after any rename.
    pub path: String,
    /// The last part of its path, when it was opened.
    pub name: String,
    /// A client with the permissions of the user who opened the file first.
    files: FileSystem,
    cache: Arc<KernelCache>,
    staging: PathBuf,
    /// This is locked separately from `state`, so that `stat` never waits for an upload.
    view: Mutex<View>,
    state: tokio::sync::Mutex<State>,
    write_back_at: Mutex<Option<Instant>>,
    /// The freshness of each descriptor that can read the file.
    readers: Mutex<Vec<Weak<Mutex<Freshness>>>>,
    /// Held through each change to its locks, but not through a wait for one.
    pub lock_turn: tokio::sync::Mutex<()>,
    pub lock_queues: Queues,
    /// Whether anyone here has asked for a lock on it.
    pub is_locked: AtomicBool,
}

#[derive(Clone)]
pub struct View {
    /// The latest known status in the cluster.
    pub status: FileStatus,
    pub unsaved: Option<Unsaved>,
    pub is_unlinked: bool,
    /// This mount is truncating it.
    is_cutting: bool,
    /// The number of times that written bytes were lost, and the latest cause.
    losses: (u64, Errno),
}

#[derive(Clone, Copy)]
pub struct Unsaved {
    length: u64,
    pub time: SystemTime,
}

/// There is never both a writer and a stage.
#[derive(Default)]
struct State {
    reader: Option<(Edition, Arc<FileReader>)>,
    writer: Option<FileWriter>,
    stage: Option<Stage>,
    kept: Option<Kept>,
    /// How long the latest write-back of a stage took.
    last_upload: Duration,
}

/// Who has opened the file, and when.
pub struct Opener {
    /// Permissions are checked when a file is opened, and a later `chmod` does not revoke them.
    files: FileSystem,
    losses_before: u64,
    freshness: Arc<Mutex<Freshness>>,
}

impl Opener {
    pub fn files(&self) -> &FileSystem {
        &self.files
    }
}

impl View {
    pub fn length(&self) -> u64 {
        self.unsaved.map_or(self.status.len(), |unsaved| unsaved.length)
    }
}

impl OpenFile {
    pub fn new(
        id: u64,
        files: &FileSystem,
        status: &FileStatus,
        cache: Arc<KernelCache>,
        staging: PathBuf,
    ) -> Self {
        let view = View {
            status: status.clone(),
            unsaved: None,
            is_unlinked: false,
            is_cutting: false,
            losses: (0, Errno::EIO),
        };
        Self {
            id,
            path: status.path_by_id(),
            name: status.clone().into_record().name,
            files: files.overriding_modes(),
            cache,
            staging,
            view: view.into(),
            state: <_>::default(),
            write_back_at: <_>::default(),
            readers: <_>::default(),
            lock_turn: <_>::default(),
            lock_queues: <_>::default(),
            is_locked: <_>::default(),
        }
    }

    pub fn opener(&self, files: &FileSystem) -> Opener {
        let (files, losses_before) = (files.overriding_modes(), self.view.lock().losses.0);
        Opener { files, losses_before, freshness: <_>::default() }
    }

    pub fn view(&self) -> View {
        self.view.lock().clone()
    }

    /// Records a status, unless a later one is known.
    pub fn learn(&self, status: &FileStatus) -> View {
        let mut view = self.view.lock();
        let (known, told) = (Edition::of(&view.status), Edition::of(status));
        if told > known && view.unsaved.is_none() {
            if !view.is_cutting {
                self.outdate_readers(Freshness::after(&view.status, status));
            }
            self.cache.discard(self.id);
        }
        if told >= known {
            view.status = status.clone();
        }
        view.clone()
    }

    /// Adopts a reader, to avoid opening another. It does nothing if the state is locked.
    pub fn offer_reader(&self, reader: Option<FileReader>) {
        if let (Some(reader), Ok(mut state)) = (reader, self.state.try_lock()) {
            let edition = Edition::of(&reader.status());
            if state.reader.as_ref().is_none_or(|(own, _)| *own < edition) {
                state.reader = Some((edition, Arc::new(reader)));
            }
        }
    }

    pub async fn read(
        &self,
        opener: &Opener,
        read_ahead: &ReadAhead,
        offset: u64,
        size: u32,
    ) -> Result<Bytes> {
        let (end, mut is_retry) = (offset.saturating_add(size.into()), false);
        loop {
            let mut state = self.lock().await;
            if let Some(stage) = &state.stage {
                opener.check_read(offset)?;
                return stage.copy.read(offset, size).await.or_errno();
            }
            state.reader.take_if(|_| is_retry && !self.view.lock().is_unlinked);
            let reader = self.reader(&mut state, &opener.files, end).await?;
            drop(state);
            opener.check_read(offset)?;
            match read_ahead.read(reader, offset, size).await.or_stale() {
                // Another machine may have given the file new blocks.
                Err(Errno::ESTALE) if !is_retry => is_retry = true,
                read => return read,
            }
        }
    }

    /// Deletes the file at `path`, or renames `replacement` over it. Bytes that only the cluster
    /// has stay readable while the file is open.
    pub async fn unlink(
        &self,
        files: &FileSystem,
        path: &str,
        replacement: Option<&str>,
    ) -> Result<()> {
        let mut state = self.lock().await;
        // These failures are reported to the open descriptors, and do not stop the delete.
        let _ = self.close_writer(&mut state).await;
        let reader = match state.stage {
            Some(_) => None,
            None => self.reader(&mut state, &self.files, u64::MAX).await.ok(),
        };
        // An older reader would end too soon, and could not be replaced after the delete.
        state.reader.take_if(|_| reader.is_none());
        let keep = reader.is_some_and(|reader| !reader.is_empty());
        state.kept = files.unlink(path, replacement, self.id, keep).await.or_errno()?;
        self.view.lock().is_unlinked = true;
        state.stage.iter_mut().for_each(Stage::drop_reservation);
        Ok(())
    }

    /// Releases a deleted file's blocks. Call it once nobody has the file open.
    pub async fn close(&self) {
        let kept = self.state.lock().await.kept.take();
        if let Some(kept) = kept
            && let Err(cause) = kept.release().await
        {
            tracing::debug!("deleted file {} is left to its lease: {cause}", self.id);
        }
    }

    /// Locks the state, and drops a stage that another machine's change has outdated.
    async fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().await;
        self.drop_outdated_stage(&mut state);
        state
    }

    fn drop_outdated_stage(&self, state: &mut State) {
        let latest = Edition::of(&self.view.lock().status);
        state.stage.take_if(|stage| !stage.is_changed() && Edition::of(&stage.base) < latest);
    }

    /// Returns a reader that covers all of the file's bytes before `end`.
    async fn reader(
        &self,
        state: &mut State,
        files: &FileSystem,
        end: u64,
    ) -> Result<Arc<FileReader>> {
        let (latest, needed, is_unlinked) = {
            let view = self.view.lock();
            (Edition::of(&view.status), view.length().min(end), view.is_unlinked)
        };
        if let Some((edition, reader)) = &state.reader
            && (is_unlinked || *edition >= latest && reader.len() >= needed)
        {
            return Ok(reader.clone());
        }
        if let Some(writer) = &mut state.writer {
            let flushed = writer.flush().await;
            self.unless_lost(state, flushed)?;
        }
        let reader = Arc::new(files.open(&self.path).await.or_stale()?);
        let status = reader.status();
        self.learn(&status);
        state.reader = Some((Edition::of(&status), reader.clone()));
        Ok(reader)
    }
}

//! Changing an open file, and saving it.

use std::time::SystemTime;

use basalt_client::{FileStatus, FileWriter};
use basalt_proto::layout::{MAX_BLOCKS_PER_FILE, path_by_id};
use bytes::Bytes;
use fuser::Errno;
use fuser::asynchronous::Result;

use super::{OpenFile, Opener, Stage, State, Unsaved};
use crate::errno::OrErrno;

impl OpenFile {
    pub async fn adopt_writer(&self, writer: FileWriter) {
        self.state.lock().await.writer = Some(writer);
        self.note_unsaved(0);
    }

    /// Fails if written bytes have been lost since the file was opened.
    pub fn check(&self, opener: &Opener) -> Result<()> {
        let (losses, cause) = self.view.lock().losses;
        if losses == opener.losses_before { Ok(()) } else { Err(cause) }
    }

    /// With `appends` the bytes go at the end, which may be past where the kernel believes it is.
    pub async fn write(
        &self,
        opener: &Opener,
        offset: u64,
        appends: bool,
        bytes: Bytes,
    ) -> Result<()> {
        let mut state = self.lock().await;
        self.check(opener)?;
        self.check_length(offset.saturating_add(bytes.len() as u64))?;
        if state.writer.is_none() && state.stage.is_none() {
            let view = self.view();
            if !view.is_unlinked && (appends || offset == view.length()) {
                let writer = opener.files.append(&path_by_id(self.id)).await.or_stale()?;
                self.learn(&writer.status());
                self.note_unsaved(writer.position());
                state.writer = Some(writer);
            }
        }
        let place = if appends { self.view.lock().length() } else { offset };
        let end = place + bytes.len() as u64;
        if let Some(writer) = state.writer.as_mut().filter(|writer| writer.position() == place) {
            let written = writer.write_bytes(bytes).await;
            self.unless_lost(&mut state, written)?;
            self.note_unsaved(end);
        } else {
            let stage = self.stage(&mut state, opener).await?;
            let written = stage.write(&opener.files, place, bytes).await.map(|()| stage.length);
            let length = self.unless_lost(&mut state, written)?;
            self.note_unsaved(length);
        }
        if place != offset {
            self.cache.discard(self.id);
        }
        Ok(())
    }

    pub async fn resize(&self, opener: &Opener, length: u64) -> Result<()> {
        let (mut state, path) = (self.lock().await, &path_by_id(self.id));
        self.check(opener)?;
        self.check_length(length)?;
        // A saved stage may be left by a descriptor that has closed, and be outdated by now.
        if state.stage.as_ref().is_some_and(|it| !it.is_changed()) && !self.view().is_unlinked {
            self.learn(&opener.files.stat(path).await.or_stale()?);
            self.drop_outdated_stage(&mut state);
        }
        let view = self.view();
        if state.stage.is_some() || view.is_unlinked || length > view.length() {
            let stage = self.stage(&mut state, opener).await?;
            stage.resize(&opener.files, length).await.or_errno()?;
            self.note_unsaved(length);
        } else if length < view.length() || state.writer.is_none() {
            self.close_writer(&mut state).await?;
            opener.files.truncate(path, length).await.or_stale()?;
            if length == view.length() {
                opener.files.set_times(path, Some(SystemTime::now()), None).await.or_stale()?;
            }
            // What is left may be another machine's bytes, so the kernel's pages are not vouched for.
            self.learn(&opener.files.stat(path).await.or_stale()?);
        }
        Ok(())
    }

    /// Puts all that has been written on the cluster's disks.
    pub async fn sync(&self, opener: &Opener) -> Result<()> {
        let mut state = self.lock().await;
        if let Some(writer) = &mut state.writer {
            let synced = writer.sync().await;
            self.unless_lost(&mut state, synced)?;
        }
        self.publish_stage(&mut state).await?;
        self.check(opener)
    }

    /// The same, and leaves the file closed in the cluster, where others may then write it.
    pub async fn save(&self) -> Result<()> {
        let mut state = self.lock().await;
        self.close_writer(&mut state).await?;
        self.publish_stage(&mut state).await
    }

    pub(super) async fn close_writer(&self, state: &mut State) -> Result<()> {
        if let Some(writer) = state.writer.take() {
            let closed = writer.finish().await;
            self.note_saved(self.unless_lost(state, closed)?);
        }
        Ok(())
    }

    async fn publish_stage(&self, state: &mut State) -> Result<()> {
        let is_due = |stage: &&mut Stage| stage.is_changed() && !self.view.lock().is_unlinked;
        if let Some(stage) = state.stage.as_mut().filter(is_due) {
            let published = stage.publish().await.map(|()| stage.base.clone());
            self.note_saved(self.unless_lost(state, published)?);
        }
        Ok(())
    }

    async fn stage<'a>(&self, state: &'a mut State, opener: &Opener) -> Result<&'a mut Stage> {
        if let Some(stage) = state.stage.take() {
            return Ok(state.stage.insert(stage));
        }
        self.close_writer(state).await?;
        let view = self.view();
        if view.status.is_open() && !view.is_unlinked {
            // This takes the file from a writer that has died, and is refused while one lives.
            let writer = opener.files.append(&path_by_id(self.id)).await.or_stale()?;
            self.learn(&writer.finish().await.or_stale()?);
        }
        let reader = self.reader(state, &opener.files, u64::MAX).await?;
        Ok(state.stage.insert(Stage::copy(&reader, self.staging.clone()).await.or_stale()?))
    }

    /// After a failure, all who have the file open are told, and it is again as the cluster has it.
    pub(super) fn unless_lost<T>(
        &self,
        state: &mut State,
        outcome: basalt_client::Result<T>,
    ) -> Result<T> {
        let outcome = outcome.inspect_err(|_| {
            tracing::error!("what was written to {} has not been saved", path_by_id(self.id));
        });
        outcome.or_stale().inspect_err(|&cause| {
            (state.writer, state.stage) = (None, None);
            let mut view = self.view.lock();
            (view.unsaved, view.losses) = (None, (view.losses.0 + 1, cause));
            self.cache.discard(self.id);
        })
    }

    fn check_length(&self, length: u64) -> Result<()> {
        let most = self.view.lock().status.block_size() * u64::from(MAX_BLOCKS_PER_FILE);
        if length <= most { Ok(()) } else { Err(Errno::EFBIG) }
    }

    fn note_unsaved(&self, length: u64) {
        self.view.lock().unsaved = Some(Unsaved { length, time: SystemTime::now() });
    }

    fn note_saved(&self, status: FileStatus) {
        self.cache.note(&status);
        let mut view = self.view.lock();
        (view.status, view.unsaved) = (status, None);
        drop(view);
        // The cluster has chosen the modification time.
        self.cache.discard_attributes(self.id);
    }
}

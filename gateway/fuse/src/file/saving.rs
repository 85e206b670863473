//! Saving an open file, on request or when its write-back is due.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use basalt_client::{ErrorKind, FileStatus};
use basalt_proto::layout::path_by_id;
use fuser::asynchronous::Result;

use super::{Freshness, OpenFile, Opener, Stage, State, busy};
use crate::errno::OrErrno;

/// How long write-back is delayed, so that writes are batched.
const WRITE_BACK_AFTER: Duration = Duration::from_secs(2);

impl OpenFile {
    /// Fails if written bytes have been lost since the file was opened.
    pub fn check(&self, opener: &Opener) -> Result<()> {
        let (losses, cause) = self.view.lock().losses;
        if losses == opener.losses_before { Ok(()) } else { Err(cause) }
    }

    /// Puts all that has been written on the cluster's disks.
    pub async fn sync(&self, opener: &Opener) -> Result<()> {
        let mut state = self.lock().await;
        self.sync_writer(&mut state).await?;
        let published = self.publish_stage(&mut state).await;
        self.unless_lost(&mut state, published)?;
        self.check(opener)
    }

    /// Like `sync`, but also closes the file in the cluster, so that others may write it.
    pub async fn save(&self) -> Result<()> {
        let mut state = self.lock().await;
        self.close_writer(&mut state).await?;
        let published = self.publish_stage(&mut state).await;
        self.unless_lost(&mut state, published)
    }

    /// Whether to [write it back](Self::write_back) now. This is true once for each deadline.
    pub fn take_if_due(&self) -> bool {
        self.write_back_at.lock().take_if(|due| *due <= Instant::now()).is_some()
    }

    /// Syncs in the background. After a transient failure, a stage is kept and tried again.
    pub async fn write_back(&self) {
        let mut state = self.lock().await;
        let started = Instant::now();
        // A loss is reported to the open descriptors.
        let _ = self.write_back_stream(&mut state).await;
        match self.publish_stage(&mut state).await {
            Err(cause)
                if cause.is_transient()
                    || busy::is_busy(&cause)
                    || cause.kind() == ErrorKind::NoSpace =>
            {
                tracing::warn!("cannot write {} back yet: {cause}", path_by_id(self.id));
                self.schedule_write_back(&state);
            }
            published => drop(self.unless_lost(&mut state, published)),
        }
        // Uploads block writes, so a slow one delays the next, or a huge file's writes would
        // starve.
        state.last_upload = if state.stage.is_some() { started.elapsed() } else { Duration::ZERO };
    }

    pub(super) fn schedule_write_back(&self, state: &State) {
        let due = || Instant::now() + WRITE_BACK_AFTER.max(state.last_upload);
        self.write_back_at.lock().get_or_insert_with(due);
    }

    pub(super) async fn close_writer(&self, state: &mut State) -> Result<()> {
        if let Some(writer) = state.writer.take() {
            let closed = writer.finish().await;
            self.note_saved(self.unless_lost(state, closed)?);
        }
        Ok(())
    }

    /// Syncs the writer, or closes it if nothing has been written or file locks are in use.
    async fn write_back_stream(&self, state: &mut State) -> Result<()> {
        let Some(writer) = &mut state.writer else { return Ok(()) };
        if writer.position() == writer.status().len() || self.is_locked.load(Ordering::Relaxed) {
            return self.close_writer(state).await;
        }
        let synced = writer.sync_length().await;
        self.unless_lost(state, synced)
    }

    async fn sync_writer(&self, state: &mut State) -> Result<()> {
        if let Some(writer) = &mut state.writer {
            let synced = writer.sync().await;
            self.unless_lost(state, synced)?;
        }
        Ok(())
    }

    async fn publish_stage(&self, state: &mut State) -> basalt_client::Result<()> {
        let is_due = |stage: &&mut Stage| stage.is_changed() && !self.view.lock().is_unlinked;
        if let Some(stage) = state.stage.as_mut().filter(is_due) {
            let length = stage.length;
            stage.publish().await?;
            self.note_saved(stage.base.clone());
            if stage.length != length {
                self.cache.discard(self.id);
            }
        }
        Ok(())
    }

    /// On failure, reports the loss to all descriptors and reverts to the cluster's contents.
    pub(super) fn unless_lost<T>(
        &self,
        state: &mut State,
        outcome: basalt_client::Result<T>,
    ) -> Result<T> {
        let outcome = outcome.inspect_err(|_| {
            tracing::error!("what was written to {} has not been saved", path_by_id(self.id));
        });
        outcome.or_stale().inspect_err(|&cause| {
            if state.stage.is_some() {
                self.outdate_readers(Freshness::Overwritten);
            }
            (state.writer, state.stage) = (None, None);
            let mut view = self.view.lock();
            (view.unsaved, view.losses) = (None, (view.losses.0 + 1, cause));
            self.cache.discard(self.id);
        })
    }

    fn note_saved(&self, status: FileStatus) {
        *self.write_back_at.lock() = None;
        self.cache.note(self.id, &status);
        let mut view = self.view.lock();
        (view.status, view.unsaved) = (status, None);
        drop(view);
        // The cluster has chosen the modification time.
        self.cache.discard_attributes(self.id);
    }
}

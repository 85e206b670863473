//! Changing an open file. Before a change returns, the file is kept from other writers, and its
//! quotas have room for it.

use std::time::SystemTime;

use basalt_client::FileWriter;
use basalt_client::internal::Reservation;
use basalt_proto::layout::{MAX_BLOCKS_PER_FILE, path_by_id};
use bytes::Bytes;
use fuser::Errno;
use fuser::asynchronous::Result;

use super::busy::when_closed;
use super::{OpenFile, Opener, Stage, State, Unsaved};
use crate::errno::OrErrno;

impl OpenFile {
    pub async fn adopt_writer(&self, writer: FileWriter) {
        let mut state = self.state.lock().await;
        state.writer = Some(writer);
        self.note_unsaved(0);
        self.schedule_write_back(&state);
    }

    /// With `appends` the bytes go at the end, which may be past where the kernel believes it is.
    /// It returns how many were taken, which is fewer if there is no room for the rest.
    pub async fn write(
        &self,
        opener: &Opener,
        offset: u64,
        appends: bool,
        bytes: Bytes,
    ) -> Result<usize> {
        let (mut state, count) = (self.lock().await, bytes.len());
        self.check(opener)?;
        self.check_length(offset.saturating_add(count as u64))?;
        if state.writer.is_none() && state.stage.is_none() {
            let (view, files, path) = (self.view(), &opener.files, &path_by_id(self.id));
            if !view.is_unlinked && (appends || offset == view.length()) {
                let writer = when_closed(files, self.id, || files.append(path)).await.or_stale()?;
                self.learn(&writer.status());
                self.note_unsaved(writer.position());
                state.writer = Some(writer);
            }
        }
        let end = state.writer.as_ref().map(FileWriter::position);
        let (place, taken) = if let Some(end) = end.filter(|&end| appends || end == offset) {
            (end, self.stream(&mut state, bytes).await?)
        } else {
            let stage = self.stage(&mut state, opener, offset + count as u64).await?;
            let place = if appends { stage.length } else { offset };
            stage.write(&opener.files, place, bytes).await.or_stale()?;
            self.note_unsaved(stage.length);
            (place, count)
        };
        self.schedule_write_back(&state);
        if place != offset {
            self.cache.discard(self.id);
        }
        Ok(taken)
    }

    pub async fn resize(&self, opener: &Opener, length: u64) -> Result<()> {
        let (mut state, path) = (self.lock().await, &path_by_id(self.id));
        self.check(opener)?;
        self.check_length(length)?;
        let view = self.view();
        let is_staged = view.is_unlinked || state.stage.as_ref().is_some_and(Stage::is_changed);
        if !is_staged && state.writer.is_none() {
            self.learn(&opener.files.stat(path).await.or_stale()?);
        }
        let before = self.view().length();
        if is_staged || length > before {
            let stage = self.stage(&mut state, opener, length).await?;
            stage.resize(length).await.or_stale()?;
            self.note_unsaved(length);
        } else if length < before || state.writer.is_none() {
            self.close_writer(&mut state).await?;
            self.view.lock().is_cutting = true;
            let cut = self.cut(opener, length, length == before).await;
            self.view.lock().is_cutting = false;
            cut.or_stale()?;
        }
        Ok(())
    }

    async fn cut(&self, opener: &Opener, length: u64, touches: bool) -> basalt_client::Result<()> {
        let (files, path) = (&opener.files, &path_by_id(self.id));
        when_closed(files, self.id, || files.truncate(path, length)).await?;
        if touches {
            files.set_times(path, Some(SystemTime::now()), None).await?;
        }
        // What is left may be another machine's bytes, so the kernel's pages are not trusted.
        self.learn(&files.stat(path).await?);
        Ok(())
    }

    /// Writes as many of the bytes as the writer can allocate blocks for, and returns the count.
    async fn stream(&self, state: &mut State, mut bytes: Bytes) -> Result<usize> {
        let mut taken = 0;
        while let Some(writer) = state.writer.as_mut().filter(|_| !bytes.is_empty()) {
            let written = async {
                let room = match writer.reserve().await? {
                    Ok(room) => room.min(bytes.len() as u64) as usize,
                    Err(refusal) => return Ok(Err(refusal)),
                };
                writer.write_bytes(bytes.split_to(room)).await?;
                self.note_unsaved(writer.position());
                Ok(Ok(room))
            };
            let written = written.await;
            match self.unless_lost(state, written)? {
                Ok(count) => taken += count,
                Err(_) if taken > 0 => break,
                refusal => return refusal.or_errno(),
            }
        }
        Ok(taken)
    }

    /// Returns a stage that is open for changes. A new one reserves space for `length` bytes.
    async fn stage<'a>(
        &self,
        state: &'a mut State,
        opener: &Opener,
        length: u64,
    ) -> Result<&'a mut Stage> {
        if let Some(stage) = state.stage.take_if(|stage| stage.is_changed()) {
            return Ok(state.stage.insert(stage));
        }
        self.close_writer(state).await?;
        let mut reservation = None;
        if !self.view().is_unlinked {
            let new = Reservation::new(&opener.files, self.id);
            let taken = when_closed(&opener.files, self.id, || new.take(length)).await;
            reservation = Some(new);
            self.learn(&taken.or_stale()?);
            self.drop_outdated_stage(state);
        }
        let mut stage = match state.stage.take() {
            Some(stage) => stage,
            None => {
                let reader = self.reader(state, &opener.files, u64::MAX).await?;
                Stage::copy(&reader, self.staging.clone()).await.or_stale()?
            }
        };
        stage.begin(reservation, length);
        self.note_unsaved(stage.length);
        self.schedule_write_back(state);
        Ok(state.stage.insert(stage))
    }

    fn check_length(&self, length: u64) -> Result<()> {
        let most = self.view.lock().status.block_size() * u64::from(MAX_BLOCKS_PER_FILE);
        if length <= most { Ok(()) } else { Err(Errno::EFBIG) }
    }

    fn note_unsaved(&self, length: u64) {
        self.view.lock().unsaved = Some(Unsaved { length, time: SystemTime::now() });
    }
}

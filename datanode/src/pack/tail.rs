//! Adds to a pack, for any number of writers, who share its syncs (group commit).

use basalt_proto::block::Block;
use basalt_proto::{Error, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::format::{Extent, Header, SLOTS, Slot, State};
use crate::disk::File;
use crate::replica::Contents;

/// A pack takes no more records once it has this many bytes of them.
const FULL_BYTES: u32 = 32 << 20;

/// A pack that has not been closed.
pub struct Tail {
    file: Box<dyn File>,
    progress: Mutex<Progress>,
    sync_ended: Condvar,
}

#[derive(Default)]
struct Progress {
    written: Extent,
    synced: Extent,
    /// What the header says has been synced.
    noted: Extent,
    /// How many slots have been written, and how many of those writes a sync has covered.
    writes: u64,
    synced_writes: u64,
    is_syncing: bool,
    /// A sync has failed, so a later one might pass without having written anything.
    failure: Option<Error>,
}

impl Tail {
    pub fn create(file: Box<dyn File>) -> Result<Self> {
        Header::default().write(&*file)?;
        file.sync()?;
        Ok(Self { file, progress: Mutex::default(), sync_ended: Condvar::new() })
    }

    pub fn file(&self) -> &dyn File {
        &*self.file
    }

    pub fn has_failed(&self) -> bool {
        self.progress.lock().failure.is_some()
    }

    /// Appends a record, and describes it in a new slot or in `reused`. Returns `None` if the pack
    /// takes no more.
    pub fn add(
        &self,
        reused: Option<u16>,
        state: State,
        block: Block,
        contents: &Contents,
    ) -> Result<Option<(u16, Slot)>> {
        let mut progress = self.progress.lock();
        let Extent { slots, bytes: offset } = progress.written;
        let number = reused.unwrap_or(slots);
        if number == SLOTS || offset >= FULL_BYTES || progress.failure.is_some() {
            return Ok(None);
        }
        let block = Block { length: contents.length(), ..block };
        let slot = Slot { state, block, checksum: contents.checksum(), offset };
        // Even a failed write uses its place up, or its bytes could pass for the next record's.
        progress.written.bytes = slot.end();
        slot.write_record(&*self.file, contents)?;
        slot.write(&*self.file, number, progress.synced)?;
        progress.written.slots = slots.max(number + 1);
        progress.writes += 1;
        Ok(Some((number, slot)))
    }

    pub fn rewrite(&self, number: u16, slot: Slot) -> Result<()> {
        let mut progress = self.progress.lock();
        slot.write(&*self.file, number, progress.synced)?;
        progress.writes += 1;
        Ok(())
    }

    /// Makes all that has been written so far durable. One caller syncs for all that are waiting.
    pub fn sync(&self) -> Result<()> {
        let mut progress = self.progress.lock();
        let wanted = progress.writes;
        while progress.synced_writes < wanted {
            if let Some(failure) = &progress.failure {
                return Err(failure.clone());
            } else if progress.is_syncing {
                self.sync_ended.wait(&mut progress);
                continue;
            }
            let covered = (progress.written, progress.writes);
            progress.is_syncing = true;
            match MutexGuard::unlocked(&mut progress, || self.file.sync()) {
                Ok(()) => (progress.synced, progress.synced_writes) = covered,
                Err(failure) => progress.failure = Some(failure.into()),
            }
            progress.is_syncing = false;
            self.sync_ended.notify_all();
        }
        Ok(())
    }

    /// Notes the latest sync in the header, since no later slot may come to say that it completed.
    pub fn note_synced(&self) -> Result<()> {
        let mut progress = self.progress.lock();
        if progress.noted != progress.synced {
            Header { synced: progress.synced, is_closed: false }.write(&*self.file)?;
            progress.noted = progress.synced;
        }
        Ok(())
    }

    pub fn close(self) -> Result<()> {
        self.sync()?;
        Header { synced: self.progress.lock().synced, is_closed: true }.write(&*self.file)
    }
}

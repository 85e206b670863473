//! Verifying finalized replicas, and remembering those that are corrupt.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use basalt_proto::block::Block;
use basalt_proto::{Error, Result, bail, error};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::index::Entry;
use super::names::{Name, dir_of};
use super::volume::is_fault;
use super::{Store, about};
use crate::disk::Disk;
use crate::replica;

/// How much is verified between pauses.
const STEP_BYTES: u64 = 1 << 20;
/// The most replicas queued for a check. Others are left to their next reader or the scrubber.
const MAX_SUSPECTS: usize = 1024;

/// The replicas that could not be read, and have yet to be checked.
#[derive(Default)]
pub struct Suspects {
    ids: Mutex<BTreeSet<i64>>,
    added: Notify,
}

impl Store {
    /// Schedules a check of the block's replica and its disk, if `cause` may be their fault.
    pub fn suspect(&self, id: i64, cause: &Error) {
        let Some(entry) = self.find(id).0.filter(|_| is_fault(cause)) else { return };
        entry.volume.doubt(cause);
        let mut ids = self.suspects.ids.lock();
        if !entry.is_damaged() && ids.len() < MAX_SUSPECTS {
            ids.insert(id);
            self.suspects.added.notify_one();
        }
    }

    /// Waits for a finalized replica that is under suspicion.
    pub async fn next_suspect(&self) -> Block {
        loop {
            let next = self.suspects.ids.lock().pop_first();
            match next.map(|id| self.find(id).0.and_then(|entry| entry.finalized_as(id))) {
                Some(Some(block)) => return block,
                Some(None) => {}
                None => self.suspects.added.notified().await,
            }
        }
    }

    /// Verifies the replica that exactly matches `block`, bypassing the page cache. `pause` is told
    /// the size of each step beforehand.
    pub fn check(&self, block: Block, mut pause: impl FnMut(u64) -> Result<()>) -> Result<()> {
        let id = block.id;
        let mut start = 0_u64;
        loop {
            let step = start..block.length.min(start.saturating_add(STEP_BYTES));
            pause(step.end - step.start)?;
            if self.verify_on_disk(id, &self.unblemished(block)?, step.clone()).is_err() {
                // The file may have been renamed, truncated or replaced during the first attempt.
                let _turn = self.turn(id);
                let entry = self.unblemished(block)?;
                let verified = self.verify_on_disk(id, &entry, step.clone());
                verified.map_err(|cause| self.judge(id, &entry, cause))?;
            }
            if step.end == block.length {
                return Ok(());
            }
            start = step.end;
        }
    }

    /// Acts on a failure to verify `entry`, and returns `Corrupt` if the replica is to blame. The
    /// caller holds the block's lock.
    pub(super) fn judge(&self, id: i64, entry: &Entry, cause: Error) -> Error {
        if !is_fault(&cause) {
            return cause;
        }
        self.examine(&entry.volume, true);
        let sound = entry.finalized_as(id).filter(|_| !entry.is_damaged());
        if let Some(block) = sound.filter(|_| !entry.volume.has_failed()) {
            tracing::error!("found damage on disk {}: {cause}", entry.volume.path);
            self.mark_damaged(entry, block);
        }
        error!(Corrupt, "{cause}")
    }

    fn mark_damaged(&self, entry: &Entry, block: Block) {
        let (id, damaged) = (block.id, Entry::damaged(&entry.volume, block).at(entry.place()));
        let recorded = match entry.place() {
            Some(place) => entry.mark_slot_damaged(block, place),
            None => mark_file_damaged(&*entry.volume.disk, block),
        };
        if let Err(failure) = recorded {
            tracing::warn!("cannot record the damage to block {id}: {failure}");
        }
        if let Some(fence) = self.index.lock().fences.get_mut(&id) {
            fence.verified = 0;
        }
        // If the disk has been dropped meanwhile, the replica has been reported gone.
        let _ = self.publish(id, damaged);
    }

    fn unblemished(&self, block: Block) -> Result<Entry> {
        let Block { id, gen_stamp, length } = block;
        match self.find(id).0.filter(|held| held.finalized_as(id) == Some(block)) {
            Some(held) if held.is_damaged() => Err(known_damage(id)),
            Some(held) => Ok(held),
            None => {
                bail!(NotFound, "block {id} has no replica of stamp {gen_stamp} and {length} bytes")
            }
        }
    }

    fn verify_on_disk(&self, id: i64, entry: &Entry, range: Range<u64>) -> Result<()> {
        let read = || {
            let mut file = match entry.place() {
                Some(place) => entry.volume.open_pack(place.pack())?,
                None => entry.volume.disk.open(&entry.name(id).path())?,
            };
            file.bypass_cache();
            match entry.place() {
                Some(place) => Ok(entry.load_from(id, place, &*file)?.1.into_reader()),
                None => replica::Reader::finalized(file, id, entry.length()),
            }
        };
        read().and_then(|reader| replica::verify(&reader, range)).map_err(about(id))
    }
}

fn mark_file_damaged(disk: &dyn Disk, block: Block) -> Result<()> {
    let (dir, path) = (dir_of(block.id), Name::Damaged(block).path());
    match disk.rename(&Name::Finalized(block).path(), &path) {
        // If the replica's file is missing, an empty file records the loss.
        Err(gone) if gone.kind() == io::ErrorKind::NotFound => {
            disk.make_dir(&dir)?;
            disk.create(&path)?;
        }
        renamed => renamed?,
    }
    Ok(disk.sync_dir(&dir)?)
}

pub fn known_damage(id: i64) -> Error {
    error!(Corrupt, "the replica of block {id} is damaged")
}

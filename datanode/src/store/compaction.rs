//! Gets back the space of deleted replicas, by moving the others out of their pack.
//!
//! A pack is emptied from its end, and is cut short after each step. Compaction therefore needs only
//! one step's worth of free space.

use std::io;
use std::sync::Arc;

use basalt_proto::block::Block;
use basalt_proto::{ErrorKind, Result};

use super::index::Entry;
use super::packs::{PackId, Place};
use super::volume::is_fault;
use super::{Store, TURNS, Volume, about};
use crate::disk::File;
use crate::pack::{DATA_AT, Extent, Slot, State, Table};

/// A pack is compacted once one part in so many is garbage, or on a disk that is short of room, one
/// part in the second number.
const GARBAGE_PARTS: u64 = 4;
const GARBAGE_PARTS_WHEN_SHORT: u64 = 32;
/// The most that one step moves. The locks of its blocks are held meanwhile.
const STEP_REPLICAS: usize = 64;
const STEP_BYTES: u64 = 256 << 10;
/// How many entries of the index are looked at under one lock.
const PAGE: usize = 4096;

impl Store {
    /// Closes the disk's full packs, and compacts those that are due. `pause` is told the size of
    /// each step beforehand. It fails only if `pause` does.
    pub fn tend_packs(
        &self,
        volume: &Arc<Volume>,
        mut pause: impl FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let parts = if self.is_short(volume) { GARBAGE_PARTS_WHEN_SHORT } else { GARBAGE_PARTS };
        let mut due = volume.packs.due(parts).into_iter();
        loop {
            if let Err(failure) = volume.close_packs() {
                tracing::warn!("cannot close a pack on disk {}: {failure}", volume.path);
            }
            let Some(pack) = due.next() else { return Ok(()) };
            match self.compact(volume, pack, STEP_REPLICAS, &mut pause) {
                Err(stopped) if stopped.kind() == ErrorKind::Unavailable => return Err(stopped),
                Err(cause) if is_fault(&cause) => {
                    volume.doubt(&cause);
                    tracing::warn!("cannot compact a pack on disk {}: {cause}", volume.path);
                }
                Err(cause) => tracing::debug!("cannot compact a pack yet: {cause}"),
                Ok(()) => {}
            }
        }
    }

    /// Empties a closed pack, `at_once` replicas at a time, and removes it.
    pub(super) fn compact(
        &self,
        volume: &Arc<Volume>,
        pack: PackId,
        at_once: usize,
        mut pause: impl FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let path = volume.packs.path(pack)?;
        let file = match volume.disk.open(&path) {
            // Its replicas are found to be damaged when they are next read or scrubbed.
            Err(gone) if gone.kind() == io::ErrorKind::NotFound => {
                return volume.check_label().map(|()| volume.packs.forget(pack));
            }
            file => file?,
        };
        let table = Table::read(&*file)?;
        let is_damaged = table.damaged_slots() > 0;
        let (free, mut left): (Vec<_>, Vec<_>) =
            table.slots().partition(|(_, slot)| slot.state == State::Free);
        if is_damaged {
            left.extend(self.indexed_in(volume, pack));
            left.sort_by_key(|(number, _)| *number);
            left.dedup_by_key(|(number, _)| *number);
        }
        left.sort_by_key(|(_, slot)| slot.end());

        let (mut free, mut is_stuck) = (Some(free), false);
        while !left.is_empty() {
            let mut bytes = 0;
            let fits = |(_, slot): &&(u16, Slot)| {
                let has_room = bytes < STEP_BYTES;
                bytes += if has_room { slot.block.length } else { 0 };
                has_room
            };
            let count = left.iter().rev().take(at_once).take_while(fits).count();
            pause(bytes)?;
            // A failed sync may have lost a deletion, which must be durable before its record goes.
            for (number, slot) in free.take().unwrap_or_default() {
                slot.write(&*file, number, Extent::default())?;
            }
            let step = left.split_off(left.len() - count);
            is_stuck |= !self.move_out(volume, pack, &*file, &step)?;
            if let Some((_, last)) = left.last().filter(|_| !is_stuck && !is_damaged) {
                file.truncate(DATA_AT + u64::from(last.end()))?;
            }
        }

        if is_stuck {
            volume.packs.note_stuck(pack);
            return Ok(());
        } else if is_damaged {
            // It may have the last copy of whatever its damaged slots described.
            volume.disk.rename(&path, &format!("{path}.damaged"))?;
            tracing::warn!("{}/{path} is set aside, because it has damaged slots", volume.path);
        } else {
            volume.remove_path(&path)?;
        }
        volume.packs.forget(pack);
        Ok(())
    }

    /// Moves the replicas in these slots to the current pack, and durably frees the slots. Returns
    /// false if one could not be read. It then stays, until repair replaces it.
    fn move_out(
        &self,
        volume: &Arc<Volume>,
        pack: PackId,
        file: &dyn File,
        slots: &[(u16, Slot)],
    ) -> Result<bool> {
        // Nobody else holds two of these locks, but for the other disks' compactions.
        let mut stripes: Vec<_> =
            slots.iter().map(|(_, it)| it.block.id as usize % TURNS).collect();
        stripes.sort_unstable();
        stripes.dedup();
        let _turns: Vec<_> = stripes.into_iter().map(|stripe| self.turns[stripe].lock()).collect();

        let (mut moving, mut vacated) = (Vec::new(), Vec::new());
        for &(number, Slot { block, .. }) in slots {
            let (id, place) = (block.id, Place::new(pack, number));
            let is_here = |it: &Entry| Arc::ptr_eq(&it.volume, volume) && it.place() == Some(place);
            if let Some(entry) = self.find(id).0.filter(is_here) {
                match entry.load_from(id, place, file).map_err(about(id)) {
                    Ok((state, contents)) => {
                        moving.push((state_of(&entry, state), entry.block(id), contents));
                    }
                    Err(fault) if is_fault(&fault) => {
                        self.judge(id, &entry, fault);
                        continue;
                    }
                    Err(other) => return Err(other),
                }
            } else if volume.packs.had_damaged_slots(pack) {
                // The slot may only have been unreadable for a while, so the next start judges it.
                continue;
            }
            vacated.push((number, block));
        }
        // The index forgets the replicas of a disk that is dropped, and they are not garbage.
        volume.check_working()?;
        for ((_, block, _), place) in moving.iter().zip(volume.install(&moving)?) {
            let former = self.index.lock().relocate(block.id, place);
            former.into_iter().for_each(|former| volume.count_freed(former, *block));
        }
        for &(number, block) in &vacated {
            Slot::bare(State::Free, block).write(file, number, Extent::default())?;
        }
        file.sync()?;
        Ok(vacated.len() == slots.len())
    }

    /// The replicas that the index has in a pack, for when the pack's own slots cannot be trusted.
    fn indexed_in(&self, volume: &Arc<Volume>, pack: PackId) -> Vec<(u16, Slot)> {
        let (mut found, mut next) = (Vec::new(), Some(i64::MIN));
        while let Some(first) = next {
            let index = self.index.lock();
            let mut entries = index.from(first);
            for (id, entry) in entries.by_ref().take(PAGE) {
                let place = entry.place().filter(|place| place.pack() == pack);
                if let Some(place) = place.filter(|_| Arc::ptr_eq(&entry.volume, volume)) {
                    let block = Block { id, ..Block::default() };
                    found.push((place.slot(), Slot::bare(State::Damaged, block)));
                }
            }
            next = entries.next().map(|(id, _)| id);
        }
        found
    }
}

/// The index knows better than a slot whose last change failed.
fn state_of(entry: &Entry, stored: State) -> State {
    match entry.open() {
        Some(_) if stored.is_open() => stored,
        Some(_) => State::Synced,
        None if entry.is_damaged() => State::Damaged,
        None => State::Finalized,
    }
}

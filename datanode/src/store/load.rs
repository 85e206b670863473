//! Rebuilds the index at a start. Only unfinished replicas, and the tables of packs, are read.

use std::sync::Arc;

use basalt_proto::block::Block;
use basalt_proto::{Error, ErrorKind, Result, error};

use super::about;
use super::index::{Entry, Fence, Index};
use super::names::{self, Name, PACKS, pack_path};
use super::open::OpenReplica;
use super::packs::Place;
use super::volume::{Volume, is_fault};
use crate::disk::File;
use crate::pack::{Slot, State, Table};
use crate::replica::{self, Remains};

/// Adds the disk's replicas to `index`: all of them, or else none. Returns whether a pack has lost
/// track of any.
pub fn replicas(volume: &Arc<Volume>, index: &mut Index) -> Result<bool> {
    let mut found = Vec::new();
    for name in list(volume, |_| true)? {
        match name {
            Name::Finalized(block) => found.push((block.id, Entry::finalized(volume, block))),
            Name::Damaged(block) => found.push((block.id, Entry::damaged(volume, block))),
            Name::Open { id, gen_stamp } => found.push((id, recover(volume, id, gen_stamp)?)),
            Name::Copy { .. } => discard(volume, name),
            Name::Fence { .. } => {}
        }
    }
    let (packs, mut has_lost) = (list_packs(volume)?, false);
    if !packs.is_empty() {
        // The packs may have been brought here from another disk.
        unless_full(volume.label.admit_packs(&*volume.disk))?;
    }
    for name in packs {
        let loaded = load_pack(volume, name, &mut found);
        has_lost |= loaded.map_err(|cause| cause.context(pack_path(name)))?;
    }
    found.into_iter().for_each(|(id, entry)| admit(index, id, entry));
    Ok(has_lost)
}

/// Adds a pack's replicas to `found`, and returns whether it has damaged slots.
fn load_pack(volume: &Arc<Volume>, name: u64, found: &mut Vec<(i64, Entry)>) -> Result<bool> {
    let file = volume.disk.open(&pack_path(name))?;
    let mut table = Table::read(&*file)?;
    if !table.is_closed {
        table.drop_torn(&*file)?;
        unless_full(table.settle(&*file))?;
    }
    let pack = volume.packs.enrol(name, &table);
    for (number, slot) in table.slots() {
        let entry = match slot.state {
            State::Free => continue,
            State::Finalized => Entry::finalized(volume, slot.block),
            State::Damaged => Entry::damaged(volume, slot.block),
            State::Flushed | State::Synced | State::Doubtful => {
                unfinished(volume, slot.block, recover_packed(&*file, slot))?
            }
        };
        found.push((slot.block.id, entry.at(Some(Place::new(pack, number)))));
    }
    let lost = table.damaged_slots();
    if lost > 0 {
        tracing::error!("found {lost} damaged slots in {}/{}", volume.path, pack_path(name));
    }
    Ok(lost > 0)
}

/// A full disk must still be opened, so that its replicas can be read and deleted.
fn unless_full(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(full) if full.kind() == ErrorKind::NoSpace => tracing::error!("{full}"),
        outcome => outcome?,
    }
    Ok(())
}

fn list_packs(volume: &Volume) -> Result<Vec<u64>> {
    if !volume.disk.list("")?.iter().any(|dir| dir == PACKS) {
        return Ok(Vec::new());
    }
    volume.disk.sync_dir(PACKS)?;
    let parse = |file: &String| {
        let name = names::parse_pack(file);
        if name.is_none() {
            tracing::warn!("{}/{PACKS}/{file} is not in use, and stays", volume.path);
        }
        name
    };
    Ok(volume.disk.list(PACKS)?.iter().filter_map(parse).collect())
}

/// Adds the fences to an index that has every replica.
pub fn fences(home: &Volume, is_listed: bool, index: &mut Index) -> Result<()> {
    let unlisted = || error!(InvalidArgument, "it holds replicas, so datanode.disks must list it");
    for name in if is_listed { Vec::new() } else { list_packs(home)? } {
        let table = Table::read(&*home.disk.open(&pack_path(name))?)?;
        if table.slots().any(|(_, slot)| slot.state != State::Free) {
            return Err(unlisted());
        }
    }
    let mut fences = Vec::new();
    for name in list(home, |file| !is_listed || file.ends_with(".fence"))? {
        match name {
            Name::Fence { id, gen_stamp } => fences.push((gen_stamp, id)),
            Name::Copy { .. } => discard(home, name),
            _ => return Err(unlisted()),
        }
    }
    fences.sort_unstable();
    for (gen_stamp, id) in fences.into_iter().rev() {
        let entry = index.get(id);
        if index.fences.contains_key(&id)
            || entry.as_ref().is_some_and(|held| held.gen_stamp() >= gen_stamp)
        {
            home.remove(Name::Fence { id, gen_stamp })?;
            continue;
        }
        index.fences.insert(id, Fence::new(gen_stamp));
        entry.iter().for_each(Entry::stop_writer);
    }
    Ok(())
}

fn list(volume: &Volume, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Name>> {
    // A killed process may have left names that are not yet on the disk, and they are about to be
    // reported.
    volume.disk.sync_dir("")?;
    let mut found = Vec::new();
    for dir in volume.disk.list("")?.into_iter().filter(|dir| names::is_dir(dir)) {
        volume.disk.sync_dir(&dir)?;
        for file in volume.disk.list(&dir)?.into_iter().filter(|file| is_wanted(file)) {
            match Name::parse(&dir, &file) {
                Some(name) => found.push(name),
                None => tracing::warn!("{}/{dir}/{file} is not a replica, and stays", volume.path),
            }
        }
        volume.dirs.lock().insert(dir);
    }
    Ok(found)
}

fn recover(volume: &Arc<Volume>, id: i64, gen_stamp: u64) -> Result<Entry> {
    let file = volume.disk.open(&Name::Open { id, gen_stamp }.path()).map_err(Error::from);
    let stored = file.and_then(|file| replica::recover(file, id));
    unfinished(volume, Block { id, gen_stamp, length: 0 }, stored)
}

fn recover_packed(pack: &dyn File, slot: Slot) -> Result<Remains> {
    let contents = slot.contents(pack)?;
    contents.verify()?;
    Ok(Remains { commit: contents.commit(), doubtful: slot.state == State::Doubtful })
}

fn unfinished(volume: &Arc<Volume>, block: Block, stored: Result<Remains>) -> Result<Entry> {
    let (gen_stamp, stored) = (block.gen_stamp, stored.map_err(about(block.id)));
    match &stored {
        Err(damage) if is_fault(damage) => tracing::error!("{damage}"),
        Err(full) if full.kind() == ErrorKind::NoSpace => tracing::error!("{full}"),
        Err(other) => return Err(other.clone()),
        Ok(_) => {}
    }
    Ok(Entry::unfinished(volume, Arc::new(OpenReplica::awaiting_recovery(gen_stamp, stored))))
}

/// Indexes a replica, and keeps the better of two for one block. A power cut, or a disk that was
/// absent, can bring an old replica back beside its successor.
fn admit(index: &mut Index, id: i64, mut entry: Entry) {
    if let Some(mut other) = index.get(id) {
        let rank = |entry: &Entry| {
            // A replica that cannot be read may be the longer one.
            let length = entry.visible_length().unwrap_or(u64::MAX);
            let condition = (!entry.is_damaged(), entry.open().is_none(), entry.is_doubtful());
            // An open replica is known to be durable only if it is in a pack.
            (entry.gen_stamp(), length, condition, entry.place().is_some())
        };
        if rank(&other) > rank(&entry) {
            std::mem::swap(&mut other, &mut entry);
        }
        if let Err(failure) = other.erase(id, true) {
            tracing::warn!("cannot delete an old replica of block {id}: {failure}");
        }
    }
    index.set(id, Some(entry));
}

/// Deletes a file, and only logs a failure: one such file is no reason to drop its disk.
fn discard(volume: &Volume, name: Name) {
    if let Err(failure) = volume.remove(name) {
        tracing::warn!("cannot delete {}/{}: {failure}", volume.path, name.path());
    }
}

//! Rebuilds the index at a start. Only unfinished replicas are opened.

use std::sync::Arc;

use basalt_proto::{Error, ErrorKind, Result, bail};

use super::about;
use super::index::{Entry, Fence, Index};
use super::names::{self, Name};
use super::open::OpenReplica;
use super::volume::{Volume, is_fault};
use crate::replica;

/// Adds the disk's replicas to `index`: all of them, or else none.
pub fn replicas(volume: &Arc<Volume>, index: &mut Index) -> Result<()> {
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
    found.into_iter().for_each(|(id, entry)| admit(index, id, entry));
    Ok(())
}

/// Adds the fences to an index that has every replica.
pub fn fences(home: &Volume, is_listed: bool, index: &mut Index) -> Result<()> {
    let mut fences = Vec::new();
    for name in list(home, |file| !is_listed || file.ends_with(".fence"))? {
        match name {
            Name::Fence { id, gen_stamp } => fences.push((gen_stamp, id)),
            Name::Copy { .. } => discard(home, name),
            _ => bail!(InvalidArgument, "it holds replicas, so datanode.disks must list it"),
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
    let stored = file.and_then(|file| replica::recover(file, id)).map_err(about(id));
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
            (entry.gen_stamp(), length, !entry.is_damaged(), entry.open().is_none())
        };
        if rank(&other) > rank(&entry) {
            std::mem::swap(&mut other, &mut entry);
        }
        discard(&other.volume, other.name(id));
    }
    index.set(id, Some(entry));
}

/// Deletes a file, and only logs a failure: one such file is no reason to drop its disk.
fn discard(volume: &Volume, name: Name) {
    if let Err(failure) = volume.remove(name) {
        tracing::warn!("cannot delete {}/{}: {failure}", volume.path, name.path());
    }
}

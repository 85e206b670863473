//! Rebuilds the index at a start. Only unfinished replicas are opened.

use std::sync::Arc;
use std::time::Instant;

use basalt_proto::block::Block;
use basalt_proto::{ErrorKind, Result};

use super::about;
use super::index::{Entry, Fence, Index};
use super::names::{self, Name};
use super::open::OpenReplica;
use crate::disk::Disk;
use crate::replica;

/// The index, and the directories that exist.
pub fn load(disk: &dyn Disk) -> Result<(Index, Vec<String>)> {
    // A root that has been used is never empty, so an empty one shows that the data has been lost.
    disk.make_dir(&names::dir_of(0))?;
    // A killed process may have left names that are not yet on the disk, and they are about to be
    // reported.
    disk.sync_dir("")?;
    let mut dirs = disk.list("")?;
    dirs.retain(|dir| names::is_dir(dir));
    let (mut index, mut fences) = (Index::default(), Vec::new());
    for dir in &dirs {
        disk.sync_dir(dir)?;
        for file in disk.list(dir)? {
            match Name::parse(dir, &file) {
                Some(Name::Finalized(Block { id, stamp, length })) => {
                    admit(disk, &mut index, id, Entry::Finalized { stamp, length })?;
                }
                Some(Name::Open { id, stamp }) => {
                    admit(disk, &mut index, id, recover(disk, id, stamp)?)?
                }
                Some(Name::Fence { id, stamp }) => fences.push((stamp, id)),
                Some(unfinished @ Name::Copy { .. }) => disk.remove(&unfinished.path())?,
                None => tracing::warn!("{dir}/{file} is not a replica, and is left alone"),
            }
        }
    }

    fences.sort_unstable();
    for (stamp, id) in fences.into_iter().rev() {
        let entry = index.get(id);
        if index.fences.contains_key(&id)
            || entry.as_ref().is_some_and(|held| held.stamp() >= stamp)
        {
            disk.remove(&Name::Fence { id, stamp }.path())?;
            continue;
        }
        index.fences.insert(id, Fence { stamp, since: Instant::now() });
        entry.iter().for_each(Entry::stop_writer);
    }
    Ok((index, dirs))
}

fn recover(disk: &dyn Disk, id: i64, stamp: u64) -> Result<Entry> {
    let file = disk.open(&Name::Open { id, stamp }.path())?;
    let stored = replica::recover(file, id).map_err(about(id));
    match &stored {
        Err(newer) if newer.kind() == ErrorKind::NewerFormat => return Err(newer.clone()),
        Err(damage) => tracing::error!("{damage}"),
        Ok(_) => {}
    }
    Ok(Entry::Open(Arc::new(OpenReplica::awaiting_recovery(stamp, stored))))
}

/// A deletion is not synced, so a power cut can bring a replica back beside its successor.
fn admit(disk: &dyn Disk, index: &mut Index, id: i64, mut entry: Entry) -> Result<()> {
    if let Some(mut other) = index.get(id) {
        let rank = |entry: &Entry| (entry.stamp(), matches!(entry, Entry::Finalized { .. }));
        if rank(&other) > rank(&entry) {
            std::mem::swap(&mut other, &mut entry);
        }
        disk.remove(&other.name(id).path())?;
    }
    index.set(id, Some(entry));
    Ok(())
}

//! Removes unlinked inodes and their blocks, a bounded number in each edit.

use basalt_proto::{Result, error};

use super::{Change, Effect, Writing, blocks, history, links, owners, snapshots, take_next};
use crate::commands::Reclaim;
use crate::records::{Entry, Extent, Garbage, Inode};
use crate::state::keys;

/// How many inodes and blocks a delete removes itself, so that most need no second edit.
const IMMEDIATE_BUDGET: usize = 32;

/// Disposes of an inode that no entry names.
pub fn discard(change: &mut Change, inode: Inode) -> Result<()> {
    let tail = change.counters.garbage_tail;
    let mut budget = IMMEDIATE_BUDGET;
    dismantle_or_queue(change, inode, &mut budget)?;
    if change.counters.garbage_tail != tail {
        change.effects.push(Effect::GarbageQueued);
    }
    Ok(())
}

pub fn reclaim(change: &mut Change, op: Reclaim) -> Result<()> {
    let mut budget = op.budget as usize;
    while budget > 0 && change.counters.garbage_head < change.counters.garbage_tail {
        let key = keys::garbage(change.counters.garbage_head);
        let garbage = change.read().get::<Garbage>(&key)?;
        let mut garbage = garbage.ok_or_else(|| error!(Corrupt, "the garbage queue has a gap"))?;
        let inode = change.read().inode(garbage.inode)?;
        if dismantle(change, &inode, &mut garbage, &mut budget)? {
            change.delete(key);
            change.counters.garbage_head += 1;
        } else {
            change.put(key, &garbage);
        }
    }
    history::reclaim(change, budget)
}

fn dismantle_or_queue(change: &mut Change, inode: Inode, budget: &mut usize) -> Result<()> {
    if inode.file().is_some_and(|file| file.open)
        && let Some(open) = change.read().open_file(inode.id)?
    {
        if let Some(block) = open.block {
            if has_snapshot_bytes(change, &inode, block.id)? {
                return Writing::recover_deleted(change, &inode);
            }
            blocks::remove(change, block.id, block.members());
        }
        change.delete_versioned(inode.id, keys::open_file(inode.id))?;
        change.effects.push(Effect::Released { file: inode.id });
    }
    let mut garbage = Garbage { inode: inode.id, resume: Vec::new() };
    if !dismantle(change, &inode, &mut garbage, budget)? {
        queue(change, &inode, &garbage)?;
    }
    Ok(())
}

/// Whether a snapshot may have some bytes of the block that a file has open.
pub fn has_snapshot_bytes(change: &mut Change, inode: &Inode, block: i64) -> Result<bool> {
    Ok(inode.file().is_some_and(|file| file.open_length > Some(0))
        && (change.read().block(block)?.is_some_and(|record| record.is_shared())
            || change.is_in_snapshot(inode.id, &keys::open_file(inode.id))?))
}

fn queue(change: &mut Change, inode: &Inode, garbage: &Garbage) -> Result<()> {
    change.put_inode(inode)?;
    let number = take_next(&mut change.counters.garbage_tail);
    change.put(keys::garbage(number), garbage);
    Ok(())
}

/// Removes what `budget` allows of the inode's entries or blocks, and then the inode itself.
/// Returns whether it is gone.
fn dismantle(
    change: &mut Change,
    inode: &Inode,
    progress: &mut Garbage,
    budget: &mut usize,
) -> Result<bool> {
    let mut parts = match inode.is_directory() {
        true => keys::entries_after(inode.id, ""),
        false => keys::file_blocks_from(inode.id, 0),
    };
    parts.start = parts.start.max(progress.resume.clone());
    let limit = *budget;
    let mut removed = 0;
    if inode.has_entries() {
        let entries = change.read().page::<Entry>(parts, limit)?;
        *budget -= entries.len();
        for (key, entry) in entries {
            let child = change.read().inode_of(entry, inode.id, keys::entry_name(&key)?)?;
            let child = links::remove_entry(change, child)?;
            if child.has_entries() {
                // Queued rather than entered, so that a deep tree needs no deep stack.
                queue(change, &child, &Garbage { inode: child.id, resume: Vec::new() })?;
            } else {
                // The entry's unit of budget also covers the child and its first block.
                let mut allowance = *budget + 2;
                dismantle_or_queue(change, child, &mut allowance)?;
                *budget = allowance.min(*budget);
            }
            (progress.resume, removed) = (key, removed + 1);
        }
    } else if let Some(file) = inode.file().filter(|file| file.length > 0) {
        for (key, extent) in change.read().page::<Extent>(parts, limit)? {
            change.delete_versioned(inode.id, key.clone())?;
            owners::release(change, extent.id, file.replication)?;
            (progress.resume, removed) = (key, removed + 1);
        }
        *budget -= removed;
    }
    let gone = removed < limit;
    if gone {
        if inode.has_xattrs {
            change.delete_versioned(inode.id, keys::xattrs(inode.id))?;
        }
        if inode.is_snapshottable() {
            snapshots::forget_root(change, inode.id)?;
        }
        change.delete_versioned(inode.id, keys::inode(inode.id))?;
        *budget = budget.saturating_sub(1);
    }
    Ok(gone)
}

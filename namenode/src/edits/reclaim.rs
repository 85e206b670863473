//! Removes unlinked inodes and their blocks, a bounded number in each edit.

use basalt_proto::block::Block;
use basalt_proto::{Result, error};

use super::{Change, Effect, blocks, take_next};
use crate::commands::Reclaim;
use crate::records::{Entry, Garbage, Inode};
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
    Ok(())
}

fn dismantle_or_queue(change: &mut Change, inode: Inode, budget: &mut usize) -> Result<()> {
    if inode.file().is_some_and(|file| file.open)
        && let Some(open) = change.read().open_file(inode.id)?
    {
        if let Some(block) = open.block {
            blocks::remove(change, block.id, block.members());
        }
        change.delete(keys::open_file(inode.id));
        change.effects.push(Effect::Released { file: inode.id });
    }
    let mut garbage = Garbage { inode: inode.id, resume: Vec::new() };
    if !dismantle(change, &inode, &mut garbage, budget)? {
        queue(change, inode, &garbage);
    }
    Ok(())
}

fn queue(change: &mut Change, inode: Inode, garbage: &Garbage) {
    change.put_inode(&Inode { parent: 0, ..inode });
    let number = take_next(&mut change.counters.garbage_tail);
    change.put(keys::garbage(number), garbage);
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
            let child = change.read().inode(entry.inode)?;
            if child.has_entries() {
                // Queued rather than entered, so that a deep tree needs no deep stack.
                queue(change, child, &Garbage { inode: entry.inode, resume: Vec::new() });
            } else {
                // The entry's unit of budget also covers the child and its first block.
                let mut allowance = *budget + 2;
                dismantle_or_queue(change, child, &mut allowance)?;
                *budget = allowance.min(*budget);
            }
            change.delete(key.clone());
            (progress.resume, removed) = (key, removed + 1);
        }
    } else if inode.file().is_some_and(|file| file.length > 0) {
        for (key, block) in change.read().page::<Block>(parts, limit)? {
            blocks::remove(change, block.id, Vec::new());
            change.delete(key.clone());
            (progress.resume, removed) = (key, removed + 1);
        }
        *budget -= removed;
    }
    let gone = removed < limit;
    if gone {
        change.delete(keys::inode(inode.id));
        if inode.has_xattrs {
            change.delete(keys::xattrs(inode.id));
        }
        *budget = budget.saturating_sub(1);
    }
    Ok(gone)
}

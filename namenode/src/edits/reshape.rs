//! Truncating and concatenating closed files.

use std::collections::HashSet;

use basalt_proto::namenode::{Event, EventKind, Recovery};
use basalt_proto::{Result, bail};

use super::files::require_closed;
use super::totals::{self, UsageDelta};
use super::{Change, Writing, blocks, contents, events, links};
use crate::access::{READ, WRITE};
use crate::commands::{Concat, LocationHint, Truncate};
use crate::records::{Extent, File, OpenBlock, Totals};
use crate::state::Walk;

pub fn truncate(change: &mut Change, op: Truncate) -> Result<Recovery> {
    let walk = change.walk(&op.path)?;
    change.caller.require_on(WRITE, &walk)?;
    let (id, file, path) = (walk.existing()?.id, walk.file()?, walk.path.clone());
    let open = change.read().open_file(id)?.and_then(|open| open.block);
    match open.and_then(|open| open.truncate_to) {
        Some(rest) if file.length + rest == op.length => return Ok(Recovery { closed: false }),
        Some(_) => bail!(FileBusy, "{path} is being truncated to another length"),
        None => require_closed(change, &walk)?,
    }
    if op.length > file.length {
        bail!(
            InvalidArgument,
            "{path} has {} bytes, and cannot be cut to {}",
            file.length,
            op.length
        );
    }
    if op.length == file.length {
        return Ok(Recovery { closed: true });
    }

    change.note(|| Event { length: op.length, ..events::of(EventKind::Truncate, &path) });
    let mut writing = Writing::reopen(walk, String::new())?;
    writing.inode.modify(change.now_ms);
    writing.file.version += 1;
    writing.file.cuts += 1;
    if let Some(block) = drop_blocks_from(change, &mut writing, op.length)? {
        let holders = LocationHint::holders_of(op.location_hint, block.block())?;
        if holders.is_empty() {
            bail!(
                Unavailable,
                "{path} cannot be cut: too few live data nodes have block {}",
                block.id
            );
        }
        let open = blocks::reopen(change, id, &mut writing.file, block, holders)?;
        cut_open_block(&mut writing, open, op.length);
        writing.check_quotas(change)?;
    }
    let closed = writing.open.block.is_none();
    writing.take_over(change)?;
    Ok(Recovery { closed })
}

/// Removes all that an atomic append has added. Recovery truncates the block in which it began.
pub(super) fn roll_back(change: &mut Change, writing: &mut Writing, length: u64) -> Result<()> {
    let first = match writing.take_block() {
        Some(reopened) if writing.file.length < length => Some(reopened),
        added => {
            added.inspect(|open| blocks::remove(change, open.id, open.members()));
            // The block may have moved since it was finished, so recovery looks for its holders.
            let (id, filled) = (writing.inode.id, drop_blocks_from(change, writing, length)?);
            let reopen = |block| blocks::reopen(change, id, &mut writing.file, block, Vec::new());
            filled.map(reopen).transpose()?
        }
    };
    if let Some(first) = first {
        cut_open_block(writing, first, length);
    }
    Ok(())
}

/// Removes the finished blocks from `length` on. Returns any block that `length` falls inside, unless
/// it is shared: then the file just takes less of it.
fn drop_blocks_from(
    change: &mut Change,
    writing: &mut Writing,
    length: u64,
) -> Result<Option<Extent>> {
    let id = writing.inode.id;
    let file = &mut writing.file;
    for (start, extent) in change.read().extents_from(id, length, usize::MAX)?.into_iter().rev() {
        if start >= length {
            blocks::drop_last(change, id, file, extent)?;
        } else if blocks::may_reopen(change, id, file, extent)? {
            return Ok(Some(extent));
        } else {
            blocks::detach(change, id, file, extent)?;
            blocks::attach(change, id, file, Extent { taken: Some(length - start), ..extent });
        }
    }
    Ok(None)
}

/// Has recovery end the file at `length`, which lies within `open`.
fn cut_open_block(writing: &mut Writing, open: OpenBlock, length: u64) {
    let rest = length - writing.file.length;
    writing.open.block = Some(OpenBlock { min_length: rest, truncate_to: Some(rest), ..open });
    writing.file.open_length = Some(rest);
}

pub fn concat(change: &mut Change, op: Concat) -> Result<()> {
    let target = change.walk(&op.target)?;
    change.caller.require_on(WRITE, &target)?;
    let mut file = target.file()?;
    if file.open {
        bail!(InvalidArgument, "{} is being written", target.path);
    }
    let sources = op.sources.iter().map(|path| source(change, path, &target));
    let sources: Vec<Walk> = sources.collect::<Result<_>>()?;
    let (mut ids, mut before, mut count) = (HashSet::new(), Totals::default(), 0);
    let mut slack = 0;
    for walk in sources.iter().chain([&target]) {
        slack += walk.file()?.slack;
        before = before.plus(walk.existing()?.totals());
        count += u64::from(walk.file()?.blocks);
        if !ids.insert(walk.existing()?.id) {
            bail!(InvalidArgument, "{} is named twice", walk.path);
        }
    }
    blocks::check_count(count)?;
    UsageDelta { before, after: File { length: before.length, slack, ..file }.totals() }
        .check(&target, 0)?;

    let id = target.existing()?.id;
    change.note(|| events::of(EventKind::Append, &target.path));
    for walk in &sources {
        change.note(|| events::of(EventKind::Unlink, &walk.path));
        let emptied = links::unlink(change, change.walk_again(walk)?)?;
        contents::absorb(change, id, &mut file, emptied)?;
    }
    let mut target = change.walk_again(&target)?;
    let mut inode = target.existing()?.clone();
    inode.modify(change.now_ms);
    totals::store_file(change, &mut target.ancestors, &mut inode, file)?;
    change.note(|| events::closed(&target.path, &inode));
    Ok(())
}

fn source(change: &Change, path: &str, target: &Walk) -> Result<Walk> {
    let walk = change.walk(path)?;
    change.caller.require_on(READ, &walk)?;
    change.caller.require_to_unlink(&walk)?;
    let (file, inode) = (walk.file()?, walk.existing()?);
    let fault = if inode.parent != target.existing()?.parent {
        "it is in another directory"
    } else if inode.id == target.existing()?.id {
        "they are the same file"
    } else if file.open {
        "it is being written"
    } else if file.length == 0 {
        "it is empty"
    } else if file.block_size > target.file()?.block_size {
        "its block size is larger"
    } else {
        return Ok(walk);
    };
    bail!(InvalidArgument, "cannot add {} to {}: {fault}", walk.path, target.path)
}

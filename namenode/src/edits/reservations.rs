//! Reserves a file, and space in its quotas, for a writer that will send its bytes later.

use basalt_proto::Result;
use basalt_proto::layout::path_by_id;
use basalt_proto::namenode::FileStatus;

use super::files::require_closed;
use super::{Change, Effect, Writing, blocks};
use crate::access::WRITE;
use crate::commands::Reserve;
use crate::records::{File, OpenFile};
use crate::state::{Walk, keys};

pub fn reserve(change: &mut Change, op: Reserve) -> Result<FileStatus> {
    let walk = change.walk(&path_by_id(op.file))?;
    change.caller.require_on(WRITE, &walk)?;
    require_free_for(change, &walk, &op.holder)?;
    let file = walk.file()?;
    let length = op.length.max(file.length);
    blocks::check_count(length.div_ceil(file.block_size))?;

    // An open block counts as a full one. A rewrite starts at 0, and an append in the last block.
    let last = change.read().last_finished_block(walk.existing()?)?;
    let peak = |start: u64| start + (length - start).next_multiple_of(file.block_size);
    let peak = peak(0).max(peak(file.length - last.map_or(0, |last| last.length)));
    let mut writing = Writing::reopen(walk, op.holder.clone())?;
    writing.open.user.clone_from(&change.caller.name);
    writing.file.reserved = file.reserved.max(Some(peak));
    writing.check_quotas(change)?;
    writing.save(change)?;
    change.effects.push(Effect::Opened { file: op.file, holder: op.holder });
    Ok(change.read().inode(op.file)?.into_status())
}

/// The walk's file must be closed, or else reserved by `holder` and not yet written.
pub fn require_free_for(change: &Change, walk: &Walk, holder: &str) -> Result<()> {
    let is_own = |open: OpenFile| change.caller.holds(&open, holder) && open.block.is_none();
    if walk.file()?.reserved.is_some()
        && change.read().open_file(walk.existing()?.id)?.is_some_and(is_own)
    {
        return Ok(());
    }
    require_closed(change, walk)
}

/// Closes a file if it is reserved. The caller stores it.
pub fn end(change: &mut Change, id: u64, file: &mut File) -> Result<()> {
    if file.reserved.take().is_some() {
        file.open = false;
        change.delete_versioned(id, keys::open_file(id))?;
        change.effects.push(Effect::Released { file: id });
    }
    Ok(())
}

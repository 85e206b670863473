//! Edits to a file, from its opening until it is closed by its writer or by recovery.

use basalt_proto::block::{Block, LocatedBlock};
use basalt_proto::namenode::{Appending, Event, EventKind, FileStatus};
use basalt_proto::{Result, bail, error};

use super::totals::UsageDelta;
use super::{Change, Effect, Writing, blocks, contents, events, links, reservations};
use crate::access::{READ, STICKY, WRITE};
use crate::commands::{
    Abandon, AbandonBlock, AddBlock, Append, Complete, Create, FinishRecovery, LocationHint,
    NewStamp, SetOpenLength, StartRecovery, UpdatePipeline,
};
use crate::records::inode::Kind;
use crate::records::{Destination, File, Inode, OpenBlock, OpenFile, Totals};
use crate::state::{Walk, keys};

pub fn create(change: &mut Change, op: Create) -> Result<FileStatus> {
    let Create { destination, holder, replication, block_size, atomic } = op;
    let mut destination = destination.unwrap_or_default();
    let file = File { replication, block_size, open: true, ..File::default() };
    let mut inode = change.new_inode(Kind::File(file));
    if let Some(version) = destination.rewrites {
        // The path is stored as given, so that a path by inode id follows the file if it moves.
        contents::walk_to_rewrite(change, &destination.path, version, 0, &holder)?;
        change.put_inode(&inode)?;
    } else if atomic {
        let path = walk_to_free(change, &destination, inode.totals())?.path;
        inode.name = path.name().to_owned();
        destination.path = path.into();
        change.put_inode(&inode)?;
    } else {
        inode = put_in_place(change, &destination, inode)?;
    }
    let destination = atomic.then_some(destination);
    let open =
        OpenFile { holder, user: change.caller.name.clone(), destination, ..OpenFile::default() };
    change.add_versioned(keys::open_file(inode.id), &open);
    change.effects.push(Effect::Opened { file: inode.id, holder: open.holder });
    Ok(inode.into_status())
}

/// The walk to a destination, if the caller may put a file of `totals` there.
pub(super) fn walk_to_free(
    change: &Change,
    destination: &Destination,
    totals: Totals,
) -> Result<Walk> {
    let walk = change.walk(&destination.path)?;
    change.caller.require_to_link(&walk)?;
    match walk.target {
        None if destination.must_exist => drop(walk.existing()?),
        None if destination.parents => {}
        None => walk.require_parent()?,
        Some(_) if destination.overwrite => {
            walk.file()?;
            change.caller.require_on(WRITE, &walk)?;
        }
        Some(_) => {
            require_closed(change, &walk)?;
            bail!(AlreadyExists, "{} already exists", walk.path);
        }
    }
    links::check_room(&walk, totals)?;
    Ok(walk)
}

pub(super) fn put_in_place(
    change: &mut Change,
    destination: &Destination,
    inode: Inode,
) -> Result<Inode> {
    let mut walk = walk_to_free(change, destination, inode.totals())?;
    let replaced = walk.target.clone();
    if replaced.is_some() {
        links::remove(change, walk.clone())?;
        walk = change.walk_again(&walk)?;
    }
    // Anyone could plant a file in a sticky directory, to inherit the file that replaces it.
    let is_planted = |old: &Inode| {
        let is_shared = |it: &Inode| it.mode & STICKY != 0 && it.owner != old.owner;
        old.owner != inode.owner && walk.ancestors.last().is_some_and(is_shared)
    };
    let path = walk.path.clone();
    let inode = match replaced.filter(|old| !is_planted(old)).zip(destination.keeps_rights) {
        Some((Inode { owner, group, mode, acl, .. }, kept)) => {
            // A file that not everyone may read must not pass to another owner by accident.
            let owner = if kept & READ != 0 { owner } else { inode.owner };
            links::link(change, walk, Inode { owner, group, mode: mode & kept, acl, ..inode })?
        }
        None => links::link_new(change, walk, inode, destination.modes.unwrap_or_default())?,
    };
    change.note(|| Event { flag: destination.overwrite, ..events::created(&path, &inode) });
    if inode.file().is_some_and(|file| !file.open) {
        change.note(|| events::closed(&path, &inode));
    }
    Ok(inode)
}

pub(super) fn require_closed(change: &Change, walk: &Walk) -> Result<()> {
    let path = &walk.path;
    let open = if walk.file()?.open { change.read().open_file(walk.existing()?.id)? } else { None };
    match open {
        None => Ok(()),
        Some(open) if open.recovery_stamp == 0 => {
            bail!(FileBusy, "{path} exists and is being written")
        }
        Some(_) => {
            bail!(RecoveryInProgress, "{path} is being recovered or truncated: try again soon")
        }
    }
}

pub fn append(change: &mut Change, op: Append) -> Result<Appending> {
    let walk = change.walk(&op.path)?;
    let file = walk.file()?;
    change.caller.require_on(WRITE, &walk)?;
    reservations::require_free_for(change, &walk, &op.holder)?;
    let mut last = change.read().last_extent(walk.existing()?)?;
    if let Some(last) = last {
        let filled = File { length: file.length - last.length(), open_length: Some(0), ..file };
        UsageDelta { before: file.totals(), after: filled.totals() }.check(&walk, 0)?;
    }

    change.note(|| Event { flag: op.new_block, ..events::of(EventKind::Append, &walk.path) });
    let mut writing = Writing::reopen(walk, op.holder.clone())?;
    writing.open.user.clone_from(&change.caller.name);
    writing.file.committed_length = op.atomic.then_some(file.length);
    let id = writing.inode.id;
    if let Some(partial) = last.filter(|last| last.length() < file.block_size && !op.new_block)
        && blocks::may_reopen(change, id, &file, partial)?
    {
        let holders = LocationHint::holders_of(op.location_hint, partial.block())?;
        if !holders.is_empty() {
            writing.open.block =
                Some(blocks::reopen(change, id, &mut writing.file, partial, holders)?);
            last = None;
        }
    }
    let reopened = writing.located();
    writing.save(change)?;
    change.effects.push(Effect::Opened { file: id, holder: op.holder });
    let status = Some(change.read().inode(id)?.into_status());
    let last = last.map(|extent| extent.visible());
    Ok(Appending { status, reopened, last, is_atomic: op.atomic })
}

pub fn add_block(change: &mut Change, op: AddBlock) -> Result<LocatedBlock> {
    let writing = Writing::held(change.read(), op.file, &op.holder, change.caller)?;
    if let Some(added) = writing.block_after(change.read(), op.previous)? {
        return Ok(added);
    }
    let next = blocks::open(change, op.file, op.pipeline);
    follow_with(change, writing, op.previous, next)
}

/// Finishes a file's last block as `previous`, and makes `next` its open block.
pub(super) fn follow_with(
    change: &mut Change,
    mut writing: Writing,
    previous: Option<Block>,
    next: OpenBlock,
) -> Result<LocatedBlock> {
    if previous.is_some_and(|previous| previous.length == 0) {
        bail!(InvalidArgument, "an empty block must be abandoned before another is added");
    }
    writing.finish_block(change, previous)?;
    blocks::check_count(u64::from(writing.file.blocks) + 1)?;
    writing.start_block(next);
    writing.check_quotas(change)?;
    let located = writing.located().unwrap_or_default();
    writing.save(change)?;
    Ok(located)
}

pub fn abandon_block(change: &mut Change, op: AbandonBlock) -> Result<()> {
    let mut writing = Writing::held(change.read(), op.file, &op.holder, change.caller)?;
    if let Some(open) = writing.take_block().filter(|open| open.id == op.block) {
        writing.check_final_length(change, &open, 0)?;
        blocks::remove(change, open.id, open.members());
        writing.save(change)?;
    } else if change.read().block(op.block)?.is_some() {
        bail!(InvalidArgument, "block {} is not the file's open block", op.block);
    }
    Ok(())
}

pub fn set_open_length(change: &mut Change, op: SetOpenLength) -> Result<()> {
    let mut writing = Writing::held(change.read(), op.file, &op.holder, change.caller)?;
    if let Some(open) = &writing.open.block
        && [0, open.id].contains(&op.block)
        && writing.file.open_length < Some(op.length)
    {
        writing.check_length(open, op.length)?;
        writing.file.open_length = Some(op.length);
        writing.save(change)?;
    }
    Ok(())
}

pub fn new_stamp(change: &mut Change, op: NewStamp) -> Result<LocatedBlock> {
    let writing = Writing::with_block(change.read(), op.block, &op.holder, change.caller)?;
    let mut located = writing.located().unwrap_or_default();
    located.block.get_or_insert_default().gen_stamp = change.new_stamp();
    Ok(located)
}

pub fn update_pipeline(change: &mut Change, op: UpdatePipeline) -> Result<()> {
    let Block { id, gen_stamp, length } = op.block.unwrap_or_default();
    let mut writing = Writing::with_block(change.read(), id, &op.holder, change.caller)?;
    let mut open = writing.open.block.take().unwrap_or_default();
    if gen_stamp <= open.gen_stamp || gen_stamp >= change.counters.next_stamp {
        bail!(InvalidArgument, "block {id} cannot go from stamp {} to {gen_stamp}", open.gen_stamp);
    }
    writing.check_length(&open, length)?;
    (open.gen_stamp, open.pipeline, open.restamped) = (gen_stamp, op.pipeline, true);
    writing.open.block = Some(open);
    writing.file.open_length = writing.file.open_length.max(Some(length));
    writing.save(change)
}

pub fn complete(change: &mut Change, op: Complete) -> Result<FileStatus> {
    if let Some(inode) = already_completed(change, &op)? {
        return Ok(inode.into_status());
    }
    let mut writing = Writing::held(change.read(), op.file, &op.holder, change.caller)?;
    writing.finish_block(change, op.last)?;
    writing.close(change, false).map(Inode::into_status)
}

/// The file, if its writer has closed it just as `op` asks.
fn already_completed(change: &Change, op: &Complete) -> Result<Option<Inode>> {
    let namespace = change.read();
    let completed = |inode: &Inode| inode.file().is_some_and(|file| !file.open && !file.recovered);
    let Some(inode) = namespace.find_inode(op.file)?.filter(completed) else { return Ok(None) };
    let same_end = match op.last {
        Some(dropped) if dropped.length == 0 => namespace.block(dropped.id)?.is_none(),
        last => last == namespace.last_finished_block(&inode)?,
    };
    let Some(walk) = namespace.walk_to(inode.id)?.filter(|_| same_end) else { return Ok(None) };
    change.caller.require_to_reach(&walk).map(|()| Some(inode))
}

/// Does nothing if the holder has lost the file already.
pub fn abandon(change: &mut Change, op: Abandon) -> Result<()> {
    let caller = change.caller;
    take_over_if(change, op.file, |open| caller.holds(open, &op.holder) && open.recovery_stamp == 0)
}

pub fn start_recovery(change: &mut Change, op: StartRecovery) -> Result<()> {
    take_over_if(change, op.file, |open| open.recovery_stamp == op.replaces)
}

fn take_over_if(change: &mut Change, id: u64, due: impl Fn(&OpenFile) -> bool) -> Result<()> {
    match Writing::find(change.read(), id)? {
        Some(writing) if due(&writing.open) => {
            writing.require_outside_system(change.caller)?;
            writing.take_over(change)
        }
        _ => Ok(()),
    }
}

pub fn finish_recovery(change: &mut Change, op: FinishRecovery) -> Result<()> {
    let block = op.block.unwrap_or_default();
    let overtaken = || error!(Fenced, "this recovery of block {} has been overtaken", block.id);
    let mut writing = Writing::find(change.read(), op.file)?
        .filter(|writing| writing.open.recovery_stamp == block.gen_stamp && block.gen_stamp != 0)
        .ok_or_else(overtaken)?;
    let open = writing.take_block().filter(|open| open.id == block.id).ok_or_else(overtaken)?;
    if block.length < open.min_length {
        bail!(
            InvalidArgument,
            "recovery would lose bytes that block {} was finished with",
            block.id
        );
    }
    if block.length == 0 {
        // The writer may not have set up its pipeline yet. Only reported replicas are deleted, so a
        // data node that has nothing but the fence keeps it, and refuses that writer.
        blocks::remove(change, block.id, Vec::new());
    } else {
        let mut left_behind = open.members();
        left_behind.retain(|member| !op.sealed.contains(member));
        blocks::finish(change, op.file, &mut writing.file, block, op.sealed)?;
        blocks::retire(change, block.id, block.gen_stamp - 1, left_behind);
    }
    writing.close(change, true).map(drop)
}

//! Reads of the namespace. Each does a bounded amount of work.

use basalt_proto::block::{Block, LocatedBlock};
use basalt_proto::namenode::{FileBlocks, GetXattrs, List, Listing, LocateBlocks, Summary, Xattrs};
use basalt_proto::{Result, bail, error};

use crate::access::{EXECUTE, READ};
use crate::commands::Caller;
use crate::data_nodes::Obsolete;
use crate::path::Path;
use crate::records::Inode;
use crate::state::{Namespace, Walk};

const ENTRIES_PER_PAGE: usize = 1000;
const BLOCKS_PER_PAGE: usize = 256;

pub fn list(namespace: Namespace, caller: &Caller, walk: Walk, call: &List) -> Result<Listing> {
    let (inode, limit) = (walk.existing()?, call.limit as usize);
    if !inode.is_directory() {
        if !call.after.is_empty() {
            bail!(NotADirectory, "{} is a file, not a directory", walk.path);
        }
        let entries = vec![walk.into_existing()?.into_status()];
        return Ok(Listing { entries, more: false, is_file: true });
    }
    caller.require_on(READ | EXECUTE, &walk)?;
    let limit = if limit == 0 { ENTRIES_PER_PAGE } else { ENTRIES_PER_PAGE.min(limit) };
    let children = namespace.children_after(inode.id, &call.after, limit + 1)?;
    let more = children.len() > limit;
    let entries = children.into_iter().take(limit).map(Inode::into_status).collect();
    Ok(Listing { entries, more, is_file: false })
}

pub fn summary(inode: &Inode) -> Summary {
    let (totals, directory) = (inode.totals(), inode.directory());
    Summary {
        files: totals.files,
        directories: totals.directories,
        length: totals.length,
        replicated_length: totals.space,
        name_quota: directory.and_then(|directory| directory.name_quota),
        space_quota: directory.and_then(|directory| directory.space_quota),
        ..Summary::default()
    }
}

pub fn xattrs(
    namespace: Namespace,
    caller: &Caller,
    walk: Walk,
    call: &GetXattrs,
) -> Result<Xattrs> {
    caller.require_on(READ, &walk)?;
    let mut xattrs = namespace.xattrs(walk.existing()?)?;
    xattrs.retain(|xattr| caller.may_use_xattr(&xattr.name));
    if !call.names.is_empty() {
        let has = |name: &String| xattrs.iter().any(|xattr| xattr.name == *name);
        if let Some(name) = call.names.iter().find(|name| !has(name)) {
            bail!(NoSuchAttribute, "{} has no attribute {name:?}", walk.path);
        }
        xattrs.retain(|xattr| call.names.contains(&xattr.name));
    }
    if call.names_only {
        xattrs.iter_mut().for_each(|xattr| xattr.value.clear());
    }
    Ok(Xattrs { xattrs })
}

/// A page of a file's blocks. The finished ones have no nodes yet, since those are not stored.
pub fn blocks(namespace: Namespace, caller: &Caller, call: &LocateBlocks) -> Result<FileBlocks> {
    let gone =
        || error!(NotFound, "{}: the file has been deleted or replaced", call.path.escape_debug());
    let walk = match call.file {
        0 => namespace.walk(&Path::parse(&call.path)?, caller)?,
        id => match namespace.walk_to(id)? {
            Some(walk) => walk,
            None => namespace.walk_to_kept(id)?.ok_or_else(gone)?,
        },
    };
    caller.require_to_reach(&walk)?;
    let (id, file) = (walk.existing()?.id, walk.file()?);
    if !call.metadata_only {
        caller.require_on(READ, &walk)?;
    }

    let end = if call.length == 0 { u64::MAX } else { call.offset.saturating_add(call.length) };
    let length = file.committed_length.unwrap_or(file.totals().length);
    let end = end.min(length);
    let page = namespace.blocks_from(id, call.offset, BLOCKS_PER_PAGE)?.into_iter();
    let locate =
        |(offset, block)| LocatedBlock { block: Some(block), offset, ..Default::default() };
    let mut blocks: Vec<_> = page.take_while(|(start, _)| *start < end).map(locate).collect();
    let open = if file.open { namespace.open_file(id)? } else { None };
    let open_block = match open.and_then(|open| open.block) {
        // The data nodes would report a length that is being truncated, or is not committed yet.
        Some(cut) if cut.truncate_to.is_some() || file.committed_length.is_some() => {
            let wanted = call.offset < length && file.length < end;
            if wanted && blocks.len() < BLOCKS_PER_PAGE {
                blocks.push(LocatedBlock { open: false, ..cut.located_in(&file) });
            }
            None
        }
        open => open.map(|open| open.located_in(&file)),
    };
    Ok(FileBlocks { status: Some(walk.into_existing()?.into_status()), blocks, open_block })
}

/// The obsolete replicas among `replicas`, in which a length of 0 means not finalized. A block that
/// this state has not issued yet, or has lost, is left alone.
pub fn obsolete(namespace: Namespace, replicas: &[Block]) -> Result<Vec<Obsolete>> {
    let counters = namespace.superblock()?;
    let allocated = 1..counters.next_block;
    let lost = counters.first_lost_block..counters.end_of_lost_blocks;
    let spares_lost = basalt_clock::now_ms() < counters.spare_until_ms;
    let mut obsolete = Vec::new();
    for &replica in replicas.iter().filter(|replica| allocated.contains(&replica.id)) {
        let Block { id, gen_stamp, length } = replica;
        obsolete.extend(match namespace.block(id)? {
            None if spares_lost && lost.contains(&id) => None,
            None => namespace.has_issued(id)?.then_some(Obsolete::UpTo { id, gen_stamp: u64::MAX }),
            Some(block) if gen_stamp < block.gen_stamp => {
                Some(Obsolete::UpTo { id, gen_stamp: block.gen_stamp - 1 })
            }
            Some(block) if gen_stamp == block.gen_stamp && (1..block.length).contains(&length) => {
                Some(Obsolete::Outgrown(replica))
            }
            Some(_) => None,
        });
    }
    Ok(obsolete)
}

//! Reads of the namespace. Each does a bounded amount of work.

use basalt_proto::block::{Block, LocatedBlock};
use basalt_proto::namenode::{
    FileBlocks, FileStatus, GetXattrs, List, Listing, LocateBlocks, Summary, Xattrs,
};
use basalt_proto::{Result, bail, error};

use crate::access::{EXECUTE, READ};
use crate::commands::Caller;
use crate::data_nodes::Obsolete;
use crate::path::Path;
use crate::records::{Inode, SnapshotName};
use crate::state::{Moment, Namespace, Place, Walk, keys};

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
    let mut entries = match walk.place {
        Place::Snapshots(root) => snapshot_tops(namespace, root, &call.after, limit + 1)?,
        _ => namespace.map_children(inode.id, &call.after, limit + 1, Inode::into_status)?,
    };
    let more = entries.len() > limit;
    entries.truncate(limit);
    Ok(Listing { entries, more, is_file: false })
}

/// The entries of a directory's `.snapshot`.
fn snapshot_tops(
    namespace: Namespace,
    root: u64,
    after: &str,
    limit: usize,
) -> Result<Vec<FileStatus>> {
    let top = |(key, SnapshotName { snapshot }): (keys::Key, _)| {
        namespace
            .snapshot_top(Moment { root, snapshot }, keys::entry_name(&key)?)
            .map(Inode::into_status)
    };
    namespace.page(keys::snapshot_names_after(root, after), limit)?.into_iter().map(top).collect()
}

pub fn summary(inode: &Inode) -> Summary {
    let (totals, directory) = (inode.totals(), inode.directory());
    // A snapshot does not hold the snapshots that came before it.
    let held = Some(totals).filter(|_| inode.snapshot == 0).unwrap_or_default();
    Summary {
        files: totals.files,
        directories: totals.directories,
        length: totals.length,
        replicated_length: totals.space,
        name_quota: directory.and_then(|directory| directory.name_quota),
        space_quota: directory.and_then(|directory| directory.space_quota),
        snapshot_length: held.snapshot_length,
        snapshot_space: held.snapshot_space,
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

/// A page of a file's blocks, at their replicas' lengths. The file may have less of some.
#[derive(Debug)]
pub struct BlockPage {
    pub found: FileBlocks,
    /// The offset at which the file's part of the last block ends.
    pub end: u64,
}

impl BlockPage {
    /// Gives each block the length that the file has of it.
    pub fn into_visible(mut self) -> FileBlocks {
        for located in self.found.blocks.iter_mut().rev() {
            located.block.get_or_insert_default().length = self.end - located.offset;
            self.end = located.offset;
        }
        self.found
    }
}

/// The finished blocks have no nodes yet, since those are not stored.
pub fn blocks(namespace: Namespace, caller: &Caller, call: &LocateBlocks) -> Result<BlockPage> {
    let walk = walk_to_blocks(namespace, caller, call)?;
    caller.require_to_reach(&walk)?;
    walk.file()?;
    if !call.metadata_only {
        caller.require_on(READ, &walk)?;
    }
    namespace.at(walk.place.moment(), |namespace| blocks_of(namespace, walk, call))
}

fn walk_to_blocks(namespace: Namespace, caller: &Caller, call: &LocateBlocks) -> Result<Walk> {
    let path = Path::parse(&call.path);
    let found = match call.file {
        0 => return namespace.walk(&path?, caller),
        // The id alone would lead a snapshot's reader to the live file.
        id if path.as_ref().is_ok_and(Path::is_in_snapshot) => {
            Some(namespace.walk(&path?, caller)?)
                .filter(|it| it.existing().is_ok_and(|it| it.id == id))
        }
        id => {
            namespace.walk_to(id)?.map_or_else(|| namespace.walk_to_kept(id), |it| Ok(Some(it)))?
        }
    };
    let path = call.path.escape_debug();
    found.ok_or_else(|| error!(NotFound, "{path}: the file has been deleted or replaced"))
}

fn blocks_of(namespace: Namespace, walk: Walk, call: &LocateBlocks) -> Result<BlockPage> {
    let (id, file) = (walk.existing()?.id, walk.file()?);
    let wanted = if call.length == 0 { u64::MAX } else { call.offset.saturating_add(call.length) };
    let length = file.visible_length();
    let wanted = wanted.min(length);
    let (mut blocks, mut end) = (Vec::new(), 0);
    for (offset, extent) in namespace.extents_from(id, call.offset, BLOCKS_PER_PAGE)? {
        if offset < wanted {
            blocks.push(LocatedBlock { block: Some(extent.block()), offset, ..Default::default() });
            // The block in which an atomic append began may go on past the visible length.
            end = length.min(offset + extent.length());
        }
    }
    let open = if file.open || file.was_open { namespace.open_file(id)? } else { None };
    let open_block = match open.and_then(|open| open.block) {
        // The data nodes would report a length that is being truncated, is not committed yet, or
        // is later than the snapshot.
        Some(cut)
            if cut.truncate_to.is_some() || file.committed_length.is_some() || file.was_open =>
        {
            if call.offset < length && file.length < wanted && blocks.len() < BLOCKS_PER_PAGE {
                let mut located = LocatedBlock { open: false, ..cut.located_in(&file) };
                if cut.pipeline.is_empty() && file.was_open {
                    located.block = Some(cut.with_length(cut.min_length));
                }
                blocks.push(located);
                end = length;
            }
            None
        }
        open => open.map(|open| open.located_in(&file)),
    };
    let status = Some(walk.into_existing()?.into_status());
    Ok(BlockPage { found: FileBlocks { status, blocks, open_block }, end })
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
            None if namespace.preallocation_of(id)?.is_some() => None,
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

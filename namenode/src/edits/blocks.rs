//! The life of a block: opened, finished, reopened, removed.

use basalt_proto::block::{Block, DataNodeInfo, LocatedBlock};
use basalt_proto::layout::MAX_BLOCKS_PER_FILE;
use basalt_proto::{Result, bail, error};

use super::{Change, Effect, owners};
use crate::commands::LocationHint;
use crate::records::{BlockRecord, Extent, File, OpenBlock};
use crate::state::keys;

pub fn check_count(count: u64) -> Result<()> {
    if count > MAX_BLOCKS_PER_FILE.into() {
        bail!(
            InvalidArgument,
            "a file may have {MAX_BLOCKS_PER_FILE} blocks: use a larger block size"
        );
    }
    Ok(())
}

pub fn open(change: &mut Change, file: u64, pipeline: Vec<DataNodeInfo>) -> OpenBlock {
    let id = change.counters.next_block;
    change.counters.next_block += 1;
    let block = Block { id, gen_stamp: change.new_stamp(), length: 0 };
    open_as(change, file, block, pipeline)
}

/// Opens a block whose id and generation stamp have been issued already.
pub fn open_as(
    change: &mut Change,
    file: u64,
    block: Block,
    pipeline: Vec<DataNodeInfo>,
) -> OpenBlock {
    let Block { id, gen_stamp, .. } = block;
    change.put(keys::block(id), &BlockRecord { file, ..BlockRecord::default() });
    OpenBlock { id, gen_stamp, pipeline, ..OpenBlock::default() }
}

/// Adds `block`, which is not empty, to the end of a file.
pub fn finish(
    change: &mut Change,
    id: u64,
    file: &mut File,
    block: Block,
    holders: Vec<u64>,
) -> Result<()> {
    attach(change, id, file, Extent::whole(block));
    let mut record = BlockRecord::of(id, block, file.replication);
    let may_be_shared = change.counters.snapshots + change.counters.dropped_snapshots > 0;
    if may_be_shared
        && let Some(open) = change.read().block(block.id)?.filter(BlockRecord::is_shared)
    {
        record.owners = open.owners;
        record.add_owner(file.replication);
        record.replication = record.highest_replication().unwrap_or(file.replication);
    }
    change.put(keys::block(block.id), &record);
    let is_under_replicated = holders.len() != record.replication as usize;
    change.effects.push(Effect::Finished { block, holders });
    change.effects.extend(is_under_replicated.then_some(Effect::Recheck { id: block.id }));
    Ok(())
}

/// Makes an extent a file's last. The caller counts the file as an owner of the block.
pub fn attach(change: &mut Change, id: u64, file: &mut File, extent: Extent) {
    file.length += extent.length();
    file.slack += extent.block_length - extent.length();
    file.blocks += 1;
    change.add_versioned(keys::file_block(id, file.length), &extent);
}

/// Takes the last extent from a file, which still counts as an owner of the block.
pub fn detach(change: &mut Change, id: u64, file: &mut File, last: Extent) -> Result<()> {
    change.delete_versioned(id, keys::file_block(id, file.length))?;
    file.length -= last.length();
    file.slack -= last.block_length - last.length();
    file.blocks -= 1;
    Ok(())
}

/// Removes the last extent from a file, and its block unless that has another owner.
pub fn drop_last(change: &mut Change, id: u64, file: &mut File, last: Extent) -> Result<()> {
    detach(change, id, file, last)?;
    owners::release(change, last.id, file.replication)
}

/// Whether a file's last block may be written again. One that is shared never changes.
pub fn may_reopen(change: &mut Change, id: u64, file: &File, last: Extent) -> Result<bool> {
    Ok(last.taken.is_none()
        && !change.read().block(last.id)?.is_some_and(|record| record.is_shared())
        && !change.is_in_snapshot(id, &keys::file_block(id, file.length))?)
}

/// Opens a file's last block again, on the nodes that hold it.
pub fn reopen(
    change: &mut Change,
    id: u64,
    file: &mut File,
    last: Extent,
    pipeline: Vec<DataNodeInfo>,
) -> Result<OpenBlock> {
    detach(change, id, file, last)?;
    change.put(keys::block(last.id), &BlockRecord::of(id, last.block(), 0));
    file.open_length = Some(last.length());
    let (id, gen_stamp, min_length) = (last.id, last.gen_stamp, last.length());
    Ok(OpenBlock { id, gen_stamp, pipeline, min_length, ..OpenBlock::default() })
}

pub fn remove(change: &mut Change, id: i64, suspects: Vec<u64>) {
    change.delete(keys::block(id));
    retire(change, id, u64::MAX, suspects);
}

/// Declares the block's replicas obsolete up to `gen_stamp`.
pub fn retire(change: &mut Change, id: i64, gen_stamp: u64, suspects: Vec<u64>) {
    change.counters.retirements += 1;
    let number = change.counters.retirements;
    change.effects.push(Effect::Retired { id, gen_stamp, suspects, number });
}

impl BlockRecord {
    fn of(file: u64, Block { gen_stamp, length, .. }: Block, replication: u32) -> Self {
        Self { file, gen_stamp, length, replication, owners: Vec::new() }
    }
}

impl OpenBlock {
    pub fn members(&self) -> Vec<u64> {
        self.pipeline.iter().map(|node| node.id).collect()
    }

    pub fn with_length(&self, length: u64) -> Block {
        Block { id: self.id, gen_stamp: self.gen_stamp, length }
    }

    pub fn located_in(&self, file: &File) -> LocatedBlock {
        let block = Some(self.with_length(file.open_length.unwrap_or(0)));
        let (offset, nodes) = (file.length, self.pipeline.clone());
        LocatedBlock { block, offset, nodes, open: true, ..LocatedBlock::default() }
    }
}

impl LocationHint {
    /// The holders of `block`, unless the file has changed since the leader looked.
    pub fn holders_of(location_hint: Option<Self>, block: Block) -> Result<Vec<DataNodeInfo>> {
        let location_hint =
            location_hint.filter(|location_hint| location_hint.block == Some(block));
        let holders = location_hint.map(|location_hint| location_hint.holders);
        holders.ok_or_else(|| error!(Busy, "the file is being changed by another call"))
    }
}

//! The life of a block: opened, finished, removed.

use basalt_proto::block::{Block, DataNodeInfo, LocatedBlock};

use super::{Change, Effect};
use crate::records::{BlockRecord, File, OpenBlock};
use crate::state::keys;

pub fn open(change: &mut Change, file: u64, pipeline: Vec<DataNodeInfo>) -> OpenBlock {
    let id = change.counters.next_block;
    change.counters.next_block += 1;
    change.put(keys::block(id), &BlockRecord { file, stamp: 0, length: 0 });
    OpenBlock { id, stamp: change.new_stamp(), pipeline, ..OpenBlock::default() }
}

/// Adds `block`, which is not empty, to the end of a file.
pub fn finish(change: &mut Change, id: u64, file: &mut File, block: Block, holders: Vec<u64>) {
    file.length += block.length;
    change.put(keys::file_block(id, file.length), &block);
    let record = BlockRecord { file: id, stamp: block.stamp, length: block.length };
    change.put(keys::block(block.id), &record);
    change.effects.push(Effect::Finished { block, holders });
}

pub fn remove(change: &mut Change, id: i64, suspects: Vec<u64>) {
    change.delete(keys::block(id));
    retire(change, id, u64::MAX, suspects);
}

/// Declares the block's replicas obsolete up to `stamp`.
pub fn retire(change: &mut Change, id: i64, stamp: u64, suspects: Vec<u64>) {
    change.counters.retirements += 1;
    let number = change.counters.retirements;
    change.effects.push(Effect::Retired { id, stamp, suspects, number });
}

impl OpenBlock {
    pub fn members(&self) -> Vec<u64> {
        self.pipeline.iter().map(|node| node.id).collect()
    }

    pub fn with_length(&self, length: u64) -> Block {
        Block { id: self.id, stamp: self.stamp, length }
    }

    pub fn located_at(&self, offset: u64) -> LocatedBlock {
        let (block, nodes) = (Some(self.with_length(0)), self.pipeline.clone());
        LocatedBlock { block, offset, nodes, open: true, ..LocatedBlock::default() }
    }
}

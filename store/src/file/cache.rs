use std::sync::Arc;

use basalt_proto::table::FileId;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::BLOCK_BYTES;
use crate::block::Block;

/// A file, and a block's number in it.
type BlockId = (FileId, usize);

/// What the cache and the allocator spend on a block beyond its bytes.
const ENTRY_BYTES: u64 = 160;

/// Verified, decompressed data blocks, shared by all the stores of a server.
pub struct BlockCache(Cache<BlockId, Block, BySize>);

impl BlockCache {
    /// A cache that grows to `bytes` at most.
    pub fn new(bytes: u64) -> Arc<Self> {
        let blocks = (bytes / BLOCK_BYTES as u64).max(1) as usize;
        Arc::new(Self(Cache::with_weighter(blocks, bytes, BySize)))
    }

    pub(super) fn get(&self, id: BlockId) -> Option<Block> {
        self.0.get(&id)
    }

    pub(super) fn insert(&self, id: BlockId, block: Block) {
        self.0.insert(id, block);
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<BlockId, Block> for BySize {
    fn weight(&self, _: &BlockId, block: &Block) -> u64 {
        block.size() as u64 + ENTRY_BYTES
    }
}

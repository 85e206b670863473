use std::sync::Arc;

use basalt_proto::table::{DEFAULT_BLOCK_BYTES, FileId};
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::block::Block;

/// A file, and a block's number in it.
type BlockId = (FileId, usize);

/// What the cache and the allocator spend on a block beyond its bytes.
const ENTRY_BYTES: u64 = 160;

/// Verified, decompressed data blocks, shared by all the stores of a server.
pub struct BlockCache {
    blocks: Cache<BlockId, Block, BySize>,
    bytes: u64,
    /// The bytes that the indexes and Bloom filters of open files take.
    reserved: Mutex<u64>,
}

impl BlockCache {
    /// A cache that grows to `bytes` at most, less what open files keep in memory.
    pub fn new(bytes: u64) -> Arc<Self> {
        let count = (bytes / u64::from(DEFAULT_BLOCK_BYTES)).max(1) as usize;
        let blocks = Cache::with_weighter(count, bytes, BySize);
        Arc::new(Self { blocks, bytes, reserved: Mutex::new(0) })
    }

    pub(super) fn get(&self, id: BlockId) -> Option<Block> {
        self.blocks.get(&id)
    }

    pub(super) fn insert(&self, id: BlockId, block: Block) {
        self.blocks.insert(id, block);
    }

    /// Takes `bytes` out of the cache's capacity. A negative amount gives memory back.
    pub(super) fn reserve(&self, bytes: i64) {
        let mut reserved = self.reserved.lock();
        *reserved = reserved.saturating_add_signed(bytes);
        self.blocks.set_capacity(self.bytes.saturating_sub(*reserved));
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<BlockId, Block> for BySize {
    fn weight(&self, _: &BlockId, block: &Block) -> u64 {
        block.size() as u64 + ENTRY_BYTES
    }
}

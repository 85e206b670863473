//! Which nodes hold which replicas.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use basalt_proto::block::Block;
use smallvec::SmallVec;

/// A node's place in the registry, which is half the size of its id.
pub type Slot = u32;

/// Stands for the length of a replica that is not finalized, and so matches no finished block.
pub const UNFINISHED: u64 = u64::MAX;

/// Keyed by id, stamp and length together, so a look-up finds only replicas that match the block.
/// A node appears at most once for each id.
#[derive(Default)]
pub struct Locations(BTreeMap<Block, SmallVec<[Slot; 4]>>);

impl Locations {
    pub fn holders(&self, block: &Block) -> &[Slot] {
        self.0.get(block).map_or(&[], |slots| slots)
    }

    /// Records a replica, unless the node is known to have got further with it: news of a replica
    /// comes both from its node and from the edit log, in either order.
    pub fn add(&mut self, slot: Slot, replica: Block) {
        // Some writers append under the same stamp, so a later length is progress too.
        let progress =
            |replica: Block| (replica.stamp, Some(replica.length).filter(|&n| n != UNFINISHED));
        if let Some(known) = self.held_by(slot, replica.id) {
            if known == replica || progress(known) > progress(replica) {
                return;
            }
            self.remove(slot, replica.id);
        }
        self.0.entry(replica).or_default().push(slot);
    }

    pub fn remove(&mut self, slot: Slot, id: i64) {
        self.0.extract_if(up_to(id, u64::MAX), |_, slots| emptied_by(slot, slots)).for_each(drop);
    }

    /// Removes the block's replicas whose stamps are at most `stamp`, and says who holds them.
    pub fn take(&mut self, id: i64, stamp: u64) -> Vec<Slot> {
        self.0.extract_if(up_to(id, stamp), |_, _| true).flat_map(|(_, slots)| slots).collect()
    }

    pub fn forget(&mut self, slot: Slot) {
        self.0.retain(|_, slots| !emptied_by(slot, slots));
    }

    fn held_by(&self, slot: Slot, id: i64) -> Option<Block> {
        let mut replicas = self.0.range(up_to(id, u64::MAX));
        replicas.find(|(_, slots)| slots.contains(&slot)).map(|(replica, _)| *replica)
    }
}

fn up_to(id: i64, stamp: u64) -> RangeInclusive<Block> {
    Block { id, stamp: 0, length: 0 }..=Block { id, stamp, length: u64::MAX }
}

/// Removes `slot`, and says whether none is left.
fn emptied_by(slot: Slot, slots: &mut SmallVec<[Slot; 4]>) -> bool {
    slots.retain(|held| *held != slot);
    slots.is_empty()
}

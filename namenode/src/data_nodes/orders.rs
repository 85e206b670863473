//! The replica deletions that wait to be sent to one data node.

use std::collections::BTreeMap;

use basalt_proto::block::Block;

use super::locations::ReplicaInfo;

/// Beyond this many, a node's obsolete replicas are left for a full block report to find again.
pub const MAX_QUEUED: usize = 100_000;
const PER_HEARTBEAT: usize = 10_000;

/// Describes the replicas of a block that should be deleted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obsolete {
    UpTo {
        id: i64,
        gen_stamp: u64,
    },
    /// A replica that missed an append which kept the same generation stamp.
    Outgrown(Block),
}

impl Obsolete {
    pub fn id(self) -> i64 {
        self.order().id
    }

    pub fn covers(self, held: ReplicaInfo) -> bool {
        match self {
            Self::UpTo { gen_stamp, .. } => held.gen_stamp <= gen_stamp,
            Self::Outgrown(block) => {
                (held.gen_stamp, held.length) == (block.gen_stamp, block.length)
            }
        }
    }

    fn order(self) -> Block {
        match self {
            Self::UpTo { id, gen_stamp } => Block { id, gen_stamp, length: 0 },
            Self::Outgrown(block) => block,
        }
    }
}

#[derive(Default)]
pub struct Deletions {
    queued: BTreeMap<i64, Block>,
    /// The deletions in the last heartbeat reply, which may not have arrived.
    sent: Vec<Block>,
    overflowed: bool,
}

impl Deletions {
    pub fn add(&mut self, obsolete: Obsolete) {
        self.queue(obsolete.order());
    }

    fn queue(&mut self, order: Block) {
        if self.queued.len() >= MAX_QUEUED {
            self.overflowed = true;
            return;
        }
        let reach = |order: &Block| (order.gen_stamp, order.length == 0, order.length);
        let queued = self.queued.entry(order.id).or_insert(order);
        *queued = std::cmp::max_by_key(*queued, order, reach);
    }

    pub fn next(&mut self) -> Vec<Block> {
        // A node acknowledges nothing while it waits to send its first full block report.
        let count = PER_HEARTBEAT.min(MAX_QUEUED - self.sent.len());
        let orders = std::iter::from_fn(|| self.queued.pop_first()).take(count);
        let orders: Vec<_> = orders.map(|(_, order)| order).collect();
        self.sent.extend(&orders);
        orders
    }

    pub fn acknowledge(&mut self) {
        self.sent = Vec::new();
    }

    pub fn repeat(&mut self) {
        std::mem::take(&mut self.sent).into_iter().for_each(|order| self.queue(order));
    }

    /// Whether some deletions were dropped, and all the others have now been sent.
    pub fn take_overflow(&mut self) -> bool {
        self.sent.is_empty() && std::mem::take(&mut self.overflowed)
    }
}

//! Answers the calls of `datanode.proto`.

use std::sync::Arc;

use basalt_proto::block::Block;
use basalt_proto::datanode::{GetVisibleLength, Held, Op, Reply, VisibleLength};
use basalt_proto::rpc::Empty;
use basalt_proto::{Result, error};
use basalt_rpc::security::BlockRight;

use crate::pace::Halt;
use crate::store::Store;
use crate::transfer::{self, Repairs, Server};

/// What the calls work on.
pub struct Parts {
    pub store: Arc<Store>,
    pub server: Arc<Server>,
    pub repairs: Repairs,
    pub halt: Arc<Halt>,
}

impl Parts {
    /// Returns a replica's visible length, without blocking.
    pub fn visible_length(&self, get: &GetVisibleLength) -> Result<Reply> {
        let block = named(get.block)?;
        // Clients ask for block 0, which does not exist, to see whether the node answers.
        if block.id != 0 {
            self.server.authenticator.check_block(&get.token, BlockRight::Read, block.id)?;
        }
        Ok(Reply::of(VisibleLength { length: self.store.visible_length(block)? }))
    }

    /// Runs a call. It blocks, and finishes the work even if the caller has given up.
    pub fn answer(&self, op: Op) -> Result<Reply> {
        let Self { store, server, repairs, halt } = self;
        match op {
            Op::GetVisibleLength(get) => return self.visible_length(&get),
            Op::FenceReplica(fence) => {
                let Block { id, length, .. } = named(fence.block)?;
                let kept = (length > 0).then_some(length);
                return store.fence(id, fence.recovery_stamp, kept).map(Reply::of);
            }
            Op::HoldReplicas(hold) => {
                return Ok(Reply::of(Held { blocks: store.hold(hold.ticket, &hold.blocks)? }));
            }
            Op::SealReplica(seal) => {
                let block = named(seal.block)?;
                transfer::catch_up(server, block, &seal)?;
                store.seal(block)?;
            }
            Op::CopyReplica(copy) => repairs.copy(server, named(copy.block)?, &copy, halt)?,
            Op::CheckReplica(check) => store.check(named(check.block)?, |_| halt.check())?,
            Op::TrimReplicas(trim) => store.trim(trim.ticket, &trim.blocks)?,
            Op::EvictWriter(evict) => store.evict_writer(named(evict.block)?.id),
        }
        Ok(Reply::of(Empty {}))
    }
}

fn named(block: Option<Block>) -> Result<Block> {
    block.ok_or_else(|| error!(InvalidArgument, "no block is named"))
}

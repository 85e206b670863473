//! Block tokens. They are added as a reply leaves, so none is logged, and a retry gets fresh ones.

use basalt_proto::block::LocatedBlock;
use basalt_proto::namenode::{Reply, Value};
use basalt_rpc::security::{Authenticator, BlockRight};

/// Adds a token to each block in `reply`. The caller's permissions have already been checked.
pub fn grant(authenticator: &Authenticator, right: BlockRight, reply: &mut Reply) {
    let sign = |located: &mut LocatedBlock| {
        located.token = authenticator.grant_block(right, located.block.unwrap_or_default().id);
    };
    match &mut reply.value {
        Some(Value::LocatedBlock(located)) => sign(located),
        Some(Value::Appending(appending)) => appending.reopened.iter_mut().for_each(sign),
        Some(Value::Preallocated(issued)) => issued.blocks.iter_mut().for_each(sign),
        Some(Value::FileBlocks(page)) => {
            page.blocks.iter_mut().chain(&mut page.open_block).for_each(sign)
        }
        _ => {}
    }
}

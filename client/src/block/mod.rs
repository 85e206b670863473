//! Single blocks, over the block-transfer protocol.

mod errands;
mod link;
mod pipeline;
mod pool;
mod reader;

pub(crate) use errands::{digest, transfer};
pub(crate) use pipeline::{Fault, PACKET_BYTES, Pipeline};
pub(crate) use pool::Pool;
pub(crate) use reader::BlockReader;

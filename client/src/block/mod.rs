//! Single blocks, over the block-transfer protocol, and what a client learns of the data nodes.

mod chain;
mod errands;
mod hedge;
mod link;
mod nearness;
mod pipeline;
mod pool;
mod probe;
mod reader;
mod reports;
mod reputation;

pub(crate) use chain::{Chain, Fault};
pub(crate) use errands::{digest, transfer};
pub(crate) use hedge::{Hedging, race};
pub(crate) use nearness::Nearness;
pub(crate) use pipeline::{PACKET_BYTES, Pipeline, Until};
pub(crate) use pool::Pool;
pub(crate) use reader::BlockReader;
pub(crate) use reports::Reports;
pub(crate) use reputation::Reputation;

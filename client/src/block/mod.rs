//! Single blocks, over the block-transfer protocol, and what a client learns of the data nodes.

mod chain;
mod excluded_nodes;
mod hedge;
mod link;
mod locality;
mod pipeline;
mod pool;
mod probe;
mod reader;
mod reports;
mod unary_ops;

pub(crate) use chain::{Chain, Fault};
pub(crate) use excluded_nodes::ExcludedNodes;
pub(crate) use hedge::{Hedging, race};
pub(crate) use locality::Locality;
pub(crate) use pipeline::{PACKET_BYTES, Pipeline, Until};
pub(crate) use pool::Pool;
pub(crate) use reader::BlockReader;
pub(crate) use reports::Reports;
pub(crate) use unary_ops::{digest, transfer};

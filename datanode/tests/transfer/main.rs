//! Real data nodes on loopback, driven by the SDK and by hand, under a mock name node.

mod cluster;
mod digests;
mod files;
mod name_node;
mod recovery;
mod repair;
mod reports;
mod stages;
mod stalls;
mod strangers;
mod wire;

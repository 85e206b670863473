//! Real data nodes on loopback, driven by the SDK and by hand, under a mock name node.

mod cluster;
mod files;
mod name_node;
mod reports;
mod wire;

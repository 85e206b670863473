//! What crosses a wire in Basalt: the services, the block-transfer codec and the errors.
//!
//! This crate is internal. Programs use `basalt-client`; only the wire formats are promised.

pub mod activity;
mod cluster;
mod error;
pub mod filter;
pub mod layout;
pub mod packed;
pub mod policy;
pub mod private;
pub mod rights;
pub mod rpc;
mod services;
mod switches;
pub mod table;
pub mod text;
pub mod transfer;
pub mod version;
pub mod writable;

pub use error::{Error, Result};
pub use rpc::ErrorKind;
pub use services::{block, datanode, master, namenode, node, regionserver};

//! HBase's protocols: its RPC with the ZooKeeper look-ups before that, and its REST and Thrift
//! gateways. `docs/hbase.md` and `docs/hbase-gateways.md` describe them.

mod catalog;
mod class;
mod column;
mod cursor;
pub mod ipc;
mod region;
mod rest;
mod sanity;
mod scanners;
mod schema;
mod semantics;
mod tables;
mod thrift;

pub use self::region::RegionName;
pub use self::rest::serve_rest;
pub use self::thrift::serve_thrift;

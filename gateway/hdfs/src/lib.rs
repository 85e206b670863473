//! HDFS's protocols: Hadoop RPC, translated onto the servers' own calls, and WebHDFS, on the SDK.
//! The data nodes speak HDFS's block transfer themselves.

pub mod ipc;
mod java;
pub mod names;
pub mod webhdfs;

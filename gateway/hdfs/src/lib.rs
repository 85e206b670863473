//! HDFS's protocols: Hadoop RPC, translated onto the servers' own calls, and on the SDK WebHDFS,
//! `/fsck` and `/jmx`. The data nodes speak HDFS's block transfer themselves.

pub mod delegation;
pub mod fsck;
pub mod ipc;
mod java;
pub mod jmx;
pub mod names;
mod reports;
mod snapshots;
pub mod webhdfs;

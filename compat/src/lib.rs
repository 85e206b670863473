//! Other systems' wire protocols, translated onto the [services](basalt_proto::rpc::Service) of
//! Basalt's servers, which are called in-process. Nothing here stores anything.

pub mod hadoop;
pub mod hbase;
mod net;

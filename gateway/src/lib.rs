//! The console, WebHDFS, and HBase's REST and Thrift gateways. They reach the cluster through the
//! SDK, like any other client, and each request is made as its own user.

mod console;
mod door;
mod hbase;
mod listener;
mod replies;
mod site;
mod webhdfs;

pub use self::door::Door;
pub use self::hbase::{serve_rest, serve_thrift};
pub use self::site::{Site, Vitals, serve_site};

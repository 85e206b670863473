//! Starts real clusters of `basalt start` processes on loopback addresses.
//!
//! Whatever goes wrong here is a panic, and a panic prints every node's output.
//!
//! ```no_run
//! # async fn example() {
//! let mut cluster = basalt_harness::Cluster::start(3).await;
//! cluster.client().await.files().write("/kept", "bytes").await.unwrap();
//! cluster.kill_all();
//! cluster.start_all().await;
//! assert_eq!(cluster.cli(["fs", "cat", "/kept"]).await.text(), "bytes");
//! # }
//! ```

mod authority;
mod cli;
mod clock;
mod cluster;
mod example;
mod mount;
mod node;
mod process;
mod replicas;
mod wait;

pub use authority::Authority;
pub use cli::Output;
pub use clock::WallClock;
pub use cluster::Cluster;
pub use example::{blocking_example, example};
pub use mount::Mount;
pub use node::Node;
pub use process::{binary, in_network, raise_open_files_limit, spawn};
pub use replicas::StoredReplica;
pub use wait::{TIMEOUT, eventually};

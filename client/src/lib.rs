//! The Rust SDK for Basalt's files and tables.
//!
//! ```
//! use basalt_client::{Client, Scan};
//! use futures::TryStreamExt;
//!
//! # basalt_harness::blocking_example(|hosts| tokio::runtime::Runtime::new()?.block_on(async {
//! let client = Client::connect(hosts).await?; // such as "127.0.0.1", or "A,B,C"
//!
//! client.files().write("/notes/hello.txt", "hello").await?;
//! assert_eq!(client.files().read("/notes/hello.txt").await?, "hello");
//!
//! let pages = client.create_table("pages", ["stats"]).await?;
//! pages.increment("/home", "stats", "views", 1).await?;
//! let mut rows = pages.scan(Scan::all().prefix("/"));
//! while let Some(row) = rows.try_next().await? {
//!     println!("{:?}: {:?}", row.key(), row.counter("stats", "views"));
//! }
//! # Ok(()) }));
//! ```
//!
//! Every call rides out restarts and elections by retrying until the client's
//! [timeout](ClientBuilder::timeout), and a retried change takes effect once.
//!
//! [`blocking`] is for programs that are not async. An engine plans with
//! [`FileSystem::block_locations`] and [`Table::plan`], reads with [`FileReader::read_ranges`], and
//! loads with [`TableWriter`].
//!
//! What is documented here stays compatible. Hidden items are not part of the SDK, and nor are
//! [`ErrorKind`]'s conversions to and from protobuf's names and numbers.

#![warn(missing_docs)]

mod block;
pub mod blocking;
mod calls;
mod client;
mod connect;
mod files;
mod members;
mod overview;
mod status;
mod table;

pub use basalt_proto::{Error, ErrorKind, Result};
pub use basalt_rpc::security::Credentials;
pub use client::Client;
pub use connect::ClientBuilder;
pub use files::{
    Access, Acl, AclEntry, AclKey, AclSubject, BlockHolder, BlockLocation, ChecksumKind,
    CreateOptions, Defaults, Difference, DifferenceKind, DirectorySnapshot, DrainOptions,
    FileChecksum, FileReader, FileStatus, FileSystem, FileWriter, Listing, MkdirOptions,
    QuotaChange, RenameOptions, SnapshotRoot, SnapshotSchedule, Space, Summary, XattrWrite,
};
pub use status::{
    BlockCounts, DataNodeStatus, Dependents, Evictions, QuorumStatus, RegionServerStatus, Status,
};
pub use table::{
    Alteration, Applied, BatchError, Cell, Compare, Compression, Condition, DeleteRule, Durability,
    Family, Filter, Grant, Mutation, Operator, Region, Rights, Row, Rows, Scan, ScanPart, Schema,
    Select, Snapshot, Table, TableOptions, TableWriter, ValueTest,
};

/// For Basalt's own servers. Not part of the SDK, and free to change.
#[doc(hidden)]
pub mod internal {
    pub use crate::client::{node_client, system_client};
    pub use crate::files::{Kept, LockHolder, LockKey, LockRequest, Reservation, XattrEncoding};
    pub use crate::overview::{Activity, Calls, NodeView, Overview, Verdict};
    pub use crate::table::{MAX_SCANNED_ROW_BYTES, Pages, Wire};
}

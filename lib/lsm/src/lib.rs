//! The log-structured merge engine of one region, with no network.
//!
//! A [`Store`] takes writes into a memstore, flushes it to immutable [store files](StoreFile) and
//! compacts those. A [`Snapshot`] reads all of them, merged, at one read point. The caller supplies
//! the files' bytes through [`Source`] and [`Sink`], and decides when to flush and compact.
//!
//! This crate is internal. Programs use `basalt-client`.

mod block;
mod cell;
mod cursor;
mod draft;
mod file;
mod file_ref;
mod filter;
mod memstore;
mod merge;
mod nonce;
mod policy;
mod query;
mod read;
mod resolve;
mod rewrite;
mod stamps;
mod store;
mod supersede;
#[cfg(test)]
mod tests;
mod tombstones;
mod visibility;

pub use cell::{Kind, NEVER, Write};
pub use file::{BlockCache, Sink, Source, StoreFile};
pub use file_ref::StoreFileRef;
pub use filter::{Pattern, RowFilter};
pub use query::Query;
pub use read::{PartialRow, ReadPoint, Scanner, Snapshot};
pub use resolve::{Prepared, needs_read};
pub use rewrite::{Compaction, Frozen};
pub use stamps::{RowClocks, Stamps};
pub use store::Store;

//! Where each record lives. Numbers in keys are big-endian.
//!
//! | Key | Value |
//! |---|---|
//! | `0` | `Root` |
//! | `A` name | the name of a namespace |
//! | `B` name | the `Namespace`, if it has attributes |
//! | `N` name | table id |
//! | `T` table | `TableRecord` |
//! | `M` table, `0` end row; or `M` table, `1` for the last region | region id |
//! | `R` region | `RegionRecord` |
//! | `F` region | `RegionFiles` |
//! | `C` region | `Checkpoint` |
//! | `P` name | `SnapshotRecord` |
//! | `Q` snapshot, number | `RegionImage` |
//! | `E` time of expiry, name | the name of an undo snapshot |
//! | `S` server | `ServerRecord` |
//! | `U` file epoch, number | `FileRecord` |
//! | `X` file epoch, number | the `FileId` of a condemned file |

use std::marker::PhantomData;
use std::ops::ControlFlow;

use basalt_consensus::{Edit, View};
use basalt_proto::master::{Checkpoint, Namespace};
use basalt_proto::table::FileId;
use basalt_proto::{Result, error};
use prost::Message;

use super::{
    FileRecord, RegionFiles, RegionImage, RegionRecord, Root, ServerRecord, SnapshotRecord,
    TableRecord,
};

/// A key, and the type of its value.
pub struct Key<T> {
    bytes: Vec<u8>,
    /// How many leading bytes all the keys in a listing share with this one.
    prefix: usize,
    value: PhantomData<T>,
}

fn key<T>(kind: u8, rest: &[u8]) -> Key<T> {
    Key { bytes: [&[kind], rest].concat(), prefix: 1, value: PhantomData }
}

pub fn root() -> Key<Root> {
    key(b'0', &[])
}

pub fn namespace(name: &str) -> Key<String> {
    key(b'A', name.as_bytes())
}

pub fn namespace_attributes(name: &str) -> Key<Namespace> {
    key(b'B', name.as_bytes())
}

pub fn name(table: &str) -> Key<u64> {
    key(b'N', table.as_bytes())
}

/// Where to start listing the tables of a namespace other than the default.
pub fn names_in(namespace: &str) -> Key<u64> {
    Key { prefix: namespace.len() + 2, ..name(&format!("{namespace}:")) }
}

pub fn snapshot(name: &str) -> Key<SnapshotRecord> {
    key(b'P', name.as_bytes())
}

pub fn expiry(time_ms: i64, snapshot: &str) -> Key<String> {
    key(b'E', &[&time_ms.to_be_bytes(), snapshot.as_bytes()].concat())
}

pub fn image(snapshot: u64, number: u64) -> Key<RegionImage> {
    Key { prefix: 9, ..key(b'Q', [snapshot, number].map(u64::to_be_bytes).as_flattened()) }
}

pub fn table(id: u64) -> Key<TableRecord> {
    key(b'T', &id.to_be_bytes())
}

/// A region's META key. It uses the end row, so the first entry after a row is that row's region.
pub fn meta(table: u64, end: &[u8]) -> Key<u64> {
    let rest = [&table.to_be_bytes()[..], &[end.is_empty().into()], end].concat();
    Key { prefix: 9, ..key(b'M', &rest) }
}

/// Where to start listing META to find the region of `row`.
pub fn meta_after(table: u64, row: &[u8]) -> Key<u64> {
    meta(table, &[row, &[0]].concat())
}

pub fn region(id: u64) -> Key<RegionRecord> {
    key(b'R', &id.to_be_bytes())
}

pub fn region_files(id: u64) -> Key<RegionFiles> {
    key(b'F', &id.to_be_bytes())
}

pub fn checkpoint(region: u64) -> Key<Checkpoint> {
    key(b'C', &region.to_be_bytes())
}

pub fn server(id: u64) -> Key<ServerRecord> {
    key(b'S', &id.to_be_bytes())
}

pub fn file(id: FileId) -> Key<FileRecord> {
    key(b'U', [id.epoch, id.number].map(u64::to_be_bytes).as_flattened())
}

pub fn condemned(id: FileId) -> Key<FileId> {
    key(b'X', [id.epoch, id.number].map(u64::to_be_bytes).as_flattened())
}

impl<T: Message + Default> Key<T> {
    pub fn get(&self, state: &dyn View) -> Result<Option<T>> {
        Ok(state.get(&self.bytes)?.map(T::decode).transpose()?)
    }

    /// Reads a record that another one refers to, so a missing one is corruption.
    pub fn require(&self, state: &dyn View) -> Result<T> {
        self.get(state)?.ok_or_else(|| {
            error!(Corrupt, "the catalog lacks record {}", self.bytes.escape_ascii())
        })
    }

    /// Up to `limit` records of the same kind, from this key on.
    pub fn list(&self, state: &dyn View, limit: usize) -> Result<Vec<T>> {
        let mut records = Vec::new();
        state.scan(&self.bytes, &[], &mut |key, value| {
            if records.len() == limit || !key.starts_with(&self.bytes[..self.prefix]) {
                return Ok(ControlFlow::Break(()));
            }
            records.push(T::decode(value)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(records)
    }

    pub fn all(&self, state: &dyn View) -> Result<Vec<T>> {
        self.list(state, usize::MAX)
    }

    pub fn put(self, state: &mut dyn Edit, value: &T) {
        state.put(self.bytes, value.encode_to_vec());
    }

    pub fn delete(self, state: &mut dyn Edit) {
        state.delete(self.bytes);
    }
}

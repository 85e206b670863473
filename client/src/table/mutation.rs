use basalt_proto::table::{self, Change, ChangeKind};
use bytes::Bytes;

use super::owned;

/// Changes to one row, which take effect together and in the order given.
///
/// A delete hides only what was written before it, up to its timestamp.
///
/// ```
/// # use basalt_client::Mutation;
/// let visit = Mutation::new("/home").put("last", "user", "ada").increment("stats", "views", 1);
/// ```
#[derive(Clone, Debug)]
#[must_use = "a mutation does nothing until it is passed to a table"]
pub struct Mutation {
    row: Bytes,
    changes: Vec<Change>,
    timestamp: Option<i64>,
}

impl Mutation {
    /// A mutation of `row` with no changes yet.
    pub fn new(row: impl AsRef<[u8]>) -> Self {
        Self { row: owned(row), changes: Vec::new(), timestamp: None }
    }

    /// Gives the changes that follow this timestamp, in milliseconds, instead of the server's time.
    pub fn at(self, timestamp: i64) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    /// Writes a cell.
    pub fn put(self, family: &str, qualifier: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.with(ChangeKind::Put, family, qualifier.as_ref(), value.as_ref())
    }

    /// Adds to a counter: a cell of 8 big-endian bytes, 0 if absent, that wraps on overflow. A cell
    /// of any other size fails the whole mutation.
    pub fn increment(self, family: &str, qualifier: impl AsRef<[u8]>, amount: i64) -> Self {
        self.with(ChangeKind::Increment, family, qualifier.as_ref(), &amount.to_be_bytes())
    }

    /// Deletes the versions of a column.
    pub fn delete_column(self, family: &str, qualifier: impl AsRef<[u8]>) -> Self {
        self.with(ChangeKind::DeleteColumn, family, qualifier.as_ref(), &[])
    }

    /// Deletes the row's cells in one family.
    pub fn delete_family(self, family: &str) -> Self {
        self.with(ChangeKind::DeleteFamily, family, &[], &[])
    }

    /// Deletes the row's cells in every family.
    pub fn delete_row(self) -> Self {
        self.with(ChangeKind::DeleteRow, "", &[], &[])
    }

    /// The row that it changes.
    pub fn row(&self) -> &[u8] {
        &self.row
    }

    fn with(mut self, kind: ChangeKind, family: &str, qualifier: &[u8], value: &[u8]) -> Self {
        // One allocation for all three.
        let mut value = Bytes::from([family.as_bytes(), qualifier, value].concat());
        let (family, qualifier) = (value.split_to(family.len()), value.split_to(qualifier.len()));
        let timestamp = self.timestamp;
        self.changes.push(Change { kind: kind.into(), family, qualifier, timestamp, value });
        self
    }

    pub(super) fn into_proto(self) -> table::Mutation {
        table::Mutation { row: self.row, changes: self.changes }
    }
}

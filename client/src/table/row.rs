use std::fmt;

use basalt_proto::packed::CellRef;
use basalt_proto::table;

/// A row as it was at one instant.
#[derive(Clone, PartialEq)]
pub struct Row(pub(super) table::PackedRow);

impl Row {
    /// The row's key.
    pub fn key(&self) -> &[u8] {
        &self.0.key
    }

    /// Its cells by family, then qualifier, then newest first.
    pub fn cells(&self) -> impl ExactSizeIterator<Item = Cell<'_>> {
        self.0.iter().map(Cell)
    }

    /// The newest value of a column.
    pub fn value(&self, family: &str, qualifier: impl AsRef<[u8]>) -> Option<&[u8]> {
        let wanted = (family.as_bytes(), qualifier.as_ref());
        Some(self.0.iter().find(|cell| (cell.family, cell.qualifier) == wanted)?.value)
    }

    /// The newest value of a column as a counter, if it is 8 bytes long.
    pub fn counter(&self, family: &str, qualifier: impl AsRef<[u8]>) -> Option<i64> {
        self.value(family, qualifier)?.try_into().ok().map(i64::from_be_bytes)
    }

    /// The cells as they were received, with no allocation for each.
    #[doc(hidden)]
    pub fn into_packed(self) -> table::PackedRow {
        self.0
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.unpack().fmt(f)
    }
}

/// One version of one column of a [`Row`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell<'a>(CellRef<'a>);

impl<'a> Cell<'a> {
    /// The column's family.
    pub fn family(&self) -> &'a str {
        // Family names are checked to be ASCII when they are made.
        str::from_utf8(self.0.family).unwrap_or_default()
    }

    /// The column's name within its family.
    pub fn qualifier(&self) -> &'a [u8] {
        self.0.qualifier
    }

    /// The version: milliseconds since 1970, unless the writer chose its own.
    pub fn timestamp(&self) -> i64 {
        self.0.timestamp
    }

    /// The stored bytes.
    pub fn value(&self) -> &'a [u8] {
        self.0.value
    }
}

//! A filter for rows that are in no store.

use basalt_proto::table::{PackedRow, Row};
use basalt_proto::{Result, filter};

use super::Filter;

/// A filter that takes whole rows one after another, in any order.
pub struct RowFilter(Filter);

impl RowFilter {
    pub fn new(filter: &filter::Filter, reversed: bool) -> Result<Self> {
        filter.check()?;
        Filter::new(filter, reversed).map(Self)
    }

    /// The row with the cells that pass.
    pub fn sift(&mut self, row: Row) -> Result<PackedRow> {
        if self.0.start_row(&row.key).is_some() {
            return self.0.check().map(|()| PackedRow::without_cells(row.key));
        }
        let mut row = self.0.passing(row.key, row.cells.iter());
        self.0.end_row(&mut row, false);
        self.0.check().map(|()| row)
    }
}

//! A filter for rows that are in no store.

use basalt_proto::packed::{CellRef, Packer};
use basalt_proto::table::{Cell, PackedRow, Row};
use basalt_proto::{Result, filter};

use super::{Filter, Seen};

/// It takes one row after another, in any order.
pub struct Sieve(Filter);

impl Sieve {
    pub fn new(filter: &filter::Filter, reversed: bool) -> Result<Self> {
        filter.check()?;
        Filter::new(filter, reversed).map(Self)
    }

    /// The row with the cells that pass.
    pub fn sift(&mut self, row: Row) -> PackedRow {
        if self.0.start_row(&row.key).is_some() {
            return PackedRow::without_cells(row.key);
        }
        let mut passed = Packer::default();
        for &Cell { ref family, ref qualifier, timestamp, ref value } in &row.cells {
            let verdict = self.0.judge(&Seen { family, qualifier, timestamp, value });
            if verdict.include {
                passed.push(CellRef {
                    family,
                    qualifier,
                    timestamp,
                    value: &verdict.form.of(value),
                });
            }
        }
        let mut row = passed.into_row(row.key);
        self.0.end_row(&mut row, false);
        row
    }
}

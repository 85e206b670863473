//! A filter for rows that are in no store.

use basalt_proto::table::{Cell, Row};
use basalt_proto::{Result, filter};

use super::{Filter, Seen};

/// It takes one row after another, in any order.
pub struct Sieve(Filter);

impl Sieve {
    pub fn new(filter: &filter::Filter, reversed: bool) -> Result<Self> {
        filter.check()?;
        Filter::new(filter, reversed).map(Self)
    }

    /// Leaves the cells that pass.
    pub fn sift(&mut self, row: &mut Row) {
        if self.0.start_row(&row.key).is_some() {
            return row.cells.clear();
        }
        row.cells.retain_mut(|Cell { family, qualifier, timestamp, value }| {
            let verdict = self.0.judge(&Seen { family, qualifier, timestamp: *timestamp, value });
            *value = verdict.form.of(value.clone());
            verdict.include
        });
        self.0.end_row(&mut row.cells, false);
    }
}

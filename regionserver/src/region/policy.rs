//! Enforces the table's policy on writes and splits.

use basalt_lsm::{Kind, Write};
use basalt_proto::master::{GetSwitches, Switch};
use basalt_proto::policy::{MAX_CELL_BYTES, Splits};
use basalt_proto::table::check_size;
use basalt_proto::{ErrorKind, Result, bail};
use bytes::Bytes;

use super::Region;

/// What HBase counts for a cell beside its row, family, qualifier and value.
const CELL_BYTES: usize = 24;

impl Region {
    pub(super) fn check_writable(&self) -> Result<()> {
        if self.policy.is_read_only {
            bail!(InvalidArgument, "table {} is read only, as its READONLY says", self.schema.name);
        }
        Ok(())
    }

    pub(super) fn check_cell_sizes(&self, row: &[u8], writes: &[Write]) -> Result<()> {
        let value_bytes = self.policy.max_value_bytes();
        writes.iter().try_for_each(|write| check_size("value", write.value.len(), value_bytes))?;
        let Some(limit) = self.policy.max_cell_bytes else { return Ok(()) };
        for family in &self.schema.families {
            for put in writes.iter().filter(|it| it.family == family.id && it.kind == Kind::Put) {
                let size = CELL_BYTES
                    + row.len()
                    + family.name.len()
                    + put.qualifier.len()
                    + put.value.len();
                if size > limit {
                    bail!(
                        InvalidArgument,
                        "a cell with size {size} exceeds limit of {limit} bytes, the table's {MAX_CELL_BYTES}"
                    );
                }
            }
        }
        Ok(())
    }

    /// A row near the middle of the region at which it may split, if there is one.
    pub fn split_row(&self) -> Option<Bytes> {
        let row = self.policy.splits.at_or_before(&self.store.split_row()?)?;
        (row > self.range.start).then_some(row)
    }

    /// Asks the master each time, so that a switch holds from the moment that it is turned.
    pub async fn check_split_switch(&self) -> Result<()> {
        match self.host.client.ask(GetSwitches {}).await {
            // A master of the first release has no switches.
            Err(unknown) if unknown.kind() == ErrorKind::Unsupported => Ok(()),
            switches => switches?.require(Switch::Splits),
        }
    }

    /// Checks a split that was asked for. An empty `row` leaves the choice to the region.
    pub fn check_split(&self, row: &Bytes) -> Result<()> {
        let table = &self.schema.name;
        if self.policy.splits == Splits::Never && (row.is_empty() || *row != self.range.start) {
            bail!(InvalidArgument, "splits are disabled for table {table}");
        }
        match self.policy.splits.at_or_before(row) {
            Some(prefix) if prefix != row && *row != self.range.start => bail!(
                InvalidArgument,
                "table {table} keeps the rows of one key prefix together: split it at {}",
                prefix.escape_ascii()
            ),
            _ => Ok(()),
        }
    }
}

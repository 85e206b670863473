//! Reading one row across its families, a bounded piece at a time.

use std::mem;

use basalt_budget::meter;
use basalt_proto::packed::{CellRef, Packer};
use basalt_proto::table::{KeyRange, PackedRow};
use basalt_proto::{Result, bail};
use bytes::Bytes;

use super::family::FamilyReader;
use crate::filter::Filter;

const MAX_ROW_BYTES: usize = 48 << 20;
/// A cell's cost beyond its family, qualifier and value. It is an upper bound for a reply, and an
/// estimate for memory.
pub(crate) const CELL_OVERHEAD_BYTES: usize = 104;
/// The initial buffer size for the first row, and the largest for a later one.
const FIRST_ROOM: usize = 2 << 10;
const MOST_ROOM: usize = 16 << 10;
const PIECE_BYTES: usize = 1 << 20;
/// The most stored cells that a piece visits, matching or not, so that it takes a bounded time.
const PIECE_STEPS: usize = 4096;

/// One piece of a row: the result of a bounded amount of work. It may have no cells.
#[derive(Debug, PartialEq)]
pub struct PartialRow {
    pub row: PackedRow,
    /// The row has no more pieces.
    pub is_last: bool,
    /// This piece of the row or an earlier one has cells.
    pub is_match: bool,
    /// How many stored cells were looked at.
    pub steps: usize,
}

#[derive(Default)]
pub(super) struct OpenRow {
    pub key: Bytes,
    cells: Packer,
    bytes: usize,
    /// Where this piece ends.
    byte_limit: usize,
    steps: usize,
}

impl OpenRow {
    /// Counts a step, unless the piece is full.
    #[inline]
    pub fn take_step(&mut self) -> bool {
        self.steps += 1;
        self.steps <= PIECE_STEPS && self.bytes < self.byte_limit
    }

    #[inline]
    pub fn push(&mut self, cell: CellRef) {
        self.bytes += cell.content_bytes() + CELL_OVERHEAD_BYTES;
        self.cells.push(cell);
    }
}

pub(super) struct RowReader {
    pub families: Vec<FamilyReader>,
    pub filter: Option<Filter>,
    row: OpenRow,
    /// The family being read, while in a row.
    family: Option<usize>,
    is_match: bool,
    /// The next row's initial buffer size. Neighbouring rows tend to be alike in size.
    room: usize,
}

impl RowReader {
    pub fn new(filter: Option<Filter>) -> Self {
        let (families, row) = Default::default();
        Self { families, filter, row, family: None, is_match: false, room: FIRST_ROOM }
    }

    pub fn is_in_row(&self) -> bool {
        self.family.is_some()
    }

    /// If the filter rules `row` out by its key, returns a surrounding range of such rows.
    pub fn gap_around(&mut self, row: &Bytes) -> Option<KeyRange> {
        self.filter.as_mut()?.start_row(row)
    }

    /// Fails if the filter could not judge what it was shown.
    pub fn check_filter(&mut self) -> Result<()> {
        self.filter.as_mut().map_or(Ok(()), Filter::check)
    }

    /// Starts on a row that is in no [gap](Self::gap_around).
    pub fn begin(&mut self, key: Bytes) {
        self.families.iter_mut().for_each(FamilyReader::start_row);
        self.row = OpenRow { key, cells: Packer::with_capacity(self.room), ..OpenRow::default() };
        (self.family, self.is_match) = (Some(0), false);
    }

    pub async fn read_whole(&mut self) -> Result<PackedRow> {
        while !self.gather().await? {}
        let row = self.take(true).row;
        self.check_filter().map(|()| row)
    }

    pub async fn read_piece(&mut self) -> Result<PartialRow> {
        let is_last = self.gather().await?;
        if is_last || !self.filter.as_ref().is_some_and(Filter::needs_whole_rows) {
            return Ok(self.take(is_last));
        }
        let row = PackedRow::without_cells(self.row.key.clone());
        Ok(PartialRow { row, is_last, is_match: false, steps: self.row.steps })
    }

    pub fn buffered_bytes(&self) -> usize {
        self.row.bytes
            + self.families.iter().map(|family| family.merge.buffered_bytes()).sum::<usize>()
    }

    /// Reads on for one piece. Returns whether the row has ended.
    async fn gather(&mut self) -> Result<bool> {
        (self.row.steps, self.row.byte_limit) = (0, self.row.bytes + PIECE_BYTES);
        while let Some(family) = self.family {
            let Some(reader) = self.families.get_mut(family) else {
                self.family = None;
                break;
            };
            if !reader.read(&mut self.row, &mut self.filter).await? {
                break;
            }
            self.family = Some(family + 1);
        }
        check_row_bytes(&self.row.key, self.row.bytes)?;
        meter::count_row(self.row.cells.bytes())?;
        Ok(self.family.is_none())
    }

    fn take(&mut self, is_last: bool) -> PartialRow {
        let key = if is_last { mem::take(&mut self.row.key) } else { self.row.key.clone() };
        let mut row = mem::take(&mut self.row.cells).into_row(key);
        self.room = row.cells.len().min(MOST_ROOM);
        if let Some(filter) = self.filter.as_mut().filter(|_| is_last) {
            filter.end_row(&mut row, self.is_match);
        }
        self.is_match |= !row.is_empty();
        self.row.bytes = 0;
        PartialRow { row, is_last, is_match: self.is_match, steps: self.row.steps }
    }
}

pub(crate) fn check_row_bytes(row: &[u8], bytes: usize) -> Result<()> {
    if bytes > MAX_ROW_BYTES {
        let (row, limit) = (row.escape_ascii(), MAX_ROW_BYTES >> 20);
        bail!(
            InvalidArgument,
            "row {row} is over the limit of {limit} MiB for reading it at once; select fewer columns or versions"
        );
    }
    Ok(())
}

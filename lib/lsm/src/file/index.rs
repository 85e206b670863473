//! Which data block holds which keys.

use std::ops::Range;

use basalt_proto::table::KeyRange;

use super::format::{MAX_BLOCK_BYTES, STAMP_BYTES};
use crate::block::{Block, Flaw};
use crate::cell::{Key, Place};

const CHECKED: &str = "the index was checked when it was opened";

/// A block of restart points. The first is the file's first key, with the offset at which the data
/// blocks start; each of the others is a data block's last key, with the offset at which it ends.
pub(crate) struct Index {
    entries: Block,
    offsets: Vec<u64>,
}

impl Index {
    pub fn parse(entries: Block, data_end: u64) -> Result<Self, Flaw> {
        const MALFORMED: Flaw = Flaw::Damaged("its index is malformed");
        let offset = |entry| {
            Ok(u64::from_le_bytes(entries.restart(entry)?.1.try_into().map_err(|_| MALFORMED)?))
        };
        let offsets: Vec<_> = (0..entries.restarts()).map(offset).collect::<Result<_, _>>()?;
        let spans_data = matches!(offsets[..], [first, .., last] if first == STAMP_BYTES as u64 && last == data_end);
        let fit = offsets.is_sorted_by(|a, b| a < b && b - a <= MAX_BLOCK_BYTES as u64);
        if spans_data && fit { Ok(Self { entries, offsets }) } else { Err(MALFORMED) }
    }

    pub fn size(&self) -> usize {
        self.entries.size() + size_of_val(&*self.offsets)
    }

    pub fn blocks(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Where these data blocks lie in the file.
    pub fn extent(&self, blocks: Range<usize>) -> Range<u64> {
        self.offsets[blocks.start]..self.offsets[blocks.end]
    }

    pub fn bytes(&self, blocks: Range<usize>) -> u64 {
        let extent = self.extent(blocks);
        extent.end - extent.start
    }

    pub fn first_row(&self) -> &[u8] {
        self.key(0).row
    }

    pub fn last_row(&self, block: usize) -> &[u8] {
        self.key(block + 1).row
    }

    fn key(&self, entry: usize) -> Key<'_> {
        self.entries.restart(entry).expect(CHECKED).0
    }

    /// The block with the first cell after `place`, or the number of blocks if there is none.
    pub fn find(&self, place: &Place) -> usize {
        self.entries.restarts_before(place).expect(CHECKED).saturating_sub(1)
    }

    /// How many blocks may hold rows before `end`; an empty `end` has no limit.
    pub fn limit(&self, end: &[u8]) -> usize {
        match end {
            [] => self.blocks(),
            _ if end <= self.first_row() => 0,
            _ => self.blocks().min(self.find(&Place::before_row(end)) + 1),
        }
    }

    /// The blocks that may hold rows of `range`.
    pub fn overlapping(&self, range: &KeyRange) -> Range<usize> {
        let first = self.find(&Place::before_row(&range.start));
        first..if range.is_empty() { first } else { self.limit(&range.end).max(first) }
    }
}

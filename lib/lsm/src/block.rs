//! A run of sorted cells in one buffer: the unit of store files, the cache and merging.
//!
//! A cell omits what it has in common with the one before it, except at a *restart point*, where a
//! search can begin. Qualifiers and values are always whole.

use std::ops::Range;

use basalt_proto::table::Sequence;
use bytes::Bytes;

use crate::cell::{Key, Kind, NEVER, Place};

const KIND_MASK: u8 = 0b111;
const SAME_ROW: u8 = 1 << 3;
const SAME_TIMESTAMP: u8 = 1 << 4;
const SAME_SEQUENCE: u8 = 1 << 5;
const EXPIRES: u8 = 1 << 6;
const HAS_TAGS: u8 = 1 << 7;

const RESTART_CELLS: usize = 16;

/// Why bytes cannot be read. Whoever knows the file turns it into an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Damaged(&'static str),
    NewerCells,
    NewerVersion(u32),
}

const BAD_CELL: Flaw = Flaw::Damaged("a cell is malformed");

#[derive(Default)]
pub(crate) struct BlockBuilder {
    bytes: Vec<u8>,
    restarts: Vec<u32>,
    cells_since_restart: usize,
    row: Vec<u8>,
    timestamp: i64,
    sequence: Sequence,
}

impl BlockBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn push(&mut self, key: &Key, value: &[u8]) {
        // A restart repeats the row, so long rows restart less often.
        let restart = self.restarts.last().is_none_or(|&last| {
            self.cells_since_restart >= RESTART_CELLS
                && self.bytes.len() - last as usize >= 4 * key.row.len()
        });
        if restart {
            return self.push_restart(key, value);
        }
        let flag = |same: bool, flag: u8| if same { flag } else { 0 };
        let same = flag(key.row == self.row, SAME_ROW)
            | flag(key.timestamp == self.timestamp, SAME_TIMESTAMP)
            | flag(key.sequence == self.sequence, SAME_SEQUENCE);
        self.encode(same, key, value);
    }

    pub fn push_restart(&mut self, key: &Key, value: &[u8]) {
        self.restarts.push(self.bytes.len() as u32);
        self.cells_since_restart = 0;
        self.row.clear();
        (self.timestamp, self.sequence) = Default::default();
        self.encode(0, key, value);
    }

    fn encode(&mut self, same: u8, key: &Key, value: &[u8]) {
        let out = &mut self.bytes;
        let expires = key.expires != NEVER;
        out.push(same | key.kind.code() | if expires { EXPIRES } else { 0 });
        if same & SAME_ROW == 0 {
            let shared = self.row.iter().zip(key.row).take_while(|(a, b)| a == b).count();
            put_varint(out, shared as u64);
            put_bytes(out, &key.row[shared..]);
            self.row.truncate(shared);
            self.row.extend_from_slice(&key.row[shared..]);
        }
        if same & SAME_TIMESTAMP == 0 {
            put_difference(out, self.timestamp as u64, key.timestamp as u64);
            self.timestamp = key.timestamp;
        }
        if same & SAME_SEQUENCE == 0 {
            put_difference(out, self.sequence.epoch, key.sequence.epoch);
            put_difference(out, self.sequence.counter, key.sequence.counter);
            self.sequence = key.sequence;
        }
        if expires {
            put_difference(out, key.timestamp as u64, key.expires as u64);
        }
        put_bytes(out, key.qualifier);
        put_bytes(out, value);
        self.cells_since_restart += 1;
    }

    /// Ends the block and lends its bytes. The builder must be cleared before it is used again.
    pub fn seal(&mut self) -> &[u8] {
        let count = self.restarts.len() as u32;
        self.bytes.extend(self.restarts.iter().chain([&count]).flat_map(|word| word.to_le_bytes()));
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.restarts.clear();
    }

    pub fn into_block(mut self) -> Block {
        let cells_end = self.bytes.len();
        self.seal();
        Block { bytes: self.bytes.into(), cells_end }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Block {
    bytes: Bytes,
    cells_end: usize,
}

impl Block {
    pub fn parse(bytes: Bytes) -> Result<Self, Flaw> {
        let cells_end = bytes.split_last_chunk().and_then(|(rest, count)| {
            rest.len().checked_sub((u32::from_le_bytes(*count) as usize).checked_mul(4)?)
        });
        Ok(Self { cells_end: cells_end.ok_or(Flaw::Damaged("a block is malformed"))?, bytes })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    fn restart_offsets(&self) -> &[[u8; 4]] {
        self.bytes[self.cells_end..].as_chunks().0.split_last().map_or(&[], |(_, rest)| rest)
    }

    pub fn restarts(&self) -> usize {
        self.restart_offsets().len()
    }

    /// The cell at restart point number `index`.
    pub fn restart(&self, index: usize) -> Result<(Key<'_>, &[u8]), Flaw> {
        self.whole_cell(self.restart_offsets()[index])
    }

    fn whole_cell(&self, offset: [u8; 4]) -> Result<(Key<'_>, &[u8]), Flaw> {
        let mut cell = Decoded::default();
        match cell.decode(&self.bytes[..self.cells_end], u32::from_le_bytes(offset) as usize)? {
            Some(RowChange { shared: 0, suffix }) => {
                Ok((cell.key(&self.bytes[suffix], &self.bytes), &self.bytes[cell.value.clone()]))
            }
            _ => Err(BAD_CELL),
        }
    }

    /// How many restart points lie before `place`.
    pub fn restarts_before(&self, place: &Place) -> Result<usize, Flaw> {
        let mut flaw = None;
        let count = self.restart_offsets().partition_point(|&offset| {
            let cell = self.whole_cell(offset).inspect_err(|found| flaw = Some(*found));
            cell.is_ok_and(|(key, _)| place.follows(&key))
        });
        flaw.map_or(Ok(count), Err)
    }
}

/// Walks a block. Once past the end, it still shows the last cell.
#[derive(Default)]
pub(crate) struct BlockCursor {
    block: Block,
    row: Vec<u8>,
    cell: Decoded,
    row_may_differ: bool,
    /// The first restart point after the cell.
    next_restart: usize,
}

impl BlockCursor {
    /// Positions the cursor before the first cell of `block`.
    pub fn load(&mut self, block: Block) {
        self.block = block;
        self.next_restart = 0;
        self.cell.value = 0..0;
    }

    /// Moves to the next cell, if there is one.
    #[inline]
    pub fn step(&mut self) -> Result<bool, Flaw> {
        let (cells, offset) = (&self.block.bytes[..self.block.cells_end], self.cell.value.end);
        if offset == cells.len() {
            return Ok(false);
        }
        if self.restart_offset(self.next_restart) == Some(offset) {
            self.next_restart += 1;
            self.cell = Decoded::default();
        }
        let change = self.cell.decode(cells, offset)?;
        self.row_may_differ = change.is_some();
        if let Some(RowChange { shared, suffix }) = change {
            if shared > self.row.len() {
                return Err(BAD_CELL);
            }
            self.row.truncate(shared);
            self.row.extend_from_slice(&cells[suffix]);
        }
        Ok(true)
    }

    /// Moves on, by one cell at least, to the first cell after `place`, if there is one.
    pub fn seek(&mut self, place: &Place) -> Result<bool, Flaw> {
        if let Some(restart) = self.block.restarts_before(place)?.checked_sub(1)
            && restart >= self.next_restart
            && let Some(offset) = self.restart_offset(restart)
        {
            self.next_restart = restart;
            self.cell.value = offset..offset;
        }
        while self.step()? {
            if !place.follows(&self.key()) {
                self.row_may_differ = true;
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline]
    fn restart_offset(&self, index: usize) -> Option<usize> {
        self.block.restart_offsets().get(index).map(|&offset| u32::from_le_bytes(offset) as usize)
    }

    /// Lets go of the block. Only the key may be read until another is loaded.
    pub fn keep_only_key(&mut self) {
        let qualifier = Bytes::copy_from_slice(self.key().qualifier);
        (self.cell.qualifier, self.cell.value) = (0..qualifier.len(), 0..0);
        self.block = Block { bytes: qualifier, cells_end: 0 };
    }

    pub fn block_size(&self) -> usize {
        self.block.size()
    }

    /// False if the last move certainly stayed within one row.
    pub fn row_may_differ(&self) -> bool {
        self.row_may_differ
    }

    #[inline]
    pub fn key(&self) -> Key<'_> {
        self.cell.key(&self.row, &self.block.bytes)
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        &self.block.bytes[self.cell.value.clone()]
    }
}

/// A decoded cell without its row. The qualifier and value are ranges in its block.
struct Decoded {
    kind: Kind,
    timestamp: i64,
    sequence: Sequence,
    expires: i64,
    qualifier: Range<usize>,
    value: Range<usize>,
}

struct RowChange {
    shared: usize,
    suffix: Range<usize>,
}

impl Default for Decoded {
    fn default() -> Self {
        let (timestamp, sequence, qualifier, value) = Default::default();
        Self { kind: Kind::Put, timestamp, sequence, expires: NEVER, qualifier, value }
    }
}

impl Decoded {
    /// Replaces this cell with the next one, which starts at `offset`.
    #[inline]
    fn decode(&mut self, cells: &[u8], offset: usize) -> Result<Option<RowChange>, Flaw> {
        let mut input = Input { bytes: cells, offset };
        let flags = input.byte()?;
        let kind = Kind::known(flags & KIND_MASK).filter(|_| flags & HAS_TAGS == 0);
        self.kind = kind.ok_or(Flaw::NewerCells)?;
        let mut row = None;
        if flags & SAME_ROW == 0 {
            row = Some(RowChange { shared: input.varint()? as usize, suffix: input.bytes()? });
        }
        if flags & SAME_TIMESTAMP == 0 {
            self.timestamp = input.difference(self.timestamp as u64)? as i64;
        }
        if flags & SAME_SEQUENCE == 0 {
            self.sequence.epoch = input.difference(self.sequence.epoch)?;
            self.sequence.counter = input.difference(self.sequence.counter)?;
        }
        self.expires = match flags & EXPIRES {
            0 => NEVER,
            _ => input.difference(self.timestamp as u64)? as i64,
        };
        self.qualifier = input.bytes()?;
        self.value = input.bytes()?;
        Ok(row)
    }

    #[inline]
    fn key<'a>(&self, row: &'a [u8], block: &'a [u8]) -> Key<'a> {
        let Self { kind, timestamp, sequence, expires, .. } = *self;
        Key { row, qualifier: &block[self.qualifier.clone()], timestamp, kind, sequence, expires }
    }
}

struct Input<'a> {
    bytes: &'a [u8],
    offset: usize,
}

impl Input<'_> {
    #[inline]
    fn byte(&mut self) -> Result<u8, Flaw> {
        let byte = *self.bytes.get(self.offset).ok_or(BAD_CELL)?;
        self.offset += 1;
        Ok(byte)
    }

    #[inline]
    fn varint(&mut self) -> Result<u64, Flaw> {
        let (mut number, mut shift) = (0, 0);
        while shift < 64 {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
            shift += 7;
        }
        Err(BAD_CELL)
    }

    #[inline]
    fn difference(&mut self, from: u64) -> Result<u64, Flaw> {
        let zigzag = self.varint()?;
        Ok(from.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg()))
    }

    #[inline]
    fn bytes(&mut self) -> Result<Range<usize>, Flaw> {
        let length = self.varint()?;
        if length > (self.bytes.len() - self.offset) as u64 {
            return Err(BAD_CELL);
        }
        let start = self.offset;
        self.offset += length as usize;
        Ok(start..self.offset)
    }
}

#[inline]
fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn put_difference(out: &mut Vec<u8>, from: u64, to: u64) {
    let difference = to.wrapping_sub(from) as i64;
    put_varint(out, ((difference << 1) ^ (difference >> 63)) as u64);
}

#[inline]
fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

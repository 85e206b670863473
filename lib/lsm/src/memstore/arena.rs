//! The bytes of a memstore's cells, packed into large chunks.
//!
//! A mutation is its sequence and row, once, and then its cells. Numbers have a fixed width, so
//! that comparing keys takes no decoding.

use basalt_proto::table::Sequence;
use bytes::{Buf, BufMut};

use crate::cell::{Key, Kind, NEVER};

const MIN_CHUNK_BYTES: usize = 1 << 10;
const MAX_CHUNK_BYTES: usize = 256 << 10;
const MUTATION_HEADER_BYTES: usize = 4 + 8 + 8;
const CELL_HEADER_BYTES: usize = 1 + 8 + 4 + 4;
/// A flag in the byte of a cell's kind, which says that an expiry time follows.
const EXPIRES: u8 = 1 << 7;

/// The room that a cell needs.
pub fn cell_bytes(key: &Key, value: &[u8]) -> usize {
    CELL_HEADER_BYTES + 8 * usize::from(key.expires != NEVER) + key.qualifier.len() + value.len()
}

/// Where a cell is: a chunk, and the offsets in it of the cell and of its mutation.
#[derive(Clone, Copy)]
pub struct Slot {
    /// The row's first bytes, which decide most comparisons without reading the chunk.
    pub row_start: RowStart,
    chunk: u32,
    mutation: u32,
    cell: u32,
}

/// A row's first bytes, padded with zeros. Where two differ, their rows are in the same order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowStart([u32; 2]);

impl RowStart {
    pub fn of(row: &[u8]) -> Self {
        let mut words = [[0; 4]; 2];
        let (bytes, length) = (words.as_flattened_mut(), row.len().min(size_of::<Self>()));
        bytes[..length].copy_from_slice(&row[..length]);
        Self(words.map(u32::from_be_bytes))
    }
}

#[derive(Default)]
pub struct Arena {
    chunks: Vec<Vec<u8>>,
    /// The chunk that small mutations go to.
    filling: usize,
    allocated: usize,
}

impl Arena {
    pub fn allocated(&self) -> usize {
        self.allocated
    }

    /// Starts a mutation, with room for cells of `bytes` in all.
    pub fn begin(&mut self, sequence: Sequence, row: &[u8], bytes: usize) -> Slot {
        let index = self.room(MUTATION_HEADER_BYTES + row.len() + bytes);
        let chunk = &mut self.chunks[index];
        let mutation = chunk.len() as u32;
        chunk.put_u32_ne(row.len() as u32);
        chunk.put_u64_ne(sequence.epoch);
        chunk.put_u64_ne(sequence.counter);
        chunk.put_slice(row);
        Slot { row_start: RowStart::of(row), chunk: index as u32, mutation, cell: 0 }
    }

    /// Adds a cell to the `mutation` last begun.
    pub fn push(&mut self, mutation: Slot, key: &Key, value: &[u8]) -> Slot {
        let chunk = &mut self.chunks[mutation.chunk as usize];
        let cell = chunk.len() as u32;
        if key.expires == NEVER {
            chunk.put_u8(key.kind.code());
        } else {
            chunk.put_u8(key.kind.code() | EXPIRES);
            chunk.put_i64_ne(key.expires);
        }
        chunk.put_i64_ne(key.timestamp);
        chunk.put_u32_ne(key.qualifier.len() as u32);
        chunk.put_u32_ne(value.len() as u32);
        chunk.put_slice(key.qualifier);
        chunk.put_slice(value);
        Slot { cell, ..mutation }
    }

    /// Chunks grow with the arena, so that a nearly empty memstore takes nearly no memory.
    fn room(&mut self, bytes: usize) -> usize {
        if self
            .chunks
            .get(self.filling)
            .is_some_and(|chunk| chunk.capacity() - chunk.len() >= bytes)
        {
            return self.filling;
        }
        let usual = (self.allocated / 4).clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
        let large = bytes > usual / 8;
        if !large {
            self.filling = self.chunks.len();
        }
        let chunk = Vec::with_capacity(if large { bytes } else { usual });
        self.allocated += chunk.capacity() + size_of_val(&chunk);
        self.chunks.push(chunk);
        self.chunks.len() - 1
    }

    #[inline]
    pub fn row(&self, slot: Slot) -> &[u8] {
        let mutation = &self.chunks[slot.chunk as usize][slot.mutation as usize..];
        let length = { mutation }.get_u32_ne() as usize;
        &mutation[MUTATION_HEADER_BYTES..][..length]
    }

    #[inline]
    pub fn cell(&self, slot: Slot) -> (Key<'_>, &[u8]) {
        let chunk = &self.chunks[slot.chunk as usize];
        let mut mutation = &chunk[slot.mutation as usize..];
        let row_length = mutation.get_u32_ne() as usize;
        let sequence = Sequence { epoch: mutation.get_u64_ne(), counter: mutation.get_u64_ne() };
        let mut cell = &chunk[slot.cell as usize..];
        let code = cell.get_u8();
        let kind = Kind::known(code & !EXPIRES).expect("the arena wrote this code");
        let expires = if code & EXPIRES == 0 { NEVER } else { cell.get_i64_ne() };
        let timestamp = cell.get_i64_ne();
        let (qualifier_length, value_length) = (cell.get_u32_ne(), cell.get_u32_ne());
        let (qualifier, rest) = cell.split_at(qualifier_length as usize);
        let key =
            Key { row: &mutation[..row_length], qualifier, timestamp, kind, sequence, expires };
        (key, &rest[..value_length as usize])
    }
}

//! The bytes of a memstore's cells, packed into large chunks.
//!
//! A mutation is its sequence and row, once, and then its cells. Numbers have a fixed width, so
//! that comparing keys takes no decoding.

use basalt_proto::table::Sequence;
use bytes::{Buf, BufMut};

use crate::cell::{Key, Kind};

const MIN_CHUNK_BYTES: usize = 1 << 10;
const MAX_CHUNK_BYTES: usize = 256 << 10;
const MUTATION_HEADER_BYTES: usize = 4 + 8 + 8;
const CELL_HEADER_BYTES: usize = 1 + 8 + 4 + 4;

/// Where a cell is: a chunk, and the offsets in it of the cell and of its mutation.
#[derive(Clone, Copy)]
pub struct Slot {
    chunk: u32,
    mutation: u32,
    cell: u32,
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

    /// Starts a mutation, with room for `cells` whose qualifiers and values take `payload` bytes.
    pub fn begin(&mut self, sequence: Sequence, row: &[u8], cells: usize, payload: usize) -> Slot {
        let index =
            self.room(MUTATION_HEADER_BYTES + row.len() + cells * CELL_HEADER_BYTES + payload);
        let chunk = &mut self.chunks[index];
        let mutation = chunk.len() as u32;
        chunk.put_u32_ne(row.len() as u32);
        chunk.put_u64_ne(sequence.epoch);
        chunk.put_u64_ne(sequence.counter);
        chunk.put_slice(row);
        Slot { chunk: index as u32, mutation, cell: 0 }
    }

    /// Adds a cell to the `mutation` last begun.
    pub fn push(&mut self, mutation: Slot, key: &Key, value: &[u8]) -> Slot {
        let chunk = &mut self.chunks[mutation.chunk as usize];
        let cell = chunk.len() as u32;
        chunk.put_u8(key.kind.code());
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
        let kind = Kind::known(cell.get_u8()).expect("the arena wrote this code");
        let timestamp = cell.get_i64_ne();
        let (qualifier_length, value_length) = (cell.get_u32_ne(), cell.get_u32_ne());
        let (qualifier, rest) = cell.split_at(qualifier_length as usize);
        let key = Key { row: &mutation[..row_length], qualifier, timestamp, kind, sequence };
        (key, &rest[..value_length as usize])
    }
}

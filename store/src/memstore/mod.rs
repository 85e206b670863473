//! The cells that are not in a file yet.

mod arena;
mod sorted;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use basalt_proto::table::Sequence;
use parking_lot::RwLock;

use self::arena::Arena;
use self::sorted::Sorted;
use crate::block::{Block, BlockBuilder};
use crate::cell::{Key, Kind, Place, Write};

const FIRST_BATCH_BYTES: usize = 512;
const MAX_BATCH_BYTES: usize = 16 << 10;

/// Readers copy cells out a block at a time, so they hold the lock briefly and pin no memory.
#[derive(Default)]
pub(crate) struct Memstore(RwLock<Cells>);

#[derive(Default)]
struct Cells {
    arena: Arena,
    families: BTreeMap<u32, Sorted>,
}

impl Cells {
    fn allocated(&self) -> usize {
        self.arena.allocated() + self.families.values().map(Sorted::allocated).sum::<usize>()
    }
}

impl Memstore {
    /// Returns the bytes that it had to allocate.
    pub fn insert(&self, sequence: Sequence, row: &[u8], writes: &[Write]) -> usize {
        let cells = effective_cells(sequence, row, writes);
        let payload = cells.iter().map(|cell| cell.key.qualifier.len() + cell.value.len()).sum();

        let mut all = self.0.write();
        let before = all.allocated();
        let Cells { arena, families } = &mut *all;
        let mutation = arena.begin(sequence, row, cells.len(), payload);
        for cells in cells.chunk_by(|a, b| a.family == b.family) {
            let sorted = families.entry(cells[0].family).or_default();
            let mut near = None;
            for cell in cells {
                let position = sorted.find(arena, &Place::after(cell.key), near);
                near = Some(sorted.insert(position, arena.push(mutation, &cell.key, cell.value)));
            }
        }
        all.allocated() - before
    }

    /// The families that have cells.
    pub fn families(&self) -> Vec<u32> {
        self.0.read().families.keys().copied().collect()
    }
}

struct NewCell<'a> {
    family: u32,
    key: Key<'a>,
    value: &'a [u8],
}

/// A mutation's cells, sorted, without the puts that its later writes undo. Those that remain share
/// a sequence, so none of them hides another.
fn effective_cells<'a>(sequence: Sequence, row: &'a [u8], writes: &'a [Write]) -> Vec<NewCell<'a>> {
    let mut deleted_until = HashMap::new();
    let mut cells = Vec::with_capacity(writes.len());
    for &Write { family, kind, ref qualifier, timestamp, ref value } in writes.iter().rev() {
        let column = (!kind.spans_family()).then_some(&qualifier[..]);
        let key = Key { row, qualifier: column.unwrap_or_default(), timestamp, kind, sequence };
        if kind == Kind::Put {
            let deleted = |column| deleted_until.get(&(family, column)) >= Some(&timestamp);
            if !deleted(column) && !deleted(None) {
                cells.push(NewCell { family, key, value });
            }
        } else {
            let until = deleted_until.entry((family, column)).or_insert(timestamp);
            *until = timestamp.max(*until);
            cells.push(NewCell { family, key, value: &[] });
        }
    }
    // The sort is stable, so of equal keys the latest write comes first and stays.
    cells.sort_by(|a, b| a.family.cmp(&b.family).then_with(|| a.key.cmp_in_row(&b.key)));
    cells.dedup_by(|a, b| a.family == b.family && a.key.cmp_in_row(&b.key).is_eq());
    cells
}

/// One family of a memstore, as blocks that grow while the reader does not skip.
pub(crate) struct MemoryFeed {
    memstore: Arc<Memstore>,
    family: u32,
    batch_bytes: usize,
    exhausted: bool,
}

impl MemoryFeed {
    pub fn new(memstore: Arc<Memstore>, family: u32) -> Self {
        Self { memstore, family, batch_bytes: FIRST_BATCH_BYTES, exhausted: false }
    }

    pub fn note_skip(&mut self) {
        self.batch_bytes = FIRST_BATCH_BYTES;
    }

    /// The next cells after `place` and before the row `end`.
    pub fn next(&mut self, place: &Place, end: &[u8]) -> Option<Block> {
        if self.exhausted {
            return None;
        }
        self.exhausted = true;
        let all = self.memstore.0.read();
        let sorted = all.families.get(&self.family)?;
        let mut cells = (sorted.from(sorted.find(&all.arena, place, None)))
            .take_while(|&slot| end.is_empty() || all.arena.row(slot) < end)
            .map(|slot| all.arena.cell(slot))
            .peekable();

        let (key, value) = cells.peek()?;
        let limit = self.batch_bytes + key.row.len();
        let mut block = BlockBuilder::with_capacity(limit + limit / 4 + value.len());
        while let Some((key, value)) = cells.next_if(|_| block.len() < limit) {
            block.push(&key, value);
        }
        self.exhausted = cells.peek().is_none();
        self.batch_bytes = MAX_BATCH_BYTES.min(self.batch_bytes * 4);
        Some(block.into_block())
    }
}

//! A Bloom filter of a file's rows, in parts, so that writing it takes little memory.

use basalt_proto::table::Sequence;
use xxhash_rust::xxh3::xxh3_64;

use crate::block::{Block, BlockBuilder, Flaw};
use crate::cell::{Key, Kind, NEVER, Place};

const PART_ROWS: usize = 1 << 16;
const BITS_PER_ROW: usize = 10;
const PROBES: usize = 6;
/// All of a row's bits lie in one line, to spare cache misses.
const LINE_BYTES: usize = 64;

const CHECKED: &str = "the filter was checked when it was opened";

#[derive(Clone, Copy)]
pub(crate) struct RowHash(u64);

impl RowHash {
    pub fn of(row: &[u8]) -> Self {
        Self(xxh3_64(row))
    }

    /// The row's bits in a part of `bytes`, each as a byte's index and a mask.
    fn probes(self, bytes: usize) -> impl Iterator<Item = (usize, u8)> {
        let line = (((self.0 >> 32) * (bytes / LINE_BYTES) as u64) >> 32) as usize;
        let mut state = self.0 as u32;
        (0..PROBES).map(move |_| {
            state = state.wrapping_mul(0x9e37_79b9);
            let bit = (state >> 23) as usize;
            (line * LINE_BYTES + bit / 8, 1 << (bit % 8))
        })
    }
}

#[derive(Default)]
pub struct BloomBuilder {
    parts: BlockBuilder,
    hashes: Vec<RowHash>,
    last_row: Vec<u8>,
}

impl BloomBuilder {
    /// Takes rows in order, each once.
    pub fn add(&mut self, row: &[u8]) {
        if self.hashes.len() == PART_ROWS {
            self.end_part();
        }
        self.hashes.push(RowHash::of(row));
        row.clone_into(&mut self.last_row);
    }

    fn end_part(&mut self) {
        let bytes = (self.hashes.len() * BITS_PER_ROW).div_ceil(8 * LINE_BYTES) * LINE_BYTES;
        let mut bits = vec![0; bytes];
        for (byte, mask) in self.hashes.drain(..).flat_map(|hash| hash.probes(bytes)) {
            bits[byte] |= mask;
        }
        let (row, sequence) = (&self.last_row, Sequence::default());
        let key =
            Key { row, qualifier: &[], timestamp: 0, kind: Kind::Put, sequence, expires: NEVER };
        self.parts.push_restart(&key, &bits);
    }

    pub fn finish(mut self) -> BlockBuilder {
        if !self.hashes.is_empty() {
            self.end_part();
        }
        self.parts
    }
}

/// A block of restart points, each the last row of a part and that part's bits. With no
/// parts, it rules nothing out.
pub struct Bloom(Block);

impl Bloom {
    pub fn parse(parts: Block) -> Result<Self, Flaw> {
        for part in 0..parts.restarts() {
            if parts.restart(part)?.1.len() < LINE_BYTES {
                return Err(Flaw::Damaged("its Bloom filter is malformed"));
            }
        }
        Ok(Self(parts))
    }

    pub fn size(&self) -> usize {
        self.0.size()
    }

    pub fn may_hold(&self, row: &[u8], hash: RowHash) -> bool {
        if self.0.restarts() == 0 {
            return true;
        }
        let part = self.0.restarts_before(&Place::before_row(row)).expect(CHECKED);
        part < self.0.restarts() && {
            let (_, bits) = self.0.restart(part).expect(CHECKED);
            hash.probes(bits.len()).all(|(byte, mask)| bits[byte] & mask != 0)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_every_row_of_every_part_and_few_others() {
        let row = |number: usize| (number as u32).to_be_bytes();
        let rows = PART_ROWS + 1000;
        let mut builder = BloomBuilder::default();
        (0..rows).for_each(|number| builder.add(&row(2 * number)));
        let bloom = Bloom::parse(builder.finish().into_block()).unwrap();

        let holds = |number| bloom.may_hold(&row(number), RowHash::of(&row(number)));
        assert!((0..rows).all(|number| holds(2 * number)));
        let mistakes = (0..rows).filter(|number| holds(2 * number + 1)).count();
        assert!(mistakes < rows / 70, "{mistakes} false positives in {rows}");
    }
}

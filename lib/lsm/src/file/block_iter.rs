//! A file's data blocks, one after another, from the cache or read ahead.

use std::ops::Range;
use std::sync::Arc;

use basalt_budget::meter;
use basalt_proto::{Error, Result};
use bytes::Bytes;

use super::{StoreFile, format};
use crate::block::{Block, Flaw};
use crate::cell::Place;

const MAX_RUN_BYTES: u64 = 1 << 20;
const RUN_GROWTH: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caching {
    Use,
    /// Skips the cache, for a pass over a file that is about to be replaced.
    Bypass,
}

pub(crate) struct FileBlocks {
    file: Arc<StoreFile>,
    caching: Caching,
    next: usize,
    /// The blocks of the latest read, and their frames.
    run: Range<usize>,
    frames: Bytes,
}

impl FileBlocks {
    pub fn new(file: Arc<StoreFile>, caching: Caching) -> Self {
        Self { file, caching, next: 0, run: 0..0, frames: Bytes::new() }
    }

    /// Passes over the blocks that end before `place`.
    pub fn skip_to(&mut self, place: &Place) {
        self.next = self.next.max(self.file.index.find(place));
    }

    /// Steps back by one block, and frees what was read ahead.
    pub fn rewind(&mut self) {
        (self.next, self.run, self.frames) = (self.next - 1, 0..0, Bytes::new());
    }

    /// The next block. Nothing is read ahead from the row `end` on.
    pub async fn next(&mut self, end: &[u8]) -> Result<Option<Block>> {
        let number = self.next;
        if number == self.file.index.blocks() {
            return Ok(None);
        }
        self.next += 1;
        let (id, cached) = ((self.file.id(), number), self.caching == Caching::Use);
        if cached && let Some(block) = self.file.cache.get(id) {
            return Ok(Some(block));
        }

        let index = &self.file.index;
        if !self.run.contains(&number) {
            let run = self.run_from(number, end);
            meter::count_block(index.bytes(run.clone()) as usize)?;
            self.frames = self.file.raw.read(index.extent(run.clone())).await?;
            self.run = run;
        }
        let (frame, base) =
            (index.extent(number..number + 1), index.extent(self.run.clone()).start);
        let bytes = &self.frames[(frame.start - base) as usize..(frame.end - base) as usize];
        let block = format::unframe(bytes, frame.start).map_err(|flaw| self.error(flaw))?;
        let growth = block.size().saturating_sub(bytes.len());
        if bytes.len() as u64 > MAX_RUN_BYTES {
            (self.run, self.frames) = (0..0, Bytes::new());
        }
        if cached {
            self.file.cache.insert(id, block.clone());
        }
        meter::count_block(growth)?;
        Ok(Some(block))
    }

    /// Chooses the blocks to read. Read-ahead grows while reads are nearly sequential, and a long
    /// jump resets it.
    fn run_from(&self, first: usize, end: &[u8]) -> Range<usize> {
        let index = &self.file.index;
        let wanted = match self.caching {
            Caching::Bypass => MAX_RUN_BYTES,
            Caching::Use if first - self.run.end >= self.run.len() => return first..first + 1,
            Caching::Use => MAX_RUN_BYTES.min(self.frames.len() as u64 * RUN_GROWTH),
        };
        let more =
            (first + 1..index.limit(end)).take_while(|&n| index.bytes(first..n + 1) <= wanted);
        first..first + 1 + more.count()
    }

    pub fn buffered_bytes(&self) -> usize {
        self.frames.len()
    }

    pub fn error(&self, flaw: Flaw) -> Error {
        self.file.raw.error(flaw)
    }
}

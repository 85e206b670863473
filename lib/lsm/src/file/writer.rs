use std::mem;

use basalt_proto::table::{Compression, DEFAULT_BLOCK_BYTES, Family};
use basalt_proto::{Result, bail};

use super::Sink;
use super::bloom::BloomBuilder;
use super::format::{self, Footer, MAX_BLOCK_BYTES, STAMP_BYTES, Times};
use crate::block::BlockBuilder;
use crate::cell::Key;

const BUFFER_BYTES: usize = 1 << 20;
/// Each block puts one key in the index, so blocks of long keys are made this many keys long.
const MIN_BLOCK_KEYS: usize = 8;

/// Turns sorted cells into a store file. The sink sees nothing until there is a cell.
pub(crate) struct FileWriter<'a> {
    output: Output<'a>,
    block_bytes: usize,
    block: BlockBuilder,
    index: BlockBuilder,
    bloom: Option<BloomBuilder>,
    times: Times,
    last: LastKey,
}

impl<'a> FileWriter<'a> {
    pub fn new(sink: &'a mut dyn Sink, family: &Family) -> Self {
        let mut buffer = Vec::new();
        format::put_stamp(&mut buffer);
        let compression = family.compression();
        Self {
            output: Output { sink, buffer, sent: 0, compression, scratch: Vec::new() },
            block_bytes: match family.block_bytes {
                0 => DEFAULT_BLOCK_BYTES,
                chosen => chosen,
            } as usize,
            block: BlockBuilder::default(),
            index: BlockBuilder::default(),
            bloom: (!family.without_bloom).then(BloomBuilder::default),
            times: Times::NONE,
            last: LastKey::default(),
        }
    }

    pub fn push(&mut self, key: &Key, value: &[u8]) -> Result<()> {
        let first = self.index.is_empty();
        if first {
            self.index.push_restart(key, &(STAMP_BYTES as u64).to_le_bytes());
        }
        if first || key.row != self.last.row {
            self.bloom.iter_mut().for_each(|bloom| bloom.add(key.row));
            key.row.clone_into(&mut self.last.row);
        }
        key.qualifier.clone_into(&mut self.last.qualifier);
        self.last.rest = Some(Key { row: &[], qualifier: &[], ..*key });
        self.times.include(key);

        self.block.push(key, value);
        let key_bytes = key.row.len() + key.qualifier.len();
        if self.block.len() >= self.block_bytes.max(MIN_BLOCK_KEYS * key_bytes) {
            self.end_block()?;
        }
        Ok(())
    }

    fn end_block(&mut self) -> Result<()> {
        if let Some(rest) = self.last.rest.take() {
            self.output.put(&mut self.block)?;
            let key = Key { row: &self.last.row, qualifier: &self.last.qualifier, ..rest };
            self.index.push_restart(&key, &self.output.position().to_le_bytes());
        }
        Ok(())
    }

    /// Whether it is time to [`drain`](Self::drain).
    pub fn is_full(&self) -> bool {
        self.output.buffer.len() >= BUFFER_BYTES
    }

    pub async fn drain(&mut self) -> Result<()> {
        self.output.send(BUFFER_BYTES + 2 * self.block_bytes).await?;
        // A sink with room never waits, and other tasks need this thread too.
        tokio::task::yield_now().await;
        Ok(())
    }

    /// The file's length, or `None` if it had no cell.
    pub async fn finish(mut self) -> Result<Option<u64>> {
        if self.index.is_empty() {
            return Ok(None);
        }
        self.end_block()?;
        let index_offset = self.output.position();
        self.output.put(&mut self.index)?;
        let bloom_offset = self.output.position();
        self.output.put(&mut self.bloom.unwrap_or_default().finish())?;
        Footer { index_offset, bloom_offset, times: self.times }.put(&mut self.output.buffer);
        self.output.send(0).await?;
        Ok(Some(self.output.sent))
    }
}

#[derive(Default)]
struct LastKey {
    row: Vec<u8>,
    qualifier: Vec<u8>,
    /// The key's other fields, or `None` while the block is empty.
    rest: Option<Key<'static>>,
}

struct Output<'a> {
    sink: &'a mut dyn Sink,
    buffer: Vec<u8>,
    sent: u64,
    compression: Compression,
    scratch: Vec<u8>,
}

impl Output<'_> {
    fn position(&self) -> u64 {
        self.sent + self.buffer.len() as u64
    }

    fn put(&mut self, block: &mut BlockBuilder) -> Result<()> {
        let (offset, bytes) = (self.position(), block.seal());
        if bytes.len() > MAX_BLOCK_BYTES / 2 {
            bail!(InvalidArgument, "a store file cannot hold a block of {} bytes", bytes.len());
        }
        format::put_frame(&mut self.buffer, bytes, offset, self.compression, &mut self.scratch);
        block.clear();
        Ok(())
    }

    async fn send(&mut self, next_capacity: usize) -> Result<()> {
        let bytes = mem::replace(&mut self.buffer, Vec::with_capacity(next_capacity));
        self.sent += bytes.len() as u64;
        self.sink.write(bytes.into()).await
    }
}

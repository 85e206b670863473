//! Store files, as `docs/formats/store-file.md` describes them.

mod block_iter;
mod bloom;
mod cache;
mod format;
mod index;
mod writer;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use basalt_proto::table::FileId;
use basalt_proto::{Error, Result, error, layout};
use bytes::Bytes;

pub(crate) use self::block_iter::{Caching, FileBlocks};
use self::bloom::Bloom;
pub(crate) use self::bloom::RowHash;
pub use self::cache::BlockCache;
use self::format::{FOOTER_BYTES, Footer, STAMP_BYTES, Times, VERSION};
pub(crate) use self::index::Index;
pub(crate) use self::writer::FileWriter;
use crate::block::Flaw;

/// The size of the first read, which covers the footer, index and filter of a file of a few MB.
const TAIL_BYTES: u64 = 64 << 10;

/// Where a store file's bytes come from.
#[async_trait]
pub trait Source: Send + Sync + 'static {
    /// Reads `length` bytes, or fewer only at the end of the file.
    async fn read_at(&self, offset: u64, length: usize) -> Result<Bytes>;
}

/// Where a store file's bytes go.
#[async_trait]
pub trait Sink: Send {
    async fn write(&mut self, bytes: Bytes) -> Result<()>;
}

/// An open store file, with its index and Bloom filter in memory.
pub struct StoreFile {
    raw: RawFile,
    cache: Arc<BlockCache>,
    index: Index,
    bloom: Bloom,
    times: Times,
}

impl StoreFile {
    /// Opens a file of `length` bytes, in one read or two.
    pub async fn open(
        id: FileId,
        length: u64,
        source: Box<dyn Source>,
        cache: Arc<BlockCache>,
    ) -> Result<Arc<Self>> {
        let raw = RawFile { id, length, source };
        let flawed = |flaw| raw.error(flaw);
        let mut start = length.saturating_sub(TAIL_BYTES);
        let mut tail = raw.read(start..length).await?;
        let footer = Footer::parse(&tail, length).map_err(flawed)?;
        if start == 0 {
            format::check_stamp(&tail[..STAMP_BYTES]).map_err(flawed)?;
        }
        if footer.index_offset < start {
            let head = raw.read(footer.index_offset..start).await?;
            (start, tail) = (footer.index_offset, [head, tail].concat().into());
        }

        let block = |from: u64, to: u64| {
            format::unframe(&tail[(from - start) as usize..(to - start) as usize], from)
        };
        let index = block(footer.index_offset, footer.bloom_offset)
            .and_then(|block| Index::parse(block, footer.index_offset))
            .map_err(flawed)?;
        let bloom = block(footer.bloom_offset, length - FOOTER_BYTES as u64)
            .and_then(Bloom::parse)
            .map_err(flawed)?;
        let file = Self { raw, cache, index, bloom, times: footer.times };
        file.cache.reserve(file.resident_bytes());
        Ok(Arc::new(file))
    }

    pub fn id(&self) -> FileId {
        self.raw.id
    }

    /// The size of the whole file in bytes.
    pub fn length(&self) -> u64 {
        self.raw.length
    }

    pub(crate) fn index(&self) -> &Index {
        &self.index
    }

    pub(crate) fn times(&self) -> Times {
        self.times
    }

    fn resident_bytes(&self) -> i64 {
        (self.index.size() + self.bloom.size()) as i64
    }

    pub(crate) fn may_hold(&self, row: &[u8], hash: RowHash) -> bool {
        let rows = self.index.first_row()..=self.index.last_row(self.index.blocks() - 1);
        rows.contains(&row) && self.bloom.may_hold(row, hash)
    }
}

impl Drop for StoreFile {
    fn drop(&mut self) {
        self.cache.reserve(-self.resident_bytes());
    }
}

struct RawFile {
    id: FileId,
    length: u64,
    source: Box<dyn Source>,
}

impl RawFile {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let length = (range.end - range.start) as usize;
        let bytes = self.source.read_at(range.start, length).await.map_err(|error| {
            error.context(format_args!("reading store file {}", layout::store_file(self.id)))
        })?;
        if bytes.len() != length {
            return Err(self.error(Flaw::Damaged("it is cut short")));
        }
        Ok(bytes)
    }

    fn error(&self, flaw: Flaw) -> Error {
        let name = layout::store_file(self.id);
        match flaw {
            Flaw::Damaged(how) => error!(Corrupt, "store file {name} is damaged: {how}"),
            Flaw::NewerCells => {
                error!(NewerFormat, "store file {name} has cells that need a newer Basalt")
            }
            Flaw::NewerVersion(version) => error!(
                NewerFormat,
                "store file {name} has format version {version}; this Basalt reads up to {VERSION}"
            ),
        }
    }
}

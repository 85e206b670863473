//! Store files. An input's checksums are put right, and it is then read in every way and compacted.

use std::sync::Arc;

use async_trait::async_trait;
use basalt_lsm::*;
use basalt_proto::Result;
use basalt_proto::table::{Compression, Family, FileId, KeyRange, Schema, Selection, Sequence};
use bytes::Bytes;

use crate::servers::RUNTIME;

const STAMP_BYTES: usize = 16;
const FOOTER_BYTES: usize = 52;
const LATEST: ReadPoint =
    ReadPoint { sequence: Sequence { epoch: u64::MAX, counter: u64::MAX }, now_ms: 0 };

#[derive(Default)]
struct Memory(Vec<u8>);

#[async_trait]
impl Source for Memory {
    async fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        Ok(self.0.iter().skip(offset as usize).take(length).copied().collect())
    }
}

#[async_trait]
impl Sink for Memory {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.0.extend(bytes);
        Ok(())
    }
}

fn schema() -> Arc<Schema> {
    let family = Family { id: 1, name: "f".into(), max_versions: 3, ..Family::default() };
    Arc::new(Schema { name: "t".into(), families: vec![family], ..Schema::default() })
}

pub fn run(input: &[u8]) -> bool {
    let mut file = input.to_vec();
    mend(&mut file);
    RUNTIME.block_on(read(file)).is_ok()
}

async fn read(file: Vec<u8>) -> Result<()> {
    let (length, source) = (file.len() as u64, Box::new(Memory(file)));
    let file = StoreFile::open(FileId::default(), length, source, BlockCache::new(1 << 20)).await?;
    let (schema, all) = (schema(), KeyRange::default);
    let store =
        Store::new(schema.clone(), all(), vec![StoreFileRef { file, family: 1, range: all() }]);
    store.split_row();
    let selection = Selection { versions: 3, ..Selection::default() };
    store.snapshot().get(&"row1".into(), &Query::new(&schema, &selection)?, LATEST).await?;
    for reversed in [false, true] {
        let query = Query::directed(&schema, &selection, reversed)?;
        let mut scanner = store.snapshot().scan(all(), query, LATEST);
        while scanner.next().await?.is_some() {}
    }
    if let Some(compaction) = store.plan_major(&schema.families[0], 0) {
        compaction.write(&mut Memory::default()).await?;
    }
    Ok(())
}

/// A compressed block does not say where it ends, so it is taken to be the last of its part.
fn mend(file: &mut [u8]) -> Option<()> {
    let footer = file.len().checked_sub(FOOTER_BYTES + STAMP_BYTES)?;
    seal(&mut file[footer..footer + FOOTER_BYTES], 0)?;
    let [index, filter] = [0, 8].map(|at| file[footer + at..].first_chunk().copied());
    let mut start = STAMP_BYTES;
    for part_end in
        [u64::from_le_bytes(index?) as usize, u64::from_le_bytes(filter?) as usize, footer]
    {
        while start < part_end {
            let &[codec, length @ ..] = file.get(start..)?.first_chunk::<5>()?;
            let end =
                if codec == 0 { start + 9 + u32::from_le_bytes(length) as usize } else { part_end };
            seal(file.get_mut(start..end)?, start)?;
            start = end;
        }
    }
    Some(())
}

fn seal(part: &mut [u8], offset: usize) -> Option<()> {
    let (guarded, sum) = part.split_last_chunk_mut()?;
    let mut hasher = crc32fast::Hasher::new_with_initial(offset as u32);
    hasher.update(guarded);
    *sum = hasher.finalize().to_le_bytes();
    Some(())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let file = |(compression, block_bytes): (Compression, _)| {
        let store = Store::new(schema(), KeyRange::default(), Vec::new());
        let kinds = [Kind::Put, Kind::DeleteColumn, Kind::Put, Kind::DeleteFamily, Kind::Put];
        for (counter, kind) in (0..20).zip(kinds.into_iter().cycle()) {
            let qualifier = if kind == Kind::DeleteFamily { "" } else { "q" }.into();
            let (timestamp, expires) = (counter as i64, if counter == 2 { 99 } else { NEVER });
            let write = Write { family: 1, kind, qualifier, timestamp, value: "v".into(), expires };
            let row = format!("row{}", counter % 7);
            store.insert(Sequence { epoch: 1, counter }, row.as_bytes(), &[write]);
        }
        let (compression, mut file) = (compression.into(), Memory::default());
        let family = Family { compression, block_bytes, ..schema().families[0].clone() };
        RUNTIME.block_on(store.freeze(0).write(&family, &mut file)).unwrap();
        file.0
    };
    [(Compression::None, 60), (Compression::None, 4096), (Compression::Lz4, 4096)].map(file).into()
}

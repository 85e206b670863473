//! The bytes of a backup, in pieces that are named by their SHA-256.

use std::collections::{HashMap, HashSet};
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use basalt_client::FileReader;
use basalt_local::output::{note, progress_in_bytes};
use basalt_proto::text::Hex;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use ring::digest::{SHA256, digest};
use tokio::task::spawn_blocking;

use crate::manifest::{Chunk, Item};
use crate::repository::Backup;
use crate::store::{CHUNKS, Store};

pub const CHUNK_BYTES: usize = 4 << 20;
/// How many chunks of one file are in flight at once.
const CHUNKS_AT_ONCE: usize = 3;
const CHECKS_AT_ONCE: usize = 8;
const DELETES_AT_ONCE: usize = 1000;

impl Chunk {
    /// Tells stored chunks apart, in less memory than their names take.
    pub fn identity(&self) -> u128 {
        self.half_hash() ^ u128::from(self.generation)
    }

    fn half_hash(&self) -> u128 {
        self.sha256.first_chunk().copied().map_or(0, u128::from_be_bytes)
    }

    fn key(&self) -> String {
        let name = Hex(&self.sha256).to_string();
        let key = format!("{CHUNKS}/{}/{name}", name.get(..2).unwrap_or_default());
        if self.generation == 0 { key } else { format!("{key}-{}", self.generation) }
    }
}

/// Returns the identity and the generation of the chunk that has this key, if any has.
fn parse_key(key: &str) -> Option<(u128, u64)> {
    let name = key.rsplit('/').next()?;
    let (hash, generation) = name.split_once('-').unwrap_or((name, "0"));
    let half = u128::from_str_radix(hash.get(..32).filter(|_| hash.len() == 64)?, 16).ok()?;
    let generation = generation.parse::<u64>().ok()?;
    Some((half ^ u128::from(generation), generation))
}

async fn describe(bytes: &Bytes, generation: u64) -> Result<Chunk> {
    let (bytes, length) = (bytes.clone(), bytes.len() as u64);
    let sha256 = spawn_blocking(move || digest(&SHA256, &bytes)).await?.as_ref().into();
    Ok(Chunk { sha256, length, generation })
}

#[derive(Clone)]
pub struct Chunks(pub Arc<dyn Store>);

impl Chunks {
    /// Reads chunks in order, and verifies each.
    pub fn read(&self, chunks: Vec<Chunk>) -> impl Stream<Item = Result<Bytes>> + Unpin {
        stream::iter(chunks).map(|chunk| self.read_one(chunk)).buffered(CHUNKS_AT_ONCE)
    }

    async fn read_one(&self, chunk: Chunk) -> Result<Bytes> {
        let bytes = self.0.get(&chunk.key()).await?;
        let is_sound = chunk == describe(&bytes, chunk.generation).await?;
        ensure!(is_sound, "{} fails its checksum", self.0.name(&chunk.key()));
        Ok(bytes)
    }

    /// Verifies the items' chunks. `verified` holds those already verified, which are skipped.
    pub async fn verify(
        &self,
        items: impl Iterator<Item = Result<(Item, Vec<Chunk>)>>,
        verified: &mut HashSet<u128>,
    ) -> Result<()> {
        let (progress, mut seen) = (progress_in_bytes(None), HashSet::new());
        let chunks = items.flat_map(|item| match item {
            Ok((item, chunks)) => {
                chunks.into_iter().map(|chunk| Ok((item.to_string(), chunk))).collect()
            }
            Err(cause) => vec![Err(cause)],
        });
        let is_new = |(_, chunk): &(String, Chunk)| {
            ready(!verified.contains(&chunk.identity()) && seen.insert(chunk.identity()))
        };
        let check = async |(owner, chunk)| {
            let bytes = self.read_one(chunk).await.with_context(|| format!("in {owner}"))?;
            progress.inc(bytes.len() as u64);
            Ok(())
        };
        stream::iter(chunks)
            .try_filter(is_new)
            .try_for_each_concurrent(CHECKS_AT_ONCE, check)
            .await?;
        verified.extend(seen);
        Ok(())
    }

    /// Deletes the chunks that are not `needed`, apart from those of backups after the `latest`.
    pub async fn keep_only(&self, needed: &HashSet<u128>, latest: u64) -> Result<()> {
        let is_garbage =
            |(identity, generation)| generation <= latest && !needed.contains(&identity);
        let keys = self.0.list(CHUNKS).map_ok(|(key, _)| key);
        let garbage = keys.try_filter(|key| ready(parse_key(key).is_some_and(is_garbage)));
        let mut batches = garbage.chunks(DELETES_AT_ONCE);
        while let Some(batch) = batches.next().await {
            self.0.delete(batch.into_iter().collect::<Result<_>>()?).await?;
        }
        Ok(())
    }
}

/// Copies data into chunks for one backup run.
pub struct Copier {
    chunks: Chunks,
    /// The generation of new chunks.
    generation: u64,
    /// The generations of the latest backup's chunks, by half of their hashes.
    generations: HashMap<u128, u64>,
    /// Whether a chunk from an earlier run is assumed to be intact if its length is right.
    pub trusts: bool,
    added: AtomicU64,
    progress: ProgressBar,
}

impl Copier {
    pub fn new(chunks: Chunks, generation: u64, trusts: bool) -> Self {
        let (generations, added) = Default::default();
        Self { chunks, generation, generations, trusts, added, progress: progress_in_bytes(None) }
    }

    /// Lets the run share the chunks of the `latest` backup, where names have generations. Those of
    /// any older backup may be about to be deleted.
    pub fn build_on(&mut self, latest: &Backup) -> Result<()> {
        if self.generation != 0 {
            for item in latest.items()? {
                self.generations.extend(item?.1.iter().map(|it| (it.half_hash(), it.generation)));
            }
        }
        Ok(())
    }

    pub fn added(&self) -> u64 {
        self.added.load(Relaxed)
    }

    pub async fn copy(&self, reader: &FileReader) -> Result<Vec<Chunk>> {
        let copy = async |offset| self.put(reader.read_at(offset, CHUNK_BYTES).await?).await;
        let offsets = (0..reader.len()).step_by(CHUNK_BYTES);
        stream::iter(offsets).map(copy).buffered(CHUNKS_AT_ONCE).try_collect().await
    }

    /// Stores a chunk. One that is there may be torn or corrupt, so its bytes are compared.
    pub async fn put(&self, bytes: Bytes) -> Result<Chunk> {
        let (store, mut chunk) = (&self.chunks.0, describe(&bytes, self.generation).await?);
        if let Some(&earlier) = self.generations.get(&chunk.half_hash()) {
            chunk.generation = earlier;
        }
        if !store.get(&chunk.key()).await.is_ok_and(|present| present == bytes) {
            store.put(&chunk.key(), bytes).await?;
            self.added.fetch_add(chunk.length, Relaxed);
        }
        self.progress.inc(chunk.length);
        Ok(chunk)
    }

    /// Whether the chunks that an earlier run stored can be reused.
    pub async fn still_has(&self, chunks: &[Chunk]) -> bool {
        if self.trusts {
            let has_length = async |chunk: &Chunk| {
                self.chunks.0.length(&chunk.key()).await.is_ok_and(|it| it == chunk.length)
            };
            return stream::iter(chunks).map(has_length).buffered(CHECKS_AT_ONCE).all(ready).await;
        }
        let verified = self.chunks.read(chunks.into()).try_for_each(|bytes| {
            self.progress.inc(bytes.len() as u64);
            ready(Ok(()))
        });
        let tell =
            |cause: &_| self.progress.suspend(|| note(&format!("it is copied again: {cause:#}")));
        verified.await.inspect_err(tell).is_ok()
    }
}

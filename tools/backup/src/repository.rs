//! A series of numbered backups, which share their chunks.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use tempfile::NamedTempFile;

use crate::chunks::{CHUNK_BYTES, Chunks, Copier};
use crate::manifest::{Chunk, Entry, Item, Manifest, Totals};
use crate::records::{Head, Reader, Record, Writer};
use crate::store::{Access, Address, LocalFile, MANIFESTS, Store, TOMBSTONE};

pub struct Repository {
    store: Arc<dyn Store>,
    /// The backups' numbers when it was opened, oldest first.
    numbers: Vec<u64>,
    /// The number of the backup that this run may add.
    next: u64,
}

/// One backup, whose manifest has been verified and is on this machine.
pub struct Backup {
    pub number: u64,
    pub head: Head,
    pub(crate) chunks: Chunks,
    manifest: LocalFile,
    /// The chunks that hold the manifest itself, if any do.
    index: Vec<Chunk>,
}

impl Repository {
    /// Opens and locks a repository. Follow it with [`close`](Self::close).
    pub async fn open(address: &Address, access: Access) -> Result<Self> {
        let store = address.open(access).await?;
        match list(&*store).await {
            Ok((numbers, last)) => Ok(Self { store, numbers, next: last.saturating_add(1) }),
            Err(cause) => {
                store.unlock().await;
                Err(cause)
            }
        }
    }

    pub async fn close(self) {
        self.store.unlock().await;
    }

    /// Returns the backups' numbers as they were when it was opened, oldest first.
    pub fn numbers(&self) -> &[u64] {
        &self.numbers
    }

    pub async fn choose(&self, wanted: Option<u64>) -> Result<u64> {
        let name = self.store.name("");
        if wanted.is_none() {
            // The latest backup may be of an empty cluster that replaced a lost one.
            let mut clusters = HashSet::new();
            for &number in &self.numbers {
                clusters.extend(self.head(number).await.ok().map(|head| head.cluster));
            }
            ensure!(
                clusters.len() <= 1,
                "{name} has backups of several clusters: choose one from `basalt backup --list` with --number"
            );
        }
        let found = self.numbers.iter().rfind(|&&number| wanted.is_none_or(|it| it == number));
        let which = wanted.map_or("finished backup".into(), |number| format!("backup {number}"));
        found.copied().with_context(|| format!("{name} has no {which}"))
    }

    pub async fn read(&self, number: u64) -> Result<Backup> {
        match self.load(number).await {
            // The cause would name only a temporary copy.
            Err(cause) if self.store.is_remote() => {
                Err(cause.context(self.store.name(&key(number))))
            }
            loaded => loaded,
        }
    }

    async fn load(&self, number: u64) -> Result<Backup> {
        let (mut manifest, mut index) = (self.store.fetch(&key(number)).await?, Vec::new());
        let chunks = Chunks(self.store.clone());
        if is_index(manifest.path()) {
            index = Reader::<Chunk>::open(manifest.path())?.collect::<Result<_>>()?;
            let (mut whole, mut pieces) = (NamedTempFile::new()?, chunks.read(index.clone()));
            while let Some(piece) = pieces.try_next().await.context("in its manifest")? {
                whole.write_all(&piece)?;
            }
            manifest = LocalFile::Copy(whole);
        }
        let head = Manifest::open(manifest.path())?.head;
        Ok(Backup { number, head, chunks, manifest, index })
    }

    async fn head(&self, number: u64) -> Result<Head> {
        let file = self.store.fetch(&key(number)).await?;
        Ok(match is_index(file.path()) {
            true => Reader::<Chunk>::open(file.path())?.head,
            false => Manifest::open(file.path())?.head,
        })
    }

    /// Deletes all but the latest `keep` backups of `cluster`. Other clusters' backups stay, since
    /// they may be all that is left of them. Nothing is deleted unless every manifest can be read.
    pub async fn prune(&self, cluster: u64, keep: usize) -> Result<()> {
        let (mut own, mut kept, mut needed) = (Vec::new(), Vec::new(), HashSet::new());
        let (numbers, last) = list(&*self.store).await?;
        for number in numbers {
            let head = self.head(number).await.context("no backup has been deleted")?;
            if head.cluster == cluster { &mut own } else { &mut kept }.push(number);
        }
        let (old, latest) = own.split_at(own.len().saturating_sub(keep));
        for &number in kept.iter().chain(latest) {
            let backup = self.read(number).await.context("no backup has been deleted")?;
            needed.extend(backup.index.iter().map(Chunk::identity));
            for item in backup.items()? {
                needed.extend(item?.1.iter().map(Chunk::identity));
            }
        }
        self.store.retire(old.iter().copied().map(key).collect()).await?;
        Chunks(self.store.clone()).keep_only(&needed, last).await
    }

    /// The backup just before the one that this run adds, which no other run deletes.
    pub(crate) async fn latest(&self) -> Result<Option<Backup>> {
        match self.numbers.last() {
            Some(&number) if number == self.next - 1 => self.read(number).await.map(Some),
            _ => Ok(None),
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.store.id()
    }

    pub(crate) fn draft(&self) -> Result<NamedTempFile> {
        self.store.draft()
    }

    pub(crate) fn copier(&self, trusts: bool) -> Copier {
        let generation = if self.store.is_remote() { self.next } else { 0 };
        Copier::new(Chunks(self.store.clone()), generation, trusts)
    }

    /// A backup exists once its manifest has its name, and by then all its chunks are durable.
    pub(crate) async fn commit(&self, mut manifest: NamedTempFile, head: Head) -> Result<u64> {
        if self.store.is_remote() {
            manifest = self.index(manifest.reopen()?, head).await?;
        }
        self.store.publish(&key(self.next), manifest).await.map(|()| self.next)
    }

    /// Stores a manifest as chunks, and gives their index, which is small enough for one
    /// conditional put.
    async fn index(&self, manifest: File, head: Head) -> Result<NamedTempFile> {
        let (copier, draft) = (self.copier(false), self.draft()?);
        let mut index = Writer::<Chunk>::new(draft.reopen()?, head)?;
        loop {
            let mut piece = Vec::new();
            if (&manifest).take(CHUNK_BYTES as u64).read_to_end(&mut piece)? == 0 {
                return index.finish().map(|_| draft);
            }
            index.add(&copier.put(piece.into()).await?)?;
        }
    }
}

impl Backup {
    pub fn totals(&self) -> Result<Totals> {
        Totals::of(self.items()?)
    }

    /// Verifies every byte. `verified` holds the chunks already verified, which are skipped.
    pub async fn verify(&self, verified: &mut HashSet<u128>) -> Result<()> {
        self.chunks.verify(self.items()?, verified).await
    }

    pub(crate) fn manifest(&self) -> Result<Reader<Entry>> {
        Manifest::open(self.manifest.path())
    }

    pub(crate) fn items(&self) -> Result<impl Iterator<Item = Result<(Item, Vec<Chunk>)>> + use<>> {
        Ok(self.manifest()?.map(|entry| entry?.into_parts()))
    }
}

/// Returns the backups' numbers in order, and the last number that has been used.
async fn list(store: &dyn Store) -> Result<(Vec<u64>, u64)> {
    let (mut found, mut numbers, mut last) = (store.list(MANIFESTS), Vec::new(), 0);
    while let Some((key, length)) = found.try_next().await? {
        if let Some(number) = key.split_once('/').and_then(|(_, name)| name.parse::<u64>().ok()) {
            numbers.extend((length != TOMBSTONE.len() as u64).then_some(number));
            last = last.max(number);
        }
    }
    numbers.sort();
    Ok((numbers, last))
}

fn key(number: u64) -> String {
    format!("{MANIFESTS}/{number:06}")
}

fn is_index(path: &Path) -> bool {
    let mut magic = [0; 8];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && &magic == Chunk::MAGIC
}

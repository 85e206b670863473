//! A repository in a local directory, under `flock`.

use std::fs::{self, DirBuilder, DirEntry, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;
use walkdir::WalkDir;
use xxhash_rust::xxh3::xxh3_64;

use super::{Access, CHUNKS, LocalFile, MANIFESTS, Store};

/// The directory for temporary files, which each run empties.
const DRAFTS: &str = "drafts";
/// The lock is on a file, since NFS does not share a directory's lock between machines.
const LOCK: &str = "lock";

pub struct Directory {
    dir: PathBuf,
    _lock: Option<File>,
    id: u64,
}

impl Directory {
    pub fn open(dir: &Path, access: Access) -> Result<Self> {
        if access == Access::Add {
            return Self::open_to_add(dir);
        }
        ensure!(dir.join(MANIFESTS).is_dir(), "{} holds no backups", dir.display());
        // A copy of the directory may lack the lock file, and be on a read-only disk.
        let lock = dir.join(LOCK).exists().then(|| File::open(dir.join(LOCK))).transpose()?;
        Self::lock(dir, lock, File::try_lock_shared)
    }

    fn open_to_add(dir: &Path) -> Result<Self> {
        let unwritable = || format!("cannot write {}", dir.display());
        DirBuilder::new().recursive(true).mode(0o700).create(dir).with_context(unwritable)?;
        let is_harmless = |it: DirEntry| it.file_name() == "lost+found" || it.file_name() == LOCK;
        let is_empty = fs::read_dir(dir)?.all(|entry| entry.is_ok_and(is_harmless));
        ensure!(
            is_empty || dir.join(MANIFESTS).is_dir(),
            "{} holds no backups, and is not empty",
            dir.display()
        );
        let lock = File::options().create(true).append(true).open(dir.join(LOCK));
        let repository = Self::lock(dir, Some(lock.with_context(unwritable)?), File::try_lock)?;
        if dir.join(DRAFTS).exists() {
            fs::remove_dir_all(dir.join(DRAFTS)).with_context(unwritable)?;
        }
        for part in [MANIFESTS, CHUNKS, DRAFTS] {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(dir.join(part))
                .with_context(unwritable)?;
        }
        Ok(repository)
    }

    fn lock(
        dir: &Path,
        file: Option<File>,
        lock: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Self> {
        match file.iter().try_for_each(lock) {
            Err(TryLockError::WouldBlock) => {
                bail!("{} is in use by another backup or restore", dir.display())
            }
            other => other?,
        }
        let place = (
            rustix::system::uname().nodename().to_owned(),
            dir.canonicalize()?,
            dir.metadata()?.ino(),
        );
        Ok(Self { dir: dir.to_owned(), _lock: file, id: xxh3_64(format!("{place:?}").as_bytes()) })
    }

    fn sync_manifests(&self) -> std::io::Result<()> {
        File::open(self.dir.join(MANIFESTS))?.sync_all()
    }
}

#[async_trait]
impl Store for Directory {
    fn name(&self, key: &str) -> String {
        if key.is_empty() { self.dir.clone() } else { self.dir.join(key) }.display().to_string()
    }

    fn id(&self) -> u64 {
        self.id
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn draft(&self) -> Result<NamedTempFile> {
        Ok(NamedTempFile::new_in(self.dir.join(DRAFTS))?)
    }

    fn list(&self, directory: &str) -> BoxStream<'_, Result<(String, u64)>> {
        let describe = |entry: walkdir::Result<walkdir::DirEntry>| {
            let entry = entry?;
            let key = entry.path().strip_prefix(&self.dir)?.to_string_lossy().into_owned();
            Ok((key, entry.metadata()?.len()))
        };
        let entries = WalkDir::new(self.dir.join(directory)).min_depth(1).into_iter();
        let files = entries.filter(|entry| !entry.as_ref().is_ok_and(|it| it.file_type().is_dir()));
        stream::iter(files.map(describe)).boxed()
    }

    async fn get(&self, key: &str) -> Result<Bytes> {
        let bytes = tokio::fs::read(self.dir.join(key)).await;
        bytes.map(Bytes::from).with_context(|| format!("cannot read {}", self.name(key)))
    }

    async fn length(&self, key: &str) -> Result<u64> {
        Ok(self.dir.join(key).metadata()?.len())
    }

    async fn fetch(&self, key: &str) -> Result<LocalFile> {
        Ok(LocalFile::Original(self.dir.join(key)))
    }

    async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        let (drafts, path) = (self.dir.join(DRAFTS), self.dir.join(key));
        let write = spawn_blocking(move || {
            let mut draft = NamedTempFile::new_in(drafts)?;
            draft.write_all(&bytes)?;
            // On a network file system, only the sync reports a failed write.
            draft.as_file().sync_data()?;
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            anyhow::Ok(draft.persist(&path).map(drop)?)
        });
        write.await?.with_context(|| format!("cannot write {}", self.name(key)))
    }

    async fn delete(&self, keys: Vec<String>) -> Result<()> {
        keys.iter().try_for_each(|key| {
            fs::remove_file(self.dir.join(key))
                .with_context(|| format!("cannot delete {}", self.name(key)))
        })
    }

    async fn publish(&self, key: &str, draft: NamedTempFile) -> Result<()> {
        let publish = || {
            rustix::fs::syncfs(File::open(&self.dir)?)?;
            draft.as_file().sync_all()?;
            // The lock has kept the key free.
            draft.persist(self.dir.join(key))?;
            self.sync_manifests()
        };
        publish().with_context(|| format!("cannot write {}", self.dir.display()))
    }

    async fn retire(&self, keys: Vec<String>) -> Result<()> {
        self.delete(keys).await?;
        Ok(self.sync_manifests()?)
    }

    /// The lock goes when its file is closed.
    async fn unlock(&self) {}
}

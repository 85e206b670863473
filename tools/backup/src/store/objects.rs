//! A repository in an object store. Each backup's number is taken by one conditional put.

use std::io::Write;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, PutMode};
use tempfile::NamedTempFile;
use tokio::sync::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::locks::{LOCKS, Lock};
use super::remote::Remote;
use super::{Access, CHUNKS, LocalFile, MANIFESTS, Store, TOMBSTONE};

/// An object of random text, which tells the repository from others of the same name.
const ID: &str = "id";

pub struct Objects {
    remote: Remote,
    id: u64,
    lock: Mutex<Option<Lock>>,
}

impl Objects {
    pub async fn open(remote: Remote, access: Access) -> Result<Self> {
        let top = remote.objects.list_with_delimiter(None).await;
        let (top, name) =
            (top.map_err(|cause| remote.failure("list", "", cause))?, remote.name(""));
        let keys = top.objects.into_iter().map(|it| it.location).chain(top.common_prefixes);
        let keys = Vec::from_iter(keys.map(String::from));
        let has_backups = keys.iter().any(|key| key == MANIFESTS);
        let mut store = Self { remote, id: 0, lock: Mutex::new(None) };
        if access == Access::Read {
            ensure!(has_backups, "{name} holds no backups");
        } else {
            // The first run makes the id before anything else, and may have been killed since.
            let is_ours = |key: &String| [ID, LOCKS, CHUNKS].contains(&key.as_str());
            let is_begun = keys.iter().any(|key| key == ID) && keys.iter().all(is_ours);
            ensure!(
                keys.is_empty() || has_backups || is_begun,
                "{name} holds no backups, and is not empty"
            );
            store.id = store.prepare().await?;
        }
        store.lock = Lock::take(&store.remote, access).await?.into();
        Ok(store)
    }

    /// Makes what a repository starts with, and returns its id.
    async fn prepare(&self) -> Result<u64> {
        self.remote.make_private("").await?;
        self.create(ID, format!("{:032x}\n", rand::random::<u128>()).into()).await?;
        let (id, name) = (self.get(ID).await?, self.name(""));
        ensure!(
            !self.create(ID, id.clone()).await?,
            "{name} ignores conditional puts (If-None-Match), without which backups are not safe there"
        );
        for directory in [MANIFESTS, CHUNKS, LOCKS] {
            self.remote.make_private(directory).await?;
        }
        // A copy of the repository has the same object, under another name.
        Ok(xxh3_64_with_seed(name.as_bytes(), xxh3_64(&id)))
    }

    /// Puts an object unless its key is taken, and returns whether it did.
    async fn create(&self, key: &str, bytes: Bytes) -> Result<bool> {
        match self.remote.objects.put_opts(&key.into(), bytes.into(), PutMode::Create.into()).await
        {
            Ok(_) => Ok(true),
            Err(Error::AlreadyExists { .. }) => Ok(false),
            Err(cause) => Err(self.remote.failure("write", key, cause)),
        }
    }
}

#[async_trait]
impl Store for Objects {
    fn name(&self, key: &str) -> String {
        self.remote.name(key)
    }

    fn id(&self) -> u64 {
        self.id
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn draft(&self) -> Result<NamedTempFile> {
        Ok(NamedTempFile::new()?)
    }

    fn list(&self, directory: &str) -> BoxStream<'_, Result<(String, u64)>> {
        let (found, directory) =
            (self.remote.objects.list(Some(&directory.into())), directory.to_owned());
        let found = found.map_ok(|object| (String::from(object.location), object.size));
        found.map_err(move |cause| self.remote.failure("list", &directory, cause)).boxed()
    }

    async fn get(&self, key: &str) -> Result<Bytes> {
        let get = async { self.remote.objects.get(&key.into()).await?.bytes().await };
        get.await.map_err(|cause| self.remote.failure("read", key, cause))
    }

    async fn length(&self, key: &str) -> Result<u64> {
        let found = self.remote.objects.head(&key.into()).await;
        found.map(|object| object.size).map_err(|cause| self.remote.failure("read", key, cause))
    }

    async fn fetch(&self, key: &str) -> Result<LocalFile> {
        let mut copy = self.draft()?;
        copy.write_all(&self.get(key).await?)?;
        Ok(LocalFile::Copy(copy))
    }

    async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        let put = self.remote.objects.put(&key.into(), bytes.into()).await;
        put.map(drop).map_err(|cause| self.remote.failure("write", key, cause))
    }

    async fn delete(&self, keys: Vec<String>) -> Result<()> {
        let paths = stream::iter(keys).map(|key| Ok(Path::from(key))).boxed();
        let mut outcomes = self.remote.objects.delete_stream(paths);
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(Error::NotFound { .. }) => {}
                Err(cause) => return Err(self.remote.failure("delete from", "", cause)),
            }
        }
        Ok(())
    }

    /// Every put was durable when it was acknowledged.
    async fn publish(&self, key: &str, draft: NamedTempFile) -> Result<()> {
        let bytes = Bytes::from(tokio::fs::read(draft.path()).await?);
        // A put whose answer was lost is refused when it is sent again.
        if !self.create(key, bytes.clone()).await? && self.get(key).await? != bytes {
            bail!(
                "another run has added a backup to {} meanwhile, so this one is void",
                self.name("")
            );
        }
        Ok(())
    }

    async fn retire(&self, keys: Vec<String>) -> Result<()> {
        for key in keys {
            self.put(&key, Bytes::from_static(TOMBSTONE)).await?;
        }
        Ok(())
    }

    async fn unlock(&self) {
        let lock = self.lock.lock().await.take();
        if let Some(lock) = lock {
            lock.release().await;
        }
    }
}

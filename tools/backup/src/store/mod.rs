//! Where a repository is kept: in a local directory, or in an object store.

mod directory;
mod locks;
mod objects;
mod remote;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use basalt_client::Client;
use bytes::Bytes;
use futures::stream::BoxStream;
use tempfile::NamedTempFile;

use self::directory::Directory;
use self::objects::Objects;
use self::remote::Remote;

pub const MANIFESTS: &str = "manifests";
pub const CHUNKS: &str = "chunks";
/// What takes the place of a deleted manifest in an object store, so that its number stays taken.
pub const TOMBSTONE: &[u8] = b"BSLTGONE";

pub enum Address {
    Directory(PathBuf),
    /// A directory in another cluster. `name` is what messages call it.
    Basalt {
        client: Box<Client>,
        path: String,
        name: String,
    },
    /// `BUCKET` or `BUCKET/PREFIX`. The environment gives the endpoint and the credentials.
    S3(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Shares the repository with other readers.
    Read,
    /// Has the repository alone, and makes it if there is none.
    Add,
}

impl Address {
    pub(crate) async fn open(&self, access: Access) -> Result<Arc<dyn Store>> {
        let remote = match self {
            Self::Directory(dir) => return Ok(Arc::new(Directory::open(dir, access)?)),
            Self::Basalt { client, path, name } => Remote::in_basalt(client, path, name),
            Self::S3(place) => Remote::in_s3(place)?,
        };
        Ok(Arc::new(Objects::open(remote, access).await?))
    }
}

/// A locked repository's files, by keys such as `manifests/000001`. Errors name the file.
#[async_trait]
pub trait Store: Send + Sync {
    /// What messages call a key, or the repository if the key is empty.
    fn name(&self, key: &str) -> String;
    /// Tells this repository from any other, on any machine. Only a run that adds can rely on it.
    fn id(&self) -> u64;
    /// Whether it is an object store, whose lock may lapse while its holder lives.
    fn is_remote(&self) -> bool;
    /// A temporary file on this machine.
    fn draft(&self) -> Result<NamedTempFile>;
    /// The keys at any depth in a directory, with their lengths.
    fn list(&self, directory: &str) -> BoxStream<'_, Result<(String, u64)>>;
    async fn get(&self, key: &str) -> Result<Bytes>;
    async fn length(&self, key: &str) -> Result<u64>;
    async fn fetch(&self, key: &str) -> Result<LocalFile>;
    /// Stores or replaces a file in one step.
    async fn put(&self, key: &str, bytes: Bytes) -> Result<()>;
    async fn delete(&self, keys: Vec<String>) -> Result<()>;
    /// Makes all that has been put durable, and then gives a draft a key that must be free.
    async fn publish(&self, key: &str, draft: NamedTempFile) -> Result<()>;
    /// Takes back, durably, what was published.
    async fn retire(&self, keys: Vec<String>) -> Result<()>;
    async fn unlock(&self);
}

/// A repository's file on this machine.
pub enum LocalFile {
    Original(PathBuf),
    Copy(NamedTempFile),
}

impl LocalFile {
    pub fn path(&self) -> &Path {
        match self {
            Self::Original(path) => path,
            Self::Copy(file) => file.path(),
        }
    }
}

//! Keeping the kernel's copies of files in step with the cluster's.

use std::sync::OnceLock;

use basalt_client::FileStatus;
use fuser::{INodeNo, Notifier};
use quick_cache::sync::Cache;
use tokio::task::{JoinHandle, spawn_blocking};

const REMEMBERED_FILES: usize = 100_000;

/// One state of a file's bytes. A later one is greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edition {
    version: u64,
    pub length: u64,
}

impl Edition {
    pub fn of(status: &FileStatus) -> Self {
        Self { version: status.version(), length: status.len() }
    }
}

pub struct KernelCache {
    notifier: OnceLock<Notifier>,
    /// What the kernel's pages of each file hold.
    editions: Cache<u64, Edition>,
}

impl KernelCache {
    pub fn new() -> Self {
        Self { notifier: OnceLock::new(), editions: Cache::new(REMEMBERED_FILES) }
    }

    pub fn connect(&self, notifier: Notifier) {
        self.notifier.get_or_init(|| notifier);
    }

    pub fn edition(&self, file: u64) -> Option<Edition> {
        self.editions.get(&file)
    }

    /// For a change that went through the kernel, which so has the right pages.
    pub fn note(&self, status: &FileStatus) {
        self.editions.insert(status.id(), Edition::of(status));
    }

    /// Returns once the kernel has no pages but those of `status`.
    pub async fn catch_up(&self, status: &FileStatus) {
        if self.edition(status.id()) != Some(Edition::of(status)) {
            let _ = self.discard(status.id()).await;
            self.note(status);
        }
    }

    /// This waits for nothing.
    pub fn discard_attributes(&self, file: u64) {
        // It fails if the kernel has none.
        let _ = self.notifier.get().map(|it| it.inval_inode(INodeNo(file), -1, 0));
    }

    /// The kernel waits for a file's reads and writes first, so none of those may wait for this.
    pub fn discard(&self, file: u64) -> JoinHandle<()> {
        self.editions.remove(&file);
        let notifier = self.notifier.get().cloned();
        spawn_blocking(move || {
            if let Some(Err(cause)) = notifier.map(|it| it.inval_inode(INodeNo(file), 0, 0)) {
                tracing::debug!("the kernel did not discard its copy of file {file}: {cause}");
            }
        })
    }
}

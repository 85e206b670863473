//! Keeping the kernel's copies of files in step with the cluster's.

use std::collections::HashMap;
use std::sync::OnceLock;

use basalt_client::FileStatus;
use fuser::{INodeNo, Notifier};
use quick_cache::sync::Cache;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};

pub const REMEMBERED_FILES: usize = 100_000;

/// Identifies one state of a file's contents. A later state compares greater.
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
    /// How many discards of each file are under way.
    discarding: watch::Sender<HashMap<u64, usize>>,
}

impl KernelCache {
    pub fn new() -> Self {
        let editions = Cache::new(REMEMBERED_FILES);
        Self { notifier: OnceLock::new(), editions, discarding: <_>::default() }
    }

    pub fn connect(&self, notifier: Notifier) {
        self.notifier.get_or_init(|| notifier);
    }

    pub fn edition(&self, file: u64) -> Option<Edition> {
        self.editions.get(&file)
    }

    /// Records a change that went through the kernel, whose pages are therefore current.
    pub fn note(&self, file: u64, status: &FileStatus) {
        self.editions.insert(file, Edition::of(status));
    }

    /// Returns once the kernel has no pages but those of `status`.
    pub async fn catch_up(&self, file: u64, status: &FileStatus) {
        if self.edition(file) != Some(Edition::of(status)) {
            self.discard(file);
            self.note(file, status);
        }
        // A late discard would make the kernel ignore the next attributes, and keep an old size.
        let mut discarding = self.discarding.subscribe();
        let _ = discarding.wait_for(|files| !files.contains_key(&file)).await;
    }

    /// Invalidates the kernel's cached attributes. Unlike `discard`, this never waits.
    pub fn discard_attributes(&self, file: u64) {
        // The call fails if the kernel has not cached the inode.
        let _ = self.notifier.get().map(|it| it.inval_inode(INodeNo(file), -1, 0));
    }

    /// Invalidates a file's pages. The kernel first waits for the file's reads and writes, so none
    /// of those may wait for this.
    pub fn discard(&self, file: u64) -> JoinHandle<()> {
        self.editions.remove(&file);
        self.discarding.send_modify(|files| *files.entry(file).or_default() += 1);
        let (notifier, discarding) = (self.notifier.get().cloned(), self.discarding.clone());
        spawn_blocking(move || {
            if let Some(Err(cause)) = notifier.map(|it| it.inval_inode(INodeNo(file), 0, 0)) {
                tracing::debug!("the kernel did not discard its copy of file {file}: {cause}");
            }
            discarding.send_modify(|files| {
                if let Some(count @ 2..) = files.remove(&file) {
                    files.insert(file, count - 1);
                }
            });
        })
    }
}

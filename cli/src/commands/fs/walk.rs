//! Walking trees.

use anyhow::Result;
use basalt_client::{ErrorKind, FileStatus, FileSystem};
use futures::stream::{BoxStream, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};

/// Changes that are under way together share the name nodes' syncs.
const CHANGES_AT_ONCE: usize = 64;

/// The entries of a directory, each followed by its own if the walk is recursive. A directory is
/// not listed until the entry after it is asked for.
pub struct Walk {
    fs: FileSystem,
    recursive: bool,
    listings: Vec<BoxStream<'static, basalt_client::Result<FileStatus>>>,
}

impl Walk {
    pub fn inside(fs: &FileSystem, path: &str, recursive: bool) -> Self {
        Self { fs: fs.clone(), recursive, listings: vec![fs.list(path).boxed()] }
    }

    /// `path` itself and, if recursive, everything below it.
    pub async fn starting_with(fs: &FileSystem, path: &str, recursive: bool) -> Result<Self> {
        let top = futures::stream::iter([Ok(fs.stat(path).await?)]);
        Ok(Self { fs: fs.clone(), recursive, listings: vec![top.boxed()] })
    }

    pub async fn next(&mut self) -> Result<Option<FileStatus>> {
        while let Some(listing) = self.listings.last_mut() {
            match listing.try_next().await {
                Ok(Some(entry)) => {
                    if self.recursive && entry.is_dir() {
                        self.listings.push(self.fs.list(entry.path()).boxed());
                    }
                    return Ok(Some(entry));
                }
                Ok(None) => {}
                // A directory may be deleted between its own entry and its listing.
                Err(error) if error.kind() == ErrorKind::NotFound && self.listings.len() > 1 => {}
                Err(error) => return Err(error.into()),
            }
            self.listings.pop();
        }
        Ok(None)
    }

    /// Changes a directory before listing it, since the change may be what allows that.
    pub async fn change(
        mut self,
        change: impl AsyncFn(FileStatus) -> basalt_client::Result<()>,
    ) -> Result<()> {
        let mut running = FuturesUnordered::new();
        while let Some(entry) = self.next().await? {
            if entry.is_dir() {
                change(entry).await?;
            } else {
                running.push(change(entry));
            }
            if running.len() == CHANGES_AT_ONCE {
                while running.try_next().await?.is_some() {}
            }
        }
        Ok(running.try_collect().await?)
    }
}

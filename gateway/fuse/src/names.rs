//! Deleting and renaming, which must leave an open file readable.

use std::sync::Arc;

use basalt_client::FileSystem;
use fuser::asynchronous::Result;
use fuser::{Errno, RenameFlags};

use crate::errno::OrErrno;
use crate::file::OpenFile;
use crate::volume::Volume;

impl Volume {
    pub async fn unlink(&self, files: &FileSystem, path: &str) -> Result<()> {
        match self.open_at(files, path).await? {
            Some(file) => file.unlink(files, path, None).await,
            None => files.remove(path).await.or_errno(),
        }
    }

    pub async fn rename(
        &self,
        files: &FileSystem,
        from: &str,
        to: &str,
        flags: RenameFlags,
    ) -> Result<()> {
        if flags == RenameFlags::RENAME_NOREPLACE {
            return files.rename(from, to).await.or_errno();
        }
        if !flags.is_empty() {
            return Err(Errno::EINVAL);
        }
        match self.open_at(files, to).await? {
            Some(file) => file.unlink(files, to, Some(from)).await,
            None => files.rename_over(from, to).await.or_errno(),
        }
    }

    async fn open_at(&self, files: &FileSystem, path: &str) -> Result<Option<Arc<OpenFile>>> {
        if self.open_files.lock().is_empty() {
            return Ok(None);
        }
        let status = match files.stat(path).await.or_errno() {
            Err(Errno::ENOENT) => return Ok(None),
            status => status?,
        };
        Ok(self.open_file(status.id()).inspect(|file| drop(file.learn(&status))))
    }
}

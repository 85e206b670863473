//! Reserves a file for the mount while it changes a local copy. None of this is in the SDK.

use basalt_proto::layout::path_by_id;
use basalt_proto::namenode::{Abandon, Append, Appending, Create, Reserve};
use basalt_proto::{ErrorKind, Result};

use super::lease::{Lease, Renewal};
use super::{CreateOptions, FileStatus, FileSystem, FileWriter};

/// A reservation of a file. Once [taken](Self::take), it keeps other writers out, and holds space
/// in the file's quotas. Dropping it releases the file.
pub struct Reservation {
    files: FileSystem,
    file: u64,
    holder: String,
    is_held: bool,
    _renewal: Renewal,
}

impl Reservation {
    /// Prepares a reservation of `file`, without making a call.
    pub fn new(files: &FileSystem, file: u64) -> Self {
        let (holder, _renewal) =
            (Lease::new_holder(&files.client), Lease::hold(&files.client, file));
        Self { files: files.clone(), file, holder, is_held: true, _renewal }
    }

    /// The file system, with the permissions of whoever made the reservation.
    pub fn files(&self) -> &FileSystem {
        &self.files
    }

    /// Takes or extends the reservation, with space for `length` bytes or for those that the file
    /// has.
    ///
    /// Until an upgrade is finished nothing can be reserved, and this only ensures that the file is
    /// closed.
    pub async fn take(&self, length: u64) -> Result<FileStatus> {
        let (file, path) = (self.file, &path_by_id(self.file));
        match self.files.client.change(Reserve { file, holder: self.holder.clone(), length }).await
        {
            Err(refusal) if refusal.kind() == ErrorKind::Unsupported => {}
            reserved => return Ok(FileStatus::of(path, reserved?)),
        }
        match self.files.stat(path).await? {
            // This takes the file from a writer that has died, and is refused while one lives.
            status if status.is_open() => self.files.append(path).await?.finish().await,
            status => Ok(status),
        }
    }

    /// A writer whose bytes replace the file's when it is closed. The file keeps its id and
    /// attributes. It fails with `Fenced` if the file's bytes are no longer those of `status`.
    pub async fn rewrite(&self, status: &FileStatus) -> Result<FileWriter> {
        let (client, path) = (&self.files.client, &path_by_id(self.file));
        let layout =
            CreateOptions::new().replication(status.replication()).block_size(status.block_size());
        let create = layout.atomic(true).request(path, &self.holder)?;
        let create = Create { rewrites: Some(status.version()), ..create };
        let draft = Appending { status: Some(client.change(create).await?), ..<_>::default() };
        Ok(FileWriter::new(client, path, self.holder.clone(), draft, true))
    }

    /// A writer at the end of the file.
    pub async fn append(&self) -> Result<FileWriter> {
        let (client, path) = (&self.files.client, &path_by_id(self.file));
        let append = Append { path: path.clone(), holder: self.holder.clone(), ..<_>::default() };
        Ok(FileWriter::new(client, path, self.holder.clone(), client.change(append).await?, true))
    }

    /// Drops the reservation without a call, for use after one of its writers has closed the file.
    pub fn forget(mut self) {
        self.is_held = false;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.is_held {
            let (client, file) = (self.files.client.clone(), self.file);
            let abandon = Abandon { file, holder: std::mem::take(&mut self.holder) };
            tokio::spawn(async move {
                if let Err(failure) = client.change(abandon).await {
                    tracing::debug!("file {file} is left to its lease: {failure}");
                }
            });
        }
    }
}

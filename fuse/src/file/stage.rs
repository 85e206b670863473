//! A local copy of a file, which can be changed anywhere.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use basalt_client::{Error, ErrorKind, FileReader, FileStatus, FileSystem, FileWriter, Result};
use basalt_proto::layout::path_by_id;
use bytes::Bytes;
use futures::TryStreamExt;

use crate::cache::Edition;

const UPLOAD_PIECE_BYTES: u32 = 1 << 20;

pub struct Stage {
    /// It has no name, so nothing is left if the mount dies.
    pub copy: LocalFile,
    pub length: u64,
    /// What the cluster had when the two were last alike.
    pub base: FileStatus,
    /// The lowest offset that has changed since, and who changed the file last.
    changed: Option<(u64, FileSystem)>,
}

pub struct LocalFile(Arc<File>);

impl Stage {
    pub async fn copy(reader: &FileReader, directory: PathBuf) -> Result<Self> {
        let copy = LocalFile(Arc::new(blocking(|| tempfile::tempfile_in(directory)).await?));
        let (mut pieces, mut length) = (reader.stream(0..u64::MAX), 0);
        while let Some(piece) = pieces.try_next().await? {
            let offset = length;
            length += piece.len() as u64;
            copy.write(offset, piece).await?;
        }
        Ok(Self { copy, length, base: reader.status(), changed: None })
    }

    pub fn is_changed(&self) -> bool {
        self.changed.is_some()
    }

    pub async fn write(&mut self, files: &FileSystem, offset: u64, bytes: Bytes) -> Result<()> {
        let end = offset + bytes.len() as u64;
        self.copy.write(offset, bytes).await?;
        self.change(files, offset, self.length.max(end));
        Ok(())
    }

    pub async fn resize(&mut self, files: &FileSystem, length: u64) -> Result<()> {
        let file = self.copy.0.clone();
        blocking(move || file.set_len(length)).await?;
        self.change(files, length, length);
        Ok(())
    }

    fn change(&mut self, files: &FileSystem, offset: u64, length: u64) {
        let earlier = self.changed.take().map_or(self.length, |(offset, _)| offset);
        (self.changed, self.length) = (Some((offset.min(earlier), files.clone())), length);
    }

    /// Makes the cluster's file like the copy, unless another writer has changed it.
    pub async fn publish(&mut self) -> Result<()> {
        let Some((changed_from, files)) = &self.changed else { return Ok(()) };
        let path = &path_by_id(self.base.id());
        let has_only_grown = (1..=*changed_from).contains(&self.base.len());
        let mut writer = match has_only_grown {
            true => self.append(files, path).await?,
            false => files.rewrite(path, &self.base).await?,
        };
        while writer.position() < self.length {
            let piece = self.copy.read(writer.position(), UPLOAD_PIECE_BYTES).await?;
            if piece.is_empty() {
                return Err(Error::new(
                    ErrorKind::Io,
                    format!("the local copy of {path} is short"),
                ));
            }
            writer.write_bytes(piece).await?;
        }
        (self.base, self.changed) = (writer.finish().await?, None);
        Ok(())
    }

    async fn append(&self, files: &FileSystem, path: &str) -> Result<FileWriter> {
        let is_base = |status: FileStatus| Edition::of(&status) == Edition::of(&self.base);
        // Closing a writer raises the version, which would outdate the other writer's copy too.
        if is_base(files.stat(path).await?) {
            let writer = files.append(path).await?;
            if is_base(writer.status()) {
                return Ok(writer);
            }
            writer.close().await?;
        }
        Err(Error::new(ErrorKind::Fenced, format!("{path} has been changed by another writer")))
    }
}

impl LocalFile {
    /// Fewer bytes than asked for mean that the file has ended.
    pub async fn read(&self, offset: u64, size: u32) -> Result<Bytes> {
        let file = self.0.clone();
        let read = move || {
            let left = file.metadata()?.len().saturating_sub(offset);
            let mut bytes = vec![0; left.min(size.into()) as usize];
            file.read_exact_at(&mut bytes, offset).map(|()| bytes.into())
        };
        blocking(read).await
    }

    async fn write(&self, offset: u64, bytes: Bytes) -> Result<()> {
        let file = self.0.clone();
        blocking(move || file.write_all_at(&bytes, offset)).await
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await.map_err(io::Error::from).flatten();
    outcome.map_err(|cause| Error::from(cause).context("cannot use the staging directory"))
}

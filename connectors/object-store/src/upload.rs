//! An upload in parts, as one atomic file.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use basalt_client::{FileStatus, FileWriter};
use bytes::Bytes;
use object_store::path::Path;
use object_store::{MultipartUpload, PutPayload, PutResult, Result, UploadPart};

use crate::e_tag;
use crate::errors::{AtPath, generic};

/// A file is written in order, but parts may be awaited in any. So each writes all that is queued.
#[derive(Debug)]
pub struct Upload(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    location: Path,
    /// No more than the parts that the caller has yet to await.
    queued: parking_lot::Mutex<VecDeque<Bytes>>,
    writer: tokio::sync::Mutex<Option<FileWriter>>,
}

impl Upload {
    pub fn new(writer: FileWriter, location: Path) -> Self {
        Self(Arc::new(Shared { location, queued: Default::default(), writer: Some(writer).into() }))
    }
}

impl Shared {
    async fn write_queued(&self) -> Result<()> {
        let mut writer = self.writer.lock().await;
        let next = || self.queued.lock().front().cloned();
        // A piece leaves the queue only once it is written, in case this is cancelled.
        while let Some(piece) = next() {
            let writer = writer.as_mut().ok_or_else(ended)?;
            writer.write_bytes(piece).await.making(&self.location)?;
            self.queued.lock().pop_front();
        }
        Ok(())
    }
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let shared = self.0.clone();
        shared.queued.lock().extend(data);
        Box::pin(async move { shared.write_queued().await })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.0.write_queued().await?;
        let writer = self.0.writer.lock().await.take().ok_or_else(ended)?;
        let status = writer.finish().await.making(&self.0.location)?;
        Ok(result_of(&status))
    }

    async fn abort(&mut self) -> Result<()> {
        if let Some(writer) = self.0.writer.lock().await.take() {
            writer.abandon().await;
        }
        Ok(())
    }
}

pub fn result_of(status: &FileStatus) -> PutResult {
    PutResult { e_tag: Some(e_tag(status)), version: None, extensions: Default::default() }
}

fn ended() -> object_store::Error {
    generic("the upload has been completed or aborted")
}

//! Walks a range of a file, from block to block and past replicas that fail.

use std::ops::Range;
use std::sync::Arc;

use basalt_proto::block::{DataNodeInfo, LocatedBlock};
use basalt_proto::{Error, ErrorKind, Result, error};
use bytes::Bytes;

use super::source::{Source, end_of};
use crate::block::BlockReader;
use crate::calls::Retry;

pub(super) struct Cursor {
    source: Arc<Source>,
    /// What has yet to be returned.
    range: Range<u64>,
    current: Option<Reading>,
}

struct Reading {
    reader: BlockReader,
    node: u64,
}

impl Cursor {
    pub fn new(source: Arc<Source>, range: Range<u64>) -> Self {
        Self { source, range, current: None }
    }

    /// The next bytes, which are none only at the end of the range.
    pub async fn next(&mut self) -> Result<Bytes> {
        if self.range.is_empty() {
            return Ok(Bytes::new());
        }
        // A stream that breaks is opened again, at the same node if there is no better.
        if let Some(reading) = self.current.take()
            && let Ok(bytes) = self.take_from(reading).await
        {
            return Ok(bytes);
        }
        let opened = self.open().await;
        opened.map_err(|cause| cause.context(format_args!("cannot read {}", self.source.path)))
    }

    /// Finds a replica that serves the next bytes, and returns them.
    async fn open(&mut self) -> Result<Bytes> {
        let source = self.source.clone();
        let mut retry = Retry::new(&source.client);
        let mut located = source.block_at(self.range.start).await?;
        let mut fresh = false;
        let mut failed: Vec<(u64, Error)> = Vec::new();
        loop {
            let untried =
                located.nodes.iter().filter(|node| failed.iter().all(|(id, _)| *id != node.id));
            if let Some(node) = source.choose(untried) {
                match self.start(&located, node).await {
                    Ok(bytes) => return Ok(bytes),
                    Err(cause) => {
                        let at = format_args!("data node {}", node.transfer_address);
                        failed.push((node.id, cause.context(at)));
                    }
                }
                continue;
            }
            if fresh {
                retry.after(verdict(&located, &failed)).await?;
                failed.clear();
            }
            (located, fresh) = (source.locate(self.range.start).await?, true);
        }
    }

    async fn start(&mut self, located: &LocatedBlock, node: &DataNodeInfo) -> Result<Bytes> {
        let end = self.range.end.min(end_of(located));
        let wanted = self.range.start - located.offset..end - located.offset;
        let opened = BlockReader::open(&self.source.client, located, node, wanted).await;
        let reader = opened.inspect_err(|_| self.source.distrust(node.id))?;
        self.take_from(Reading { reader, node: node.id }).await
    }

    async fn take_from(&mut self, mut reading: Reading) -> Result<Bytes> {
        let bytes =
            reading.reader.next().await.inspect_err(|_| self.source.distrust(reading.node))?;
        if reading.reader.is_done() {
            reading.reader.release(&self.source.client).await;
        } else {
            self.current = Some(reading);
        }
        self.range.start += bytes.len() as u64;
        Ok(bytes)
    }
}

/// Why no replica served. The error is transient unless waiting can help none of them.
fn verdict(located: &LocatedBlock, failed: &[(u64, Error)]) -> Error {
    let block = located.block.unwrap_or_default().id;
    let is_final =
        |cause: &Error| matches!(cause.kind(), ErrorKind::Corrupt | ErrorKind::NewerFormat);
    let mut causes = failed.iter().map(|(_, cause)| cause);
    match (causes.clone().find(|cause| !is_final(cause)), causes.next()) {
        (Some(cause), _) => error!(Unavailable, "no replica of block {block} serves: {cause}"),
        (None, Some(cause)) => {
            cause.clone().context(format_args!("no replica of block {block} is sound"))
        }
        (None, None) => error!(Unavailable, "no data node has reported block {block}"),
    }
}

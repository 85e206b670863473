//! Walks a range of a file, from block to block and past replicas that fail or stall.

use std::ops::Range;
use std::sync::Arc;

use basalt_proto::block::LocatedBlock;
use basalt_proto::{Error, ErrorKind, Result, error};
use bytes::Bytes;

use super::source::{Source, end_of};
use crate::block::{BlockReader, race};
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
    located: Arc<LocatedBlock>,
}

impl Cursor {
    pub fn new(source: Arc<Source>, range: Range<u64>) -> Self {
        Self { source, range, current: None }
    }

    /// The next bytes. The result is empty only at the end of the range.
    pub async fn next(&mut self) -> Result<Bytes> {
        if self.range.is_empty() {
            return Ok(Bytes::new());
        }
        let fetched = self.fetch().await;
        fetched.map_err(|cause| cause.context(format_args!("cannot read {}", self.source.path)))
    }

    async fn fetch(&mut self) -> Result<Bytes> {
        let source = self.source.clone();
        let mut retry = Retry::new(&source.client);
        let mut located = match &self.current {
            Some(reading) => reading.located.clone(),
            None => source.block_at(self.range.start).await?,
        };
        let (mut fresh, mut failed) = (false, Vec::new());
        loop {
            if let Some(bytes) = self.take_from_any(&located, &mut failed).await {
                return Ok(bytes);
            }
            if fresh {
                retry.after(verdict(&located, &failed)).await?;
                failed.clear();
            }
            (located, fresh) = (source.locate(self.range.start).await?, true);
        }
    }

    /// The next bytes from the stream that is open, or from any replica that has not `failed`.
    async fn take_from_any(
        &mut self,
        located: &Arc<LocatedBlock>,
        failed: &mut Vec<(u64, Error)>,
    ) -> Option<Bytes> {
        let (source, client) = (&self.source, &self.source.client);
        let end = self.range.end.min(end_of(located));
        let wanted = self.range.start - located.offset..end - located.offset;
        let mut current = self.current.take();
        let mut nodes = source.rank(located);
        nodes.retain(|node| failed.iter().all(|(id, _)| *id != node.id));
        nodes.sort_by_key(|node| current.as_ref().is_none_or(|reading| reading.node != node.id));

        let known_failures = failed.len();
        let won = race(client, &nodes, failed, |node| {
            let (open, wanted) = (current.take_if(|open| open.node == node.id), wanted.clone());
            async move {
                let mut reader = match open {
                    Some(reading) => reading.reader,
                    None => {
                        let offset = located.offset + wanted.start;
                        let reader = BlockReader::open(client, located, node, wanted).await?;
                        // A later generation stamp may mean an append, or other bytes altogether,
                        // so check with the name node.
                        if reader.gen_stamp > located.block.map(|block| block.gen_stamp) {
                            source.locate(offset).await?;
                        }
                        reader
                    }
                };
                Ok((reader.next().await?, reader))
            }
        });
        let won = won.await;
        for (node, cause) in &failed[known_failures..] {
            source.distrust(located, *node, cause);
        }
        let (node, (bytes, reader)) = won?;
        if reader.is_done() {
            reader.release(client).await;
        } else {
            self.current = Some(Reading { reader, node, located: located.clone() });
        }
        self.range.start += bytes.len() as u64;
        Some(bytes)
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

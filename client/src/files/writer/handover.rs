//! Lets a stream go on in its next block while the last one is still being synced.
//!
//! The next block is preallocated, and the file adopts it only once the last is durable. So a file
//! still has one open block, and recovery finds nothing new. Until then the next block's packets
//! are sent but kept, and nothing is promised of them.

use std::sync::Arc;

use basalt_proto::block::{Block, LocatedBlock};
use basalt_proto::namenode::AdoptBlock;
use basalt_proto::namenode::preallocate::Like;
use basalt_proto::{ErrorKind, Result, error};
use tokio_util::task::AbortOnDropHandle;

use super::{OpenFile, recovery};
use crate::block::{Chain, ExcludedNodes, Pipeline, Until};
use crate::files::whole::{is_promising, may_preallocate, preallocate};

/// A smaller block is synced in about the time that it takes to preallocate the next.
const LEAST_BLOCK_BYTES: u64 = 1 << 20;

/// The work that is left on a full block, which runs beside the streamer.
pub(super) struct Handover(AbortOnDropHandle<Result<Finished>>);

pub(super) struct Finished {
    /// The full block, which is durable.
    pub block: Block,
    /// The file has not adopted the next block, so its packets must go to another.
    pub is_next_refused: bool,
}

impl Handover {
    pub fn suits(file: &OpenFile) -> bool {
        file.recovers && file.block_size >= LEAST_BLOCK_BYTES && may_preallocate(&file.client)
    }

    /// Starts to finish a full block.
    pub fn begin(file: Arc<OpenFile>, pipeline: Pipeline) -> Self {
        Self::spawn(async move {
            Ok(Finished { block: finish(&file, pipeline).await?, is_next_refused: false })
        })
    }

    /// Sets up a pipeline for the next block, unless that has to wait its turn after all.
    pub async fn open_next(&self, file: &OpenFile) -> Result<Option<Chain>> {
        let client = &file.client;
        if self.is_done() {
            return Ok(None);
        }
        let issued = preallocate(client, &file.holder, Like::OpenFile(file.id), 1).await?;
        let Some(mut issued) = issued.filter(|it| is_promising(client, it)) else {
            return Ok(None);
        };
        let Some(located) = issued.blocks.pop() else { return Ok(None) };
        let chain = Chain::create(client, LocatedBlock { nodes: issued.pipeline, ..located }).await;
        Ok(chain.inspect_err(|fault| ExcludedNodes::exclude(client, fault)).ok())
    }

    /// Has the file adopt `next` once the full block is durable.
    pub fn then_adopt(mut self, file: Arc<OpenFile>, next: Block) -> Self {
        Self::spawn(async move {
            let (block, holder) = (self.finished().await?.block, file.holder.clone());
            let adopt =
                AdoptBlock { file: file.id, holder, previous: Some(block), block: Some(next) };
            let is_next_refused = match file.client.change(adopt).await {
                // If the lease is what has been lost, adding another block fails too.
                Err(refusal) if refusal.kind() == ErrorKind::Fenced => true,
                adopted => adopted.map(|_| false)?,
            };
            Ok(Finished { block, is_next_refused })
        })
    }

    pub fn is_done(&self) -> bool {
        self.0.is_finished()
    }

    /// It is cancel-safe.
    pub async fn finished(&mut self) -> Result<Finished> {
        (&mut self.0).await.map_err(|_| error!(Unavailable, "the runtime has shut down"))?
    }

    fn spawn(work: impl Future<Output = Result<Finished>> + Send + 'static) -> Self {
        Self(AbortOnDropHandle::new(tokio::spawn(work)))
    }
}

/// Ends a block, and returns it once it is durable. The name node trusts a block's reported length,
/// so it must not be told before.
pub(super) async fn finish(file: &OpenFile, mut pipeline: Pipeline) -> Result<Block> {
    pipeline.queue_end();
    while let Err(fault) = pipeline.wait(Until::Acknowledged).await {
        Box::pin(recovery::recover(file, &mut pipeline, fault)).await?;
    }
    Ok(pipeline.release())
}

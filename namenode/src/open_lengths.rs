//! Logs how far files that are being written have been flushed, so that a snapshot has those bytes.
//! Writers tell only their data nodes of a flush.

use std::sync::Arc;
use std::time::Duration;

use basalt_proto::Result;
use basalt_proto::datanode::GetVisibleLength;
use basalt_rpc::security::{Authenticator, BlockRight};
use futures::future::select_ok;
use futures::{FutureExt, StreamExt, stream};
use tokio::time::timeout;

use crate::commands::SetOpenLength;
use crate::data_nodes::DataNodes;
use crate::journal::Journal;
use crate::records::{OpenBlock, OpenFile};
use crate::state::{Namespace, keys};

const FILES_PER_READ: usize = 1000;
const FILES_AT_ONCE: usize = 128;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// After this, the snapshot is taken with the lengths that are known.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct OpenLengths {
    pub journal: Journal,
    pub data_nodes: Arc<DataNodes>,
    pub authenticator: Authenticator,
}

struct Flushing {
    file: u64,
    holder: String,
    block: OpenBlock,
    logged: u64,
}

impl OpenLengths {
    /// Covers the open files under any of `directories` of which some data node answers.
    pub async fn record(&self, directories: Vec<u64>) {
        let all = async {
            let mut next = Some(0).filter(|_| !directories.is_empty());
            while let Some(first) = next {
                let directories = directories.clone();
                let files;
                (files, next) = self.journal.read(move |at| page(at, &directories, first)).await?;
                let record = |file| self.record_one(file);
                stream::iter(files).for_each_concurrent(FILES_AT_ONCE, record).await;
            }
            Result::<()>::Ok(())
        };
        if !matches!(timeout(TIMEOUT, all).await, Ok(Ok(()))) {
            tracing::warn!(
                "a snapshot may lack the latest flushes of files that are being written"
            );
        }
    }

    async fn record_one(&self, Flushing { file, holder, mut block, logged }: Flushing) {
        let token = self.authenticator.grant_block(BlockRight::Read, block.id);
        let ask = GetVisibleLength { block: Some(block.with_length(0)), token };
        self.data_nodes.lock().refresh(&mut block.pipeline);
        // Any node that has a replica knows of every byte that the writer saw flushed.
        let answers = (block.pipeline.iter())
            .map(|node| self.data_nodes.call(node, ANSWER_TIMEOUT, ask.clone()).boxed());
        let outcome = match select_ok(answers).await.map(|(visible, _)| visible.length) {
            Ok(length) if length > logged => {
                let op = SetOpenLength { file, holder, length, block: block.id };
                self.journal.edit_as_leader(op).await
            }
            answer => answer.map(drop),
        };
        if let Err(cause) = outcome {
            tracing::debug!("cannot log how far file {file} has been flushed: {cause}");
        }
    }
}

/// The files among the next few open ones whose flushes show, and the id to go on from.
fn page(
    namespace: Namespace,
    directories: &[u64],
    first: u64,
) -> Result<(Vec<Flushing>, Option<u64>)> {
    let open_files =
        namespace.page(keys::open_file(first)..keys::open_files().end, FILES_PER_READ)?;
    let (is_last, mut found, mut next) = (open_files.len() < FILES_PER_READ, Vec::new(), first);
    for (key, OpenFile { holder, block, recovery_stamp, .. }) in open_files {
        let file = keys::number(&key)?;
        next = file + 1;
        if let Some(block) = block.filter(|block| recovery_stamp == 0 && !block.pipeline.is_empty())
            && let Some(walk) = namespace.walk_to(file)?
            && walk.ancestors.iter().any(|above| directories.contains(&above.id))
            && walk.file()?.committed_length.is_none()
        {
            found.push(Flushing { file, holder, block, logged: walk.file()?.open_length() });
        }
    }
    Ok((found, (!is_last).then_some(next)))
}

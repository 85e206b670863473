//! Writes a file whose contents are all at hand. A small one goes to a preallocated block first, and
//! is then made with one edit.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use basalt_proto::block::{Block, LocatedBlock};
use basalt_proto::layout::{MAX_PREALLOCATED_BLOCKS, SMALL_BLOCK_BYTES, SYSTEM_PRINCIPAL};
use basalt_proto::namenode::preallocate::Like;
use basalt_proto::namenode::{Create, Preallocate, Preallocated, WriteFile};
use basalt_proto::{Error, ErrorKind, Result, error, version};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{CreateOptions, FileStatus, FileSystem};
use crate::Client;
use crate::block::{Chain, ExcludedNodes};

/// How long a batch is used. The name node's choice of data nodes is then never much out of date.
const FRESH_FOR: Duration = Duration::from_secs(2);
/// A gateway has a batch for each of its users.
const MAX_BATCHES: usize = 1024;

/// The preallocated blocks, by user, replication and block size.
#[derive(Default)]
pub(crate) struct Batches(Mutex<HashMap<(String, u32, u64), SharedBatch>>);

/// Its lock is held while the next batch is asked for, so that all writers share that call.
type SharedBatch = Arc<tokio::sync::Mutex<Batch>>;

#[derive(Default)]
struct Batch {
    left: VecDeque<LocatedBlock>,
    /// The reply without its blocks.
    issued: Preallocated,
    taken: u32,
    fresh_until: Option<Instant>,
}

impl FileSystem {
    /// Makes `contents` the file at `path`, durably and in one step: a reader sees the former file
    /// or all of the new one, which inherits its permissions. Missing parents are made.
    pub async fn write(&self, path: &str, contents: impl Into<Bytes>) -> Result<()> {
        self.write_with(path, contents, CreateOptions::new().overwrite(true)).await.map(drop)
    }

    /// Makes a file of `contents` as `options` say, durably and in one step, and describes it. For
    /// a small file, this is several times as fast as [`create_with`](Self::create_with).
    pub async fn write_with(
        &self,
        path: &str,
        contents: impl Into<Bytes>,
        options: CreateOptions,
    ) -> Result<FileStatus> {
        let (contents, options) = (contents.into(), options.atomic(true));
        if contents.len() as u64 <= SMALL_BLOCK_BYTES && may_preallocate(&self.client) {
            let file = options.request(path, self.client.name())?;
            if let Some(written) = write_small(&self.client, file, &contents).await? {
                return Ok(written);
            }
        }
        Box::pin(async {
            let mut writer = self.create_with(path, options).await?;
            writer.write_bytes(contents).await?;
            writer.finish().await
        })
        .await
    }
}

/// Basalt's own files are placed by other rules, since they may use the space that is kept for them.
pub(super) fn may_preallocate(client: &Client) -> bool {
    client.shared.name_nodes.cluster_version() >= version::SECOND
        && client.user() != SYSTEM_PRINCIPAL
}

/// Preallocates blocks. Returns `None` if that is refused, since `AddBlock` will then say why.
pub(super) async fn preallocate(
    client: &Client,
    holder: &str,
    like: Like,
    count: u32,
) -> Result<Option<Preallocated>> {
    let request = Preallocate {
        holder: holder.to_owned(),
        count,
        like: Some(like),
        excluded: client.shared.excluded_nodes.shunned(),
        local_node: client.shared.locality.local_node(client).await?,
    };
    match client.ask(request).await {
        Err(away) if away.is_transient() => Err(away),
        issued => Ok(issued.ok().filter(|issued| !issued.pipeline.is_empty())),
    }
}

/// Whether none of the pipeline's nodes has failed this client lately.
pub(super) fn is_promising(client: &Client, issued: &Preallocated) -> bool {
    let shunned = client.shared.excluded_nodes.shunned();
    issued.pipeline.iter().all(|node| !shunned.contains(&node.id))
}

/// Returns `None` if nothing has changed and a writer must do the job, since only a writer goes on
/// when a data node fails.
async fn write_small(client: &Client, file: Create, contents: &[u8]) -> Result<Option<FileStatus>> {
    let path = file.path.clone();
    let commit =
        async |file, block| match client.change(WriteFile { file: Some(file), block }).await {
            Err(outdated) if outdated.kind() == ErrorKind::Fenced => Ok(None),
            status => Ok::<_, Error>(Some(FileStatus::of(&path, status?))),
        };
    if contents.is_empty() {
        return commit(file, None).await;
    }
    let (batch, length) = (client.shared.batches.of(client, &file), contents.len() as u64);
    let late = |_| Err(error!(TimedOut, "gave up after {:?}", client.timeout()));
    let mut locked = timeout(client.timeout(), batch.lock()).await.or_else(late)?;
    let taken = locked.take(client, &file, length).await;
    drop(locked);
    let Some(located) =
        taken.map_err(|cause| cause.context(format_args!("cannot write {path}")))?
    else {
        return Ok(None);
    };
    let block = Block { length, ..located.block.unwrap_or_default() };
    let written = match Chain::write_whole(client, located, contents).await {
        Ok(()) => commit(file, Some(block)).await?,
        Err(fault) => {
            ExcludedNodes::exclude(client, &fault);
            None
        }
    };
    // Whoever holds the lock is likely to be replacing the batch anyway.
    if written.is_none()
        && let Ok(mut batch) = batch.try_lock()
    {
        *batch = Batch::default();
    }
    Ok(written)
}

impl Batches {
    fn of(&self, client: &Client, file: &Create) -> SharedBatch {
        let mut batches = self.0.lock();
        if batches.len() >= MAX_BATCHES {
            batches.clear();
        }
        let key = (client.user().to_owned(), file.replication, file.block_size);
        batches.entry(key).or_default().clone()
    }
}

impl Batch {
    /// A block that `length` bytes fit in, with its pipeline.
    async fn take(
        &mut self,
        client: &Client,
        file: &Create,
        length: u64,
    ) -> Result<Option<LocatedBlock>> {
        let is_fresh = self.fresh_until.is_some_and(|until| Instant::now() < until);
        if !is_fresh || self.left.is_empty() {
            // Batches follow the rate of writing, so that few ids go to waste.
            let wanted = if is_fresh { 4 * self.taken } else { self.taken };
            let (like, count) =
                (Like::NewFile(file.clone()), wanted.clamp(1, MAX_PREALLOCATED_BLOCKS));
            let Some(mut issued) = preallocate(client, &file.holder, like, count).await? else {
                return Ok(None);
            };
            let left = std::mem::take(&mut issued.blocks).into();
            *self = Self { left, issued, taken: 0, fresh_until: Some(Instant::now() + FRESH_FOR) };
        }
        if length > self.issued.block_size || !is_promising(client, &self.issued) {
            return Ok(None);
        }
        self.taken += 1;
        let nodes = self.issued.pipeline.clone();
        Ok(self.left.pop_front().map(|located| LocatedBlock { nodes, ..located }))
    }
}

//! What all reads of one open file share: its length, and where its blocks are.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use basalt_proto::block::{Block, DataNodeInfo, LocatedBlock};
use basalt_proto::datanode::GetVisibleLength;
use basalt_proto::layout::path_by_ids;
use basalt_proto::namenode::{FileBlocks, FileStatus, LocateBlocks};
use basalt_proto::{Error, ErrorKind, Result, bail, error};
use parking_lot::Mutex;

use crate::Client;
use crate::block::race;
use crate::calls::Retry;

const KEPT_BLOCKS: usize = 4096;

pub(super) struct Source {
    pub client: Client,
    pub path: String,
    /// The file's status, with the length that may be read.
    pub status: FileStatus,
    /// The known block locations, by offset.
    blocks: Mutex<BTreeMap<u64, Arc<LocatedBlock>>>,
    /// When each node that has failed a read last did so.
    failures: Mutex<HashMap<u64, Instant>>,
}

impl Source {
    pub async fn open(client: Client, path: &str) -> Result<Self> {
        let mut retry = Retry::new(&client);
        let mut locate = LocateBlocks { path: path.to_owned(), ..LocateBlocks::default() };
        // An open block of which no node had a replica.
        let mut absent = None;
        let (page, length) = loop {
            let page = client.ask(locate.clone()).await?;
            let (file, finished) =
                page.status.as_ref().map_or((0, 0), |file| (file.id, file.length));
            locate.file = file;
            let Some(open) = &page.open_block else { break (page, finished) };
            let Block { id, gen_stamp, length: vouched } = open.block.unwrap_or_default();
            // Replicas are deleted only once their block has gone or has another generation stamp.
            // So if the same block is still open, its replicas had not been created yet.
            let visible = match absent.take() == Some((id, gen_stamp)) {
                true => Ok(Some(vouched)),
                false => visible_length(&client, open).await,
            };
            match visible {
                Ok(Some(visible)) => {
                    let length = open.offset + visible;
                    break (page, length);
                }
                Ok(None) => absent = Some((id, gen_stamp)),
                Err(failure) => {
                    let waited = retry.after(failure).await;
                    waited.map_err(|cause| cause.context(format_args!("cannot open {path}")))?;
                }
            }
        };
        drop(retry);
        if page.blocks.iter().chain(&page.open_block).any(spans_racks) {
            client.shared.locality.survey(&client).await?;
        }
        let status = FileStatus { length, ..page.status.clone().unwrap_or_default() };
        let source = Self {
            client,
            path: locate.path,
            status,
            blocks: <_>::default(),
            failures: <_>::default(),
        };
        source.remember(page);
        Ok(source)
    }

    /// The block that holds `offset`, from memory if it is there.
    pub async fn block_at(&self, offset: u64) -> Result<Arc<LocatedBlock>> {
        let known = holder_of(&self.blocks.lock(), offset);
        match known {
            Some(block) => Ok(block),
            None => self.locate(offset).await,
        }
    }

    /// The block that holds `offset`, as the name node now sees it.
    pub async fn locate(&self, offset: u64) -> Result<Arc<LocatedBlock>> {
        // A snapshot may have been renamed, or another may have taken its name.
        let FileStatus { id: file, snapshot, .. } = self.status;
        let path = if snapshot == 0 { self.path.clone() } else { path_by_ids(file, snapshot) };
        let locate = LocateBlocks { path, file, offset, ..Default::default() };
        let mut page = self.client.ask(locate).await?;
        let FileStatus { rewrites, cuts, .. } = page.status.take().unwrap_or_default();
        if rewrites != self.status.rewrites {
            bail!(NotFound, "the file has been rewritten since it was opened");
        }
        if cuts != self.status.cuts {
            // Only a block that has its old generation stamp is sure to have its old bytes.
            let known = self.blocks.lock();
            let is_same =
                |now: &LocatedBlock| known.get(&now.offset).is_some_and(|it| it.block == now.block);
            page.blocks.retain(is_same);
            page.open_block = None;
            if page.blocks.first().is_none_or(|first| first.offset > offset) {
                bail!(Io, "the file has been truncated since it was opened");
            }
        }
        let found = holder_of(&self.remember(page), offset);
        found.ok_or_else(|| error!(Io, "the file no longer reaches offset {offset}"))
    }

    /// The block's nodes, best first. Among those that have failed this reader, the one that failed
    /// longest ago is best.
    pub fn rank<'a>(&self, located: &'a LocatedBlock) -> Vec<&'a DataNodeInfo> {
        let failures = self.failures.lock();
        rank(&self.client, located, |node| failures.get(&node).copied())
    }

    pub fn distrust(&self, located: &LocatedBlock, node: u64, cause: &Error) {
        self.failures.lock().insert(node, Instant::now());
        // The replicas of an open block are verified when it is recovered, or by later readers.
        if cause.kind() == ErrorKind::Corrupt && !located.open {
            self.client.shared.reports.send(&self.client, located.block.unwrap_or_default(), node);
        }
    }

    fn remember(&self, page: FileBlocks) -> BTreeMap<u64, Arc<LocatedBlock>> {
        let open = page.open_block.map(|mut open| {
            open.block.get_or_insert_default().length =
                self.status.length.saturating_sub(open.offset);
            open
        });
        let page = page.blocks.into_iter().chain(open);
        let page: BTreeMap<_, _> = page.map(|block| (block.offset, Arc::new(block))).collect();
        let mut blocks = self.blocks.lock();
        if blocks.len() >= KEPT_BLOCKS {
            blocks.clear();
        }
        blocks.extend(page.clone());
        page
    }
}

/// Where a block ends in its file.
pub(super) fn end_of(located: &LocatedBlock) -> u64 {
    located.offset + located.block.unwrap_or_default().length
}

fn holder_of(blocks: &BTreeMap<u64, Arc<LocatedBlock>>, offset: u64) -> Option<Arc<LocatedBlock>> {
    let (_, block) = blocks.range(..=offset).next_back()?;
    (offset < end_of(block)).then(|| block.clone())
}

fn spans_racks(located: &LocatedBlock) -> bool {
    located.nodes.windows(2).any(|pair| pair[0].rack != pair[1].rack)
}

/// Orders a block's nodes: healthy replicas first, and among them nodes that have not failed or
/// been slow, and then the nearest.
fn rank<'a>(
    client: &Client,
    located: &'a LocatedBlock,
    failed_at: impl Fn(u64) -> Option<Instant>,
) -> Vec<&'a DataNodeInfo> {
    let mut nodes: Vec<_> = located.nodes.iter().collect();
    let sound = match located.sound as usize {
        0 => nodes.len(),
        sound => sound.min(nodes.len()),
    };
    let (excluded_nodes, locality) = (&client.shared.excluded_nodes, &client.shared.locality);
    nodes[..sound].sort_by_cached_key(|node| {
        (failed_at(node.id), excluded_nodes.doubt(node.id), locality.distance(node))
    });
    nodes
}

/// How much of an open block may be read. Any node that has a replica knows of every byte that the
/// writer saw flushed. `None` if every node says that it has none.
async fn visible_length(client: &Client, open: &LocatedBlock) -> Result<Option<u64>> {
    let (nodes, mut failed) = (rank(client, open, |_| None), Vec::new());
    let ask = GetVisibleLength { block: open.block, token: open.token.clone() };
    match race(client, &nodes, &mut failed, |node| client.ask_data_node(node, ask.clone())).await {
        Some((_, visible)) => Ok(Some(visible.length)),
        None => {
            let doubt = failed.into_iter().rfind(|(_, cause)| cause.kind() != ErrorKind::NotFound);
            doubt.map_or(Ok(None), |(_, cause)| Err(cause))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sound_replica_comes_before_a_near_one_and_a_failed_one_after_it() {
        let client = crate::client::system_client(&Default::default(), 3);
        let nodes = [1, 2, 3].map(|id| DataNodeInfo { id, ..Default::default() }).to_vec();
        let order = |sound, failed| {
            let located = LocatedBlock { nodes: nodes.clone(), sound, ..Default::default() };
            let ranked = rank(&client, &located, |node| (node == failed).then(Instant::now));
            ranked.iter().map(|node| node.id).collect::<Vec<_>>()
        };
        assert_eq!([order(0, 0), order(9, 0)], [[3, 1, 2]; 2]);
        assert_eq!([order(2, 0), order(3, 3)], [[1, 2, 3]; 2]);
        assert_eq!(order(2, 1), [2, 1, 3]);
    }
}

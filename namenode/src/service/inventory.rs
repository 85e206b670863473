//! What an operator asks of the whole namespace: which files are open, and which cannot be read.
//!
//! These serve the Hadoop gateway in the same process, which checks who is asking. They read this
//! member's own state, so that a long scan costs the leader nothing.

use std::time::Duration;

use basalt_proto::Result;
use basalt_proto::block::LocatedBlock;
use tokio::time::Instant;

use super::{NameNode, admit};
use crate::path::Path;
use crate::records::OpenFile;
use crate::state::{Namespace, keys};

const FILES_PER_READ: usize = 200;
const BLOCKS_PER_READ: usize = 2000;
/// How long a scan waits for block reports that are under way.
const REPORT_WAIT: Duration = Duration::from_secs(20);

/// A file that is open for writing.
pub struct Writer {
    pub file: u64,
    /// For an atomic file, the path that it will get.
    pub path: String,
    pub holder: String,
    /// Whether its pipeline has a node that is being decommissioned.
    pub blocks_drain: bool,
}

impl NameNode {
    /// The groups that `user` has on this machine.
    pub async fn groups(&self, user: &str) -> Result<Vec<String>> {
        admit::identity("a user's name", user)?;
        self.users.groups(user).await
    }

    /// The next few open files under `top` that are `wanted`, in order of id. It is empty only if
    /// none is left after the id `after`.
    pub async fn writers(
        &self,
        top: &str,
        mut after: u64,
        wanted: impl Fn(&Writer) -> bool,
    ) -> Result<Vec<Writer>> {
        let top = Path::parse(top)?;
        loop {
            let page = self.journal.read_local(move |at| open_files_after(at, after)).await?;
            let Some(&(last, ..)) = page.last() else { return Ok(Vec::new()) };
            let nodes = self.blocks.data_nodes.lock();
            let describe = |(file, path, open): (u64, Option<Path>, OpenFile)| {
                let path = path.filter(|path| path.is_within(&top))?.into();
                let mut pipeline = open.block.iter().flat_map(|block| &block.pipeline);
                let blocks_drain = pipeline.any(|node| nodes.is_draining(node.id));
                Some(Writer { file, path, holder: open.holder, blocks_drain })
            };
            let found: Vec<_> = page.into_iter().filter_map(describe).filter(&wanted).collect();
            if !found.is_empty() {
                return Ok(found);
            }
            after = last;
        }
    }

    /// The next few finished blocks under `top` that have no healthy replica on a live node, each
    /// with its file's path. It is empty only if none is left from the id `first` on.
    pub async fn unreadable_blocks(&self, top: &str, mut first: i64) -> Result<Vec<(i64, String)>> {
        let top = Path::parse(top)?;
        loop {
            let records =
                self.journal.read_local(move |at| at.block_records(first, BLOCKS_PER_READ));
            let records = records.await?;
            let Some(&(last, _)) = records.last() else { return Ok(Vec::new()) };
            let (owners, mut blocks): (Vec<_>, Vec<_>) = (records.iter())
                .filter_map(|(id, record)| {
                    let block = Some(record.finished(*id)?);
                    let owner = (*id, record.file, !record.owners.is_empty());
                    Some((owner, LocatedBlock { block, ..LocatedBlock::default() }))
                })
                .unzip();
            let (start_up, deadline) =
                (self.blocks.config.dead_after, Instant::now() + REPORT_WAIT);
            self.blocks.find_holders(&mut blocks, 1, start_up, deadline).await;

            let mut found = Vec::new();
            for ((id, file, was_shared), located) in owners.into_iter().zip(blocks) {
                if located.sound > 0 || found.len() == FILES_PER_READ {
                    continue;
                }
                let walk = self.journal.read_local(move |at| at.walk_to(file)).await?;
                match walk.map(|walk| walk.path).filter(|path| path.is_within(&top)) {
                    Some(path) => found.push((id, path.into())),
                    None if was_shared && top.name().is_empty() => {
                        found.push((id, format!("(a copy or a snapshot of inode {file})")));
                    }
                    None => {}
                }
            }
            if !found.is_empty() {
                return Ok(found);
            }
            first = last + 1;
            tokio::task::yield_now().await;
        }
    }
}

/// A file that has been deleted has no path.
fn open_files_after(
    namespace: Namespace,
    after: u64,
) -> Result<Vec<(u64, Option<Path>, OpenFile)>> {
    let range = keys::open_file(after.saturating_add(1))..keys::open_files().end;
    let describe = |(key, open): (keys::Key, OpenFile)| {
        let file = keys::number(&key)?;
        let path = match &open.destination {
            _ if open.is_kept => None,
            Some(destination) => Some(Path::parse(&destination.path)?),
            None => namespace.walk_to(file)?.map(|walk| walk.path),
        };
        Ok((file, path, open))
    };
    namespace.page(range, FILES_PER_READ)?.into_iter().map(describe).collect()
}

//! Reads of the namespace. Each does a bounded amount of work.

use basalt_proto::block::{Block, LocatedBlock};
use basalt_proto::namenode::{FileBlocks, Listing, Summary};
use basalt_proto::{Result, bail, error};

use crate::path::Path;
use crate::records::{BlockRecord, Inode};
use crate::state::{Namespace, keys};

const ENTRIES_PER_PAGE: usize = 1000;
const BLOCKS_PER_PAGE: usize = 256;

pub fn list(namespace: Namespace, path: &Path, after: &str, limit: u32) -> Result<Listing> {
    let inode = namespace.resolve(path)?;
    if !inode.is_directory() {
        if !after.is_empty() {
            bail!(NotADirectory, "{path} is a file, not a directory");
        }
        return Ok(Listing { entries: vec![inode.into_status()], more: false, is_file: true });
    }
    let limit = if limit == 0 { ENTRIES_PER_PAGE } else { ENTRIES_PER_PAGE.min(limit as usize) };
    let children = namespace.children_after(inode.id, after, limit + 1)?;
    let more = children.len() > limit;
    let entries = children.into_iter().take(limit).map(Inode::into_status).collect();
    Ok(Listing { entries, more, is_file: false })
}

/// The file with this id or, if that is 0, at this path.
pub fn file(namespace: Namespace, path: &Path, id: u64) -> Result<Inode> {
    let inode = match id {
        0 => namespace.resolve(path)?,
        id => match namespace.find_inode(id)? {
            Some(inode) if namespace.root_of(&inode)?.is_some() => inode,
            _ => bail!(NotFound, "{path}: the file has been deleted or replaced"),
        },
    };
    if inode.is_directory() {
        bail!(IsADirectory, "{path} is a directory");
    }
    Ok(inode)
}

/// A page of a file's blocks. The finished ones have no nodes yet, since those are not stored.
pub fn blocks(namespace: Namespace, inode: Inode, offset: u64) -> Result<FileBlocks> {
    let locate = |(key, block): (keys::Key, Block)| {
        let offset = keys::block_end(&key)?.checked_sub(block.length);
        let offset = offset.ok_or_else(|| error!(Corrupt, "block {} is misplaced", block.id))?;
        Ok(LocatedBlock { block: Some(block), offset, ..LocatedBlock::default() })
    };
    let page = namespace.page(keys::file_blocks_from(inode.id, offset), BLOCKS_PER_PAGE)?;
    let blocks = page.into_iter().map(locate).collect::<Result<_>>()?;
    let status = inode.into_status();
    let open = if status.is_open { namespace.open_file(status.id)? } else { None };
    let open_block = open.and_then(|open| open.block).map(|open| open.located_at(status.length));
    Ok(FileBlocks { status: Some(status), blocks, open_block })
}

/// Those of `replicas` that this state shows to be of no use, each as its block's id and the
/// latest stamp that is obsolete. A block that the state has yet to hear of is not among them.
pub fn obsolete(namespace: Namespace, replicas: &[Block]) -> Result<Vec<(i64, u64)>> {
    let allocated = 1..namespace.superblock()?.next_block;
    let mut obsolete = Vec::new();
    for replica in replicas.iter().filter(|replica| allocated.contains(&replica.id)) {
        match namespace.get::<BlockRecord>(&keys::block(replica.id))? {
            None => obsolete.push((replica.id, u64::MAX)),
            Some(block) if replica.stamp < block.stamp => {
                obsolete.push((replica.id, block.stamp - 1))
            }
            Some(_) => {}
        }
    }
    Ok(obsolete)
}

/// A count of a tree, made in steps so that a huge one does not hold up other reads.
#[derive(Clone, Default)]
pub struct Census {
    pub totals: Summary,
    /// Directories with entries still to count, each with the last name that is done.
    unfinished: Vec<(u64, String)>,
}

impl Census {
    pub fn start(namespace: Namespace, path: &Path) -> Result<Self> {
        let mut census = Self::default();
        census.count(&namespace.resolve(path)?);
        census.advance(namespace)
    }

    pub fn is_done(&self) -> bool {
        self.unfinished.is_empty()
    }

    pub fn advance(mut self, namespace: Namespace) -> Result<Self> {
        let mut budget = 4 * ENTRIES_PER_PAGE;
        while budget > 0
            && let Some((directory, after)) = self.unfinished.pop()
        {
            let children = namespace.children_after(directory, &after, ENTRIES_PER_PAGE)?;
            if let Some(last) = children.get(ENTRIES_PER_PAGE - 1) {
                self.unfinished.push((directory, last.name.clone()));
            }
            children.iter().for_each(|child| self.count(child));
            budget = budget.saturating_sub(children.len() + 1);
        }
        Ok(self)
    }

    fn count(&mut self, inode: &Inode) {
        let totals = &mut self.totals;
        if let Some(file) = inode.file() {
            totals.files += 1;
            totals.length = totals.length.saturating_add(file.length);
            let replicated = file.length.saturating_mul(file.replication.into());
            totals.replicated_length = totals.replicated_length.saturating_add(replicated);
        } else {
            totals.directories += 1;
            self.unfinished.extend(inode.has_entries().then(|| (inode.id, String::new())));
        }
    }
}

//! The stored namespace, read as records.

pub mod credentials;
mod history;
mod inode;
pub mod keys;
pub mod locks;
mod preallocation;
mod snapshots;
mod walk;

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};

use basalt_consensus::View;
use basalt_proto::block::{Block, DataNodeInfo};
use basalt_proto::namenode::{Xattr, Xattrs};
use basalt_proto::{Result, bail, error};
pub use history::Moment;
pub use inode::{ROOT, SYSTEM_ROOT};
use keys::Key;
use prost::Message;
pub use walk::{Place, Walk};

use crate::records::{BlockRecord, Drain, Entry, Extent, Inode, OpenFile, Superblock};

const MAGIC: u32 = u32::from_be_bytes(*b"BsNs");
/// The format from which entries hold their inodes. It comes with cluster version 2.
pub const FORMAT: u32 = 2;
/// The system root has this mode whatever is stored, because anyone who could read the tables'
/// files would bypass the tables' permissions.
const SYSTEM_MODE: u32 = 0o700;

/// Typed reads of one consistent view.
#[derive(Clone, Copy)]
pub struct Namespace<'a>(pub &'a dyn View);

impl Namespace<'_> {
    pub fn get<T: Message + Default>(self, key: &[u8]) -> Result<Option<T>> {
        self.0.get(key)?.map(|value| Ok(T::decode(&*value)?)).transpose()
    }

    /// The first `limit` records in `range`.
    pub fn page<T: Message + Default>(
        self,
        range: Range<Key>,
        limit: usize,
    ) -> Result<Vec<(Key, T)>> {
        let mut page = Vec::new();
        if limit > 0 {
            self.0.scan(&range.start, &range.end, &mut |key, value| {
                page.push((key.to_vec(), T::decode(value)?));
                Ok(until_full(&page, limit))
            })?;
        }
        Ok(page)
    }

    pub fn superblock(self) -> Result<Superblock> {
        let Some(stored) = self.get::<Superblock>(&keys::superblock())? else {
            return Ok(Superblock {
                magic: MAGIC,
                version: 1,
                next_inode: SYSTEM_ROOT + 1,
                next_block: 1,
                next_stamp: 1,
                ..Superblock::default()
            });
        };
        if stored.magic != MAGIC {
            bail!(Corrupt, "the name node's state is not a namespace");
        }
        if stored.version > FORMAT {
            let found = stored.version;
            bail!(NewerFormat, "the namespace has format {found}; this Basalt reads {FORMAT}");
        }
        Ok(stored)
    }

    pub fn find_inode(self, id: u64) -> Result<Option<Inode>> {
        let inode = match self.get(&keys::inode(id))? {
            Some(Inode { kind: None, parent, name, .. }) => {
                let entry = self.get::<Entry>(&keys::entry(parent, &name))?;
                entry.filter(|it| it.inode == id).and_then(|it| it.into_inode(parent, &name))
            }
            whole => whole.or_else(|| Inode::implied_root(id)),
        };
        Ok(inode.map(
            |inode| if id == SYSTEM_ROOT { Inode { mode: SYSTEM_MODE, ..inode } } else { inode },
        ))
    }

    /// Reads an inode that another record refers to, so a missing one is corruption.
    pub fn inode(self, id: u64) -> Result<Inode> {
        self.find_inode(id)?.ok_or_else(|| error!(Corrupt, "the namespace has lost inode {id}"))
    }

    pub fn child(self, parent: u64, name: &str) -> Result<Option<Inode>> {
        let entry = self.get::<Entry>(&keys::entry(parent, name))?;
        entry.map(|entry| self.inode_of(entry, parent, name)).transpose()
    }

    pub fn inode_of(self, entry: Entry, parent: u64, name: &str) -> Result<Inode> {
        let id = entry.inode;
        entry.into_inode(parent, name).map_or_else(|| self.inode(id), Ok)
    }

    /// The first `limit` children, at least one if there is any, whose names sort after `name`.
    pub fn children_after(self, parent: u64, name: &str, limit: usize) -> Result<Vec<Inode>> {
        self.map_children(parent, name, limit, |inode| inode)
    }

    /// Like `children_after`, and keeps only what `convert` makes of each.
    pub fn map_children<T>(
        self,
        parent: u64,
        name: &str,
        limit: usize,
        convert: impl Fn(Inode) -> T,
    ) -> Result<Vec<T>> {
        let (entries, mut children) = (keys::entries_after(parent, name), Vec::new());
        self.0.scan(&entries.start, &entries.end, &mut |key, entry| {
            let inode = self.inode_of(Entry::decode(entry)?, parent, keys::entry_name(key)?)?;
            children.push(convert(inode));
            Ok(until_full(&children, limit))
        })?;
        Ok(children)
    }

    pub fn xattrs(self, inode: &Inode) -> Result<Vec<Xattr>> {
        let stored = if inode.has_xattrs { self.get(&keys::xattrs(inode.id))? } else { None };
        Ok(stored.map_or_else(Vec::new, |Xattrs { xattrs }| xattrs))
    }

    pub fn block(self, id: i64) -> Result<Option<BlockRecord>> {
        self.get(&keys::block(id))
    }

    pub fn open_file(self, file: u64) -> Result<Option<OpenFile>> {
        self.get(&keys::open_file(file))
    }

    pub fn open_files(self) -> Result<Vec<(u64, OpenFile)>> {
        let files = self.page(keys::open_files(), usize::MAX)?;
        files.into_iter().map(|(key, open)| Ok((keys::number(&key)?, open))).collect()
    }

    /// The file's last finished block, with the length that the file has of it.
    pub fn last_finished_block(self, file: &Inode) -> Result<Option<Block>> {
        Ok(self.last_extent(file)?.map(|extent| extent.visible()))
    }

    pub fn last_extent(self, file: &Inode) -> Result<Option<Extent>> {
        match file.file().map_or(0, |file| file.length) {
            0 => Ok(None),
            length => self.get(&keys::file_block(file.id, length)),
        }
    }

    /// Up to `limit` finished blocks from the one that holds `offset`, each with where it starts.
    pub fn extents_from(self, file: u64, offset: u64, limit: usize) -> Result<Vec<(u64, Extent)>> {
        let place = |(key, extent): (Key, Extent)| match keys::block_end(&key)?
            .checked_sub(extent.length())
        {
            Some(start) => Ok((start, extent)),
            None => bail!(Corrupt, "block {} is misplaced", extent.id),
        };
        self.page(keys::file_blocks_from(file, offset), limit)?.into_iter().map(place).collect()
    }

    pub fn data_nodes(self) -> Result<Vec<DataNodeInfo>> {
        Ok(self.page(keys::data_nodes(), usize::MAX)?.into_iter().map(|(_, node)| node).collect())
    }

    pub fn drains(self) -> Result<HashMap<u64, Drain>> {
        let drains = self.page(keys::drains(), usize::MAX)?;
        drains.into_iter().map(|(key, drain)| Ok((keys::number(&key)?, drain))).collect()
    }

    /// The first `limit` blocks of any file, from the id `first` on.
    pub fn block_records(self, first: i64, limit: usize) -> Result<Vec<(i64, BlockRecord)>> {
        let records = self.page(keys::blocks_from(first), limit)?.into_iter();
        records.map(|(key, record)| Ok((keys::number(&key)?.cast_signed(), record))).collect()
    }

    pub fn has_garbage(self) -> Result<bool> {
        let counters = self.superblock()?;
        Ok(counters.garbage_head < counters.garbage_tail || counters.dropped_snapshots > 0)
    }
}

fn until_full<T>(page: &[T], limit: usize) -> ControlFlow<()> {
    if page.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}

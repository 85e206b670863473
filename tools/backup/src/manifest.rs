//! What one backup holds: store files, namespaces and tables, and then files in fsimage order.

use std::fmt;

use anyhow::{Result, bail};
use basalt_proto::master::{Export, Namespace};
use basalt_proto::namenode::{ImageEntry, SnapshotRoot};
use basalt_proto::table::FileId;
use basalt_proto::text::counted;
use bytesize::ByteSize;
use prost::{Message, Oneof};

use crate::records::{Reader, Record};

pub type Manifest = Reader<Entry>;

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(oneof = "Item", tags = "1, 2, 3, 4, 5, 6, 7, 8")]
    pub item: Option<Item>,
    /// The bytes of a file or a store file.
    #[prost(message, repeated, tag = "15")]
    pub chunks: Vec<Chunk>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Item {
    #[prost(message, tag = "1")]
    Namespace(Namespace),
    #[prost(message, tag = "2")]
    StoreFile(StoreFile),
    /// A table, from the snapshot that the backup took.
    #[prost(message, tag = "3")]
    Table(Export),
    /// A snapshot that a user took.
    #[prost(message, tag = "4")]
    Snapshot(Export),
    /// A file, a directory or a link, without its block list.
    #[prost(message, tag = "5")]
    File(ImageEntry),
    /// The path of a file, or the description of a table or a snapshot, that was left out.
    #[prost(string, tag = "6")]
    Unreadable(String),
    /// The path of a file that was deleted before it could be read.
    #[prost(string, tag = "7")]
    Vanished(String),
    /// What the directory before it has to do with snapshots. Their contents are not kept.
    #[prost(message, tag = "8")]
    SnapshotRoot(SnapshotRoot),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct StoreFile {
    #[prost(message, required, tag = "1")]
    pub id: FileId,
    /// The time is part of the identity, because a cluster whose disks are rolled back reuses ids.
    #[prost(int64, tag = "2")]
    pub written_ms: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Chunk {
    #[prost(bytes = "vec", tag = "1")]
    pub sha256: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub length: u64,
    /// In an object store, the number of the backup that stored it, which is part of its name.
    #[prost(uint64, tag = "3")]
    pub generation: u64,
}

/// An index: the chunks that make up a manifest, which an object store cannot take in one piece.
impl Record for Chunk {
    const MAGIC: &[u8; 8] = b"BSLTINDX";
    const KIND: &str = "backup's index";
}

impl Record for Entry {
    const MAGIC: &[u8; 8] = b"BSLTBACK";
    const KIND: &str = "backup's manifest";
}

impl Entry {
    pub fn of(item: Item, chunks: Vec<Chunk>) -> Self {
        Self { item: Some(item), chunks }
    }

    pub fn into_parts(self) -> Result<(Item, Vec<Chunk>)> {
        let Some(item) = self.item else {
            bail!("the backup holds something from a newer version of Basalt")
        };
        Ok((item, self.chunks))
    }
}

impl Item {
    /// The path that it is about, or the description of what could not be read.
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::File(ImageEntry { path, .. })
            | Self::SnapshotRoot(SnapshotRoot { path, .. })
            | Self::Unreadable(path)
            | Self::Vanished(path) => Some(path),
            Self::Namespace(_) | Self::StoreFile(_) | Self::Table(_) | Self::Snapshot(_) => None,
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StoreFile(StoreFile { id, .. }) => {
                write!(f, "store file {}-{} of a table", id.epoch, id.number)
            }
            other => f.write_str(other.path().unwrap_or("the catalog")),
        }
    }
}

#[derive(Default)]
pub struct Totals {
    files: u64,
    tables: u64,
    snapshots: u64,
    pub unreadable: u64,
    vanished: u64,
    /// The files that were being written, and went before their ends could be read.
    cut_short: u64,
    directory_snapshots: u64,
    bytes: u64,
}

impl Totals {
    pub(crate) fn of(items: impl Iterator<Item = Result<(Item, Vec<Chunk>)>>) -> Result<Self> {
        let mut totals = Self::default();
        for item in items {
            let (item, chunks) = item?;
            totals.bytes += chunks.iter().map(|chunk| chunk.length).sum::<u64>();
            match item {
                Item::File(file) => {
                    let status = file.status.unwrap_or_default();
                    totals.files += u64::from(!status.is_directory);
                    totals.cut_short += u64::from(status.was_open);
                }
                Item::Table(_) => totals.tables += 1,
                Item::Snapshot(_) => totals.snapshots += 1,
                Item::Unreadable(_) => totals.unreadable += 1,
                Item::Vanished(_) => totals.vanished += 1,
                Item::SnapshotRoot(root) => totals.directory_snapshots += u64::from(root.snapshots),
                Item::Namespace(_) | Item::StoreFile(_) => {}
            }
        }
        Ok(totals)
    }

    /// The totals of a tree, which has no tables.
    pub fn of_files(&self) -> String {
        format!("{} in {}", counted(self.files, "file"), ByteSize(self.bytes))
    }

    /// Whether a file went before all of it was read, so that an older backup may have more.
    pub fn has_missed(&self) -> bool {
        self.vanished + self.cut_short > 0
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [files, tables, snapshots] =
            [(self.files, "file"), (self.tables, "table"), (self.snapshots, "snapshot")]
                .map(|(count, noun)| counted(count, noun));
        write!(f, "{files}, {tables} and {snapshots} in {}", ByteSize(self.bytes))?;
        let open_files = counted(self.cut_short, "open file");
        let snapshots = counted(self.directory_snapshots, "directory snapshot");
        let lacks = [
            (self.unreadable, format!("{} that could not be read", self.unreadable)),
            (self.vanished, format!("{} that went while it was made", self.vanished)),
            (self.cut_short, format!("the end of {open_files} that went while it was made")),
            (self.directory_snapshots, format!("the contents of {snapshots}")),
        ];
        lacks.iter().filter(|it| it.0 > 0).try_for_each(|(_, what)| write!(f, ", without {what}"))
    }
}

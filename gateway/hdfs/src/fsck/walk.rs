//! Every entry of a tree in listing order, each file with its blocks. What is deleted meanwhile is
//! left out.

use basalt_budget::Reservation;
use basalt_client::Client;
use basalt_proto::block::LocatedBlock;
use basalt_proto::layout::{SNAPSHOTS_DIR, path_by_ids};
use basalt_proto::namenode::{FileBlocks, FileStatus, List, LocateBlocks};
use basalt_proto::{ErrorKind, Result};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

/// A page is held for each directory on the way down, so pages are small.
const ENTRIES_PER_PAGE: u32 = 64;
const FILES_AT_ONCE: usize = 16;
/// About the memory that it takes to hold and to print a block, or one of its replicas.
const DESCRIPTION_BYTES: usize = 512;

pub struct Entry {
    pub path: String,
    pub status: FileStatus,
    /// The finished blocks: only the first page of them, until the rest are located.
    pub blocks: Vec<LocatedBlock>,
    pub open_block: Option<LocatedBlock>,
    is_deleted: bool,
}

/// A directory that is being listed.
struct Level {
    path: String,
    entries: std::vec::IntoIter<FileStatus>,
    /// The name that the next page comes after, if there is another page.
    after: Option<String>,
}

pub fn tree(
    client: Client,
    path: String,
    top: FileStatus,
    with_snapshots: bool,
) -> BoxStream<'static, Result<Entry>> {
    let levels = Vec::from_iter(Level::of(&path, &top, with_snapshots));
    let below =
        stream::try_unfold((client.clone(), levels), move |(client, mut levels)| async move {
            let found = next(&client, &mut levels, with_snapshots).await;
            found.map(|found| found.map(|found| (found, (client, levels))))
        });
    let entries = stream::iter([Ok((path, top))]).chain(below);
    let entries = entries.map_ok(move |(path, status)| Entry::new(client.clone(), path, status));
    entries.try_buffered(FILES_AT_ONCE).boxed()
}

async fn next(
    client: &Client,
    levels: &mut Vec<Level>,
    with_snapshots: bool,
) -> Result<Option<(String, FileStatus)>> {
    while let Some(level) = levels.last_mut() {
        if let Some(status) = level.entries.next() {
            let path = format!("{}/{}", level.path.trim_end_matches('/'), status.name);
            levels.extend(Level::of(&path, &status, with_snapshots));
            return Ok(Some((path, status)));
        }
        let Some(after) = level.after.take() else {
            levels.pop();
            continue;
        };
        let list = List { path: level.path.clone(), after, limit: ENTRIES_PER_PAGE };
        if let Some(page) = unless_deleted(client.ask(list).await)?.filter(|page| !page.is_file) {
            level.after = page.entries.last().filter(|_| page.more).map(|last| last.name.clone());
            level.entries = page.entries.into_iter();
        }
    }
    Ok(None)
}

impl Level {
    fn of(path: &str, status: &FileStatus, with_snapshots: bool) -> Option<Self> {
        let has_snapshots = with_snapshots && status.is_snapshottable && status.snapshot == 0;
        let unlisted = has_snapshots.then(|| FileStatus {
            name: SNAPSHOTS_DIR.to_owned(),
            is_directory: true,
            ..FileStatus::default()
        });
        let (entries, after) = (Vec::from_iter(unlisted).into_iter(), Some(String::new()));
        status.is_directory.then(|| Self { path: path.to_owned(), entries, after })
    }
}

impl Entry {
    async fn new(client: Client, path: String, status: FileStatus) -> Result<Self> {
        let mut entry =
            Self { path, status, blocks: Vec::new(), open_block: None, is_deleted: false };
        if !entry.status.is_directory && entry.status.link.is_empty() {
            entry.locate_a_page(&client).await?;
        }
        Ok(entry)
    }

    /// Returns whether the entry still exists.
    pub async fn locate_the_rest(&mut self, client: &Client, memory: &Reservation) -> Result<bool> {
        let mut counted = 0;
        while counted < self.blocks.len() && !self.is_deleted {
            let descriptions: usize =
                self.blocks[counted..].iter().map(|it| 1 + it.nodes.len()).sum();
            memory.grow(descriptions * DESCRIPTION_BYTES).await?;
            counted = self.blocks.len();
            if self.reached() < self.open_block.as_ref().map_or(self.status.length, |it| it.offset)
            {
                self.locate_a_page(client).await?;
            }
        }
        Ok(!self.is_deleted)
    }

    /// Like a listing with locations, this needs no permission to read the file.
    async fn locate_a_page(&mut self, client: &Client) -> Result<()> {
        let (file, snapshot, offset) = (self.status.id, self.status.snapshot, self.reached());
        let path = if snapshot == 0 { self.path.clone() } else { path_by_ids(file, snapshot) };
        let locate = LocateBlocks { path, file, offset, length: 0, metadata_only: true };
        match unless_deleted(client.ask(locate).await)? {
            Some(FileBlocks { status, blocks, open_block }) => {
                (self.status, self.open_block) = (status.unwrap_or_default(), open_block);
                self.blocks.extend(blocks);
            }
            None => self.is_deleted = true,
        }
        Ok(())
    }

    fn reached(&self) -> u64 {
        self.blocks.last().map_or(0, |last| last.offset + last.block.unwrap_or_default().length)
    }
}

fn unless_deleted<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(gone) if matches!(gone.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        found => found.map(Some),
    }
}

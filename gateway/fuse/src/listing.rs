//! A directory that is being read, a page at a time.

use std::time::{Duration, Instant};

use basalt_client::{FileStatus, FileSystem};
use fuser::asynchronous::{DirEntPlusList, DirEntPlusListBuilder, EntryResponse, Result};
use fuser::{FileAttr, FileType, Generation, INodeNo};

use crate::errno::OrErrno;
use crate::volume::Volume;

/// These come before the directory's real entries.
const DOTS: [&str; 2] = [".", ".."];
/// A placeholder for `..`, whose real inode the kernel knows. Programs skip an entry with inode 0.
const UNKNOWN_INODE: INodeNo = INodeNo(u32::MAX as u64);

pub struct Listing {
    files: FileSystem,
    inode: INodeNo,
    page: Page,
    is_unread: bool,
}

struct Page {
    /// The directory offset of the first entry.
    start: u64,
    entries: Vec<FileStatus>,
    resume_after: Option<String>,
    asked: Instant,
    changes: u64,
}

impl Listing {
    pub async fn open(volume: &Volume, files: FileSystem, inode: INodeNo) -> Result<Self> {
        let page = Page::fetch(volume, &files, inode, None).await?;
        Ok(Self { files, inode, page, is_unread: true })
    }

    /// One reply takes from one page, so the kernel can go back to any entry of the last reply.
    pub async fn read(
        &mut self,
        volume: &Volume,
        offset: u64,
        mut reply: DirEntPlusListBuilder,
    ) -> Result<DirEntPlusList> {
        let first = offset.max(DOTS.len() as u64);
        let is_fresh = std::mem::take(&mut self.is_unread) && self.page.is_current(volume);
        if first < self.page.start || offset == 0 && !is_fresh {
            self.page = Page::fetch(volume, &self.files, self.inode, None).await?;
        }
        while first >= self.page.end() && self.page.resume_after.is_some() {
            self.page = Page::fetch(volume, &self.files, self.inode, Some(&self.page)).await?;
        }
        let dots = (1..).zip(DOTS).zip([self.inode, UNKNOWN_INODE]);
        for ((next, name), inode) in dots.skip(offset as usize) {
            if reply.add(next, name, &dot(inode)).is_err() {
                return Ok(reply.build());
            }
        }
        let lifetime = self.page.lifetime(volume);
        let entries = self.page.entries.iter().skip((first - self.page.start) as usize);
        for (status, next) in entries.zip(first + 1..) {
            // The length of a file that is being written may lag.
            let lifetime = if status.is_open() { Duration::ZERO } else { lifetime };
            let entry = volume.entry(self.inode, status, lifetime)?;
            if reply.add(next, status.name(), &entry).is_err() {
                break;
            }
        }
        Ok(reply.build())
    }
}

impl Page {
    async fn fetch(
        volume: &Volume,
        files: &FileSystem,
        inode: INodeNo,
        previous: Option<&Self>,
    ) -> Result<Self> {
        let (asked, changes) = (Instant::now(), volume.changes());
        let after = previous.and_then(|page| page.resume_after.as_deref()).unwrap_or_default();
        let page = files.list_page(&volume.path(inode), after).await.or_errno()?;
        let resume_after = page.resume_after().map(str::to_owned);
        let start = previous.map_or(DOTS.len() as u64, Self::end);
        Ok(Self { start, entries: page.entries, resume_after, asked, changes })
    }

    fn end(&self) -> u64 {
        self.start + self.entries.len() as u64
    }

    fn is_current(&self, volume: &Volume) -> bool {
        !self.lifetime(volume).is_zero()
    }

    /// How much longer the kernel may trust the entries.
    fn lifetime(&self, volume: &Volume) -> Duration {
        let left = volume.options.cache.saturating_sub(self.asked.elapsed());
        if self.changes == volume.changes() { left } else { Duration::ZERO }
    }
}

/// Builds the entry for `.` or `..`, of which the kernel uses only the inode number and the kind.
fn dot(ino: INodeNo) -> EntryResponse {
    let never = std::time::UNIX_EPOCH;
    let attributes = FileAttr {
        ino,
        kind: FileType::Directory,
        size: 0,
        blocks: 0,
        atime: never,
        mtime: never,
        ctime: never,
        crtime: never,
        perm: 0,
        nlink: 1,
        uid: 0,
        gid: 0,
        rdev: 0,
        blksize: 0,
        flags: 0,
    };
    EntryResponse::new(Duration::ZERO, Duration::ZERO, attributes, Generation(0))
}

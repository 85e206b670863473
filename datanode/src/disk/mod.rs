//! All that the data node asks of a disk. Every call blocks.

#[cfg(test)]
pub mod fault_injection;
mod local;

use std::io;
use std::net::TcpStream;
use std::ops::Range;

pub use local::LocalDisk;

/// A tree of files. Paths are relative to its root, which is `""`. A change to a directory survives a
/// power cut only once that directory is synced.
pub trait Disk: Send + Sync {
    fn list(&self, dir: &str) -> io::Result<Vec<String>>;
    /// Succeeds if the directory exists. The root is made durably, and with its parents.
    fn make_dir(&self, dir: &str) -> io::Result<()>;
    /// Denies the machine's other users access to the root.
    fn make_private(&self) -> io::Result<()>;
    fn sync_dir(&self, dir: &str) -> io::Result<()>;
    /// Fails if the file exists.
    fn create(&self, path: &str) -> io::Result<Box<dyn File>>;
    fn open(&self, path: &str) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, path: &str) -> io::Result<()>;
    fn space(&self) -> io::Result<Space>;
}

pub trait File: Send + Sync {
    /// Fills `buffer`, with zeros past the end of the file. Returns the number of bytes before the
    /// end.
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize>;
    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Syncs the file. After a failure, earlier writes may be missing from the disk even though
    /// they read back and a later sync succeeds.
    fn sync(&self) -> io::Result<()>;
    /// Makes reads go to the disk itself and leave the page cache alone, where that can be done.
    /// The file must then only be read.
    fn bypass_cache(&mut self);
    /// A hint to start writing `range` to the disk. It promises nothing.
    fn start_writeback(&self, range: Range<u64>);
    /// Sends `range` without bringing it into this process.
    fn send(&self, range: Range<u64>, socket: &TcpStream) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub capacity: u64,
    pub free: u64,
    /// The total number of inodes, or 0 on a file system with no fixed number, such as btrfs.
    pub inodes: u64,
    pub free_inodes: u64,
    /// The id of the file system.
    pub device: u64,
}

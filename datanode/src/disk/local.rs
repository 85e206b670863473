//! A directory of this machine's file system.

use std::net::TcpStream;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::{fs, io};

use super::{Disk, File, Space};

pub struct LocalDisk {
    root: PathBuf,
}

impl LocalDisk {
    /// Makes `root` if it is missing, durably.
    pub fn open(root: PathBuf) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        let missing = root.ancestors().take_while(|dir| !dir.exists()).count();
        fs::create_dir_all(&root)?;
        for parent in root.ancestors().skip(1).take(missing.max(1)) {
            fs::File::open(parent)?.sync_all()?;
        }
        Ok(Self { root })
    }

    fn file(&self, path: &str, create: bool) -> io::Result<Box<dyn File>> {
        let mut options = fs::File::options();
        Ok(Box::new(options.read(true).write(true).create_new(create).open(self.root.join(path))?))
    }
}

impl Disk for LocalDisk {
    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.root.join(dir))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn make_dir(&self, dir: &str) -> io::Result<()> {
        fs::create_dir_all(self.root.join(dir))
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        fs::File::open(self.root.join(dir))?.sync_all()
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn File>> {
        self.file(path, true)
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn File>> {
        self.file(path, false)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.root.join(to))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        fs::remove_file(self.root.join(path))
    }

    fn space(&self) -> io::Result<Space> {
        let stats = rustix::fs::statvfs(&self.root)?;
        Ok(Space {
            capacity: stats.f_blocks * stats.f_frsize,
            free: stats.f_bavail * stats.f_frsize,
        })
    }
}

impl File for fs::File {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match FileExt::read_at(self, &mut buffer[filled..], position + filled as u64) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        buffer[filled..].fill(0);
        Ok(filled)
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.write_all_at(bytes, position)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    #[allow(unsafe_code, reason = "no safe wrapper starts writeback and keeps the pages cached")]
    fn start_writeback(&self, range: Range<u64>) {
        let (start, length) = (range.start as i64, (range.end - range.start) as i64);
        // Without a WAIT flag this leaves any write error for the next sync to report.
        // SAFETY: the call takes no pointers, and `self` keeps the descriptor open.
        unsafe {
            libc::sync_file_range(self.as_raw_fd(), start, length, libc::SYNC_FILE_RANGE_WRITE)
        };
    }

    fn send(&self, Range { mut start, end }: Range<u64>, socket: &TcpStream) -> io::Result<()> {
        while start < end {
            let length = (end - start) as usize;
            match rustix::fs::sendfile(socket, self, Some(&mut start), length) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
        Ok(())
    }
}

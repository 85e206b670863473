//! A directory of this machine's file system.

use std::net::TcpStream;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::{fs, io};

use basalt_proto::error;
use rustix::fs::{Advice, OFlags};
use rustix::io::Errno;

use super::{Disk, File, Space};

/// Direct reads are aligned to this, in the file and in memory.
const DIRECT_ALIGNMENT: usize = 4096;

pub struct LocalDisk {
    root: PathBuf,
}

struct LocalFile {
    file: fs::File,
    is_direct: bool,
}

impl LocalDisk {
    /// `root` is absolute, and need not exist.
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    fn make_root(&self) -> io::Result<()> {
        let missing = self.root.ancestors().take_while(|dir| !dir.exists()).count();
        fs::create_dir_all(&self.root)?;
        for parent in self.root.ancestors().skip(1).take(missing.max(1)) {
            fs::File::open(parent)?.sync_all()?;
        }
        Ok(())
    }

    fn file(&self, path: &str, create: bool) -> io::Result<Box<dyn File>> {
        let mut options = fs::File::options();
        let file = options.read(true).write(true).create_new(create).open(self.root.join(path));
        Ok(Box::new(LocalFile { file: file.map_err(shortage)?, is_direct: false }))
    }
}

/// Keeps a lack of descriptors, memory or quota from being taken for a fault of a disk or a file.
fn shortage(cause: io::Error) -> io::Error {
    match Errno::from_io_error(&cause) {
        Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => error!(Busy, "{cause}").into(),
        Some(Errno::DQUOT) => error!(NoSpace, "{cause}").into(),
        _ => cause,
    }
}

impl Disk for LocalDisk {
    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.root.join(dir)).map_err(shortage)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn make_dir(&self, dir: &str) -> io::Result<()> {
        if dir.is_empty() {
            return self.make_root();
        }
        match fs::create_dir(self.root.join(dir)) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(shortage(cause)),
            _ => Ok(()),
        }
    }

    fn make_private(&self) -> io::Result<()> {
        basalt_proto::private::close_to_others(&self.root)
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        fs::File::open(self.root.join(dir)).map_err(shortage)?.sync_all()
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
            inodes: stats.f_files,
            free_inodes: stats.f_favail,
            device: fs::metadata(&self.root)?.dev(),
        })
    }
}

impl LocalFile {
    /// Reads until `buffer` is full or the file ends.
    fn fill(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.file.read_at(&mut buffer[filled..], position + filled as u64) {
                Ok(0) => break,
                Ok(read) if self.is_direct && !read.is_multiple_of(DIRECT_ALIGNMENT) => {
                    return Ok(filled + read);
                }
                Ok(read) => filled += read,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(shortage(cause)),
            }
        }
        Ok(filled)
    }

    fn fill_directly(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let skipped = position as usize % DIRECT_ALIGNMENT;
        let length = (skipped + buffer.len()).next_multiple_of(DIRECT_ALIGNMENT);
        let mut memory = vec![0; length + DIRECT_ALIGNMENT];
        let start = memory.as_ptr().addr().wrapping_neg() % DIRECT_ALIGNMENT;
        let pages = &mut memory[start..][..length];
        let read = self.fill(pages, position - skipped as u64)?;
        let filled = read.saturating_sub(skipped).min(buffer.len());
        buffer[..filled].copy_from_slice(&pages[skipped..][..filled]);
        Ok(filled)
    }

    fn try_direct(&mut self) -> io::Result<()> {
        rustix::fs::fcntl_setfl(&self.file, OFlags::DIRECT)?;
        self.is_direct = true;
        // Some file systems take the flag, and then refuse this alignment.
        match self.fill_directly(&mut [0], 0) {
            Err(refused) if refused.kind() == io::ErrorKind::InvalidInput => {
                rustix::fs::fcntl_setfl(&self.file, OFlags::empty())?;
                self.is_direct = false;
                Err(refused)
            }
            _ => Ok(()),
        }
    }
}

impl File for LocalFile {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let filled = match self.is_direct {
            true => self.fill_directly(buffer, position)?,
            false => self.fill(buffer, position)?,
        };
        buffer[filled..].fill(0);
        Ok(filled)
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, position).map_err(shortage)
    }

    fn bypass_cache(&mut self) {
        if self.try_direct().is_err() {
            let _ = rustix::fs::fadvise(&self.file, 0, None, Advice::NoReuse);
        }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data().map_err(shortage)
    }

    #[allow(unsafe_code, reason = "no safe wrapper starts writeback and keeps the pages cached")]
    fn start_writeback(&self, range: Range<u64>) {
        let (start, length) = (range.start as i64, (range.end - range.start) as i64);
        // Without a WAIT flag this leaves any write error for the next sync to report.
        // SAFETY: the call takes no pointers, and `self` keeps the descriptor open.
        unsafe {
            libc::sync_file_range(self.file.as_raw_fd(), start, length, libc::SYNC_FILE_RANGE_WRITE)
        };
    }

    fn send(&self, Range { mut start, end }: Range<u64>, socket: &TcpStream) -> io::Result<()> {
        while start < end {
            let length = (end - start) as usize;
            match rustix::fs::sendfile(socket, &self.file, Some(&mut start), length) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(_) | Err(Errno::INTR) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
        Ok(())
    }
}

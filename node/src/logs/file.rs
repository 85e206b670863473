//! A log file of bounded size, written by a thread of its own so that no call waits for the disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

const OLD_FILES: u32 = 3;
const WAITING_BYTES: usize = 16 << 20;
/// Lines are gathered for this long, so that a busy node writes many at once.
const GATHERING: Duration = Duration::from_millis(50);

/// The lines that all logs have dropped because the disk was too slow or had no room.
pub static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

/// Each write must be one whole line. The file is made when there is something to put in it.
#[derive(Clone)]
pub struct LogFile(Arc<Shared>);

struct Shared {
    path: PathBuf,
    limit: u64,
    waiting: Mutex<Vec<u8>>,
    has_lines: Condvar,
    /// Whether the last write failed. This lock is held while writing.
    is_failing: Mutex<bool>,
}

impl LogFile {
    pub fn start(path: PathBuf, limit: u64) -> Self {
        let (waiting, has_lines, is_failing) = Default::default();
        let file = Self(Arc::new(Shared { path, limit, waiting, has_lines, is_failing }));
        let writer = file.clone();
        std::thread::spawn(move || {
            loop {
                writer
                    .0
                    .has_lines
                    .wait_while(&mut writer.0.waiting.lock(), |lines| lines.is_empty());
                std::thread::sleep(GATHERING);
                Self::flush(&writer);
            }
        });
        file
    }

    pub fn flush(&self) {
        let Shared { path, limit, waiting, is_failing, .. } = &*self.0;
        let mut is_failing = is_failing.lock();
        let lines = std::mem::take(&mut *waiting.lock());
        let outcome = if lines.is_empty() { return } else { append(path, &lines, *limit) };
        if let Err(cause) = &outcome {
            DROPPED_LINES
                .fetch_add(lines.iter().filter(|&&byte| byte == b'\n').count() as u64, Relaxed);
            if !*is_failing {
                tracing::warn!("cannot write {}: {cause}", path.display());
            }
        }
        *is_failing = outcome.is_err();
    }
}

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut waiting = self.0.waiting.lock();
        if waiting.len() < WAITING_BYTES {
            waiting.extend_from_slice(line);
            self.0.has_lines.notify_one();
        } else {
            DROPPED_LINES.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The file is opened each time, so others may move it away.
fn append(path: &Path, lines: &[u8], limit: u64) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    if path.metadata().is_ok_and(|file| file.len() >= limit) {
        let name = |age| {
            if age == 0 { path.to_owned() } else { path.with_added_extension(format!("{age}")) }
        };
        for age in (0..OLD_FILES).rev().filter(|&age| name(age).exists()) {
            fs::rename(name(age), name(age + 1))?;
        }
    }
    File::options().append(true).create(true).mode(0o640).open(path)?.write_all(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_files_are_kept() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("logs/audit.jsonl");
        (0..11).for_each(|number| append(&path, format!("{number:x}\n").as_bytes(), 4).unwrap());
        let read = |ending| fs::read_to_string(format!("{}{ending}", path.display())).ok();
        let kept = ["", ".1", ".2", ".3", ".4"].map(read);
        assert_eq!(
            kept.each_ref().map(Option::as_deref),
            [Some("a\n"), Some("8\n9\n"), Some("6\n7\n"), Some("4\n5\n"), None]
        );
    }
}

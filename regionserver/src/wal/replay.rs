//! Reading a fenced server's WAL.

use std::collections::BTreeMap;

use basalt_client::{FileStatus, FileSystem};
use basalt_proto::layout::fenced_dir;
use basalt_proto::{Result, bail, error};
use futures::TryStreamExt;

use super::format::Frames;
use super::{Preamble, Record};

/// Visits every record in order. A record that was written again to a new file is visited twice.
pub async fn read_fenced(
    files: &FileSystem,
    server: u64,
    mut visit: impl FnMut(Record),
) -> Result<()> {
    let mut chain = Chain::default();
    let mut logs = files.list(&fenced_dir(server));
    while let Some(log) = logs.try_next().await? {
        let read = read_file(files, &log, &mut chain, &mut visit).await;
        read.map_err(|cause| cause.context(format!("cannot replay {}", log.path())))?;
    }
    Ok(())
}

async fn read_file(
    files: &FileSystem,
    log: &FileStatus,
    chain: &mut Chain,
    visit: &mut impl FnMut(Record),
) -> Result<()> {
    let number = log.name().parse().map_err(|_| error!(Corrupt, "that is not a log's name"))?;
    if log.is_open() {
        bail!(Unavailable, "it is still open");
    }
    let mut frames = Frames::new(files.open(log.path()).await?, log.len());
    let Some(preamble) = frames.preamble().await? else {
        chain.lengths.insert(number, 0);
        return Ok(());
    };
    chain.check(preamble)?;
    while let Some(record) = frames.record().await? {
        visit(record);
        tokio::task::coop::consume_budget().await;
    }
    chain.lengths.insert(number, frames.whole);
    Ok(())
}

/// Proves that no acknowledged record is missing between the files of a WAL.
#[derive(Default)]
struct Chain {
    /// The length of the whole frames in each file read so far, by file number.
    lengths: BTreeMap<u64, u64>,
}

impl Chain {
    fn check(&self, Preamble { predecessor, predecessor_length }: Preamble) -> Result<()> {
        match self.lengths.get(&predecessor) {
            Some(&length) if length < predecessor_length => bail!(
                Corrupt,
                "log file {predecessor} has {length} of its {predecessor_length} acknowledged bytes"
            ),
            // Flushed files are deleted oldest first.
            None if self.lengths.range(..predecessor).any(|(_, &length)| length > 0) => {
                bail!(Corrupt, "log file {predecessor} is missing")
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follows(read: &[(u64, u64)], predecessor: u64, predecessor_length: u64) -> bool {
        let chain = Chain { lengths: read.iter().copied().collect() };
        chain.check(Preamble { predecessor, predecessor_length }).is_ok()
    }

    #[test]
    fn a_short_or_missing_file_breaks_the_chain() {
        assert!(follows(&[], 0, 0), "the first file");
        assert!(follows(&[], 7, 100), "after flushed files");
        assert!(follows(&[(7, 150)], 7, 100), "after an unacknowledged tail");
        assert!(follows(&[(7, 100), (8, 30)], 7, 100), "after a file that never worked");
        assert!(!follows(&[(7, 99)], 7, 100));
        assert!(!follows(&[(7, 0)], 7, 100));
        assert!(!follows(&[(6, 100)], 7, 100));
    }
}

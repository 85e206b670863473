//! How far a member is known to have synced and applied, kept apart from its log and its state.
//!
//! A log that was truncated, or restored from an older copy, looks healthy by itself, and a state
//! that was not flushed forgets what it applied. The watermarks reveal both. Each is written after
//! what it records and is never synced, so it can be too low, but never too high.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use basalt_proto::{Error, Result, bail, error};
use parking_lot::Mutex;

use crate::database::sync_directory;
use crate::log::Position;
use crate::{LeaderId, LogId};

const MAGIC: &[u8; 8] = b"BSLTMARK";
const VERSION: u32 = 1;
const SYNCED: &str = "synced";
const APPLIED: &str = "applied";
const DIVERGED: &str = "diverged";

/// The member that watermarks belong to. A recovery changes the cluster's id, and a rebuild changes
/// the member's.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Owner {
    pub cluster: u64,
    pub member: u64,
}

pub struct Watermarks {
    dir: PathBuf,
    owner: Owner,
    synced: Mark<Position>,
    applied: Mark<LogId>,
}

struct Mark<T> {
    file: File,
    value: Mutex<Option<T>>,
}

impl<T: Stored> Mark<T> {
    fn open(path: &Path, owner: Owner) -> Result<Self> {
        let value = Mutex::new(read(path, owner)?);
        Ok(Self { file: open_to_overwrite(path)?, value })
    }

    fn set(&self, value: T, owner: Owner) -> Result<()> {
        *self.value.lock() = Some(value);
        Ok(self.file.write_all_at(&encode(value, owner), 0)?)
    }
}

impl Watermarks {
    /// Fails if the member has ever been found to have diverged.
    pub fn open(dir: &Path, owner: Owner) -> Result<Self> {
        if let Some(applied) = read(&dir.join(DIVERGED), owner)? {
            return Err(divergence(dir, applied));
        }
        let former = read_any::<Position>(&dir.join(SYNCED))?.map(|(former, _)| former);
        if former.is_some_and(|it| it.cluster == owner.cluster && it.member != owner.member) {
            bail!(Corrupt, "{} holds the files of a member that was given up", dir.display());
        }
        let (synced, applied) =
            (Mark::open(&dir.join(SYNCED), owner)?, Mark::open(&dir.join(APPLIED), owner)?);
        Ok(Self { dir: dir.to_owned(), owner, synced, applied })
    }

    /// Fails if this watermark, or one of its `copies`, shows that the log once went beyond `end`.
    pub fn check_log(&self, end: Position, copies: &[PathBuf]) -> Result<()> {
        let own = self.dir.join(SYNCED);
        for path in std::iter::once(&own).chain(copies) {
            // A disk that cannot be read is the data node's to report.
            if read::<Position>(path, self.owner).ok().flatten() > Some(end) {
                let how = match *path == own {
                    true => "has been cut short",
                    false => "is older than the node's other files",
                };
                let (dir, path) = (self.dir.display(), path.display());
                bail!(Corrupt, "the Raft log in {dir} {how}: {path} shows that it was once longer");
            }
        }
        Ok(())
    }

    pub fn note_synced(&self, end: Position) -> Result<()> {
        self.synced.set(end, self.owner)
    }

    /// Writes a copy of how far the log is synced, unless it says that already.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        let Some(end) = *self.synced.value.lock() else { return Ok(()) };
        if read(path, self.owner)? != Some(end) {
            open_to_overwrite(path)?.write_all_at(&encode(end, self.owner), 0)?;
        }
        Ok(())
    }

    /// The last entry that the member has ever applied.
    pub fn applied(&self) -> Option<LogId> {
        *self.applied.value.lock()
    }

    /// Raises the applied watermark. A replay does not lower it.
    pub fn note_applied(&self, id: Option<LogId>) -> Result<()> {
        id.filter(|_| id > self.applied()).map_or(Ok(()), |id| self.applied.set(id, self.owner))
    }

    /// Records that the group has gone on without `applied`, and returns the error to stop with.
    pub fn diverge(&self, applied: LogId) -> Error {
        let record = || {
            let file = open_to_overwrite(&self.dir.join(DIVERGED))?;
            file.write_all_at(&encode(applied, self.owner), 0)?;
            file.sync_all()?;
            sync_directory(&self.dir)
        };
        if let Err(cause) = record() {
            tracing::warn!("cannot record the divergence in {}: {cause}", self.dir.display());
        }
        divergence(&self.dir, applied)
    }
}

fn divergence(dir: &Path, LogId { leader_id, index }: LogId) -> Error {
    error!(
        WrongCluster,
        "{} has applied changes, up to entry {index} of term {}, that the other members have lost, as \
         when one is put back from an older copy; it is kept as it is: start this node on an empty \
         directory to go on without them, or stop all and run `basalt admin quorum recover` here to \
         go on without the others' changes",
        dir.display(),
        leader_id.term
    )
}

trait Stored: Copy {
    fn to_numbers(self) -> [u64; 3];
    fn from_numbers(numbers: [u64; 3]) -> Self;
}

impl Stored for Position {
    fn to_numbers(self) -> [u64; 3] {
        [self.segment, self.offset, 0]
    }

    fn from_numbers([segment, offset, _]: [u64; 3]) -> Self {
        Self { segment, offset }
    }
}

impl Stored for LogId {
    fn to_numbers(self) -> [u64; 3] {
        [self.leader_id.term, self.leader_id.node_id, self.index]
    }

    fn from_numbers([term, node_id, index]: [u64; 3]) -> Self {
        Self { leader_id: LeaderId { term, node_id }, index }
    }
}

fn open_to_overwrite(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(path)
}

fn encode(value: impl Stored, Owner { cluster, member }: Owner) -> Vec<u8> {
    let [a, b, c] = value.to_numbers();
    let numbers = [cluster, member, a, b, c].map(u64::to_be_bytes);
    let mut bytes = [&MAGIC[..], &VERSION.to_be_bytes(), numbers.as_flattened()].concat();
    bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
    bytes
}

/// Returns `None` if the file is absent, corrupt or another owner's. A watermark is only a lower
/// bound, and the next write repairs it.
fn read<T: Stored>(path: &Path, owner: Owner) -> Result<Option<T>> {
    Ok(read_any(path)?.filter(|(whose, _)| *whose == owner).map(|(_, value)| value))
}

fn read_any<T: Stored>(path: &Path) -> Result<Option<(Owner, T)>> {
    let bytes = match fs::read(path) {
        Err(absent) if absent.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    let fields = bytes.get(MAGIC.len() + size_of_val(&VERSION)..).unwrap_or_default();
    let Ok(numbers) = <[_; 5]>::try_from(fields.as_chunks().0) else { return Ok(None) };
    let [cluster, member, a, b, c] = numbers.map(u64::from_be_bytes);
    let (owner, value) = (Owner { cluster, member }, T::from_numbers([a, b, c]));
    Ok((encode(value, owner) == bytes).then_some((owner, value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sound_mark_of_the_same_owner_counts() {
        let (dir, owner) = (tempfile::tempdir().unwrap(), Owner { cluster: 1, member: 2 });
        let at = |offset| Position { segment: 3, offset };
        Watermarks::open(dir.path(), owner).unwrap().note_synced(at(1024)).unwrap();
        let takes = |owner, end| {
            Watermarks::open(dir.path(), owner).unwrap().check_log(at(end), &[]).is_ok()
        };
        assert!(takes(owner, 1024) && !takes(owner, 512));
        assert!(takes(Owner { cluster: 9, ..owner }, 512));
        assert!(Watermarks::open(dir.path(), Owner { member: 9, ..owner }).is_err());

        let path = dir.path().join(SYNCED);
        let sound = fs::read(&path).unwrap();
        for place in 0..sound.len() {
            let mut flipped = sound.clone();
            flipped[place] ^= 1;
            for damaged in [&flipped, &sound[..place]] {
                fs::write(&path, damaged).unwrap();
                assert!(takes(owner, 1024), "byte {place}");
            }
        }
    }
}

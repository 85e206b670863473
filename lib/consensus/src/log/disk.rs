//! The log's files: numbered segments, each a run of frames and then zeros. A sync that overwrites
//! zeros has no size to record, which saves it a trip to the disk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use basalt_proto::{Error, Result, bail, error};
use bytes::{Buf, Bytes};
use openraft::LogIdOptionExt;
use prost::Message;

use super::BATCH_BYTES;
use super::contents::{Contents, Run};
use super::frame::{self, Position};
use crate::codec::weight;
use crate::wire::change::Kind;
use crate::{Entry, LogId, Vote, wire};

const MAGIC: &[u8; 8] = b"BSLTRLOG";
const VERSION: u32 = 1;
/// A segment's name until its first frame is synced.
const UNNUMBERED: &str = "next";
const SEGMENT_BYTES: u64 = 8 << 20;
const GROWTH_BYTES: u64 = 256 << 10;

pub enum Change {
    Append(Vec<Entry>),
    Vote(Vote),
    TruncateFrom(u64),
    Purge(LogId),
}

impl Change {
    pub fn last_appended(&self) -> Option<u64> {
        match self {
            Self::Append(entries) => entries.last().map(|entry| entry.log_id.index),
            _ => None,
        }
    }

    fn into_kinds(self) -> Vec<Kind> {
        match self {
            Self::Append(entries) => {
                entries.into_iter().map(|it| Kind::Append(it.into())).collect()
            }
            Self::Vote(vote) => vec![Kind::Vote(vote.into())],
            Self::TruncateFrom(index) => vec![Kind::TruncateFrom(index)],
            Self::Purge(last) => vec![Kind::Purge(last.into())],
        }
    }
}

/// The log's segment files. After a failed write, this must not be used again.
pub struct Disk {
    path: PathBuf,
    /// The log's directory, which is held open to keep it locked.
    dir: File,
    segments: BTreeMap<u64, File>,
    /// Where the next frame goes, and where the zeros that follow it end.
    end: Position,
    allocated: u64,
    contents: Contents,
}

impl Disk {
    pub fn open(path: &Path, create: bool) -> Result<Self> {
        Self::load(path, create).map_err(|error| error.context(path.display()))
    }

    fn load(path: &Path, create: bool) -> Result<Self> {
        if create {
            fs::create_dir_all(path)?;
        }
        let dir = File::open(path)?;
        dir.try_lock().map_err(|cause| error!(Io, "{cause}"))?;
        let mut numbers = Vec::new();
        for entry in fs::read_dir(path)? {
            numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u64>().ok()));
        }
        numbers.sort_unstable();

        let (segments, contents) = Default::default();
        let end = Position { segment: 0, offset: 0 };
        let mut disk = Self { path: path.to_owned(), dir, segments, end, allocated: 0, contents };
        for &number in &numbers {
            let replayed = disk.replay(number, numbers.last() == Some(&number));
            replayed.map_err(|error| error.context(format_args!("segment {number}")))?;
        }
        let first = disk.contents.runs.front().map(|run| run.indexes.start);
        if first > Some(disk.contents.purged.next_index()) {
            bail!(Corrupt, "its first entries are missing");
        }
        match numbers[..] {
            [] if create => disk.start_segment()?,
            [] => bail!(Corrupt, "the Raft log is missing"),
            _ => disk.dir.sync_all()?,
        }
        Ok(disk)
    }

    fn replay(&mut self, segment: u64, is_last: bool) -> Result<()> {
        let path = self.path_of(segment);
        let mut bytes = fs::read(&path)?;
        check_format(&bytes, segment)?;
        let (mut at, mut latest) = (Position { segment, offset: 0 }, 0);
        while let Some(payload) = frame::decode(&bytes[at.offset as usize..], at) {
            let size = frame::size(payload.len());
            let frame = parse(payload, at)?;
            let follows =
                Position { segment: segment.wrapping_sub(1), offset: frame.previous_bytes };
            if at.offset == 0 && !self.segments.is_empty() && follows != self.end {
                bail!(Corrupt, "some of the log before it is missing");
            }
            if frame.has_successor && is_last {
                bail!(Corrupt, "the log after it is missing");
            } else if frame.has_successor {
                break;
            }
            self.contents.add(&frame, at, size)?;
            (latest, at.offset) = (at.offset, at.offset + size as u64);
        }
        if at.offset == 0 || !frame::is_unfinished(&bytes[at.offset as usize..], at) {
            return Err(damaged(at));
        }
        let file = File::options().read(true).write(true).open(path)?;
        if is_last {
            // A failed sync leaves pages that look clean, so the latest frame is written again.
            bytes[at.offset as usize..].fill(0);
            file.write_all_at(&bytes[latest as usize..], latest)?;
            file.sync_data()?;
        }
        self.segments.insert(segment, file);
        (self.end, self.allocated) = (at, bytes.len() as u64);
        Ok(())
    }

    /// Where the next frame goes. It only grows, even when entries are truncated or purged.
    pub fn end(&self) -> Position {
        self.end
    }

    pub fn vote(&self) -> Option<Vote> {
        self.contents.vote
    }

    pub fn last_purged(&self) -> Option<LogId> {
        self.contents.purged
    }

    pub fn last_id(&self) -> Result<Option<LogId>> {
        let Some(Run { indexes, .. }) = self.contents.runs.back() else { return Ok(None) };
        Ok(self.batch(indexes.end - 1..indexes.end)?.pop().map(|last| last.log_id))
    }

    /// Reads about one batch from the start of `range`. It is empty only if the range has no entry.
    pub fn batch(&self, mut range: Range<u64>) -> Result<Vec<Entry>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while let Some(run) = self.contents.first_run(&range) {
            range.start = run.indexes.end;
            for entry in self.read(run).map_err(|error| error.context(self.path.display()))? {
                bytes += weight(entries.push_mut(entry));
                if bytes >= BATCH_BYTES {
                    return Ok(entries);
                }
            }
        }
        Ok(entries)
    }

    fn read(&self, Run { indexes, at, frame_bytes }: Run) -> Result<impl Iterator<Item = Entry>> {
        let mut bytes = vec![0; frame_bytes];
        self.segments[&at.segment].read_exact_at(&mut bytes, at.offset)?;
        // An entry may have been replaced within its frame.
        let mut latest = BTreeMap::new();
        for change in parse(frame::decode(&bytes, at).ok_or_else(|| damaged(at))?, at)?.changes {
            if let Some(Kind::Append(entry)) = change.kind {
                let entry = Entry::try_from(entry)?;
                latest.insert(entry.log_id.index, entry);
            }
        }
        Ok(latest.into_values().filter(move |entry| indexes.contains(&entry.log_id.index)))
    }

    /// Makes all the changes durable, or none.
    pub fn write(&mut self, changes: impl IntoIterator<Item = Change>) -> Result<()> {
        let kinds = changes.into_iter().flat_map(Change::into_kinds);
        let changes = kinds.map(|kind| wire::Change { kind: Some(kind) }).collect();
        self.add(wire::Frame { changes, ..Default::default() })
            .map_err(|error| error.context(self.path.display()))
    }

    pub fn add(&mut self, frame: wire::Frame) -> Result<()> {
        if self.end.offset >= SEGMENT_BYTES {
            self.start_segment()?;
        }
        let (at, file) = (self.end, &self.segments[&self.end.segment]);
        let mut bytes = frame::encode(&frame.encode_to_vec(), at);
        let size = bytes.len();
        self.end.offset += size as u64;
        if self.end.offset > self.allocated {
            self.allocated = self.end.offset.next_multiple_of(GROWTH_BYTES);
            bytes.resize((self.allocated - at.offset) as usize, 0);
        }
        file.write_all_at(&bytes, at.offset)?;
        file.sync_data()?;
        self.contents.add(&frame, at, size)?;
        self.delete_purged()
    }

    fn start_segment(&mut self) -> Result<()> {
        let at = Position { segment: self.end.segment + 1, offset: 0 };
        let frame = wire::Frame {
            changes: self.contents.restate(),
            previous_bytes: self.end.offset,
            has_successor: false,
        };
        let payload = [&MAGIC[..], &VERSION.to_be_bytes(), &frame.encode_to_vec()].concat();
        let (bytes, path) = (frame::encode(&payload, at), self.path.join(UNNUMBERED));
        let file =
            File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
        file.write_all_at(&bytes, 0)?;
        file.sync_all()?;
        fs::rename(path, self.path_of(at.segment))?;
        self.dir.sync_all()?;
        if let Some(former) = self.segments.get(&self.end.segment) {
            let farewell = wire::Frame { has_successor: true, ..Default::default() };
            former.write_all_at(
                &frame::encode(&farewell.encode_to_vec(), self.end),
                self.end.offset,
            )?;
            former.sync_data()?;
        }
        self.segments.insert(at.segment, file);
        self.end = Position { offset: bytes.len() as u64, ..at };
        self.allocated = self.end.offset;
        Ok(())
    }

    /// Deletes purged segments one at a time, so that a power cut leaves no gap between segments.
    fn delete_purged(&mut self) -> Result<()> {
        let needed = self.contents.runs.front().map_or(self.end, |run| run.at).segment;
        while let Some(oldest) = self.segments.first_entry().filter(|it| *it.key() < needed) {
            let (number, _) = oldest.remove_entry();
            fs::remove_file(self.path_of(number))?;
            self.dir.sync_all()?;
        }
        Ok(())
    }

    fn path_of(&self, segment: u64) -> PathBuf {
        self.path.join(format!("{segment:020}"))
    }
}

fn check_format(bytes: &[u8], segment: u64) -> Result<()> {
    let at = Position { segment, offset: 0 };
    match bytes.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk).copied().map(u32::from_be_bytes) {
        Some(..=VERSION) => Ok(()),
        Some(newer) => {
            // A flipped bit in the number must not pass for a newer format.
            let mut mended = bytes.to_vec();
            mended[MAGIC.len()..][..size_of_val(&VERSION)].copy_from_slice(&VERSION.to_be_bytes());
            if frame::decode(&mended, at).is_some() {
                return Err(damaged(at));
            }
            bail!(NewerFormat, "format version {newer} is newer than this program's {VERSION}")
        }
        None => bail!(Corrupt, "it is not part of a Raft log"),
    }
}

fn parse(payload: Vec<u8>, at: Position) -> Result<wire::Frame> {
    let mut payload = Bytes::from(payload);
    if at.offset == 0 {
        payload.advance(payload.len().min(MAGIC.len() + size_of_val(&VERSION)));
    }
    Ok(wire::Frame::decode(payload)?)
}

fn damaged(Position { segment, offset }: Position) -> Error {
    error!(Corrupt, "the frame at offset {offset} of segment {segment} is damaged")
}

//! Finds what an unfinished replica holds, settles it at a length, and readies it for more.

use std::ops::Range;

use basalt_proto::transfer::{Checksum, SUM_BYTES};
use basalt_proto::{ErrorKind, Result, bail};

use super::Reader;
use super::format::{self, Commit, Head, Place, Slot, Span};
use crate::disk::File;

/// What a crash has left of a replica.
#[derive(Clone, Copy)]
pub struct Remains {
    pub commit: Commit,
    /// A later sync did not verify. Either it was torn, or it completed and was then corrupted.
    pub doubtful: bool,
}

/// Finds the longest commit whose bytes check out. Only what a crash could have torn is read.
pub fn recover(file: Box<dyn File>, block: i64) -> Result<Remains> {
    let mut head = Head::read(&*file)?;
    let synced = synced_length(&head);
    if head.lacks_header() && synced == 0 {
        // At most the first sync was under way. If this guess is wrong, no byte will check out.
        format::write_header(&*file, block, Checksum::default())?;
        head = Head::read(&*file)?;
    }
    let mut commits: Vec<_> = head.slots().map(|slot| slot.commit).collect();
    commits.retain(|commit| commit.length >= synced);
    commits.sort_by_key(|commit| commit.length);

    let mut reader = Reader { checksum: head.checksum(block)?, file, commit: Commit::default() };
    let mut best = Commit::default();
    for commit in commits {
        reader.commit = commit;
        match reader.scan(best.length.max(synced)..commit.length, |_, _, _| Ok(())) {
            Ok(()) => best = commit,
            Err(torn) if torn.kind() == ErrorKind::Corrupt => break,
            Err(failure) => return Err(failure),
        }
    }
    if best.length < synced {
        bail!(Corrupt, "it is damaged within the {synced} bytes that were synced");
    }
    let is_rejected = |place| match head.slot(place) {
        Some(slot) => slot.commit.length > best.length,
        None => !head.lacks_slot(place),
    };
    Ok(Remains {
        commit: best,
        doubtful: is_rejected(Place::EvenSync) || is_rejected(Place::OddSync),
    })
}

/// Checks every chunk that `range` touches.
pub fn verify(reader: &Reader, range: Range<u64>) -> Result<()> {
    reader.scan(range, |_, _, _| Ok(()))
}

/// Makes all of an unfinished replica durable. What is not known to be synced is written again, because
/// a failed sync, perhaps in an earlier process, leaves pages that read back but that no later sync
/// will write.
pub fn settle(reader: &Reader, block: i64) -> Result<()> {
    let Reader { file, checksum, commit } = reader;
    let synced = synced_length(&Head::read(&**file)?);
    reader.scan(synced..commit.length, |span, sums, data| {
        file.write_at(&sums[..data.len() / checksum.chunk_bytes() * SUM_BYTES], span.sums_at)?;
        Ok(file.write_at(data, span.data_at)?)
    })?;
    format::write_header(&**file, block, *checksum)?;
    Slot { commit: *commit, synced }.write(&**file, Place::Flush)?;
    Ok(file.sync()?)
}

/// Durably adds a commit of only `length` bytes to a durable replica. Its present commit stays valid,
/// since it keeps its present length until it is renamed.
pub fn shorten(reader: &Reader, length: u64) -> Result<()> {
    let Reader { file, checksum, commit } = reader;
    let tail_sum = checksum.of(&reader.partial_chunk(length)?);
    // Any slot may be the only one on the disk that has the present commit.
    Slot { commit: *commit, synced: commit.length }.write(&**file, Place::Flush)?;
    file.sync()?;
    Slot { commit: Commit { length, tail_sum }, synced: length }.write(&**file, Place::EvenSync)?;
    Ok(file.sync()?)
}

/// Truncates the file to free the space beyond `length`.
pub fn trim(reader: &Reader, length: u64) -> Result<()> {
    let last = length.saturating_sub(1);
    Ok(reader.file.truncate(Span::first(reader.checksum, last..last).data_at + length.min(1))?)
}

/// Durably erases all but the present commit from a durable replica. Truncated bytes, with their
/// checksums and slots, could otherwise be mistaken for those of a torn append.
pub(super) fn forget_the_rest(reader: &Reader) -> Result<()> {
    let Reader { file, checksum, commit } = reader;
    format::clear_sums(&**file, *checksum, commit.length)?;
    trim(reader, commit.length)?;
    for place in Place::ALL {
        Slot { commit: *commit, synced: commit.length }.write(&**file, place)?;
    }
    Ok(file.sync()?)
}

fn synced_length(head: &Head) -> u64 {
    head.slots().map(|slot| slot.synced).max().unwrap_or(0)
}

//! Finds what an unfinished replica holds, and settles it at a length.

use basalt_proto::transfer::{Checksum, SUM_BYTES};
use basalt_proto::{ErrorKind, Result, bail};

use super::Reader;
use super::format::{self, Commit, Head, Place, Slot, Span};
use crate::disk::File;

/// The longest commit whose bytes check out. Only what a crash could have torn is read.
pub fn recover(file: Box<dyn File>, block: i64) -> Result<Commit> {
    let head = Head::read(&*file)?;
    let synced = synced_length(&head);
    if head.lacks_header() && synced == 0 {
        // No sync ever finished. Slots may have reached the disk, and must not outlive their header.
        file.truncate(0)?;
        format::write_header(&*file, block, Checksum::default())?;
        return Ok(Commit::default());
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
    Ok(best)
}

/// Checks every byte.
pub fn verify(reader: &Reader) -> Result<()> {
    reader.scan(0..reader.length(), |_, _, _| Ok(()))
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
    let mut tail_sum = checksum.of(&[]);
    reader.scan(length..length, |span, _, chunk| {
        tail_sum = checksum.of(&chunk[..(length - span.offset) as usize]);
        Ok(())
    })?;
    let flush = Head::read(&**file)?.slot(Place::Flush);
    let spare = if flush.is_some_and(|slot| slot.commit == *commit) {
        Place::EvenSync
    } else {
        Place::Flush
    };
    Slot { commit: Commit { length, tail_sum }, synced: length }.write(&**file, spare)?;
    Ok(file.sync()?)
}

/// Gives back the space beyond `length`.
pub fn trim(reader: &Reader, length: u64) -> Result<()> {
    let last = length.saturating_sub(1);
    Ok(reader.file.truncate(Span::first(reader.checksum, last..last).data_at + length.min(1))?)
}

fn synced_length(head: &Head) -> u64 {
    head.slots().map(|slot| slot.synced).max().unwrap_or(0)
}

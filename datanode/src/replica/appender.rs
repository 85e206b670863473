//! Adds to a replica. It never changes a byte of data, or a checksum, that a commit relies on.

use std::io;

use basalt_proto::transfer::{Algorithm, Checksum, Packet, SUM_BYTES};
use basalt_proto::{Result, bail, error};

use super::format::{self, Commit, Place, Slot, Span};
use super::{Reader, recovery};
use crate::disk::File;

/// Full segments go to the disk in runs of this size, so that a sync finds little left to do.
const WRITEBACK_BYTES: u64 = 2 << 20;

/// Appends packets to a replica's file. After any failure it must not be used again.
pub struct Appender {
    /// Absent while the writer is idle.
    file: Option<Box<dyn File>>,
    /// The kind of checksum that the writer sends.
    incoming: Checksum,
    stored: Checksum,
    length: u64,
    /// The bytes of the last chunk, while it is not full.
    tail: Vec<u8>,
    synced: Option<u64>,
    next_sync: Place,
    /// The file offset up to which write-back has been started.
    written_back: u64,
}

impl Appender {
    pub fn create(file: Box<dyn File>, block: i64, incoming: Checksum) -> Result<Self> {
        let stored = stored_checksum(incoming);
        format::write_header(&*file, block, stored)?;
        Ok(Self {
            file: Some(file),
            incoming,
            stored,
            length: 0,
            tail: Vec::new(),
            synced: None,
            next_sync: Place::EvenSync,
            // The head is rewritten with every packet, so it waits for a sync.
            written_back: Span::first(stored, 0..0).data_at,
        })
    }

    /// Carries on from a durable replica, which keeps its kind of checksum.
    pub fn resume(reader: Reader, incoming: Checksum) -> Result<Self> {
        let tail = reader.partial_chunk(reader.length())?;
        recovery::forget_the_rest(&reader)?;
        let Reader { file, checksum: stored, commit: Commit { length, .. } } = reader;
        Ok(Self {
            file: Some(file),
            incoming,
            stored,
            length,
            tail,
            synced: Some(length),
            next_sync: Place::EvenSync,
            written_back: Span::first(stored, length..length).data_at,
        })
    }

    pub fn commit(&self) -> Commit {
        Commit { length: self.length, tail_sum: self.stored.of(&self.tail) }
    }

    pub fn is_synced(&self) -> bool {
        self.synced == Some(self.length)
    }

    /// Closes the file. Sync it first: the kernel may forget a write error once nobody has it open.
    pub fn close(&mut self) {
        self.file = None;
    }

    /// Does nothing unless the file has been closed.
    pub fn reopen(&mut self, open: impl FnOnce() -> io::Result<Box<dyn File>>) -> Result<()> {
        if self.file.is_none() {
            self.file = Some(open()?);
        }
        Ok(())
    }

    fn file(&self) -> Result<&dyn File> {
        self.file.as_deref().ok_or_else(|| error!(Internal, "its file is closed"))
    }

    /// Verifies `packet`, stores whatever it adds, and syncs if it asks for that or ends the block.
    pub fn append(&mut self, packet: &Packet) -> Result<()> {
        let known = known_bytes(packet, self.incoming, self.length)?;
        let adds = known < packet.data.len();
        if adds {
            self.store(packet, known)?;
        }
        match (packet.sync || packet.last, adds) {
            (true, _) => self.sync(),
            (false, true) => self.slot().write(self.file()?, Place::Flush),
            (false, false) => Ok(()),
        }
    }

    /// Writes what follows the `known` bytes of `packet`, and the checksum of each chunk that fills.
    fn store(&mut self, packet: &Packet, known: usize) -> Result<()> {
        let chunk = self.stored.chunk_bytes();
        let mut data = &packet.data[known..];
        let mut sums = &self.take_sums(packet, known)[..];
        let end = self.length + data.len() as u64;
        for span in Span::all(self.stored, self.length..end) {
            let filled = (span.offset as usize % chunk + span.length) / chunk;
            let ((span_data, more_data), (span_sums, more_sums)) =
                (data.split_at(span.length), sums.split_at(filled * SUM_BYTES));
            self.file()?.write_at(span_sums, span.sums_at)?;
            self.file()?.write_at(span_data, span.data_at)?;
            (data, sums) = (more_data, more_sums);
        }
        self.length = end;

        let settled = Span::first(self.stored, end..end).segment_at;
        if settled >= self.written_back + WRITEBACK_BYTES {
            self.file()?.start_writeback(self.written_back..settled);
            self.written_back = settled;
        }
        Ok(())
    }

    /// The checksums of the chunks that the new bytes fill. What is left over becomes the tail.
    fn take_sums(&mut self, packet: &Packet, known: usize) -> Vec<u8> {
        let chunk = self.stored.chunk_bytes();
        let new = &packet.data[known..];
        let (filling, rest) = new.split_at(new.len().min((chunk - self.tail.len()) % chunk));
        let (whole, remainder) = rest.split_at(rest.len() - rest.len() % chunk);

        let mut sums = Vec::new();
        self.tail.extend_from_slice(filling);
        if self.tail.len() == chunk {
            self.stored.put_sums(&self.tail, &mut sums);
            self.tail.clear();
        }
        let before = known + filling.len();
        if self.incoming == self.stored && before.is_multiple_of(chunk) {
            let theirs = &packet.sums[self.stored.sums_length(before)..];
            sums.extend_from_slice(&theirs[..self.stored.sums_length(whole.len())]);
        } else {
            self.stored.put_sums(whole, &mut sums);
        }
        self.tail.extend_from_slice(remainder);
        sums
    }

    pub fn sync(&mut self) -> Result<()> {
        if self.is_synced() {
            return Ok(());
        }
        self.slot().write(self.file()?, self.next_sync)?;
        self.file()?.sync()?;
        self.synced = Some(self.length);
        self.next_sync =
            if self.next_sync == Place::EvenSync { Place::OddSync } else { Place::EvenSync };
        Ok(())
    }

    fn slot(&self) -> Slot {
        Slot { commit: self.commit(), synced: self.synced.unwrap_or(0) }
    }
}

/// Recovery depends on checksums, so a writer that sends none gets them made here.
pub(super) fn stored_checksum(incoming: Checksum) -> Checksum {
    match incoming.algorithm() {
        Algorithm::Null => incoming.with_algorithm(Algorithm::Crc32c),
        _ => incoming,
    }
}

/// Verifies a packet for a replica of `length`, and returns how many of its bytes that has already.
pub fn known_bytes(packet: &Packet, incoming: Checksum, length: u64) -> Result<usize> {
    let verified = incoming.verified_length(packet.data, packet.sums);
    if verified < packet.data.len() {
        bail!(Corrupt, "a checksum is wrong at offset {}", packet.offset + verified as u64);
    }
    let Some(known) = length.checked_sub(packet.offset) else {
        bail!(InvalidArgument, "a packet at offset {} leaves a gap at {length}", packet.offset);
    };
    // libhdfs3 does not count a partial chunk in the offset of its empty last packet.
    let is_in_last_chunk = packet.data.is_empty() && known < incoming.chunk_bytes() as u64;
    if packet.last && known > packet.data.len() as u64 && !is_in_last_chunk {
        bail!(InvalidArgument, "the block is ended before the {length} bytes it has");
    }
    Ok(known.min(packet.data.len() as u64) as usize)
}

//! A small replica, whole and in memory. This is how one enters and leaves a pack.

use std::io::{self, Write};
use std::net::TcpStream;
use std::ops::Range;

use basalt_proto::layout::SMALL_BLOCK_BYTES;
use basalt_proto::transfer::{Checksum, Packet};
use basalt_proto::{Result, bail};

use super::appender::{known_bytes, stored_checksum};
use super::{Commit, Reader, Span};
use crate::disk::File;

#[derive(Clone)]
pub struct Contents {
    checksum: Checksum,
    /// One for each chunk, even a partial one.
    sums: Vec<u8>,
    data: Vec<u8>,
}

impl Contents {
    /// Whether a replica of this length is small. Its chunks must also fit one segment.
    pub fn fits(checksum: Checksum, length: u64) -> bool {
        length <= SMALL_BLOCK_BYTES && Span::first(checksum, 0..length).end() == length
    }

    pub fn empty(incoming: Checksum) -> Self {
        Self { checksum: stored_checksum(incoming), sums: Vec::new(), data: Vec::new() }
    }

    /// Takes apart what [`Self::record`] made of `length` bytes. Nothing is verified.
    pub fn of_record(checksum: Checksum, length: usize, mut record: Vec<u8>) -> Self {
        let sums = record.split_off(length);
        Self { checksum, sums, data: record }
    }

    /// The data, followed by its checksums.
    pub fn record(&self) -> Vec<u8> {
        [&self.data[..], &self.sums].concat()
    }

    pub fn checksum(&self) -> Checksum {
        self.checksum
    }

    pub fn length(&self) -> u64 {
        self.data.len() as u64
    }

    pub fn commit(&self) -> Commit {
        let is_partial = !self.data.len().is_multiple_of(self.checksum.chunk_bytes());
        let tail_sum = self.sums.last_chunk().filter(|_| is_partial);
        Commit { length: self.length(), tail_sum: tail_sum.map_or(0, |it| u32::from_be_bytes(*it)) }
    }

    /// Verifies `packet`, and takes whatever it adds.
    pub fn append(&mut self, packet: &Packet, incoming: Checksum) -> Result<()> {
        let known = known_bytes(packet, incoming, self.length())?;
        if self.data.is_empty() && incoming == self.checksum {
            (self.data, self.sums) = (packet.data.to_vec(), packet.sums.to_vec());
        } else {
            let former = self.length();
            self.data.extend_from_slice(&packet.data[known..]);
            self.sum_from(former);
        }
        Ok(())
    }

    pub fn verify(&self) -> Result<()> {
        self.verify_first(self.length())
    }

    /// Keeps the first `length` bytes, which must be intact.
    pub fn truncate(&mut self, length: u64) -> Result<()> {
        self.verify_first(length)?;
        self.data.truncate(length as usize);
        self.sum_from(length);
        Ok(())
    }

    pub fn as_packet(&self, sync: bool) -> Packet<'_> {
        Packet { sync, sums: &self.sums, data: &self.data, ..Packet::default() }
    }

    pub fn into_reader(self) -> Reader {
        Reader { checksum: self.checksum, commit: self.commit(), file: Box::new(Image(self)) }
    }

    fn verify_first(&self, length: u64) -> Result<()> {
        let verified = self.checksum.verified_length(&self.data, &self.sums);
        if (verified as u64) < length {
            bail!(Corrupt, "a checksum is wrong at offset {verified}");
        }
        Ok(())
    }

    /// Makes the checksums anew, from that of the chunk that holds `offset`.
    fn sum_from(&mut self, offset: u64) {
        let start = self.checksum.chunk_start(offset) as usize;
        self.sums.truncate(self.checksum.sums_length(start));
        self.checksum.put_sums(&self.data[start..], &mut self.sums);
    }
}

/// Shows a reader the checksums and the data where a replica's file would have them.
struct Image(Contents);

impl File for Image {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let Span { sums_at, data_at, .. } = Span::first(self.0.checksum, 0..0);
        let (part, start) =
            if position < data_at { (&self.0.sums, sums_at) } else { (&self.0.data, data_at) };
        let rest = position.checked_sub(start).and_then(|offset| part.get(offset as usize..));
        buffer.fill(0);
        io::Read::read(&mut rest.unwrap_or_default(), buffer)
    }

    fn send(&self, range: Range<u64>, mut socket: &TcpStream) -> io::Result<()> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_at(&mut bytes, range.start)?;
        socket.write_all(&bytes)
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn sync(&self) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn bypass_cache(&mut self) {}

    fn start_writeback(&self, _: Range<u64>) {}
}

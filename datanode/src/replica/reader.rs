//! Reads a replica as of one commit, whatever is added meanwhile.

use std::io;
use std::net::TcpStream;
use std::ops::Range;

use basalt_proto::transfer::{Checksum, SUM_BYTES};
use basalt_proto::{Result, bail, error};

use super::format::{Commit, Head, Span};
use crate::disk::File;

pub struct Reader {
    pub(super) file: Box<dyn File>,
    pub(super) checksum: Checksum,
    pub(super) commit: Commit,
}

impl Reader {
    pub fn at_commit(file: Box<dyn File>, block: i64, commit: Commit) -> Result<Self> {
        let checksum = Head::read(&*file)?.checksum(block)?;
        Ok(Self { file, checksum, commit })
    }

    pub fn finalized(file: Box<dyn File>, block: i64, length: u64) -> Result<Self> {
        let head = Head::read(&*file)?;
        let checksum = head.checksum(block)?;
        let commit = head.slots().map(|slot| slot.commit).find(|commit| commit.length == length);
        let commit = commit.ok_or_else(|| error!(Corrupt, "its final commit is damaged"))?;
        Ok(Self { file, checksum, commit })
    }

    pub fn checksum(&self) -> Checksum {
        self.checksum
    }

    pub fn length(&self) -> u64 {
        self.commit.length
    }

    /// The spans that cover `range`, rounded out to whole chunks or to the replica's end.
    pub fn spans(&self, range: Range<u64>) -> impl Iterator<Item = Span> + use<> {
        let end = range.end.next_multiple_of(self.checksum.chunk_bytes() as u64);
        Span::all(self.checksum, self.checksum.chunk_start(range.start)..end.min(self.length()))
    }

    /// Replaces `sums` with those of `span`.
    pub fn read_sums(&self, span: Span, sums: &mut Vec<u8>) -> Result<()> {
        let chunk = self.checksum.chunk_bytes();
        sums.resize(span.length / chunk * SUM_BYTES, 0);
        self.file.read_at(sums, span.sums_at)?;
        if !span.length.is_multiple_of(chunk) {
            sums.extend(self.commit.tail_sum.to_be_bytes());
        }
        Ok(())
    }

    /// Appends the data of `span` to `out`.
    pub fn read_data(&self, span: Span, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        out.resize(start + span.length, 0);
        if self.file.read_at(&mut out[start..], span.data_at)? < span.length {
            bail!(Corrupt, "a replica's file ends before offset {}", span.end());
        }
        Ok(())
    }

    pub fn send_data(&self, span: Span, socket: &TcpStream) -> io::Result<()> {
        self.file.send(span.data_at..span.data_at + span.length as u64, socket)
    }

    /// The verified bytes from the start of the chunk that holds `end`, up to there.
    pub fn partial_chunk(&self, end: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.scan(end..end, |span, _, chunk| {
            bytes.extend_from_slice(&chunk[..(end - span.offset) as usize]);
            Ok(())
        })?;
        Ok(bytes)
    }

    /// Verifies `range`, and shows `visit` each span of it with its checksums and data.
    pub(super) fn scan(
        &self,
        range: Range<u64>,
        mut visit: impl FnMut(Span, &[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut sums, mut data) = (Vec::new(), Vec::new());
        for span in self.spans(range) {
            data.clear();
            self.read_data(span, &mut data)?;
            self.read_sums(span, &mut sums)?;
            let verified = self.checksum.verified_length(&data, &sums);
            if verified < span.length {
                bail!(Corrupt, "a checksum is wrong at offset {}", span.offset + verified as u64);
            }
            visit(span, &sums, &data)?;
        }
        Ok(())
    }
}

//! The bytes of a WAL file: a magic number, a version, a [`Preamble`] frame, then [`Record`]
//! frames.
//!
//! A frame is its payload's length, a CRC-32 of that length, a CRC-32 of the payload, and the
//! payload. Numbers are 32 bits, little-endian.

use basalt_proto::{Result, bail};
use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Preamble, Record};

const MAGIC: &[u8; 8] = b"BSLT-LOG";
const VERSION: u32 = 1;
const FRAME_HEADER_BYTES: usize = 12;

pub fn file_start(preamble: &Preamble) -> Bytes {
    [&MAGIC[..], &VERSION.to_le_bytes(), &frame(preamble)].concat().into()
}

pub fn frame(message: &impl Message) -> Vec<u8> {
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(FRAME_HEADER_BYTES + length);
    frame.put_u32_le(length as u32);
    frame.put_u32_le(crc32fast::hash(&frame));
    frame.put_u32_le(0);
    message.encode(&mut frame).expect("a vector grows to fit");
    let checksum = crc32fast::hash(&frame[FRAME_HEADER_BYTES..]);
    frame[8..FRAME_HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
    frame
}

/// Reads one WAL file. The file system verifies every byte that it returns, so a torn tail is a
/// truncated frame; any other mismatch is corruption.
pub struct Frames<R> {
    source: R,
    left: u64,
    /// The length of the file up to the end of the last whole frame.
    pub whole: u64,
    length: u64,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub fn new(source: R, length: u64) -> Self {
        Self { source, left: length, whole: 0, length }
    }

    /// Reads the preamble, or returns `None` if the file ends before any record could be in it.
    pub async fn preamble(&mut self) -> Result<Option<Preamble>> {
        let Some(mut start) = self.take(MAGIC.len() + 4).await? else { return Ok(None) };
        if start.split_to(MAGIC.len()) != MAGIC[..] {
            bail!(Corrupt, "it is not a Basalt log");
        }
        match start.get_u32_le() {
            VERSION => self.next_frame().await,
            version => {
                bail!(NewerFormat, "it has log format {version}; this Basalt reads {VERSION}")
            }
        }
    }

    pub async fn record(&mut self) -> Result<Option<Record>> {
        self.next_frame().await
    }

    async fn next_frame<M: Message + Default>(&mut self) -> Result<Option<M>> {
        let Some(mut header) = self.take(FRAME_HEADER_BYTES).await? else { return Ok(None) };
        let length = header.get_u32_le();
        if header.get_u32_le() != crc32fast::hash(&length.to_le_bytes()) {
            bail!(Corrupt, "the length of the record at byte {} is damaged", self.whole);
        }
        let Some(payload) = self.take(length as usize).await? else { return Ok(None) };
        if header.get_u32_le() != crc32fast::hash(&payload) {
            bail!(Corrupt, "the record at byte {} is damaged", self.whole);
        }
        self.whole = self.length - self.left;
        Ok(Some(M::decode(payload)?))
    }

    async fn take(&mut self, length: usize) -> Result<Option<Bytes>> {
        let Some(left) = self.left.checked_sub(length as u64) else { return Ok(None) };
        let mut bytes = vec![0; length];
        self.source.read_exact(&mut bytes).await?;
        self.left = left;
        Ok(Some(bytes.into()))
    }
}

#[cfg(test)]
mod tests {
    use basalt_proto::ErrorKind;

    use super::*;

    /// A log of three records, and where each ends.
    fn sample() -> (Vec<u8>, Vec<usize>) {
        let mut file = file_start(&Preamble { predecessor: 4, predecessor_length: 99 }).to_vec();
        let mut append = |region| {
            file.extend(frame(&Record {
                region,
                session: vec![7; 16].into(),
                ..Record::default()
            }));
            file.len()
        };
        let ends = vec![append(1), append(2), append(3)];
        (file, ends)
    }

    async fn regions(file: &[u8]) -> Result<Vec<u64>> {
        let mut frames = Frames::new(file, file.len() as u64);
        let mut regions = Vec::new();
        if frames.preamble().await?.is_some() {
            while let Some(record) = frames.record().await? {
                regions.push(record.region);
            }
        }
        Ok(regions)
    }

    #[tokio::test]
    async fn a_torn_tail_loses_only_the_record_that_it_cuts() {
        let (file, ends) = sample();
        for length in 0..=file.len() {
            let whole = ends.iter().filter(|&&end| end <= length).count();
            assert_eq!(regions(&file[..length]).await.unwrap(), [1, 2, 3][..whole]);
        }
    }

    #[tokio::test]
    async fn damage_anywhere_is_an_error() {
        let (file, _) = sample();
        for place in 0..file.len() {
            let mut damaged = file.clone();
            damaged[place] ^= 0x10;
            let is_version = (8..12).contains(&place);
            let expected = if is_version { ErrorKind::NewerFormat } else { ErrorKind::Corrupt };
            assert_eq!(regions(&damaged).await.unwrap_err().kind(), expected, "byte {place}");
        }
    }
}

//! File checksums that equal HDFS's. They are built from the checksums that the data nodes have
//! stored, so no data is read.

use std::fmt;

use basalt_proto::block::LocatedBlock;
use basalt_proto::namenode::LocateBlocks;
use basalt_proto::text::Hex;
use basalt_proto::transfer::{
    Algorithm, Checksum, ChecksumProto, DigestKind, Joiner, OpBlockChecksumResponseProto,
};
use basalt_proto::{Error, Result, bail, error};
use futures::{StreamExt, TryStreamExt, stream};
use md5::{Digest as _, Md5};

use super::locations::follow;
use crate::calls::Retry;
use crate::{Client, block};

const BLOCKS_AT_ONCE: usize = 8;
/// HDFS hashes the whole buffer in which it gathered the blocks' digests. It starts at this size,
/// and doubles.
const FIRST_BUFFER_BYTES: usize = 32;

/// The kinds of file checksum that HDFS has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChecksumKind {
    /// An MD5 of each block's MD5 of its chunks' CRCs: HDFS's default. Equal files have equal
    /// checksums only if their block sizes are equal too.
    #[default]
    Md5,
    /// The CRC of the file's bytes, whatever its block size.
    CompositeCrc,
}

/// A file's checksum. It shows as its algorithm and its bytes in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileChecksum {
    algorithm: String,
    bytes: Vec<u8>,
}

impl FileChecksum {
    /// Hadoop's name for it, such as `MD5-of-0MD5-of-512CRC32C` or `COMPOSITE-CRC32C`.
    pub fn algorithm(&self) -> &str {
        &self.algorithm
    }

    /// The checksum as Hadoop serialises it: the chunk size (4 bytes), the chunks in a block (8)
    /// and the MD5 (16), or else the CRC (4).
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn md5(crc: &str, chunk_bytes: u32, block_chunks: u64, mut digests: Vec<u8>) -> Self {
        digests.resize(digests.len().next_power_of_two().max(FIRST_BUFFER_BYTES), 0);
        let (sizes, md5) =
            ((chunk_bytes.to_be_bytes(), block_chunks.to_be_bytes()), Md5::digest(digests));
        Self {
            algorithm: format!("MD5-of-{block_chunks}MD5-of-{chunk_bytes}{crc}"),
            bytes: [&sizes.0[..], &sizes.1, &md5].concat(),
        }
    }
}

impl fmt::Display for FileChecksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.algorithm)?;
        write!(f, "{}", Hex(&self.bytes))
    }
}

/// A block's length and digest.
type Part = (u64, OpBlockChecksumResponseProto);

pub(crate) async fn file_checksum(
    client: &Client,
    path: &str,
    kind: ChecksumKind,
) -> Result<FileChecksum> {
    let about = |cause: Error| cause.context(format_args!("cannot checksum {path}"));
    let mut locate = LocateBlocks { path: path.to_owned(), ..LocateBlocks::default() };
    let (mut parts, mut retry, mut version) = (Vec::new(), Retry::new(client), None);
    loop {
        let page = client.ask(locate.clone()).await?;
        let status = page.status.unwrap_or_default();
        let seen = (status.length, status.modified_ms);
        if status.is_open || *version.get_or_insert(seen) != seen {
            return Err(about(error!(FileBusy, "it is being written")));
        }
        follow(&mut locate, &status);
        let digests = stream::iter(page.blocks).map(|located| part(client, located, kind));
        match digests.buffered(BLOCKS_AT_ONCE).try_collect::<Vec<_>>().await {
            Ok(more) => {
                locate.offset += more.iter().map(|(length, _)| length).sum::<u64>();
                let ended = more.is_empty() || locate.offset >= status.length;
                parts.extend(more);
                if ended {
                    return combine(&parts, kind).map_err(about);
                }
                retry = Retry::new(client);
            }
            Err(failure) => retry.after(failure).await.map_err(about)?,
        }
    }
}

async fn part(client: &Client, located: LocatedBlock, kind: ChecksumKind) -> Result<Part> {
    let kind = match kind {
        ChecksumKind::Md5 => DigestKind::Md5,
        ChecksumKind::CompositeCrc => DigestKind::CompositeCrc,
    };
    let block = located.block.unwrap_or_default();
    let mut failure = error!(Unavailable, "no data node has reported it");
    for node in &located.nodes {
        match block::digest(client, &located, node, kind).await {
            Ok(digest) => return Ok((block.length, digest)),
            Err(cause) => failure = cause,
        }
    }
    bail!(Unavailable, "no replica of block {} serves: {failure}", block.id)
}

fn combine(parts: &[Part], kind: ChecksumKind) -> Result<FileChecksum> {
    let Some((_, first)) = parts.first() else {
        // HDFS gives an empty file this checksum, whichever kind is asked for.
        return Ok(FileChecksum::md5("CRC32", 0, 0, Vec::new()));
    };
    let (algorithm, chunk_bytes) = (first.algorithm().into(), first.chunk_bytes);
    let checksum = Checksum::try_from(ChecksumProto { algorithm, chunk_bytes })?;
    let is_alike = |digest: &OpBlockChecksumResponseProto| {
        digest.algorithm == first.algorithm
            && (digest.chunk_bytes == chunk_bytes || kind == ChecksumKind::CompositeCrc)
    };
    if !parts.iter().all(|(_, digest)| is_alike(digest)) {
        bail!(Unsupported, "its blocks were written with different kinds of checksum");
    }
    let crc_name = if checksum.algorithm() == Algorithm::Crc32 { "CRC32" } else { "CRC32C" };
    if kind == ChecksumKind::Md5 {
        let block_chunks = if parts.len() > 1 { first.chunks } else { 0 };
        let digests = parts.iter().flat_map(|(_, digest)| &digest.value).copied().collect();
        return Ok(FileChecksum::md5(crc_name, chunk_bytes, block_chunks, digests));
    }
    let mut crc = 0;
    for (length, digest) in parts {
        let Ok(value) = digest.value[..].try_into() else {
            bail!(Internal, "a data node sent a CRC of {} bytes", digest.value.len());
        };
        crc = Joiner::new(checksum, *length).join(crc, u32::from_be_bytes(value));
    }
    Ok(FileChecksum { algorithm: format!("COMPOSITE-{crc_name}"), bytes: crc.to_be_bytes().into() })
}

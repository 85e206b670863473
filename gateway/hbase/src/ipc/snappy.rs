//! Cell blocks as Hadoop's `SnappyCodec` compresses them.
//!
//! They are a series of groups. A group is its uncompressed length, and then chunks until that many
//! bytes are covered. A chunk is its compressed length and raw Snappy data. Lengths take 4 bytes.

use bytes::{Buf, Bytes};

pub const CLASS: &str = "org.apache.hadoop.io.compress.SnappyCodec";
/// Snappy's densest element takes 3 bytes and gives 64.
const MAX_RATIO: usize = 22;

/// The length of a block once it is decompressed, or `None` if it is malformed.
pub fn length(block: &[u8]) -> Option<usize> {
    let mut total = 0;
    each_chunk(block, |_, length| {
        total += length;
        Some(())
    })?;
    Some(total)
}

/// Decompresses a block whose [`length`] is `length`.
pub fn decompress(block: &[u8], length: usize) -> Option<Bytes> {
    let (mut cells, mut decoder) = (vec![0; length], snap::raw::Decoder::new());
    let mut rest = &mut cells[..];
    each_chunk(block, |chunk, length| {
        decoder.decompress(chunk, rest.split_off_mut(..length)?).ok().map(drop)
    })?;
    Some(cells.into())
}

/// Visits each chunk, with its uncompressed length.
fn each_chunk(mut block: &[u8], mut visit: impl FnMut(&[u8], usize) -> Option<()>) -> Option<()> {
    while !block.is_empty() {
        let mut left = block.try_get_u32().ok()? as usize;
        while left > 0 {
            let compressed = block.try_get_u32().ok()? as usize;
            let chunk = block.split_off(..compressed)?;
            let length = snap::raw::decompress_len(chunk).ok();
            let length = length.filter(|&length| length <= compressed * MAX_RATIO)?;
            left = left.checked_sub(length)?;
            visit(chunk, length)?;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(chunks: &[&[u8]]) -> Vec<u8> {
        let mut group = Vec::from((chunks.concat().len() as u32).to_be_bytes());
        for chunk in chunks {
            let compressed = snap::raw::Encoder::new().compress_vec(chunk).unwrap();
            group.extend((compressed.len() as u32).to_be_bytes());
            group.extend(compressed);
        }
        group
    }

    #[test]
    fn groups_and_their_chunks_are_joined() {
        let zeros = vec![0; 200_000];
        let block = [group(&[b"a", &zeros]), group(&[]), group(&[b"z"])].concat();
        let cells = decompress(&block, length(&block).unwrap()).unwrap();
        assert_eq!(cells, [b"a", &zeros[..], b"z"].concat());
    }

    #[test]
    fn a_block_that_is_cut_short_or_overstated_is_malformed() {
        let block = group(&[b"one", b"two"]);
        assert!((1..block.len()).all(|cut| length(&block[..cut]).is_none()));
        assert_eq!(length(b"\x10\0\0\0\0\0\0\x05\x80\x80\x80\x80\x01"), None);
    }
}

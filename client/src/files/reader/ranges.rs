//! Reading parts of a file.

use std::ops::Range;

use basalt_proto::{Result, bail};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::{Cursor, FileReader};

/// Reading across a gap of this size is cheaper than another request.
const GAP_BYTES: u64 = 64 << 10;
/// Ranges that do not overlap are joined up to this size, so that large reads still run in
/// parallel.
const JOINED_BYTES: u64 = 4 << 20;
const READS_AT_ONCE: usize = 16;

impl FileReader {
    /// The bytes of `range`, as far as the file has them, in the pieces in which they arrive. It
    /// leaves the reader's position alone, and ends after its first error.
    pub fn stream(
        &self,
        range: Range<u64>,
    ) -> impl Stream<Item = Result<Bytes>> + Send + Unpin + 'static + use<> {
        let cursor = Cursor::new(self.source.clone(), range.start..range.end.min(self.len()));
        let pieces = stream::try_unfold(cursor, |mut cursor| async move {
            let piece = cursor.next().await?;
            Ok((!piece.is_empty()).then_some((piece, cursor)))
        });
        pieces.fuse().boxed()
    }

    /// Reads several ranges at once, and gives them in the order asked. They may overlap, and those
    /// that are near each other take one request. Each must lie within the file.
    ///
    /// ```
    /// # basalt_harness::example(async |client| {
    /// client.files().write("/alphabet", "abcdefgh").await?;
    /// let reader = client.files().open("/alphabet").await?;
    /// assert_eq!(reader.read_ranges(&[6..8, 0..3, 1..2]).await?, ["gh", "abc", "b"]);
    /// assert!(reader.read_ranges(&[0..1, 6..9]).await.is_err());
    /// # Ok(()) });
    /// ```
    pub async fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if let Some(range) = ranges.iter().find(|it| it.start > it.end || it.end > self.len()) {
            let (path, length) = (&self.source.path, self.len());
            bail!(InvalidArgument, "{range:?} is not within the {length} bytes of {path}");
        }
        let joined = join(ranges);
        let read =
            |range: Range<u64>| self.read_at(range.start, (range.end - range.start) as usize);
        let reads = stream::iter(joined.clone()).map(read);
        let read: Vec<Bytes> = reads.buffered(READS_AT_ONCE).try_collect().await?;
        let cut = |range: &Range<u64>| {
            let place = joined.partition_point(|whole| whole.start <= range.start) - 1;
            let start = joined[place].start;
            read[place].slice((range.start - start) as usize..(range.end - start) as usize)
        };
        Ok(ranges.iter().map(cut).collect())
    }
}

/// Merges `ranges` into sorted ranges that do not overlap, so that each given range lies within one
/// of them.
fn join(ranges: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut sorted = ranges.to_vec();
    sorted.sort_unstable_by_key(|range| (range.start, range.end));
    sorted.dedup_by(|next, whole| {
        let is_near = next.start <= whole.end + GAP_BYTES && next.end - whole.start <= JOINED_BYTES;
        let joins =
            is_near || next.start < whole.end || whole.is_empty() && next.start == whole.end;
        if joins {
            whole.end = whole.end.max(next.end);
        }
        joins
    });
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_ranges_are_joined_up_to_a_size_and_overlapping_ones_always() {
        const MIB: u64 = 1 << 20;
        assert_eq!(join(&[MIB..MIB + 1, 50..60, 0..10, 5..6]), [0..60, MIB..MIB + 1]);
        let large = [0..3 * MIB, 3 * MIB..6 * MIB, 5 * MIB..9 * MIB];
        assert_eq!(join(&large), [0..3 * MIB, 3 * MIB..9 * MIB]);
    }
}

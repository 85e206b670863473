//! The blocks that have been issued to writers, and that no file has yet.

use basalt_proto::Result;

use super::{Namespace, keys};
use crate::records::Preallocation;

/// How long a preallocation lasts. It is never renewed, and its end loses nothing that was promised.
const TERM_MS: u64 = 20_000;

impl Namespace<'_> {
    /// The first `limit` preallocations that end after block `id`, each with the id at which it ends.
    pub fn preallocations_after(self, id: i64, limit: usize) -> Result<Vec<(i64, Preallocation)>> {
        let page = self.page(keys::preallocations_after(id), limit)?.into_iter();
        page.map(|(key, record)| Ok((keys::number(&key)?.cast_signed(), record))).collect()
    }

    /// The preallocation in which the block is still unused.
    pub fn preallocation_of(self, id: i64) -> Result<Option<(i64, Preallocation)>> {
        Ok(self.preallocations_after(id, 1)?.pop().filter(|(_, record)| record.is_unused(id)))
    }

    /// Those of the oldest `limit` whose term is over, or lies far ahead of a clock that went back.
    pub fn expired_preallocations(
        self,
        now_ms: i64,
        limit: usize,
    ) -> Result<Vec<(i64, Preallocation)>> {
        let mut oldest = self.preallocations_after(0, limit)?;
        oldest.retain(|(_, record)| record.issued_ms.abs_diff(now_ms) >= TERM_MS);
        Ok(oldest)
    }
}

impl Preallocation {
    /// `id` must lie before the preallocation's end.
    pub fn is_unused(&self, id: i64) -> bool {
        self.bit(id).is_some_and(|(byte, mask)| self.taken[byte] & mask == 0)
    }

    pub fn mark_taken(&mut self, id: i64) {
        if let Some((byte, mask)) = self.bit(id) {
            self.taken[byte] |= mask;
        }
    }

    fn bit(&self, id: i64) -> Option<(usize, u8)> {
        let place = usize::try_from(id.checked_sub(self.first)?).ok()?;
        (place / 8 < self.taken.len()).then_some((place / 8, 1 << (place % 8)))
    }
}

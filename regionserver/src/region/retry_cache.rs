//! The retry cache, by which a region recognises a repeated call.
//!
//! An entry names mutations by their index in the call and not by row, so both halves of a split
//! can simply keep all of their parent's entries, and a merge can pool them.

use std::collections::HashMap;

use basalt_proto::rpc::{CallId, RETRY_CACHE_LIFETIME};
use basalt_proto::table::{self, MAX_RETRY_ENTRY_BYTES, Outcome};
use basalt_proto::{Result, bail};
use prost::Message;

const RETRY_ENTRY_BYTES: usize = 64;
const INDEX_BYTES: usize = 4;
/// Past this many outcomes, an entry keeps only the kind of an error and drops its message.
const WORDED_OUTCOMES: usize = 4;

#[derive(Clone, Copy)]
pub struct Call {
    pub session: [u8; 16],
    pub serial: u64,
}

impl Call {
    pub fn new(id: &CallId) -> Result<Self> {
        Ok(Self { session: id.check()?, serial: id.serial })
    }
}

#[derive(Default)]
pub struct RetryCacheEntry {
    /// Its `applied` and `outcomes` are sorted by index.
    record: table::RetryCacheEntry,
    /// When the entry was last updated, on the steady clock.
    time_ms: i64,
    /// The order in which entries were last updated, which breaks ties in `time_ms`.
    order: u64,
}

impl RetryCacheEntry {
    /// What became of the mutation, if it has been seen.
    pub fn outcome(&self, index: u32) -> Option<Outcome> {
        self.record.applied.binary_search(&index).ok()?;
        let place = self.record.outcomes.binary_search_by_key(&index, |outcome| outcome.index);
        let Ok(place) = place else { return Some(Outcome { index, ..Outcome::default() }) };
        let mut outcome = self.record.outcomes[place].clone();
        if let Some(failure) = outcome.failure.as_mut().filter(|failure| failure.message.is_empty())
        {
            failure.message = format!("refused as {:?} when it was first sent", failure.kind());
        }
        Some(outcome)
    }

    fn bytes(&self) -> usize {
        let outcomes: usize = self.record.outcomes.iter().map(outcome_bytes).sum();
        RETRY_ENTRY_BYTES + INDEX_BYTES * self.record.applied.len() + outcomes
    }
}

fn outcome_bytes(outcome: &Outcome) -> usize {
    INDEX_BYTES + outcome.encoded_len()
}

#[derive(Default)]
pub struct RetryCache {
    by_session: HashMap<[u8; 16], RetryCacheEntry>,
    bytes: usize,
    added: u64,
}

impl RetryCache {
    pub fn new(saved: Vec<table::RetryCacheEntry>, now_ms: i64) -> Self {
        let keyed = |retry_entry: table::RetryCacheEntry| {
            let session = (*retry_entry.session).try_into().ok()?;
            let time_ms = now_ms - retry_entry.age_ms;
            let record = table::RetryCacheEntry { session: Default::default(), ..retry_entry };
            Some((session, RetryCacheEntry { record, time_ms, order: 0 }))
        };
        let by_session: HashMap<_, _> = saved.into_iter().filter_map(keyed).collect();
        Self { bytes: by_session.values().map(RetryCacheEntry::bytes).sum(), by_session, added: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.by_session.is_empty()
    }

    /// Returns the entries that have not expired, for a checkpoint.
    pub fn save(&mut self, now_ms: i64) -> Vec<table::RetryCacheEntry> {
        self.expire(now_ms);
        let save = |(session, retry_entry): (&[u8; 16], &RetryCacheEntry)| table::RetryCacheEntry {
            session: session.to_vec().into(),
            age_ms: now_ms - retry_entry.time_ms,
            ..retry_entry.record.clone()
        };
        self.by_session.iter().map(save).collect()
    }

    /// The entry for `call`, if it has been seen. Fails if its session has made a later call.
    pub fn find(&self, call: Call) -> Result<Option<&RetryCacheEntry>> {
        match self.by_session.get(&call.session) {
            Some(later) if later.record.serial > call.serial => {
                bail!(Expired, "the session has moved on to a later change")
            }
            retry_entry => {
                Ok(retry_entry.filter(|retry_entry| retry_entry.record.serial == call.serial))
            }
        }
    }

    /// Fails unless `outcomes` can be remembered too.
    pub fn make_room<'a>(
        &mut self,
        call: Call,
        outcomes: impl Iterator<Item = &'a Outcome>,
        now_ms: i64,
    ) -> Result<()> {
        let added: usize = outcomes.map(|outcome| INDEX_BYTES + outcome_bytes(outcome)).sum();
        if self.bytes + added > MAX_RETRY_ENTRY_BYTES {
            self.expire(now_ms);
            let replaced =
                self.by_session.get(&call.session).filter(|old| old.record.serial < call.serial);
            if self.bytes + added - replaced.map_or(0, RetryCacheEntry::bytes)
                > MAX_RETRY_ENTRY_BYTES
            {
                bail!(Busy, "the region is remembering too many recent writes");
            }
        }
        Ok(())
    }

    pub fn add(&mut self, call: Call, time_ms: i64, mut outcome: Outcome) {
        let retry_entry = self.by_session.entry(call.session).or_insert_with(|| {
            self.bytes += RETRY_ENTRY_BYTES;
            RetryCacheEntry::default()
        });
        if retry_entry.record.serial != call.serial {
            self.bytes -= retry_entry.bytes() - RETRY_ENTRY_BYTES;
            retry_entry.record =
                table::RetryCacheEntry { serial: call.serial, ..Default::default() };
        }
        let table::RetryCacheEntry { applied, outcomes, .. } = &mut retry_entry.record;
        applied.insert(applied.partition_point(|&index| index < outcome.index), outcome.index);
        self.bytes += INDEX_BYTES;
        if outcome.has_result() {
            // Otherwise, a batch whose mutations all fail would store the same message many times.
            if let Some(failure) = &mut outcome.failure
                && outcomes.len() >= WORDED_OUTCOMES
            {
                failure.message = String::new();
            }
            self.bytes += outcome_bytes(&outcome);
            outcomes.insert(outcomes.partition_point(|other| other.index < outcome.index), outcome);
        }
        self.added += 1;
        (retry_entry.time_ms, retry_entry.order) = (time_ms, self.added);
    }

    /// Evicts the oldest entries after a replay, which takes a WAL's expired entries for new. The
    /// unexpired ones are the latest, and are known to fit.
    pub fn keep_the_latest_that_fit(&mut self) {
        if self.bytes <= MAX_RETRY_ENTRY_BYTES {
            return;
        }
        let order = |(session, it): (&[u8; 16], &RetryCacheEntry)| (it.time_ms, it.order, *session);
        let mut oldest_first: Vec<_> = self.by_session.iter().map(order).collect();
        oldest_first.sort_unstable();
        for (.., session) in oldest_first {
            if self.bytes > MAX_RETRY_ENTRY_BYTES {
                self.bytes -= self.by_session.remove(&session).map_or(0, |it| it.bytes());
            }
        }
    }

    fn expire(&mut self, now_ms: i64) {
        let oldest = now_ms.saturating_sub(RETRY_CACHE_LIFETIME.as_millis() as i64);
        for (_, expired) in
            self.by_session.extract_if(|_, retry_entry| retry_entry.time_ms < oldest)
        {
            self.bytes -= expired.bytes();
        }
    }
}

#[cfg(test)]
mod tests {
    use basalt_proto::ErrorKind;

    use super::*;

    fn call(serial: u64) -> Call {
        Call { session: [1; 16], serial }
    }

    fn outcome(index: u32, counters: &[i64]) -> Outcome {
        Outcome { index, counters: counters.to_vec(), ..Outcome::default() }
    }

    #[test]
    fn a_retry_finds_its_results_after_a_checkpoint() {
        let mut retry_cache = RetryCache::default();
        retry_cache.add(call(1), 0, outcome(5, &[42]));
        retry_cache.add(call(1), 0, outcome(2, &[]));
        let reopened = RetryCache::new(retry_cache.save(0), 0);
        assert_eq!(reopened.bytes, retry_cache.bytes);

        let retry_entry = reopened.find(call(1)).unwrap().unwrap();
        assert_eq!(retry_entry.outcome(5), Some(outcome(5, &[42])));
        assert_eq!(retry_entry.outcome(2), Some(outcome(2, &[])));
        assert_eq!(retry_entry.outcome(3), None);
    }

    #[test]
    fn a_later_call_replaces_the_receipt_and_bars_the_earlier() {
        let mut retry_cache = RetryCache::default();
        retry_cache.add(call(1), 0, outcome(0, &[1]));
        assert!(retry_cache.find(call(2)).unwrap().is_none());
        retry_cache.add(call(2), 0, outcome(1, &[]));
        assert_eq!(retry_cache.find(call(2)).unwrap().unwrap().outcome(0), None);
        assert_eq!(retry_cache.find(call(1)).err().unwrap().kind(), ErrorKind::Expired);
    }

    #[test]
    fn a_batch_of_refusals_takes_little_room_and_keeps_their_kind() {
        let failure = Some(basalt_proto::error!(FamilyNotFound, "{}", "x".repeat(300)).into());
        let mut retry_cache = RetryCache::default();
        for index in 0..1000 {
            retry_cache.add(
                call(1),
                0,
                Outcome { failure: failure.clone(), ..outcome(index, &[]) },
            );
        }
        assert!(retry_cache.bytes < 20_000, "{}", retry_cache.bytes);
        let retry_entry = retry_cache.find(call(1)).unwrap().unwrap();
        assert_eq!(retry_entry.outcome(0).unwrap().failure, failure);
        assert_eq!(
            retry_entry.outcome(999).unwrap().failure.unwrap().kind(),
            ErrorKind::FamilyNotFound
        );
    }

    #[test]
    fn when_full_only_growth_is_refused() {
        let half = outcome(0, &vec![i64::MIN; MAX_RETRY_ENTRY_BYTES / 20]);
        let mut retry_cache = RetryCache::default();
        retry_cache.add(call(1), 0, half.clone());
        let other = Call { session: [2; 16], serial: 1 };
        assert_eq!(
            retry_cache.make_room(other, [&half].into_iter(), 0).unwrap_err().kind(),
            ErrorKind::Busy
        );
        assert_eq!(retry_cache.make_room(call(2), [&half].into_iter(), 0), Ok(()));
    }

    #[test]
    fn a_replay_keeps_no_more_than_fits_a_checkpoint() {
        let half = outcome(0, &vec![i64::MIN; MAX_RETRY_ENTRY_BYTES / 20]);
        let calls = [3, 1, 2].map(|session| Call { session: [session; 16], serial: 1 });
        let mut retry_cache = RetryCache::default();
        calls.iter().for_each(|&call| retry_cache.add(call, 0, half.clone()));
        retry_cache.keep_the_latest_that_fit();
        assert_eq!(
            calls.map(|call| retry_cache.find(call).unwrap().is_some()),
            [false, false, true]
        );
    }

    #[test]
    fn a_receipt_keeps_its_age_on_a_server_with_another_clock() {
        let lifetime = RETRY_CACHE_LIFETIME.as_millis() as i64;
        let mut retry_cache = RetryCache::default();
        retry_cache.add(call(1), 0, outcome(0, &[1]));
        let mut moved = RetryCache::new(retry_cache.save(5), 100 * lifetime);
        assert_eq!(moved.save(101 * lifetime - 5).len(), 1);
        assert_eq!(moved.save(101 * lifetime - 4).len(), 0);
    }

    #[test]
    fn receipts_last_their_lifetime_and_no_longer() {
        let lifetime = RETRY_CACHE_LIFETIME.as_millis() as i64;
        let mut retry_cache = RetryCache::default();
        retry_cache.add(call(1), 0, outcome(0, &[1]));
        assert_eq!(retry_cache.save(lifetime).len(), 1);
        assert_eq!((retry_cache.save(lifetime + 1).len(), retry_cache.bytes), (0, 0));
    }
}

//! Recognising retries.
//!
//! A receipt names mutations by their index in the call and not by row, so both halves of a split
//! can simply keep all of their parent's, and a merge can pool them.

use std::collections::HashMap;

use basalt_proto::rpc::{CallId, RECEIPT_LIFETIME};
use basalt_proto::table::{self, MAX_RECEIPT_BYTES, Outcome};
use basalt_proto::{Result, bail};
use prost::Message;

const RECEIPT_BYTES: usize = 64;
const INDEX_BYTES: usize = 4;
/// Past this many outcomes, a receipt keeps only the kind of a refusal.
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
pub struct Receipt {
    /// Its `applied` and `outcomes` are sorted by index.
    record: table::Receipt,
    /// On the steady clock.
    time_ms: i64,
    /// Its place among those that were added.
    order: u64,
}

impl Receipt {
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
        RECEIPT_BYTES + INDEX_BYTES * self.record.applied.len() + outcomes
    }
}

fn outcome_bytes(outcome: &Outcome) -> usize {
    INDEX_BYTES + outcome.encoded_len()
}

#[derive(Default)]
pub struct Receipts {
    by_session: HashMap<[u8; 16], Receipt>,
    bytes: usize,
    added: u64,
}

impl Receipts {
    pub fn new(saved: Vec<table::Receipt>, now_ms: i64) -> Self {
        let keyed = |receipt: table::Receipt| {
            let session = (*receipt.session).try_into().ok()?;
            let time_ms = now_ms - receipt.age_ms;
            let record = table::Receipt { session: Default::default(), ..receipt };
            Some((session, Receipt { record, time_ms, order: 0 }))
        };
        let by_session: HashMap<_, _> = saved.into_iter().filter_map(keyed).collect();
        Self { bytes: by_session.values().map(Receipt::bytes).sum(), by_session, added: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.by_session.is_empty()
    }

    /// The receipts still open to retry, for a checkpoint.
    pub fn save(&mut self, now_ms: i64) -> Vec<table::Receipt> {
        self.expire(now_ms);
        let save = |(session, receipt): (&[u8; 16], &Receipt)| table::Receipt {
            session: session.to_vec().into(),
            age_ms: now_ms - receipt.time_ms,
            ..receipt.record.clone()
        };
        self.by_session.iter().map(save).collect()
    }

    /// What `call` has done already.
    pub fn find(&self, call: Call) -> Result<Option<&Receipt>> {
        match self.by_session.get(&call.session) {
            Some(later) if later.record.serial > call.serial => {
                bail!(Expired, "the session has moved on to a later change")
            }
            receipt => Ok(receipt.filter(|receipt| receipt.record.serial == call.serial)),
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
        if self.bytes + added > MAX_RECEIPT_BYTES {
            self.expire(now_ms);
            let replaced =
                self.by_session.get(&call.session).filter(|old| old.record.serial < call.serial);
            if self.bytes + added - replaced.map_or(0, Receipt::bytes) > MAX_RECEIPT_BYTES {
                bail!(Busy, "the region is remembering too many recent writes");
            }
        }
        Ok(())
    }

    pub fn add(&mut self, call: Call, time_ms: i64, mut outcome: Outcome) {
        let receipt = self.by_session.entry(call.session).or_insert_with(|| {
            self.bytes += RECEIPT_BYTES;
            Receipt::default()
        });
        if receipt.record.serial != call.serial {
            self.bytes -= receipt.bytes() - RECEIPT_BYTES;
            receipt.record = table::Receipt { serial: call.serial, ..Default::default() };
        }
        let table::Receipt { applied, outcomes, .. } = &mut receipt.record;
        applied.insert(applied.partition_point(|&index| index < outcome.index), outcome.index);
        self.bytes += INDEX_BYTES;
        if outcome.has_result() {
            // A batch that is refused throughout would otherwise keep its one cause many times.
            if let Some(failure) = &mut outcome.failure
                && outcomes.len() >= WORDED_OUTCOMES
            {
                failure.message = String::new();
            }
            self.bytes += outcome_bytes(&outcome);
            outcomes.insert(outcomes.partition_point(|other| other.index < outcome.index), outcome);
        }
        self.added += 1;
        (receipt.time_ms, receipt.order) = (time_ms, self.added);
    }

    /// A log may hold receipts that had expired, and replay takes them for new. Those that had not
    /// are the latest, and they fitted.
    pub fn keep_the_latest_that_fit(&mut self) {
        if self.bytes <= MAX_RECEIPT_BYTES {
            return;
        }
        let order = |(session, it): (&[u8; 16], &Receipt)| (it.time_ms, it.order, *session);
        let mut oldest_first: Vec<_> = self.by_session.iter().map(order).collect();
        oldest_first.sort_unstable();
        for (.., session) in oldest_first {
            if self.bytes > MAX_RECEIPT_BYTES {
                self.bytes -= self.by_session.remove(&session).map_or(0, |it| it.bytes());
            }
        }
    }

    fn expire(&mut self, now_ms: i64) {
        let oldest = now_ms.saturating_sub(RECEIPT_LIFETIME.as_millis() as i64);
        for (_, expired) in self.by_session.extract_if(|_, receipt| receipt.time_ms < oldest) {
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
        let mut receipts = Receipts::default();
        receipts.add(call(1), 0, outcome(5, &[42]));
        receipts.add(call(1), 0, outcome(2, &[]));
        let reopened = Receipts::new(receipts.save(0), 0);
        assert_eq!(reopened.bytes, receipts.bytes);

        let receipt = reopened.find(call(1)).unwrap().unwrap();
        assert_eq!(receipt.outcome(5), Some(outcome(5, &[42])));
        assert_eq!(receipt.outcome(2), Some(outcome(2, &[])));
        assert_eq!(receipt.outcome(3), None);
    }

    #[test]
    fn a_later_call_replaces_the_receipt_and_bars_the_earlier() {
        let mut receipts = Receipts::default();
        receipts.add(call(1), 0, outcome(0, &[1]));
        assert!(receipts.find(call(2)).unwrap().is_none());
        receipts.add(call(2), 0, outcome(1, &[]));
        assert_eq!(receipts.find(call(2)).unwrap().unwrap().outcome(0), None);
        assert_eq!(receipts.find(call(1)).err().unwrap().kind(), ErrorKind::Expired);
    }

    #[test]
    fn a_batch_of_refusals_takes_little_room_and_keeps_their_kind() {
        let failure = Some(basalt_proto::error!(FamilyNotFound, "{}", "x".repeat(300)).into());
        let mut receipts = Receipts::default();
        for index in 0..1000 {
            receipts.add(call(1), 0, Outcome { failure: failure.clone(), ..outcome(index, &[]) });
        }
        assert!(receipts.bytes < 20_000, "{}", receipts.bytes);
        let receipt = receipts.find(call(1)).unwrap().unwrap();
        assert_eq!(receipt.outcome(0).unwrap().failure, failure);
        assert_eq!(
            receipt.outcome(999).unwrap().failure.unwrap().kind(),
            ErrorKind::FamilyNotFound
        );
    }

    #[test]
    fn when_full_only_growth_is_refused() {
        let half = outcome(0, &vec![i64::MIN; MAX_RECEIPT_BYTES / 20]);
        let mut receipts = Receipts::default();
        receipts.add(call(1), 0, half.clone());
        let other = Call { session: [2; 16], serial: 1 };
        assert_eq!(
            receipts.make_room(other, [&half].into_iter(), 0).unwrap_err().kind(),
            ErrorKind::Busy
        );
        assert_eq!(receipts.make_room(call(2), [&half].into_iter(), 0), Ok(()));
    }

    #[test]
    fn a_replay_keeps_no_more_than_fits_a_checkpoint() {
        let half = outcome(0, &vec![i64::MIN; MAX_RECEIPT_BYTES / 20]);
        let calls = [3, 1, 2].map(|session| Call { session: [session; 16], serial: 1 });
        let mut receipts = Receipts::default();
        calls.iter().for_each(|&call| receipts.add(call, 0, half.clone()));
        receipts.keep_the_latest_that_fit();
        assert_eq!(calls.map(|call| receipts.find(call).unwrap().is_some()), [false, false, true]);
    }

    #[test]
    fn a_receipt_keeps_its_age_on_a_server_with_another_clock() {
        let lifetime = RECEIPT_LIFETIME.as_millis() as i64;
        let mut receipts = Receipts::default();
        receipts.add(call(1), 0, outcome(0, &[1]));
        let mut moved = Receipts::new(receipts.save(5), 100 * lifetime);
        assert_eq!(moved.save(101 * lifetime - 5).len(), 1);
        assert_eq!(moved.save(101 * lifetime - 4).len(), 0);
    }

    #[test]
    fn receipts_last_their_lifetime_and_no_longer() {
        let lifetime = RECEIPT_LIFETIME.as_millis() as i64;
        let mut receipts = Receipts::default();
        receipts.add(call(1), 0, outcome(0, &[1]));
        assert_eq!(receipts.save(lifetime).len(), 1);
        assert_eq!((receipts.save(lifetime + 1).len(), receipts.bytes), (0, 0));
    }
}

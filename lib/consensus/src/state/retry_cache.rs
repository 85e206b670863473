//! The retry cache, which keeps outcomes so that a retry of an applied or refused command is not
//! run.
//!
//! Each entry has one check (a "review") in the expiry queue. Every command looks at the head of
//! that queue, so expiry takes no scan and is the same on every member, however entries are
//! batched.
//!
//! Hadoop's calls are each a session, and would each cost RocksDB a random read and two writes, and
//! as much again to expire. So sessions may name a *bucket*, which is one entry that holds all their
//! outcomes. A busy client's bucket is in memory for as long as it is being filled.

use basalt_proto::rpc::{Failure, RETRY_CACHE_LIFETIME};
use basalt_proto::version::SECOND;
use basalt_proto::{Result, error};
use bytes::Bytes;
use prost::Message;

use crate::Edit;
use crate::codec::required;
use crate::wire::{Command, ExpiryCheck, Progress, RetryCacheEntry};

const RETRY_CACHE_PREFIX: u8 = b'r';
const EXPIRY_PREFIX: u8 = b'q';
const LIFETIME_MS: i64 = RETRY_CACHE_LIFETIME.as_millis() as i64;
/// A command adds at most two checks to the expiry queue and handles more, so the queue drains.
const EXPIRIES_PER_COMMAND: usize = 4;
const SESSION_BYTES: usize = 16;
/// A session whose outcome would take its bucket past this gets an entry of its own.
const BUCKET_BYTES: usize = 8 << 10;

pub struct RetryCache<'a, E> {
    pub state: E,
    pub progress: &'a mut Progress,
}

/// What the cache holds for a command's session.
#[derive(Default)]
pub struct Earlier {
    own: Option<RetryCacheEntry>,
    bucket: Option<RetryCacheEntry>,
    in_bucket: Option<RetryCacheEntry>,
}

impl Earlier {
    /// Returns the answer to `command`, if it is a retry.
    pub fn answer(&self, command: &Command, steady_ms: i64) -> Option<Result<Bytes>> {
        let entries = self.own.iter().chain(&self.in_bucket);
        entries.max_by_key(|it| (it.expires_ms, it.serial))?.answer(command, steady_ms)
    }
}

/// Notes, as the cluster version that has buckets begins, that sessions may have entries outside.
pub fn begin_buckets(progress: &mut Progress) {
    if progress.first_expiry < progress.next_expiry {
        progress.unbucketed_until_ms = progress.steady_ms.saturating_add(LIFETIME_MS);
    }
}

impl RetryCacheEntry {
    /// The latest outcome of `session` in this bucket.
    fn member(&self, session: &[u8]) -> Result<Option<Self>> {
        let (mut rest, mut latest) = (&self.members[..], None);
        while let Some((member, mut entry)) = rest.split_at_checked(SESSION_BYTES) {
            let length = prost::decode_length_delimiter(&mut entry)?;
            let (entry, later): (&[u8], &[u8]) = required(entry.split_at_checked(length))?;
            (rest, latest) = (later, if member == session { Some(entry) } else { latest });
        }
        Ok(latest.map(Self::decode).transpose()?)
    }

    fn answer(&self, command: &Command, steady_ms: i64) -> Option<Result<Bytes>> {
        if self.expires_ms <= steady_ms || self.serial < command.serial {
            None
        } else if self.serial == command.serial && self.is_refusal {
            Some(Err(Failure::decode(self.reply.clone()).map_or_else(Into::into, Into::into)))
        } else if self.serial == command.serial {
            Some(Ok(self.reply.clone()))
        } else {
            Some(Err(error!(Expired, "the session has made a later change")))
        }
    }
}

impl<E: Edit> RetryCache<'_, E> {
    pub fn look_up(&self, command: &Command) -> Result<Earlier> {
        if !self.is_bucketed(command) {
            return Ok(Earlier { own: self.get(&command.session)?, ..Earlier::default() });
        }
        let bucket = self.get(&command.bucket.to_be_bytes())?;
        let in_bucket = bucket.as_ref().map_or(Ok(None), |it| it.member(&command.session))?;
        let may_have_own = self.progress.steady_ms < self.progress.unbucketed_until_ms
            || bucket.as_ref().is_some_and(|it| it.has_overflowed);
        let own = if may_have_own { self.get(&command.session)? } else { None };
        Ok(Earlier { own, bucket, in_bucket })
    }

    pub fn save(&mut self, command: &Command, outcome: &Result<Bytes>, earlier: Earlier) {
        let reply = match outcome {
            _ if command.session.is_empty() => return,
            Ok(reply) => reply.clone(),
            Err(passing) if passing.is_transient() => return,
            Err(refusal) => Failure::from(refusal.clone()).encode_to_vec().into(),
        };
        let (serial, expires_ms) = (command.serial, self.a_lifetime_on());
        let is_refusal = outcome.is_err();
        let entry = RetryCacheEntry { serial, reply, expires_ms, is_refusal, ..Default::default() };
        let mut is_own = true;
        if self.is_bucketed(command) {
            let is_new = earlier.bucket.is_none();
            let mut bucket = RetryCacheEntry { expires_ms, ..earlier.bucket.unwrap_or_default() };
            is_own =
                earlier.own.is_some() || bucket.members.len() + entry.encoded_len() > BUCKET_BYTES;
            if is_own {
                bucket.has_overflowed = true;
            } else {
                let entry = entry.encode_length_delimited_to_vec();
                bucket.members = [&bucket.members[..], &command.session, &entry].concat().into();
            }
            self.put(&command.bucket.to_be_bytes(), &bucket, is_new);
        }
        if is_own {
            self.put(&command.session, &entry, earlier.own.is_none());
        }
    }

    /// Removes a few expired entries, and returns a time before which no other expires.
    pub fn expire_some(&mut self) -> Result<i64> {
        let waiting = self.progress.first_expiry..self.progress.next_expiry;
        for number in waiting.take(EXPIRIES_PER_COMMAND) {
            let review: Bytes = required(self.state.get(&expiry_key(number))?)?;
            let ExpiryCheck { session, due_ms } = ExpiryCheck::decode(review)?;
            if due_ms > self.progress.steady_ms {
                return Ok(due_ms);
            }
            self.state.delete(expiry_key(number));
            self.progress.first_expiry = number + 1;
            match self.get(&session)? {
                Some(renewed) if renewed.expires_ms > self.progress.steady_ms => {
                    self.schedule_expiry(session);
                }
                _ => self.state.delete(retry_cache_key(&session)),
            }
        }
        Ok(self.progress.steady_ms)
    }

    fn is_bucketed(&self, command: &Command) -> bool {
        command.bucket != 0
            && command.session.len() == SESSION_BYTES
            && self.progress.version >= SECOND
    }

    fn put(&mut self, id: &[u8], entry: &RetryCacheEntry, is_new: bool) {
        if is_new {
            self.schedule_expiry(Bytes::copy_from_slice(id));
        }
        self.state.put(retry_cache_key(id), entry.encode_to_vec());
    }

    fn get(&self, session: &[u8]) -> Result<Option<RetryCacheEntry>> {
        if session.is_empty() {
            return Ok(None);
        }
        Ok(self.state.get(&retry_cache_key(session))?.map(RetryCacheEntry::decode).transpose()?)
    }

    fn schedule_expiry(&mut self, session: Bytes) {
        let review = ExpiryCheck { session, due_ms: self.a_lifetime_on() };
        self.state.put(expiry_key(self.progress.next_expiry), review.encode_to_vec());
        self.progress.next_expiry += 1;
    }

    fn a_lifetime_on(&self) -> i64 {
        self.progress.steady_ms.saturating_add(LIFETIME_MS)
    }
}

fn retry_cache_key(session: &[u8]) -> Vec<u8> {
    [&[RETRY_CACHE_PREFIX], session].concat()
}

fn expiry_key(number: u64) -> Vec<u8> {
    [&[EXPIRY_PREFIX], &number.to_be_bytes()[..]].concat()
}

#[cfg(test)]
mod tests {
    use basalt_proto::ErrorKind;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::MemoryState;

    fn command(session: u8, serial: u64) -> Command {
        Command { session: vec![session; 16].into(), serial, ..Command::default() }
    }

    impl RetryCache<'_, MemoryState> {
        fn earlier_outcome(&self, command: &Command) -> Result<Option<Result<Bytes>>> {
            Ok(self.look_up(command)?.answer(command, self.progress.steady_ms))
        }

        fn record(&mut self, command: &Command, outcome: Result<Bytes>) {
            self.save(command, &outcome, self.look_up(command).unwrap());
        }
    }

    #[test]
    fn sessions_in_buckets_get_the_answers_that_they_would_get_alone() {
        for seed in 0..20 {
            let mut random = StdRng::seed_from_u64(seed);
            let [ours, theirs] = &mut [(); 2].map(|()| Progress::default());
            let mut bucketed = RetryCache { state: MemoryState::default(), progress: ours };
            let mut alone = RetryCache { state: MemoryState::default(), progress: theirs };
            let upgrade_at = random.random_range(0..300);
            for step in 0..1500 {
                if step == upgrade_at {
                    begin_buckets(bucketed.progress);
                    bucketed.progress.version = SECOND;
                }
                let session = random.random_range(0..60);
                let plain = command(session, random.random_range(1..4));
                let command = Command { bucket: u64::from(session % 8), ..plain.clone() };
                let pause = if random.random_ratio(1, 100) { LIFETIME_MS } else { 3000 };
                let elapsed_ms = random.random_range(0..pause);
                for cache in [&mut bucketed, &mut alone] {
                    cache.progress.steady_ms += elapsed_ms;
                    cache.expire_some().unwrap();
                }
                let answer = alone.earlier_outcome(&plain).unwrap();
                assert_eq!(bucketed.earlier_outcome(&command).unwrap(), answer, "seed {seed}");
                let outcome = match random.random_range(0..10) {
                    _ if answer.is_some() => continue,
                    0 => Err(error!(NotFound, "{step}")),
                    1 => Ok(vec![step as u8; BUCKET_BYTES / 3].into()),
                    _ => Ok(step.to_string().into()),
                };
                bucketed.record(&command, outcome.clone());
                alone.record(&plain, outcome);
            }
            bucketed.progress.steady_ms += LIFETIME_MS;
            (0..100).for_each(|_| _ = bucketed.expire_some().unwrap());
            assert_eq!(bucketed.state, MemoryState::default(), "seed {seed}");
        }
    }

    #[test]
    fn a_bucket_of_sessions_is_one_entry() {
        let progress = &mut Progress { version: SECOND, ..Progress::default() };
        let mut retry_cache = RetryCache { state: MemoryState::default(), progress };
        for session in 0..32 {
            retry_cache.record(&Command { bucket: 9, ..command(session, 1) }, Ok("done".into()));
        }
        assert_eq!(retry_cache.progress.next_expiry, 1);
    }

    #[test]
    fn a_receipt_answers_repeats_for_a_lifetime_and_then_leaves_nothing_behind() {
        let progress = &mut Progress::default();
        let mut retry_cache = RetryCache { state: MemoryState::default(), progress };
        for session in 0..6 {
            retry_cache.record(&command(session, 1), Ok("first".into()));
        }
        retry_cache.progress.steady_ms = LIFETIME_MS - 1;
        retry_cache.record(&command(0, 2), Ok("second".into()));
        retry_cache.expire_some().unwrap();
        assert_eq!(retry_cache.earlier_outcome(&command(1, 1)), Ok(Some(Ok("first".into()))));
        assert_eq!(retry_cache.earlier_outcome(&command(1, 2)), Ok(None));
        let overtaken = retry_cache.earlier_outcome(&command(0, 1)).unwrap().unwrap();
        assert_eq!(overtaken.unwrap_err().kind(), ErrorKind::Expired);

        retry_cache.progress.steady_ms = LIFETIME_MS;
        retry_cache.expire_some().unwrap();
        assert_eq!(retry_cache.progress.first_expiry, 4);
        assert_eq!(retry_cache.earlier_outcome(&command(5, 1)), Ok(None));
        assert_eq!(retry_cache.earlier_outcome(&command(0, 2)), Ok(Some(Ok("second".into()))));

        retry_cache.progress.steady_ms = 2 * LIFETIME_MS;
        retry_cache.expire_some().unwrap();
        assert_eq!(retry_cache.state, MemoryState::default());
    }
}

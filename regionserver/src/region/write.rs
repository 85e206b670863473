//! The write path: lock rows, append to the WAL and the memstore, unlock, wait for the sync.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use basalt_clock::{now_ms, steady_ms};
use basalt_lsm::{Kind, NEVER, Prepared, Stamps, Write, needs_read};
use basalt_proto::regionserver::{Mutate, Outcomes};
use basalt_proto::rpc::{CallId, Failure};
use basalt_proto::table::{
    Durability, Mutation, Outcome, RAISED_VALUE_BYTES, Sequence, check_batch_length,
};
use basalt_proto::{ErrorKind, Result, bail, error};

use super::retry_cache::Call;
use super::{Region, Sequencer};
use crate::wal::{Cell, Entry, Position, Record};

/// Mutations share a record up to this many, which bounds how long the sequencer is held.
const RECORD_MUTATIONS: usize = 256;
/// Writers wait for compaction when a family has this many files.
const BLOCKING_FILES: usize = 48;
/// The limit on an error message. Errors quote the request, and a batch may have thousands of them
/// to write to the WAL and return.
const REFUSAL_BYTES: usize = 300;

type Item<'a> = (u32, &'a Mutation);

impl Region {
    /// Applies a batch of mutations. `timeout` bounds only the wait for memory and disk space,
    /// which precedes any write. `WrongRegion` and `Busy` always mean that this attempt wrote
    /// nothing.
    pub async fn mutate(
        &self,
        id: Option<&CallId>,
        request: &Mutate,
        timeout: Duration,
    ) -> Result<Outcomes> {
        let call = id.map(Call::new).transpose()?;
        self.check_request(request)?;
        let durability = self.durability(request.durability)?;
        match self.wait_for_room(call, timeout).await {
            // A retry whose nonce shows that it took effect must not be refused.
            Err(full)
                if full.kind() == ErrorKind::NoSpace
                    && self.has_seen(&request.mutations).await? => {}
            room => room?,
        }
        let mut has_begun = false;
        let written = self.write(call, request, durability, &mut has_begun).await;
        written.map_err(|cause| match cause.kind() {
            ErrorKind::WrongRegion | ErrorKind::Busy if has_begun => error!(Unavailable, "{cause}"),
            _ => cause,
        })
    }

    pub(super) fn durability(&self, asked: i32) -> Result<Durability> {
        Ok(Durability::known(asked)?.or(self.schema.durability()).or(Durability::Sync))
    }

    async fn write(
        &self,
        call: Option<Call>,
        request: &Mutate,
        durability: Durability,
        has_begun: &mut bool,
    ) -> Result<Outcomes> {
        let items: Vec<Item> = request.indexes.iter().copied().zip(&request.mutations).collect();
        let mut outcomes = Vec::new();
        let may_expire =
            self.store.has_expiring() || request.mutations.iter().any(Mutation::has_ttl);
        // A mutation that reads runs alone, after the earlier ones and with only its row locked.
        let together =
            |a: &Item, b: &Item| !needs_read(a.1, may_expire) && !needs_read(b.1, may_expire);
        for run in items.chunk_by(together).flat_map(|run| run.chunks(RECORD_MUTATIONS)) {
            let _rows = self.rows.lock(run.iter().map(|(_, mutation)| &*mutation.row)).await;
            // This reads past the read point, so a counter builds on increments not yet synced.
            let prepared = match run[0].1 {
                first if needs_read(first, may_expire) => {
                    Some(self.store.snapshot().prepare(first, may_expire, self.now_ms()).await)
                }
                _ => None,
            };
            // A permanent error fails only this mutation, since earlier ones have taken effect.
            let sequenced = match prepared {
                Some(Err(cause)) if cause.is_transient() => Err(cause),
                prepared => self.sequence(call, run, prepared, durability, &mut outcomes),
            };
            match sequenced {
                // A call with no id is not in the retry cache, so the caller must learn which
                // mutations are left, or it would repeat them all.
                Err(cause) if *has_begun && call.is_none() => {
                    let failure = Some(Failure::from(cause));
                    let left = request.indexes.iter().filter(|&&index| index >= run[0].0);
                    let failed =
                        |&index| Outcome { index, failure: failure.clone(), ..Outcome::default() };
                    outcomes.extend(left.map(failed));
                    break;
                }
                sequenced => sequenced?,
            }
            *has_begun = true;
        }

        self.await_durable(durability).await.map(|()| Outcomes { outcomes })
    }

    /// Waits until all writes so far are as durable as they asked, and visible. That includes
    /// the first attempt of a call that is being retried.
    pub(super) async fn await_durable(&self, durability: Durability) -> Result<()> {
        let (latest, awaited) = {
            let sequencer = self.sequencer.lock();
            (sequencer.latest, sequencer.awaited)
        };
        self.publish(latest, awaited).await?;
        if durability < Durability::Flush {
            // Without this check, a fenced server would go on acknowledging writes.
            self.host.log.hold_lease().await?;
        }
        Ok(())
    }

    /// Whether a mutation's nonce shows that it has been applied.
    pub(super) async fn has_seen(&self, mutations: &[Mutation]) -> Result<bool> {
        for mutation in mutations.iter().filter(|mutation| !mutation.nonce.is_empty()) {
            if self.store.snapshot().prepare(mutation, false, self.now_ms()).await?.is_repeat() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn check_request(&self, Mutate { mutations, indexes, .. }: &Mutate) -> Result<()> {
        if indexes.len() != mutations.len() || !indexes.is_sorted_by(|a, b| a < b) {
            bail!(InvalidArgument, "each mutation needs an index, in ascending order");
        }
        check_batch_length(indexes.last().map_or(0, |&last| last as usize + 1))?;
        mutations.iter().try_for_each(|mutation| {
            mutation.check_within(RAISED_VALUE_BYTES)?;
            self.check_holds(&mutation.row)
        })
    }

    pub(super) async fn wait_for_room(&self, call: Option<Call>, timeout: Duration) -> Result<()> {
        if self.shortage(call)?.is_none() {
            return Ok(());
        }
        let deadline = tokio::time::Instant::now() + timeout;
        loop {
            let (relief, changed) =
                (self.host.memory.relief.notified(), self.host.room.changed.notified());
            self.check_open()?;
            let Some(work) = self.shortage(call)? else { return Ok(()) };
            tokio::select! {
                () = relief => {}
                () = changed => {}
                () = tokio::time::sleep_until(deadline) => {
                    bail!(Busy, "writes to table {} are waiting for {work}", self.schema.name);
                }
            }
        }
    }

    /// What a write must wait for, if anything.
    fn shortage(&self, call: Option<Call>) -> Result<Option<&'static str>> {
        let host = &self.host;
        if host.holds_writes.load(Ordering::SeqCst) {
            return Ok(Some("a backup"));
        }
        // A call that has taken effect must not be told that it was refused.
        let is_repeat = |call| !matches!(self.sequencer.lock().retry_cache.find(call), Ok(None));
        match host.room.admits_write(host.memory.used()) {
            Ok(true) => {}
            _ if call.is_some_and(is_repeat) => {}
            Ok(false) => return Ok(Some("disk space")),
            Err(full) => return Err(full),
        }
        if self.is_full() {
            return Ok(Some("flushes"));
        }
        Ok((self.store.most_files() >= BLOCKING_FILES).then_some("compaction"))
    }

    /// Whether writes must wait for a flush.
    pub fn is_full(&self) -> bool {
        let bytes = self.sequencer.lock().active.map_or(0, |active| active.bytes);
        self.host.memory.is_full() || bytes >= 2 * self.host.config.flush_bytes()
    }

    fn sequence(
        &self,
        call: Option<Call>,
        run: &[Item],
        mut prepared: Option<Result<Prepared>>,
        durability: Durability,
        outcomes: &mut Vec<Outcome>,
    ) -> Result<()> {
        let mut sequencer = self.sequencer.lock();
        self.check_open()?;
        let clock_ms = self.clock.stamp(now_ms());
        let Sequencer { retry_cache, row_clocks, .. } = &mut *sequencer;
        let earlier = call.map(|call| retry_cache.find(call)).transpose()?.flatten();

        let mut entries = Vec::with_capacity(run.len());
        for &(index, mutation) in run {
            let outcome =
                earlier.and_then(|retry_entry| retry_entry.outcome(index)).unwrap_or_else(|| {
                    let prepared = prepared.take().unwrap_or_else(|| Ok(Prepared::default()));
                    let resolved = row_clocks.with(&mutation.row, clock_ms, |stamps| {
                        self.resolve(prepared?, mutation, stamps)
                    });
                    let entry = entries.push_mut(entry(index, mutation, resolved, clock_ms));
                    let outcome = entry.outcome.clone().unwrap_or_default();
                    entry.outcome.iter_mut().for_each(|logged| logged.cells = Vec::new());
                    outcome
                });
            outcomes.extend(Some(outcome).filter(Outcome::has_result));
        }
        self.log(&mut sequencer, call, entries, clock_ms, durability)
    }

    /// Writes `entries` as one record, so that neither a reader nor a replay sees only some.
    pub(super) fn log(
        &self,
        sequencer: &mut Sequencer,
        call: Option<Call>,
        entries: Vec<Entry>,
        clock_ms: i64,
        durability: Durability,
    ) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        self.requests.written.fetch_add(entries.len() as u64, Ordering::Relaxed);
        if let Some(call) = call {
            let outcomes = entries.iter().filter_map(|entry| entry.outcome.as_ref());
            sequencer.retry_cache.make_room(call, outcomes, steady_ms())?;
        }
        let record = Record {
            region: self.claim.region,
            sequence: Some(Sequence { counter: sequencer.latest.counter + 1, ..sequencer.latest }),
            clock_ms,
            session: call.map(|call| call.session.to_vec().into()).unwrap_or_default(),
            serial: call.map_or(0, |call| call.serial),
            entries,
            stamped_until_ms: Some(sequencer.row_clocks.latest_ms())
                .filter(|&it| it > clock_ms)
                .unwrap_or(0),
        };
        if durability == Durability::Skip {
            sequencer
                .active
                .get_or_insert_default()
                .unlogged_since
                .get_or_insert_with(Instant::now);
            return self.apply(sequencer, record, None);
        }
        let place = self.host.log.append(&record, durability == Durability::Sync);
        self.host.room.spend(place.end - place.start);
        sequencer.logged = place.end;
        if durability >= Durability::Flush {
            sequencer.awaited = place.end;
        }
        self.apply(sequencer, record, Some(place.start))
    }

    /// A mutation that took effect before the policy forbade it must not be told otherwise.
    pub(super) fn resolve(
        &self,
        prepared: Prepared,
        mutation: &Mutation,
        stamps: &mut Stamps,
    ) -> Result<(Vec<Write>, Outcome)> {
        if !prepared.is_repeat() {
            self.check_writable()?;
        }
        let (writes, outcome) = prepared.resolve(&self.schema, mutation, stamps)?;
        self.check_cell_sizes(&mutation.row, &writes).map(|()| (writes, outcome))
    }

    /// Applies a record to the memstore. New and replayed records both go through here.
    pub(super) fn apply(
        &self,
        sequencer: &mut Sequencer,
        record: Record,
        place: Option<Position>,
    ) -> Result<()> {
        let call = (*record.session)
            .try_into()
            .ok()
            .map(|session| Call { session, serial: record.serial });
        let first = record.sequence.unwrap_or_default();
        let (mut writes, applied_ms) = (Vec::new(), steady_ms());
        let mut bytes = 0;
        for (counter, Entry { outcome, row, cells }) in (first.counter..).zip(record.entries) {
            writes.clear();
            for cell in cells {
                writes.push(Write {
                    family: cell.family,
                    kind: Kind::from_code(cell.kind.try_into().unwrap_or(u8::MAX))?,
                    qualifier: cell.qualifier,
                    timestamp: cell.timestamp.unwrap_or(record.clock_ms),
                    value: cell.value,
                    expires: cell.expires.unwrap_or(NEVER),
                });
            }
            sequencer.latest = Sequence { counter, ..first };
            bytes += self.store.insert(sequencer.latest, &row, &writes) as u64;
            if let Some(call) = call {
                sequencer.retry_cache.add(call, applied_ms, outcome.unwrap_or_default());
            }
        }
        self.clock.advance(record.clock_ms);

        let active = sequencer.active.get_or_insert_default();
        active.bytes += bytes;
        active.from = active.from.or(place);
        self.host.memory.take(bytes);
        if active.bytes >= self.host.config.flush_bytes() && !active.flush_wanted {
            active.flush_wanted = true;
            self.flush_due.notify_one();
        }
        Ok(())
    }
}

/// Builds a mutation's WAL entry. A failure is logged too, so that a retry gets the same answer.
pub(super) fn entry(
    index: u32,
    mutation: &Mutation,
    resolved: Result<(Vec<Write>, Outcome)>,
    clock_ms: i64,
) -> Entry {
    let (writes, outcome) = resolved.unwrap_or_else(|cause| {
        let mut failure = Failure::from(cause);
        failure.message.truncate(failure.message.floor_char_boundary(REFUSAL_BYTES));
        (Vec::new(), Outcome { failure: Some(failure), ..Outcome::default() })
    });
    let cell = |Write { family, kind, qualifier, timestamp, value, expires }| Cell {
        family,
        kind: kind.code().into(),
        qualifier,
        timestamp: (timestamp != clock_ms).then_some(timestamp),
        value,
        expires: (expires != NEVER).then_some(expires),
    };
    let cells = writes.into_iter().map(cell).collect();
    Entry { outcome: Some(Outcome { index, ..outcome }), row: mutation.row.clone(), cells }
}

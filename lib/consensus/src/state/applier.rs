//! Runs committed entries through the role's state machine.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use basalt_proto::version::SECOND;
use basalt_proto::{ErrorKind, Result};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;
use prost::Message;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::batch::Batch;
use super::layer::{Key, Write};
use super::reader::Reader;
use super::retry_cache::{self, RetryCache};
use super::view::MachineKeys;
use super::{Image, MAGIC, PROGRESS_KEY, State, terms};
use crate::codec::weight;
use crate::database::{self, FORMAT_KEY, Fault};
use crate::log::BATCH_BYTES;
use crate::watermark::Watermarks;
use crate::wire::{Command, Progress};
use crate::{Edit, Entry, LogId, Snapshot, SnapshotMeta, StateMachine, Types, View};
use basalt_rpc::blocking;

/// The GC grace after a lost majority: a week, for someone to salvage what that majority stored.
const SPARED_AFTER_LOSS_MS: i64 = 7 * 24 * 60 * 60 * 1000;
/// A batch of up to this size is applied on the async worker, which saves two thread switches,
/// unless the batch before it was slow.
const INLINE_BYTES: usize = 64 << 10;
const SLOW_BATCH: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct Applier {
    state: Arc<State>,
    core: Arc<Mutex<Core>>,
    fault: Fault,
}

struct Core {
    machine: Box<dyn StateMachine>,
    progress: Progress,
    watermarks: Arc<Watermarks>,
    /// Nothing in the retry cache expires before this.
    next_expiry_ms: i64,
    is_on_workers: bool,
    was_slow: bool,
}

impl Applier {
    pub fn new(
        state: Arc<State>,
        machine: Box<dyn StateMachine>,
        watermarks: Arc<Watermarks>,
        fault: Fault,
    ) -> Result<Self> {
        let progress = Progress::default();
        let mut core = Core {
            machine,
            progress,
            watermarks,
            next_expiry_ms: 0,
            is_on_workers: false,
            was_slow: false,
        };
        core.restore(&state)?;
        Ok(Self { state, core: Arc::new(Mutex::new(core)), fault })
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Core, &Arc<State>) -> Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (core, state) = (self.core.clone(), self.state.clone());
        let result = blocking(move || work(&mut core.lock(), &state)).await;
        result.map_err(|error| self.fault.record(error))
    }

    /// Notes that Raft's own task applies from now on. The replay at startup runs in the opener's,
    /// which may be in a `LocalSet`, where a worker cannot be handed to another thread.
    pub fn allow_inline(&self) {
        let flavor = Handle::current().runtime_flavor();
        self.core.lock().is_on_workers = flavor == RuntimeFlavor::MultiThread;
    }

    fn may_apply_inline(&self, bytes: usize) -> bool {
        let core = self.core.lock();
        bytes <= INLINE_BYTES && core.is_on_workers && !core.was_slow
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot { meta: self.state.applied().clone(), snapshot: Image::Live(self.state.clone()) }
    }
}

impl Core {
    fn restore(&mut self, state: &State) -> Result<()> {
        self.next_expiry_ms = 0;
        state.database.with(|db| {
            let reader = Reader::pinned(db, &state.memory);
            self.progress = Progress::decode((&reader).get(PROGRESS_KEY)?.unwrap_or_default())?;
            self.machine.restore(&MachineKeys(&reader))
        })?;
        self.watermarks.note_applied(self.progress.applied.map(Into::into))?;
        state.publish(&self.progress)
    }

    /// Makes the effects of `entries` and the applied id visible at once, and only then answers.
    fn apply(
        &mut self,
        state: &State,
        entries: Vec<EntryResponder<Types>>,
        is_inline: bool,
    ) -> Result<()> {
        let (mut answers, started) = (Vec::with_capacity(entries.len()), Instant::now());
        state.database.with(|db| {
            let turn = state.memory.turn();
            let reader = Reader::applying(db, &turn, is_inline);
            let mut batch = Batch::over(&reader);
            for (entry, responder) in entries {
                let outcome = self.apply_entry(&mut batch, entry)?;
                answers.extend(responder.map(|responder| (responder, outcome)));
            }
            batch.write(PROGRESS_KEY.into(), Some(self.progress.encode_to_vec()));
            let writes = batch.finish();
            let is_needless =
                |(key, write): (&Key, &Write)| write.is_none() && reader.is_unstored(key);
            let needless: Vec<_> = writes.iter().map(is_needless).collect();
            // The reader's clone of the layer would make each write copy a leaf.
            drop(reader);
            state.exposed.raise(self.progress.applied.map_or(0, |id| id.index));
            turn.commit(|recent| {
                for ((key, write), is_needless) in writes.into_iter().zip(needless) {
                    if is_needless { recent.remove(&key) } else { recent.insert(key, write) }
                }
            });
            Ok(())
        })?;
        self.watermarks.note_applied(self.progress.applied.map(Into::into))?;
        state.advance(&self.progress)?;
        self.was_slow = started.elapsed() > SLOW_BATCH;
        for (responder, outcome) in answers {
            responder.send(outcome);
        }
        Ok(())
    }

    /// The outer error stops the member; the inner one goes to the proposer.
    fn apply_entry(&mut self, batch: &mut Batch<&Reader>, entry: Entry) -> Result<Result<Bytes>> {
        let id = entry.log_id;
        let previous = self.progress.applied.replace(id.into());
        if self.progress.version >= SECOND && !is_of_term(previous, id) {
            terms::record(&mut &mut *batch, id);
        }
        match entry.payload {
            EntryPayload::Normal(command) => {
                self.prepare_for(batch, id, &command)?;
                return self.apply_command(batch, &command);
            }
            EntryPayload::Membership(membership) => {
                self.progress.membership_id = self.progress.applied;
                self.progress.membership = Some((&membership).into());
            }
            EntryPayload::Blank => {}
        }
        Ok(Ok(Bytes::new()))
    }

    /// Adopts the command's version, and tells the state machine if it is the first of its term.
    fn prepare_for(
        &mut self,
        mut batch: &mut Batch<&Reader>,
        id: LogId,
        command: &Command,
    ) -> Result<()> {
        if command.version > self.progress.version {
            if self.progress.version < SECOND {
                retry_cache::begin_buckets(&mut self.progress);
            }
            self.progress.version = command.version;
            batch.put(FORMAT_KEY.into(), database::format(MAGIC, command.version));
            terms::record(&mut batch, id);
        }
        if self.progress.version >= SECOND
            && !is_of_term(self.progress.last_command.replace(id.into()), id)
        {
            self.machine.open_term(&mut MachineKeys(batch), command.now_ms)?;
        }
        Ok(())
    }

    fn apply_command(
        &mut self,
        batch: &mut Batch<&Reader>,
        command: &Command,
    ) -> Result<Result<Bytes>> {
        use ErrorKind::*;

        let now_ms = command.now_ms;
        self.progress.steady_ms += i64::from(command.elapsed_ms);
        if command.after_loss {
            let spare_until_ms = now_ms.saturating_add(SPARED_AFTER_LOSS_MS);
            self.machine.after_loss(&mut MachineKeys(batch), spare_until_ms)?;
            return Ok(Ok(Bytes::new()));
        } else if command.checks_state {
            return Ok(Ok(Bytes::new()));
        }
        let mut retry_cache = RetryCache { state: batch, progress: &mut self.progress };
        if retry_cache.progress.steady_ms >= self.next_expiry_ms {
            self.next_expiry_ms = retry_cache.expire_some()?;
        }
        let earlier = retry_cache.look_up(command)?;
        if let Some(outcome) = earlier.answer(command, retry_cache.progress.steady_ms) {
            return Ok(outcome);
        }
        retry_cache.state.keep();
        let outcome =
            self.machine.apply(&mut MachineKeys(&mut *retry_cache.state), now_ms, &command.body);
        if let Err(error) = &outcome {
            match error.kind() {
                Io | Corrupt | NewerFormat | NoSpace | Internal => return Err(error.clone()),
                _ => retry_cache.state.discard(),
            }
        }
        retry_cache.save(command, &outcome, earlier);
        Ok(outcome)
    }
}

fn is_of_term(earlier: Option<crate::wire::LogId>, id: LogId) -> bool {
    earlier.is_some_and(|earlier| LogId::from(earlier).leader_id == id.leader_id)
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = Image;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let applied = self.state.applied();
        Ok((applied.last_log_id, applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        loop {
            // A checksum covers the state as of its own entry, so that entry ends a batch.
            let (mut batch, mut bytes, mut check) = (Vec::new(), 0, None);
            while bytes < BATCH_BYTES
                && check.is_none()
                && let Some(next) = entries.try_next().await?
            {
                bytes += weight(&next.0);
                if matches!(&next.0.payload, EntryPayload::Normal(it) if it.checks_state) {
                    check = Some(next.0.log_id.index);
                }
                batch.push(next);
            }
            match check {
                Some(index) => {
                    self.run(move |core, state| {
                        state.check_after(index, || core.apply(state, batch, false))
                    })
                    .await?
                }
                None if batch.is_empty() => {}
                None if self.may_apply_inline(bytes) => {
                    let applied = self.core.lock().apply(&self.state, batch, true);
                    applied.map_err(|error| self.fault.record(error))?
                }
                None => self.run(move |core, state| core.apply(state, batch, false)).await?,
            }
            self.state.bound_memory().await.map_err(|error| self.fault.record(error))?;
            if bytes < BATCH_BYTES && check.is_none() {
                return Ok(());
            }
        }
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, image: Image) -> io::Result<()> {
        self.run(move |core, state| {
            state.install(&image.into_checkpoint()?)?;
            core.restore(state)
        })
        .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.snapshot()).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for Applier {
    type SnapshotData = Image;

    /// Only flushes the state: Raft purges its log up to the snapshot, so that much must be
    /// durable.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (snapshot, state) = (self.snapshot(), self.state.clone());
        blocking(move || state.flush()).await.map_err(|error| self.fault.record(error))?;
        Ok(snapshot)
    }
}

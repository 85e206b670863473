//! The state against a model, through write-backs, crashes and installs, with readers all along.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use basalt_proto::{Result, bail};
use bytes::Bytes;
use openraft::RaftSnapshotBuilder;
use openraft::storage::RaftStateMachine;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use super::reader::Reader;
use super::view::MachineKeys;
use super::{Applier, Frozen, Image, State};
use crate::storage_tests::{entry, open_with};
use crate::{Edit, MemoryState, StateMachine, View};

const COMMANDS: u64 = 1200;
const DIRECTORIES: u8 = 6;
/// The index of the last command that was not refused.
const LATEST: &[u8] = b"latest";

/// A command is a seed and an index. What it writes depends on what it reads.
struct Shuffler;

impl StateMachine for Shuffler {
    fn apply(&mut self, state: &mut dyn Edit, _: i64, command: &[u8]) -> Result<Bytes> {
        let mut random = StdRng::seed_from_u64(xxh3_64(command));
        state.put(LATEST.into(), command[8..].into());
        for _ in 0..random.random_range(1..6) {
            let seen = xxh3_64(&look(state, &mut random)?).to_be_bytes();
            match random.random_range(0..40) {
                0 => bail!(PermissionDenied, "not this one"),
                1 => state.put(any_key(&mut random), seen.repeat(1500)),
                2..24 => state.put(any_key(&mut random), seen.repeat(random.random_range(0..30))),
                _ => state.delete(any_key(&mut random)),
            }
        }
        Ok(Bytes::new())
    }
}

fn any_key(random: &mut StdRng) -> Vec<u8> {
    // Changes come in one directory far more often than in the rest, whose ranges stay cached.
    let directory =
        if random.random_ratio(9, 10) { 0 } else { random.random_range(0..DIRECTORIES) };
    vec![directory, random.random_range(0..if directory == 0 { 250 } else { 12 })]
}

/// Describes what a get and a scan find. The ranges are few, so that the cache gets to answer.
fn look(view: &dyn View, random: &mut StdRng) -> Result<Vec<u8>> {
    let mut seen = view.get(&any_key(random))?.map_or(vec![0], |value| digest(&[], &value));
    let (directory, mut left) =
        (random.random_range(0..DIRECTORIES), 1 << random.random_range(0..9));
    view.scan(&[directory], &[directory + 1], &mut |key, value| {
        seen.extend(digest(key, value));
        left -= 1;
        Ok(if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(seen)
}

fn digest(key: &[u8], value: &[u8]) -> Vec<u8> {
    [key, &xxh3_64(value).to_be_bytes()].concat()
}

fn latest(view: &dyn View) -> Result<usize> {
    Ok(view.get(LATEST)?.map_or(0, |index| u64::from_be_bytes(index[..].try_into().unwrap()))
        as usize)
}

fn contents(view: &dyn View) -> Result<MemoryState> {
    let mut contents = MemoryState::default();
    view.scan(b"", b"", &mut |key, value| {
        contents.put(key.into(), value.into());
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(contents)
}

fn command(seed: u64, index: u64) -> Vec<u8> {
    [seed.to_be_bytes(), index.to_be_bytes()].concat()
}

/// The state after each command.
fn history(seed: u64) -> Arc<[MemoryState]> {
    let mut states = vec![MemoryState::default()];
    for index in 1..=COMMANDS {
        let before = states[states.len() - 1].clone();
        let mut after = before.clone();
        let outcome = Shuffler.apply(&mut after, 0, &command(seed, index));
        states.push(if outcome.is_ok() { after } else { before });
    }
    states.into()
}

struct Member {
    state: Arc<State>,
    applier: Applier,
    seed: u64,
}

impl Member {
    fn open(dir: &Path, seed: u64) -> Self {
        let (state, applier) = open_with(dir, Shuffler);
        applier.allow_inline();
        Self { state, applier, seed }
    }

    fn applied(&self) -> u64 {
        *self.state.readable().borrow()
    }

    async fn apply_up_to(&mut self, last: u64) {
        let seed = self.seed;
        let entries = self.applied() + 1..=last.min(COMMANDS);
        let entries = entries.map(|index| Ok((entry(index, 0, command(seed, index)), None)));
        self.applier.apply(futures::stream::iter(entries)).await.unwrap();
    }

    /// Loses what is in memory.
    fn crash(self) {
        self.state.database.exclusive().take();
    }
}

async fn keep_reading(state: Arc<State>, history: Arc<[MemoryState]>, end: CancellationToken) {
    for round in 0.. {
        let (history, applied) = (history.clone(), *state.readable().borrow() as usize);
        let check = move |view: &dyn View| {
            let (index, random) = (latest(view)?, || StdRng::seed_from_u64(round));
            assert!(index >= latest(&history[applied])?);
            let (mut ours, mut models) = (random(), random());
            for _ in 0..4 {
                assert_eq!(look(view, &mut ours)?, look(&history[index], &mut models)?);
                std::thread::yield_now();
            }
            Ok(())
        };
        state.read(check).await.unwrap();
        if end.is_cancelled() {
            return;
        }
        tokio::task::yield_now().await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn every_read_sees_one_state_of_the_model_and_a_crash_keeps_what_was_flushed() {
    for seed in 0..4 {
        let (mut random, history) = (StdRng::seed_from_u64(seed), history(seed));
        let [dir, other_dir] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (mut leader, mut durable) = (Member::open(other_dir.path(), seed), 0);
        while durable < COMMANDS {
            let (mut member, end) = (Member::open(dir.path(), seed), CancellationToken::new());
            assert!(member.applied() >= durable, "seed {seed}");
            let found = member.state.read(contents).await.unwrap();
            assert!(found == history[member.applied() as usize], "seed {seed}");
            let read = || keep_reading(member.state.clone(), history.clone(), end.clone());
            let readers = [read(), read()].map(tokio::spawn);
            let mut writing_back = Vec::new();
            for _ in 0..random.random_range(1..80) {
                member.apply_up_to(member.applied() + random.random_range(1..12)).await;
                let (state, applied) = (member.state.clone(), member.applied());
                match random.random_range(0..60) {
                    0..6 => writing_back.push(tokio::task::spawn_blocking(move || {
                        state.database.with(|db| state.memory.write_back(db))
                    })),
                    6..8 => {
                        let snapshot = member.applier.build_snapshot().await.unwrap();
                        durable = snapshot.meta.last_log_id.unwrap().index;
                    }
                    8 => {
                        let frozen = Frozen::of(state).unwrap();
                        member.apply_up_to(applied + 5).await;
                        assert!(frozen.read(contents).unwrap() == history[applied as usize]);
                    }
                    9 => {
                        leader.apply_up_to(applied + 20).await;
                        let copy = Image::Live(leader.state.clone()).into_checkpoint().unwrap();
                        let snapshot = copy.into_snapshot(&state).unwrap();
                        let (meta, image) = (snapshot.meta, snapshot.snapshot);
                        member.applier.install_snapshot(&meta, image).await.unwrap();
                        durable = leader.applied();
                        assert_eq!(member.applied(), durable, "seed {seed}");
                    }
                    _ => {}
                }
            }
            end.cancel();
            futures::future::try_join_all(readers).await.unwrap();
            for write_back in writing_back {
                write_back.await.unwrap().unwrap();
            }
            member.crash();
        }
        leader.apply_up_to(COMMANDS).await;
        let checksum = |member: Member| {
            Image::Live(member.state).into_checkpoint().unwrap().checksum(|| true).unwrap()
        };
        assert_eq!(checksum(leader), checksum(Member::open(dir.path(), seed)), "seed {seed}");
    }
}

/// A command is `+` or `-`, and a key to put or to delete.
struct Setter;

impl StateMachine for Setter {
    fn apply(&mut self, state: &mut dyn Edit, now_ms: i64, command: &[u8]) -> Result<Bytes> {
        match command {
            [b'+', key @ ..] => state.put(key.into(), now_ms.to_string().into()),
            _ => state.delete(command[1..].into()),
        }
        Ok(Bytes::new())
    }
}

/// Each entry's time is its index.
async fn run(state: &State, applier: &mut Applier, commands: impl IntoIterator<Item: Into<Bytes>>) {
    for command in commands {
        let index = *state.readable().borrow() + 1;
        let entry = entry(index, index as i64, command);
        applier.apply(futures::stream::iter([Ok((entry, None))])).await.unwrap();
    }
}

#[tokio::test]
async fn a_key_that_comes_and_goes_between_write_backs_leaves_nothing_to_write() {
    let dir = tempfile::tempdir().unwrap();
    let (state, mut applier) = open_with(dir.path(), Setter);
    run(&state, &mut applier, ["+stored"]).await;
    state.flush().unwrap();
    run(&state, &mut applier, ["+passing", "+stored", "-passing", "-stored"]).await;
    let recent = state.memory.layers().recent;
    assert_eq!((recent.get(b"mpassing"), recent.get(b"mstored")), (None, Some(&None)));
}

#[tokio::test]
async fn the_writes_in_memory_stay_within_their_bound() {
    let dir = tempfile::tempdir().unwrap();
    let (state, mut applier) = open_with(dir.path(), Setter);
    for number in 0..2000 {
        run(&state, &mut applier, [format!("+{number}")]).await;
        assert!(state.memory.recent_bytes() < state.layer_bytes);
    }
}

#[tokio::test]
async fn a_reader_keeps_its_state_through_changes_and_caches_nothing_stale() {
    let dir = tempfile::tempdir().unwrap();
    let (state, mut applier) = open_with(dir.path(), Setter);
    run(&state, &mut applier, ["+a", "+b"]).await;
    state.flush().unwrap();
    let (runtime, shared) = (tokio::runtime::Handle::current(), state.clone());
    let overtake = move |db: &rocksdb::DB| {
        let state = &shared;
        let (quick, pinned) = (Reader::quick(db, &state.memory), Reader::pinned(db, &state.memory));
        let before = contents(&MachineKeys(&pinned))?;
        runtime.block_on(run(state, &mut applier, ["-a", "+b", "+c"]));
        assert_eq!(contents(&MachineKeys(&quick))?, before);

        state.memory.write_back(db)?;
        assert!(MachineKeys(&quick).get(b"c").is_err() && quick.gave_up());
        assert!(contents(&MachineKeys(&quick)).is_err());
        assert_eq!(contents(&MachineKeys(&pinned))?, before);
        assert_eq!(MachineKeys(&pinned).get(b"b")?, Some("2".into()));
        Ok(())
    };
    let owner = state.clone();
    basalt_rpc::blocking(move || owner.database.with(overtake)).await.unwrap();
    let mut expected = MemoryState::default();
    expected.put("b".into(), "4".into());
    expected.put("c".into(), "5".into());
    assert_eq!(state.read(contents).await, Ok(expected));
    assert_eq!(state.read(|view| view.get(b"b")).await, Ok(Some("4".into())));
}

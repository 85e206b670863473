//! The log and the state against openraft's contract, and against files that cannot be trusted.

use std::path::Path;

use basalt_proto::node::{Member, MemberList};
use basalt_proto::{ErrorKind, Result};
use bytes::Bytes;
use openraft::storage::{RaftLogStorageExt, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftLogReader, StorageError};
use tempfile::TempDir;

use crate::database::{FORMAT_KEY, Fault};
use crate::log::Log;
use crate::log::disk::Disk;
use crate::state::{Applier, Image, State};
use crate::watermark::{Owner, Watermarks};
use crate::*;

/// Stores each command as a key, with its time as the value.
struct Recorder;

impl StateMachine for Recorder {
    fn apply(&mut self, state: &mut dyn Edit, now_ms: i64, command: &[u8]) -> Result<Bytes> {
        state.put(command.to_vec(), now_ms.to_string().into());
        Ok(Bytes::new())
    }
}

fn watermarks(dir: &Path) -> std::sync::Arc<Watermarks> {
    Watermarks::open(dir, Owner::default()).unwrap().into()
}

fn open_state(dir: &Path) -> (std::sync::Arc<State>, Applier) {
    open_with(dir, Recorder)
}

pub fn open_with(dir: &Path, machine: impl StateMachine) -> (std::sync::Arc<State>, Applier) {
    let state = State::open(dir, 1 << 20).unwrap();
    let applier = Applier::new(state.clone(), Box::new(machine), watermarks(dir), Fault::default());
    (state, applier.unwrap())
}

pub fn entry(index: u64, now_ms: i64, body: impl Into<Bytes>) -> Entry {
    let command = wire::Command { now_ms, body: body.into(), ..Default::default() };
    let log_id = LogId::new(LeaderId { term: 1, node_id: 1 }, index);
    Entry { log_id, payload: EntryPayload::Normal(command) }
}

async fn apply(applier: &mut Applier, entry: Entry) {
    applier.apply(futures::stream::iter([Ok((entry, None))])).await.unwrap();
}

async fn open_sole(dir: &Path) -> Result<RaftGroup> {
    let me = Member { id: 1, address: "127.0.0.1:1".into() };
    let (transport, config) = Default::default();
    let options = MemberOptions {
        cluster: 1,
        member_list: MemberList::of_initial_members(vec![me.clone()]),
        me,
        version: basalt_proto::version::NEWEST,
        dir: dir.into(),
        watermark_copies: Vec::new(),
        transport,
        config,
    };
    RaftGroup::open("test", options, Recorder).await
}

/// The directory of a member that has led and stopped.
async fn used_directory() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let group = open_sole(dir.path()).await.unwrap();
    group.applied().wait_for(|&index| index > 0).await.unwrap();
    group.stop().await;
    dir
}

fn overwrite(database: &Path, key: &[u8], value: &[u8]) {
    let db = rocksdb::DB::open_default(database).unwrap();
    db.put(key, value).unwrap();
    db.flush().unwrap();
}

struct Fresh;

impl StoreBuilder<Types, Log, Applier, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, Applier), StorageError<Types>> {
        let dir = tempfile::tempdir().unwrap();
        let disk = Disk::open(&dir.path().join("log"), true).unwrap();
        let log = Log::start(disk, watermarks(dir.path()), Fault::default()).unwrap();
        let (_, applier) = open_state(dir.path());
        Ok((dir, log, applier))
    }
}

#[tokio::test]
async fn storage_keeps_openrafts_contract() {
    Suite::test_all(Fresh).await.unwrap();
}

#[tokio::test]
async fn a_log_longer_than_memory_holds_is_read_whole_or_in_bounded_batches() {
    let (_dir, mut log, _) = Fresh.build().await.unwrap();
    let entries: Vec<_> = (0..12).map(|i| entry(i, 0, vec![i as u8; 400 << 10])).collect();
    log.blocking_append(entries.clone()).await.unwrap();
    assert!(log.try_get_log_entries(..).await.unwrap() == entries);
    assert!(log.limited_get_log_entries(1, 12).await.unwrap() == entries[1..4]);
    assert!(log.limited_get_log_entries(8, 12).await.unwrap() == entries[8..11]);
}

#[tokio::test]
async fn a_step_of_the_wall_clock_expires_no_receipt_and_does_not_outlast_its_correction() {
    const YEAR_MS: i64 = 365 * 24 * 60 * 60 * 1000;
    let once = |index, now_ms| {
        let (session, body) = (vec![1; 16].into(), "a".into());
        let command = wire::Command { now_ms, session, serial: 1, body, ..Default::default() };
        Entry { payload: EntryPayload::Normal(command), ..entry(index, 0, "") }
    };
    let dir = tempfile::tempdir().unwrap();
    let (state, mut applier) = open_state(dir.path());
    for entry in [once(1, 500), once(2, YEAR_MS), entry(3, 400, "b")] {
        apply(&mut applier, entry).await;
    }
    assert_eq!(state.read(|view| view.get(b"a")).await, Ok(Some("500".into())));
    assert_eq!(state.read(|view| view.get(b"b")).await, Ok(Some("400".into())));
}

#[tokio::test]
async fn an_interrupted_install_is_finished_on_opening() {
    let (ahead, behind) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (source, mut applier) = open_state(ahead.path());
    apply(&mut applier, entry(7, 1, "new")).await;
    let (state, mut applier) = open_state(behind.path());
    apply(&mut applier, entry(1, 1, "old")).await;
    state.close().unwrap();

    let checkpoint = Image::Live(source).into_checkpoint().unwrap();
    std::fs::rename(checkpoint.path(), behind.path().join("state.new")).unwrap();
    std::fs::remove_file(behind.path().join("state/CURRENT")).unwrap();
    let (state, _) = open_state(behind.path());
    assert_eq!(*state.readable().borrow(), 7);
    let both = state.read(|view| Ok((view.get(b"old")?, view.get(b"new")?))).await;
    assert_eq!(both, Ok((None, Some("1".into()))));
}

#[tokio::test]
async fn a_newer_or_foreign_database_is_refused() {
    for (format, kind) in [
        (b"BSLTRSTA\0\0\0\x03", ErrorKind::NewerFormat),
        (b"BSLTRLOG\0\0\0\x01", ErrorKind::Corrupt),
    ] {
        let dir = used_directory().await;
        overwrite(&dir.path().join("state"), FORMAT_KEY, format);
        assert_eq!(open_sole(dir.path()).await.err().map(|error| error.kind()), Some(kind));
    }
}

#[tokio::test]
async fn a_newer_entry_is_refused() {
    let dir = used_directory().await;
    let newer = wire::Entry { version: 3, ..entry(2, 0, "").into() };
    let changes = vec![wire::Change { kind: Some(wire::change::Kind::Append(newer)) }];
    let frame = wire::Frame { changes, ..Default::default() };
    Disk::open(&dir.path().join("log"), false).unwrap().add(frame).unwrap();
    let error = open_sole(dir.path()).await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::NewerFormat, "{error}");
}

#[tokio::test]
async fn a_state_without_its_log_is_refused() {
    let dir = used_directory().await;
    std::fs::remove_dir_all(dir.path().join("log")).unwrap();
    let error = open_sole(dir.path()).await.err().unwrap();
    assert!(error.to_string().contains("is missing"), "{error}");
}

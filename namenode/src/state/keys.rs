//! Where each record is stored.
//!
//! A key is a tag byte and big-endian numbers, so that keys sort as their numbers do. Values are
//! the protobuf messages of `protos/records.proto`.
//!
//! | Key | Value | Holds |
//! |---|---|---|
//! | `s` | `Superblock` | the magic number, format version and counters |
//! | `i` inode | `Inode` | a pointer to its entry, or else all of it; the two roots are implied until first changed |
//! | `e` parent, name | `Entry` | a directory's entries, in name order, with their inodes |
//! | `f` file, end offset | `Extent` | a file's finished blocks, in order |
//! | `b` block | `BlockRecord` | every block that a file or snapshot has, finished or open |
//! | `o` file | `OpenFile` | the holder, the open block and its pipeline, any recovery |
//! | `x` inode | `Xattrs` | its extended attributes, in name order, if it has any |
//! | `g` number | `Garbage` | the queue of unlinked inodes to remove |
//! | `n` node | `DataNodeInfo` | the registered data nodes |
//! | `d` node | `Drain` | the data nodes that are being decommissioned |
//! | `k` session | `LockSession` | the sessions that may hold locks |
//! | `l` file | `FileLocks` | its locks, which outlive it if it is deleted |
//! | `m` session, file | empty | the files on which each session has locks |
//! | `c`, or `c` 0, user | `LockUsage` | the cluster's sessions and locks, or a user's, counted |
//! | `u` end | `SkippedIds` | the ranges of block ids that were never issued |
//! | `p` end | `Preallocation` | the blocks that are issued to writers before a file has them |
//! | `t` token | `DelegationToken` | the delegation tokens, until they are cancelled or swept away |
//! | `v` expiry, token | empty | the same, in the order in which they expire |
//! | `h`, or `h` 0, user | `TokenCount` | the cluster's tokens, or a user's, counted |
//! | `w` | `TokenLedger` | the last token's id, and the latest cancellations |
//! | `R` directory | `SnapshotRoot` | the snapshottable directories |
//! | `S` snapshot | `Snapshot` | every snapshot |
//! | `N` directory, name | `SnapshotName` | a directory's snapshots, in name order |
//! | `L` directory, snapshot | empty | the same, the oldest first |
//! | `P` directory, !snapshot | empty | the same, the latest first |
//! | `H` directory, key, 0, snapshot | any | the history: what a key held in that snapshot, if it has changed |
//! | `J` snapshot, key | `Preserved` | the history, by the latest snapshot that needs each record |
//! | `Q` snapshot | `DroppedSnapshot` | the dropped snapshots that still have `J` keys |
//! | `C` directory, name | `Schedule` | the schedules of snapshots |
//! | `D` time, directory, name | empty | the same, in the order in which they are due |
//! | `E` batch | `EventBatch` | the latest events |
//!
//! An inode is stored whole under `i` if it has no entry, and in format 1. Snapshots see the keys
//! `i`, `e`, `f`, `o` and `x` as they were, so only `edits::history` may write those.
//!
//! A finished block is keyed by where it ends and is never empty. So the first key past an offset
//! is the block that holds it, the key of the file's length is its last block, and adding a block
//! touches none of the others.

use std::ops::Range;

use basalt_proto::{Result, error};

pub type Key = Vec<u8>;

const SUPERBLOCK: u8 = b's';
const INODE: u8 = b'i';
const ENTRY: u8 = b'e';
const FILE_BLOCK: u8 = b'f';
const BLOCK: u8 = b'b';
const OPEN_FILE: u8 = b'o';
const XATTRS: u8 = b'x';
const GARBAGE: u8 = b'g';
const DATA_NODE: u8 = b'n';
const DRAIN: u8 = b'd';
const SKIPPED_IDS: u8 = b'u';
const PREALLOCATION: u8 = b'p';
const LOCK_SESSION: u8 = b'k';
const FILE_LOCKS: u8 = b'l';
const LOCKED_FILE: u8 = b'm';
const LOCK_USAGE: u8 = b'c';
const TOKEN: u8 = b't';
const TOKEN_EXPIRY: u8 = b'v';
const TOKEN_COUNT: u8 = b'h';
const TOKEN_LEDGER: u8 = b'w';
const SNAPSHOT_ROOT: u8 = b'R';
const SNAPSHOT: u8 = b'S';
const SNAPSHOT_NAME: u8 = b'N';
const OLDEST_SNAPSHOT: u8 = b'L';
const LATEST_SNAPSHOT: u8 = b'P';
const HISTORY: u8 = b'H';
const PRESERVED: u8 = b'J';
const DROPPED_SNAPSHOT: u8 = b'Q';
const SCHEDULE: u8 = b'C';
const SCHEDULE_DUE: u8 = b'D';
const EVENTS: u8 = b'E';

/// The length of a tag and one number.
const HEAD: usize = 1 + size_of::<u64>();

/// The kinds of record that snapshots see as they were.
#[derive(Clone, Copy, PartialEq)]
pub enum Versioned {
    Inode,
    Entry,
    Extent,
    OpenFile,
    Xattrs,
}

pub fn versioned(key: &[u8]) -> Option<Versioned> {
    match *key.first()? {
        INODE => Some(Versioned::Inode),
        ENTRY => Some(Versioned::Entry),
        FILE_BLOCK => Some(Versioned::Extent),
        OPEN_FILE => Some(Versioned::OpenFile),
        XATTRS => Some(Versioned::Xattrs),
        _ => None,
    }
}

fn key(tag: u8, number: u64, rest: &[u8]) -> Key {
    [&[tag][..], &number.to_be_bytes(), rest].concat()
}

fn all(tag: u8) -> Range<Key> {
    vec![tag]..vec![tag + 1]
}

/// The first number in a key.
pub fn number(key: &[u8]) -> Result<u64> {
    let number = key.get(1..).and_then(|rest| rest.first_chunk());
    number.map(|bytes| u64::from_be_bytes(*bytes)).ok_or_else(|| error!(Corrupt, "bad key {key:?}"))
}

pub fn superblock() -> Key {
    vec![SUPERBLOCK]
}

pub fn inode(id: u64) -> Key {
    key(INODE, id, &[])
}

pub fn inodes(ids: Range<u64>) -> Range<Key> {
    inode(ids.start)..inode(ids.end)
}

pub fn entry(parent: u64, name: &str) -> Key {
    key(ENTRY, parent, name.as_bytes())
}

/// The name in an [`entry`], a [`snapshot_name`] or a [`schedule`] key.
pub fn entry_name(key: &[u8]) -> Result<&str> {
    let name = key.get(HEAD..).and_then(|name| str::from_utf8(name).ok());
    name.ok_or_else(|| error!(Corrupt, "bad key {key:?}"))
}

/// The entries whose names sort after `name`; all of them if it is empty.
pub fn entries_after(parent: u64, name: &str) -> Range<Key> {
    names_after(ENTRY, parent, name)
}

fn names_after(tag: u8, number: u64, name: &str) -> Range<Key> {
    let mut start = key(tag, number, name.as_bytes());
    start.push(0);
    start..key(tag, number + 1, &[])
}

pub fn file_block(file: u64, end: u64) -> Key {
    key(FILE_BLOCK, file, &end.to_be_bytes())
}

/// The finished blocks from the one that holds `offset` onward.
pub fn file_blocks_from(file: u64, offset: u64) -> Range<Key> {
    file_block(file, offset.saturating_add(1))..file_block(file + 1, 0)
}

/// Where the block under a [`file_block`] key ends.
pub fn block_end(key: &[u8]) -> Result<u64> {
    let end = key.last_chunk().ok_or_else(|| error!(Corrupt, "bad key {key:?}"))?;
    Ok(u64::from_be_bytes(*end))
}

pub fn block(id: i64) -> Key {
    key(BLOCK, id.cast_unsigned(), &[])
}

pub fn blocks_from(id: i64) -> Range<Key> {
    block(id)..all(BLOCK).end
}

pub fn preallocation(end: i64) -> Key {
    key(PREALLOCATION, end.cast_unsigned(), &[])
}

/// The preallocations that end after block `id`.
pub fn preallocations_after(id: i64) -> Range<Key> {
    preallocation(id.max(0).saturating_add(1))..all(PREALLOCATION).end
}

pub fn open_file(file: u64) -> Key {
    key(OPEN_FILE, file, &[])
}

pub fn open_files() -> Range<Key> {
    all(OPEN_FILE)
}

pub fn xattrs(inode: u64) -> Key {
    key(XATTRS, inode, &[])
}

pub fn garbage(number: u64) -> Key {
    key(GARBAGE, number, &[])
}

pub fn data_node(id: u64) -> Key {
    key(DATA_NODE, id, &[])
}

pub fn data_nodes() -> Range<Key> {
    all(DATA_NODE)
}

pub fn drain(node: u64) -> Key {
    key(DRAIN, node, &[])
}

pub fn drains() -> Range<Key> {
    all(DRAIN)
}

pub fn lock_session(session: u64) -> Key {
    key(LOCK_SESSION, session, &[])
}

pub fn lock_sessions() -> Range<Key> {
    all(LOCK_SESSION)
}

pub fn file_locks(file: u64) -> Key {
    key(FILE_LOCKS, file, &[])
}

pub fn locked_file(session: u64, file: u64) -> Key {
    key(LOCKED_FILE, session, &file.to_be_bytes())
}

pub fn locked_files(session: u64) -> Range<Key> {
    locked_file(session, 0)..locked_file(session + 1, 0)
}

/// The second number in a key that starts with two.
pub fn second_number(key: &[u8]) -> Result<u64> {
    number(key.get(size_of::<u64>()..).unwrap_or_default())
}

/// The key of a user's lock usage or, with no `user`, the whole cluster's.
pub fn lock_usage(user: Option<&str>) -> Key {
    user.map_or(vec![LOCK_USAGE], |user| key(LOCK_USAGE, 0, user.as_bytes()))
}

pub fn token(id: u64) -> Key {
    key(TOKEN, id, &[])
}

pub fn token_expiry(expires_ms: i64, id: u64) -> Key {
    key(TOKEN_EXPIRY, expires_ms.cast_unsigned(), &id.to_be_bytes())
}

pub fn tokens_expired_by(now_ms: i64) -> Range<Key> {
    all(TOKEN_EXPIRY).start..token_expiry(now_ms, 0)
}

/// The key of a user's count of tokens or, with no `user`, the whole cluster's.
pub fn token_count(user: Option<&str>) -> Key {
    user.map_or(vec![TOKEN_COUNT], |user| key(TOKEN_COUNT, 0, user.as_bytes()))
}

pub fn token_ledger() -> Key {
    vec![TOKEN_LEDGER]
}

pub fn snapshot_root(directory: u64) -> Key {
    key(SNAPSHOT_ROOT, directory, &[])
}

pub fn snapshot_roots_after(directory: u64) -> Range<Key> {
    snapshot_root(directory.saturating_add(1))..all(SNAPSHOT_ROOT).end
}

pub fn snapshot(id: u64) -> Key {
    key(SNAPSHOT, id, &[])
}

pub fn snapshot_name(root: u64, name: &str) -> Key {
    key(SNAPSHOT_NAME, root, name.as_bytes())
}

pub fn snapshot_names_after(root: u64, name: &str) -> Range<Key> {
    names_after(SNAPSHOT_NAME, root, name)
}

/// A snapshot's places in the two orders of its directory's snapshots.
pub fn snapshot_places(root: u64, id: u64) -> [Key; 2] {
    [
        key(OLDEST_SNAPSHOT, root, &id.to_be_bytes()),
        key(LATEST_SNAPSHOT, root, &(!id).to_be_bytes()),
    ]
}

/// A directory's snapshots after `id`, the oldest first. Each key's second number is an id.
pub fn snapshots_after(root: u64, id: u64) -> Range<Key> {
    let [start, _] = snapshot_places(root, id.saturating_add(1));
    start..key(OLDEST_SNAPSHOT, root + 1, &[])
}

/// Those up to `id`, the latest first. Each key's second number is the complement of an id.
pub fn snapshots_until(root: u64, id: u64) -> Range<Key> {
    let [_, start] = snapshot_places(root, id);
    start..key(LATEST_SNAPSHOT, root + 1, &[])
}

/// Where the history of the keys from `live` on starts.
pub fn history_from(root: u64, live: &[u8]) -> Key {
    key(HISTORY, root, live)
}

/// No name holds a NUL, so the history sorts as the live keys do.
pub fn history(root: u64, live: &[u8], snapshot: u64) -> Key {
    [&[HISTORY][..], &root.to_be_bytes(), live, &[0], &snapshot.to_be_bytes()].concat()
}

/// The live key and the snapshot in a [`history`] key.
pub fn split_history(key: &[u8]) -> Result<(&[u8], u64)> {
    let live = key.get(HEAD..key.len().saturating_sub(HEAD));
    Ok((live.ok_or_else(|| error!(Corrupt, "bad key {key:?}"))?, block_end(key)?))
}

pub fn preserved(snapshot: u64, live: &[u8]) -> Key {
    key(PRESERVED, snapshot, live)
}

pub fn preserved_for(snapshot: u64) -> Range<Key> {
    preserved(snapshot, &[])..preserved(snapshot + 1, &[])
}

/// The live key in a [`preserved`] key.
pub fn preserved_key(key: &[u8]) -> Result<&[u8]> {
    key.get(HEAD..).ok_or_else(|| error!(Corrupt, "bad key {key:?}"))
}

pub fn dropped_snapshot(id: u64) -> Key {
    key(DROPPED_SNAPSHOT, id, &[])
}

pub fn dropped_snapshots() -> Range<Key> {
    all(DROPPED_SNAPSHOT)
}

pub fn schedule(root: u64, name: &str) -> Key {
    key(SCHEDULE, root, name.as_bytes())
}

pub fn schedules(root: u64) -> Range<Key> {
    names_after(SCHEDULE, root, "")
}

pub fn schedule_due(due_ms: i64, root: u64, name: &str) -> Key {
    key(SCHEDULE_DUE, due_ms.cast_unsigned(), &[&root.to_be_bytes(), name.as_bytes()].concat())
}

pub fn schedules_due_by(now_ms: i64) -> Range<Key> {
    all(SCHEDULE_DUE).start..schedule_due(now_ms.max(0).saturating_add(1), 0, "")
}

/// The directory and the name in a [`schedule_due`] key.
pub fn split_schedule_due(key: &[u8]) -> Result<(u64, &str)> {
    Ok((second_number(key)?, entry_name(&key[size_of::<u64>()..])?))
}

pub fn events(batch: u64) -> Key {
    key(EVENTS, batch, &[])
}

pub fn events_from(batch: u64) -> Range<Key> {
    events(batch)..all(EVENTS).end
}

pub fn skipped_ids(end: i64) -> Key {
    key(SKIPPED_IDS, end.cast_unsigned(), &[])
}

/// The ranges that end after `id`.
pub fn skipped_ids_after(id: i64) -> Range<Key> {
    skipped_ids(id.saturating_add(1))..all(SKIPPED_IDS).end
}

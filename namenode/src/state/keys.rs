//! Where each record is stored.
//!
//! A key is a tag byte and big-endian numbers, so that keys sort as their numbers do. Values are
//! the protobuf messages of `protos/records.proto`.
//!
//! | Key | Value | Holds |
//! |---|---|---|
//! | `s` | `Superblock` | the magic number, format version and counters |
//! | `i` inode | `Inode` | a file or directory; the two roots are implied until first changed |
//! | `e` parent, name | `Entry` | a directory's entries, in name order |
//! | `f` file, end offset | `Block` | a file's finished blocks, in order |
//! | `b` block | `BlockRecord` | every block that a file has, finished or open |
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
//! | `t` token | `DelegationToken` | the delegation tokens, until they are cancelled or swept away |
//! | `v` expiry, token | empty | the same, in the order in which they expire |
//! | `h`, or `h` 0, user | `TokenCount` | the cluster's tokens, or a user's, counted |
//! | `w` | `TokenLedger` | the last token's id, and the latest cancellations |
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
const LOCK_SESSION: u8 = b'k';
const FILE_LOCKS: u8 = b'l';
const LOCKED_FILE: u8 = b'm';
const LOCK_USAGE: u8 = b'c';
const TOKEN: u8 = b't';
const TOKEN_EXPIRY: u8 = b'v';
const TOKEN_COUNT: u8 = b'h';
const TOKEN_LEDGER: u8 = b'w';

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

pub fn entry(parent: u64, name: &str) -> Key {
    key(ENTRY, parent, name.as_bytes())
}

/// The name in an [`entry`] key.
pub fn entry_name(key: &[u8]) -> Result<&str> {
    let name = key.get(1 + size_of::<u64>()..).and_then(|name| str::from_utf8(name).ok());
    name.ok_or_else(|| error!(Corrupt, "bad key {key:?}"))
}

/// The entries whose names sort after `name`; all of them if it is empty.
pub fn entries_after(parent: u64, name: &str) -> Range<Key> {
    let mut start = entry(parent, name);
    start.push(0);
    start..entry(parent + 1, "")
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

/// The file in a [`locked_file`] key, or the token in a [`token_expiry`] key.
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

pub fn skipped_ids(end: i64) -> Key {
    key(SKIPPED_IDS, end.cast_unsigned(), &[])
}

/// The ranges that end after `id`.
pub fn skipped_ids_after(id: i64) -> Range<Key> {
    skipped_ids(id.saturating_add(1))..all(SKIPPED_IDS).end
}

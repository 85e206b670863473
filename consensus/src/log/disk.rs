//! The log's keys and values.

use std::ops::Range;
use std::path::Path;

use basalt_proto::Result;
use bytes::Bytes;
use prost::Message;
use rocksdb::{
    BlockBasedOptions, DB, DBCompressionType, DBRawIterator, DBRecoveryMode, ReadOptions,
    WriteBatch, WriteOptions,
};

use super::BATCH_BYTES;
use crate::codec::weight;
use crate::database::{self, failed};
use crate::{Entry, LogId, Vote, wire};

const MAGIC: &[u8; 8] = b"BSLTRLOG";
const VOTE_KEY: &[u8] = b"vote";
const PURGED_KEY: &[u8] = b"purged";
const ENTRY_PREFIX: u8 = b'e';
const WRITE_BUFFER_BYTES: usize = 4 << 20;

pub enum Change {
    Append(Vec<Entry>),
    Vote(Vote),
    TruncateFrom(u64),
    Purge(LogId),
}

impl Change {
    pub fn last_appended(&self) -> Option<u64> {
        match self {
            Self::Append(entries) => entries.last().map(|entry| entry.log_id.index),
            _ => None,
        }
    }

    pub fn add_to(self, batch: &mut WriteBatch) {
        match self {
            Self::Append(entries) => {
                for entry in entries {
                    let key = entry_key(entry.log_id.index);
                    batch.put(key, wire::Entry::from(entry).encode_to_vec());
                }
            }
            Self::Vote(vote) => batch.put(VOTE_KEY, wire::Vote::from(vote).encode_to_vec()),
            Self::TruncateFrom(index) => batch.delete_range(entry_key(index), entry_key(u64::MAX)),
            Self::Purge(last) => {
                batch.put(PURGED_KEY, wire::LogId::from(last).encode_to_vec());
                batch.delete_range(entry_key(0), entry_key(last.index + 1));
            }
        }
    }
}

pub fn open(dir: &Path, create: bool) -> Result<DB> {
    let mut table = BlockBasedOptions::default();
    table.disable_cache();
    table.set_block_size(32 << 10);
    let mut options = database::frugal_options(WRITE_BUFFER_BYTES);
    options.create_if_missing(create);
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::None);
    // The default would silently drop everything after a damaged record.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    database::open(dir, &options, MAGIC, &WriteOptions::default())
}

pub fn vote(db: &DB) -> Result<Option<Vote>> {
    Ok(get::<wire::Vote>(db, VOTE_KEY)?.map(Into::into))
}

pub fn last_purged(db: &DB) -> Result<Option<LogId>> {
    Ok(get::<wire::LogId>(db, PURGED_KEY)?.map(Into::into))
}

pub fn last_id(db: &DB) -> Result<Option<LogId>> {
    let mut cursor = cursor(db, 0..u64::MAX);
    cursor.seek_to_last();
    cursor.status().map_err(failed)?;
    cursor.value().map(|value| Ok(decode(value)?.log_id)).transpose()
}

pub fn batch(db: &DB, range: Range<u64>) -> Result<Vec<Entry>> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    let mut cursor = cursor(db, range);
    cursor.seek_to_first();
    while let Some(value) = cursor.value().filter(|_| bytes < BATCH_BYTES) {
        let entry = decode(value)?;
        bytes += weight(&entry);
        entries.push(entry);
        cursor.next();
    }
    cursor.status().map_err(failed)?;
    Ok(entries)
}

fn cursor(db: &DB, range: Range<u64>) -> DBRawIterator<'_> {
    let mut options = ReadOptions::default();
    options.set_iterate_range(entry_key(range.start)..entry_key(range.end));
    db.raw_iterator_opt(options)
}

fn get<M: Message + Default>(db: &DB, key: &[u8]) -> Result<Option<M>> {
    Ok(db.get(key).map_err(failed)?.map(|value| M::decode(&value[..])).transpose()?)
}

fn decode(value: &[u8]) -> Result<Entry> {
    wire::Entry::decode(Bytes::copy_from_slice(value))?.try_into()
}

fn entry_key(index: u64) -> [u8; 9] {
    let mut key = [ENTRY_PREFIX; 9];
    key[1..].copy_from_slice(&index.to_be_bytes());
    key
}

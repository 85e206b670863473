//! Records of where each term began, which outlast the log. They tell whether a snapshot's history
//! contains a given entry.

use basalt_proto::Result;
use prost::Message;
use rocksdb::DB;

use crate::database::failed;
use crate::{Edit, LogId, wire};

const TERM_PREFIX: u8 = b't';

/// Records that the entries from `first` on are its leader's, until the next record.
pub fn record(state: &mut impl Edit, first: LogId) {
    state.put(key(first.index), wire::LogId::from(first).encode_to_vec());
}

/// The id of an applied entry, unless that is from before the first record.
pub fn id_at(db: &DB, index: u64) -> Result<Option<LogId>> {
    let mut cursor = db.raw_iterator();
    cursor.seek_for_prev(key(index));
    cursor.status().map_err(failed)?;
    let record = cursor.item().filter(|(key, _)| key.starts_with(&[TERM_PREFIX]));
    let first = record.map(|(_, first)| wire::LogId::decode(first)).transpose()?;
    Ok(first.map(|first| LogId { index, ..first.into() }))
}

fn key(index: u64) -> Vec<u8> {
    [&[TERM_PREFIX], &index.to_be_bytes()[..]].concat()
}

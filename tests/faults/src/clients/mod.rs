//! The calls that the load makes, through the SDK or through HBase's and Hadoop's own clients.

mod java;
mod sdk;

use std::fmt;
use std::sync::Arc;

pub use self::java::Java;
pub use self::sdk::Sdk;
use crate::{note, record};

pub const TABLE: &str = "faults";
/// Small, so that streams cross blocks.
const BLOCK_BYTES: u64 = 64 << 10;

/// A row holds a number: as padded text in `a:v` and `b:v` alike, or as the counter `a:n`.
#[derive(Clone, Debug)]
pub enum Call {
    /// Answers with the row and its number, if it exists.
    Get(String),
    /// The same for each row with a prefix.
    Scan(String),
    Put(String, i64),
    Delete(String),
    /// Puts a number if the row has the first one, or is absent as that is. Answers whether it did.
    Swap(String, Option<i64>, i64),
    /// Answers with the sum.
    Increment(String),

    /// A client writes one file at a time.
    Create(String),
    Append(String),
    /// Writes the [`pattern`] from a place, for a length.
    Write(u64, u64),
    Sync,
    Close,
    /// Takes a file from its writer, and waits until it is closed.
    Recover(String),
    /// Answers with the length and the CRC-32.
    Read(String),
    Rename(String, String),
    Remove(String),
    /// Answers with the name and length of each file.
    List(String),
}

pub fn pattern(from: u64, length: u64) -> Vec<u8> {
    (from..from + length).map(|place| (place % 251) as u8).collect()
}

fn describe(file: &[u8]) -> Vec<String> {
    vec![file.len().to_string(), crc32fast::hash(file).to_string()]
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The words of the answer.
    Done(Vec<String>),
    /// Refused because a path exists, or does not.
    Clash,
    /// Refused for another reason. It had no effect.
    Refused(String),
    /// It may yet take effect.
    Unknown(String),
}

impl Outcome {
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done(_))
    }

    /// What a read of a file of this length must answer.
    pub fn read_of(length: u64) -> Self {
        Self::Done(describe(&pattern(0, length)))
    }

    /// The length that a read of a file found.
    pub fn length(&self) -> Option<u64> {
        let Self::Done(words) = self else { return None };
        words.first()?.parse().ok()
    }

    /// The answer of a read, as names with numbers.
    pub fn pairs(&self) -> Option<Vec<(String, i64)>> {
        let Self::Done(words) = self else { return None };
        let pair = |pair: &[String]| match pair[1].parse() {
            Ok(number) => (pair[0].clone(), number),
            Err(_) => panic!("a read found {} to be {}", pair[0], pair[1]),
        };
        Some(words.chunks(2).map(pair).collect())
    }
}

pub enum Client {
    Sdk(Box<Sdk>),
    Java { program: Arc<Java>, lane: u32 },
}

impl Client {
    pub async fn call(&mut self, call: &Call) -> Outcome {
        let outcome = match self {
            Self::Sdk(sdk) => sdk.call(call).await,
            Self::Java { program, lane } => program.call(*lane, call).await,
        };
        let by = if matches!(self, Self::Sdk(_)) { "the SDK" } else { "Java" };
        match &outcome {
            Outcome::Done(_) | Outcome::Clash => record::count(format!("calls by {by}, answered")),
            Outcome::Refused(cause) | Outcome::Unknown(cause) => {
                record::count(format!("calls by {by}, failed or timed out"));
                note!("{call}, by {by}: {cause}");
            }
        }
        outcome
    }
}

/// As the Java program reads it.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Get(row) => write!(f, "get {row}"),
            Self::Scan(prefix) => write!(f, "scan {prefix}"),
            Self::Put(row, number) => write!(f, "put {row} {number}"),
            Self::Delete(row) => write!(f, "delete {row}"),
            Self::Swap(row, Some(old), new) => write!(f, "swap {row} {new} {old}"),
            Self::Swap(row, None, new) => write!(f, "swap {row} {new}"),
            Self::Increment(row) => write!(f, "increment {row}"),
            Self::Create(path) => write!(f, "create {path} {BLOCK_BYTES}"),
            Self::Append(path) => write!(f, "append {path}"),
            Self::Write(from, length) => write!(f, "write {from} {length}"),
            Self::Sync => write!(f, "sync"),
            Self::Close => write!(f, "close"),
            Self::Recover(path) => write!(f, "recover {path}"),
            Self::Read(path) => write!(f, "read {path}"),
            Self::Rename(from, to) => write!(f, "rename {from} {to}"),
            Self::Remove(path) => write!(f, "remove {path}"),
            Self::List(path) => write!(f, "list {path}"),
        }
    }
}

//! Finding a file's separator and header. The key gives both away: the header is the first row
//! that, cut at the right separator, names the key's columns.

use std::cmp::Reverse;

use anyhow::{Context, Result, bail, ensure};

use super::records::{Record, Records};
use crate::commands::import::key;
use crate::commands::import::source::NOT_UTF8;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header may be.
const MAX_ROWS: usize = 50;

/// How a file is laid out.
pub struct Layout {
    pub separator: u8,
    pub header_line: u64,
    /// Whether the first line is Excel's `sep=;`.
    pub declared: bool,
}

impl Layout {
    /// Judges by the `sample` with which a file begins.
    pub fn find(sample: &[u8], separator: Option<u8>, key: &str) -> Result<Self> {
        let declared = match sample.strip_prefix(b"\"").unwrap_or(sample) {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator, b'\r' | b'\n' | b'"', ..] => {
                Some(*separator).filter(u8::is_ascii)
            }
            _ => None,
        };

        let (mut rows, mut unreadable) = (Vec::new(), None);
        let known = separator.or(declared);
        for &separator in if known.is_some() { known.as_slice() } else { &SEPARATORS } {
            let mut records = Records::new(sample, separator);
            for _ in 0..MAX_ROWS {
                match records.next() {
                    Ok(Some(record)) => rows.push(Candidate::new(&record, separator, key)),
                    Ok(None) => break,
                    Err(error) => {
                        unreadable = Some(error);
                        break;
                    }
                }
            }
        }
        let best = rows.iter().min_by_key(|row| row.rank());
        if best.is_none_or(|best| best.missing > 0) {
            unreadable.map_or(Ok(()), Err)?;
            ensure!(!sample.contains(&0), "line 1 {NOT_UTF8}");
        }
        let best = best.context("it is empty")?;

        // A value that happens to spell the key's name must not turn the rows above into titles.
        let above =
            rows.iter().filter(|row| row.separator == best.separator && row.line < best.line);
        let mut full = above.filter(|row| !row.is_comment && row.filled >= best.filled);
        if let Some(other) = full.next().filter(|_| best.missing == 0) {
            let (first, second) = (other.line, best.line);
            bail!(
                "line {first} looks like the header, but only line {second} names {key}; \
                 correct --key, or remove the lines above the header"
            );
        }
        Ok(Self { separator: best.separator, header_line: best.line, declared: declared.is_some() })
    }
}

/// One row, cut at one separator, as a possible header.
struct Candidate {
    separator: u8,
    line: u64,
    /// How many of the key's columns it does not name.
    missing: usize,
    /// How many of its fields are not blank.
    filled: usize,
    is_comment: bool,
}

impl Candidate {
    fn new(record: &Record, separator: u8, key: &str) -> Self {
        let names: Vec<_> = record.fields().map(str::trim).collect();
        let parts = key::parts(&names, key).into_iter();
        Self {
            separator,
            line: record.line,
            missing: parts.filter(|part| key::matching(&names, part).is_empty()).count(),
            filled: names.iter().filter(|name| !name.is_empty()).count(),
            is_comment: record.text.starts_with('#') && names[0] != "#",
        }
    }

    /// Least is best. With no match, the widest row is the one to show in the error.
    fn rank(&self) -> impl Ord {
        let width = if self.missing == 0 { self.filled.min(2) } else { self.filled };
        (self.missing, Reverse(width), self.is_comment, self.line, Reverse(self.filled))
    }
}

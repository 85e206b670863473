//! Finding a file's separator and header. The key gives both away: the header is the first row
//! that, cut at the right separator, names the key's columns.

use std::cmp::Reverse;
use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use basalt_proto::table::MAX_QUALIFIER_BYTES;

use super::records::{Record, Records};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header may be.
const MAX_ROWS: usize = 50;
const NAMES_SHOWN: usize = 30;

pub struct Header {
    /// Trimmed. A column may have no name if it has no values either.
    pub names: Vec<String>,
    /// The key's columns, in the key's order.
    pub key: Vec<usize>,
}

/// How a file is laid out.
pub struct Layout {
    pub separator: u8,
    pub header_line: u64,
    /// Whether the first line is Excel's `sep=;`.
    pub declared: bool,
}

impl Layout {
    /// Judges by the `sample` with which a file begins.
    pub fn find(sample: &[u8], key: &str) -> Result<Self> {
        let mut marks = sample.iter().filter(|byte| !byte.is_ascii_whitespace());
        if let (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{')) = (marks.next(), marks.next()) {
            bail!("JSON and JSON Lines are not supported; import takes CSV and TSV");
        }
        let declared = match sample.strip_prefix(b"\"").unwrap_or(sample) {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator, b'\r' | b'\n' | b'"', ..] => {
                Some(*separator).filter(u8::is_ascii)
            }
            _ => None,
        };

        let (mut rows, mut unreadable) = (Vec::new(), None);
        for &separator in if declared.is_some() { declared.as_slice() } else { &SEPARATORS } {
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
            ensure!(!sample.contains(&0), "line 1 is not UTF-8 text; save the file as UTF-8");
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
        let parts = key_parts(&names, key).into_iter();
        Self {
            separator,
            line: record.line,
            missing: parts.filter(|part| matching(&names, part).is_empty()).count(),
            filled: names.iter().filter(|name| !name.is_empty()).count(),
            is_comment: record.text.starts_with('#'),
        }
    }

    /// Least is best. With no match, the widest row is the one to show in the error.
    fn rank(&self) -> impl Ord {
        let width = if self.missing == 0 { self.filled.min(2) } else { self.filled };
        (self.missing, Reverse(width), self.is_comment, self.line, Reverse(self.filled))
    }
}

impl Header {
    pub fn new(record: &Record, key: &str) -> Result<Self> {
        record.check_quotes()?;
        let line = record.line;
        let names: Vec<_> = record.fields().map(str::trim).collect();
        let mut columns = Vec::new();
        for part in key_parts(&names, key) {
            ensure!(!part.is_empty(), "--key has an empty column name");
            match matching(&names, part)[..] {
                [] => bail!("there is no column {part}; line {line} has {}", listed(&names)),
                [column] if columns.contains(&column) => bail!("--key names {part} twice"),
                [one, other, ..] if names[one] != names[other] => {
                    bail!("--key {part} could mean {} or {}", names[one], names[other])
                }
                [column, ..] => columns.push(column),
            }
        }

        let mut seen = HashSet::new();
        for &name in names.iter().filter(|name| !name.is_empty()) {
            ensure!(
                name.len() <= MAX_QUALIFIER_BYTES,
                "line {line}: a column's name is over the limit of {MAX_QUALIFIER_BYTES} bytes"
            );
            ensure!(seen.insert(name), "line {line} names two columns {name}");
        }
        ensure!(seen.len() > 1, "line {line} has no column but the key, and a row needs a cell");
        Ok(Self { names: names.into_iter().map(String::from).collect(), key: columns })
    }
}

/// A column whose own name has a comma comes before a list of columns.
fn key_parts<'a>(names: &[&str], key: &'a str) -> Vec<&'a str> {
    let is_one_name = names.iter().filter(|name| !name.is_empty()).count() > 1
        && !matching(names, key.trim()).is_empty();
    if is_one_name { vec![key.trim()] } else { key.split(',').map(str::trim).collect() }
}

/// The columns with exactly this name or, if there are none, with this name in another case.
fn matching(names: &[&str], wanted: &str) -> Vec<usize> {
    let such = |test: &dyn Fn(&str) -> bool| (0..names.len()).filter(|&n| test(names[n])).collect();
    if names.contains(&wanted) {
        return such(&|name| name == wanted);
    }
    let wanted = wanted.to_lowercase();
    such(&|name| name.to_lowercase() == wanted)
}

fn listed(names: &[&str]) -> String {
    let shown: Vec<_> =
        names.iter().take(NAMES_SHOWN).map(|name| format!("\"{name:.60}\"")).collect();
    shown.join(", ") + if names.len() > NAMES_SHOWN { " and more" } else { "" }
}

//! A CSV or TSV file as rows of a table. It knows nothing of the cluster.

use std::io::{Chain, Cursor, Read};

use anyhow::{Context, Result, bail, ensure};
use basalt_proto::table::{MAX_VALUE_BYTES, check_row_key};

use super::header::{Header, Layout};
use super::records::{Record, Records};
use crate::commands::text::counted;

/// The header must lie within this much of the file.
const SAMPLE_BYTES: u64 = 1 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Rows<R> {
    records: Records<Chain<Cursor<Vec<u8>>, R>>,
    header: Header,
    notes: Vec<String>,
    key_separator: char,
    key: String,
}

pub struct Row<'a> {
    pub line: u64,
    pub key: &'a str,
    record: Record<'a>,
    header: &'a Header,
}

impl<R: Read> Rows<R> {
    /// Reads up to the end of the header. `key` names a column, or several with commas between.
    pub fn open(mut input: R, key: &str, key_separator: Option<char>) -> Result<Self> {
        let mut sample = Vec::new();
        input.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        let marks = sample.chunks(3).take_while(|&bytes| bytes == BYTE_ORDER_MARK).count();
        sample.drain(..marks * 3);
        let layout = Layout::find(&sample, key)?;

        let mut records = Records::new(Cursor::new(sample).chain(input), layout.separator);
        let mut titles = 0;
        let (header, spaced) = loop {
            let record = records.next()?.context("it has no header")?;
            if record.line >= layout.header_line {
                let spaced = record.fields().skip(1).all(|name| name.starts_with(' '));
                break (Header::new(&record, key)?, spaced);
            }
            titles += u64::from(!(layout.declared && record.line == 1));
        };
        ensure!(
            key_separator.is_none() || header.key.len() > 1,
            "--key-separator needs a --key of several columns"
        );
        let key_separator = key_separator.unwrap_or(',');
        let mut notes = Vec::new();
        if titles > 0 {
            notes.push(format!("skipped {} above the header", counted(titles, "line")));
        }
        if spaced {
            notes.push("spaces follow the header's separators; keys and values keep theirs".into());
        }
        Ok(Self { records, header, notes, key_separator, key: String::new() })
    }

    /// What the user may not expect of the way the file is read.
    pub fn into_notes(self) -> Vec<String> {
        self.notes
    }

    pub fn next(&mut self) -> Result<Option<Row<'_>>> {
        let Some(record) = self.records.next()? else { return Ok(None) };
        record.check_quotes()?;
        check_fields(&record, &self.header.names)?;
        join_key(&mut self.key, &record, &self.header, self.key_separator)
            .with_context(|| format!("line {}", record.line))?;
        Ok(Some(Row { line: record.line, key: &self.key, record, header: &self.header }))
    }
}

impl<'a> Row<'a> {
    /// Names and values. A key of one column is not among them: the row key holds it.
    pub fn cells(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let columns = self.header.names.iter().zip(self.record.fields()).enumerate();
        let stored =
            columns.filter(|(index, (name, _))| !name.is_empty() && self.header.key != [*index]);
        stored.map(|(_, (name, value))| (name.as_str(), value))
    }
}

fn check_fields(record: &Record, names: &[String]) -> Result<()> {
    let line = record.line;
    // Only columns with no name may be missing from the end.
    if !names.get(record.len()..).is_some_and(|missing| missing.iter().all(String::is_empty)) {
        let fields = counted(record.len() as u64, "field");
        bail!("line {line} has {fields}, but the header has {}", names.len());
    }
    for (number, (name, value)) in (1..).zip(names.iter().zip(record.fields())) {
        ensure!(
            !name.is_empty() || value.trim().is_empty(),
            "line {line} has a value in column {number}, which has no name in the header"
        );
        ensure!(
            value.len() <= MAX_VALUE_BYTES,
            "line {line}: {name} has {} bytes, over the limit of {MAX_VALUE_BYTES}",
            value.len()
        );
    }
    let is_name =
        |(name, value): (&String, &str)| name == value.trim_start_matches('\u{feff}').trim();
    ensure!(!names.iter().zip(record.fields()).all(is_name), "line {line} repeats the header");
    Ok(())
}

fn join_key(key: &mut String, record: &Record, header: &Header, separator: char) -> Result<()> {
    if header.key.iter().all(|&column| record.field(column).trim().is_empty()) {
        let names: Vec<_> = header.key.iter().map(|&column| &*header.names[column]).collect();
        bail!("the key ({}) is empty", names.join(", "));
    }
    key.clear();
    for (index, &column) in header.key.iter().enumerate() {
        let (name, part) = (&header.names[column], record.field(column));
        ensure!(
            header.key.len() == 1 || !part.contains(separator),
            "{name} has a '{separator}', which joins the key's parts; choose another with --key-separator"
        );
        key.extend((index > 0).then_some(separator));
        key.push_str(part);
    }
    Ok(check_row_key(key.as_bytes())?)
}

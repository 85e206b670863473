//! CSV and TSV.

mod header;
mod records;

use std::io::{Cursor, Read};

use anyhow::{Context, Result, bail, ensure};

use self::header::Layout;
use self::records::{Record, Records};
use super::{Row, Take, key};
use crate::commands::text::counted;

/// The header must be in `sample`. Returns notes on the way the file was read.
pub fn read(
    sample: Vec<u8>,
    rest: impl Read,
    separator: Option<u8>,
    key: &str,
    take: Take,
) -> Result<Vec<String>> {
    let layout = Layout::find(&sample, separator, key)?;
    let (mut records, mut titles) =
        (Records::new(Cursor::new(sample).chain(rest), layout.separator), 0);
    let mut notes = Vec::new();
    let (names, key) = loop {
        let record = records.next()?.context("it has no header")?;
        if record.line < layout.header_line {
            titles += u64::from(!(layout.declared && record.line == 1));
            continue;
        }
        if titles > 0 {
            notes.push(format!("skipped {} above the header", counted(titles, "line")));
        }
        if record.fields().skip(1).all(|name| name.starts_with(' ')) {
            notes.push("spaces follow the header's separators; keys and values keep theirs".into());
        }
        record.check_quotes()?;
        let names: Vec<_> = record.fields().map(str::trim).collect();
        let key = key::find_all(&names, key, &format!("line {}", record.line))?;
        break (Vec::from_iter(names.into_iter().map(String::from)), key);
    };

    while let Some(record) = records.next()? {
        record.check_quotes()?;
        check_fields(&record, &names)?;
        let has_key = key.iter().any(|&column| !record.field(column).trim().is_empty());
        let fields = names.iter().zip(record.fields());
        let fields =
            fields.map(|(name, value)| (&**name, (!name.is_empty()).then_some(value.as_bytes())));
        take(Row {
            number: record.line,
            fields: fields.collect(),
            key: if has_key { &key } else { &[] },
        })?;
    }
    Ok(notes)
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
    }
    let is_name =
        |(name, value): (&String, &str)| name == value.trim_start_matches('\u{feff}').trim();
    ensure!(!names.iter().zip(record.fields()).all(is_name), "line {line} repeats the header");
    Ok(())
}

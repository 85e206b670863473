//! Delimited text as records, each with its line.
//!
//! The `csv` crate finds a reading of any input, counts only line feeds and takes a record of any
//! size. So the text behind each record is kept, to number its lines and check its quotes.

use std::io::{self, Read};
use std::ops::Range;

use anyhow::{Result, bail};
use csv::{ByteRecord, ReaderBuilder};

use crate::commands::import::source::{MAX_ROW_BYTES, NOT_UTF8};

pub struct Records<R> {
    reader: csv::Reader<Recorder<R>>,
    separator: u8,
    fields: ByteRecord,
    lines: Lines,
}

pub struct Record<'a> {
    /// Where it begins, from 1.
    pub line: u64,
    /// As typed, without its line ending.
    pub text: &'a str,
    fields: &'a ByteRecord,
    separator: u8,
}

impl<R: Read> Records<R> {
    pub fn new(input: R, separator: u8) -> Self {
        let recorder = Recorder { input, bytes: Vec::new(), offset: 0, taken: 0 };
        let mut builder = ReaderBuilder::new();
        builder.delimiter(separator).has_headers(false).flexible(true).buffer_capacity(64 << 10);
        let (reader, fields) = (builder.from_reader(recorder), ByteRecord::new());
        Self { reader, separator, fields, lines: Lines::default() }
    }

    /// The next record that is not blank.
    pub fn next(&mut self) -> Result<Option<Record<'_>>> {
        let (line, text) = loop {
            let more = self.reader.read_byte_record(&mut self.fields);
            let end = self.reader.position().byte();
            let recorder = self.reader.get_mut();
            if recorder.is_full() && more.is_err() {
                let line = self.lines.pass(&recorder.bytes[recorder.taken..]).0;
                let limit = MAX_ROW_BYTES >> 20;
                bail!("line {line} starts a row of over {limit} MiB; is a quote not closed?");
            }
            if !more? {
                return Ok(None);
            }
            let taken = recorder.take(end);
            let (line, text) = self.lines.pass(&recorder.bytes[taken.clone()]);
            let text = taken.start + text.start..taken.start + text.end;
            // A lone quote at the end of the input also reads as an empty field.
            let quotes = || recorder.bytes[text.clone()].iter().filter(|&&b| b == b'"').count();
            if !self.fields.as_slice().trim_ascii().is_empty() || quotes() % 2 == 1 {
                break (line, text);
            }
        };
        let bytes = &self.reader.get_ref().bytes[text];
        match str::from_utf8(bytes) {
            Ok(text) => {
                Ok(Some(Record { line, text, fields: &self.fields, separator: self.separator }))
            }
            Err(error) => {
                let mut lines = Lines { ended: line - 1, after_return: false };
                lines.count(&bytes[..error.valid_up_to()]);
                bail!("line {} {NOT_UTF8}", lines.ended + 1)
            }
        }
    }
}

impl<'a> Record<'a> {
    pub fn len(&self) -> usize {
        self.fields.len()
    }

    pub fn field(&self, index: usize) -> &'a str {
        str::from_utf8(&self.fields[index]).expect("UTF-8 cut at ASCII characters is UTF-8")
    }

    pub fn fields(&self) -> impl Iterator<Item = &'a str> {
        (0..self.len()).map(|index| self.field(index))
    }

    /// A field that opens with a quote must end with the quote that closes it.
    pub fn check_quotes(&self) -> Result<()> {
        if !self.text.contains('"') {
            return Ok(());
        }
        let mut rest = self.text;
        for (number, field) in (1..).zip(self.fields()) {
            let after = match rest.strip_prefix('"') {
                Some(quoted) => after_quoted(quoted, field),
                None => rest.strip_prefix(field),
            };
            let last = number == self.len();
            match after.map(|after| (after, after.strip_prefix(char::from(self.separator)))) {
                Some((_, Some(next))) => rest = next,
                Some(("", None)) if last => {}
                _ => bail!(
                    "line {}: the quote that opens field {number} is not closed at the field's end",
                    self.line
                ),
            }
        }
        Ok(())
    }
}

/// What follows `field`, with its quotes doubled, and a closing quote.
fn after_quoted<'a>(text: &'a str, field: &str) -> Option<&'a str> {
    let mut pieces = field.split('"');
    let first = text.strip_prefix(pieces.next()?)?;
    let end =
        pieces.try_fold(first, |rest, piece| rest.strip_prefix("\"\"")?.strip_prefix(piece))?;
    end.strip_prefix('"')
}

/// Counts lines that end in LF, CRLF or CR.
#[derive(Default)]
struct Lines {
    ended: u64,
    after_return: bool,
}

impl Lines {
    fn count(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.ended += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_return));
            self.after_return = byte == b'\r';
        }
    }

    /// Counts a record and the line endings around it. Returns its line, and its place in `bytes`.
    fn pass(&mut self, bytes: &[u8]) -> (u64, Range<usize>) {
        let is_text = |byte: &u8| !matches!(byte, b'\r' | b'\n');
        let start = bytes.iter().position(is_text).unwrap_or(bytes.len());
        let end = bytes.iter().rposition(is_text).map_or(start, |last| last + 1);
        self.count(&bytes[..start]);
        let line = self.ended + 1;
        self.count(&bytes[start..]);
        (line, start..end)
    }
}

/// Keeps what it reads until that is taken, and fails rather than keep too much.
struct Recorder<R> {
    input: R,
    bytes: Vec<u8>,
    /// Where `bytes` begins in the input.
    offset: u64,
    taken: usize,
}

impl<R> Recorder<R> {
    fn is_full(&self) -> bool {
        self.bytes.len() - self.taken > MAX_ROW_BYTES
    }

    /// Where the input up to `end` lies in `bytes`, until the next read.
    fn take(&mut self, end: u64) -> Range<usize> {
        let range = self.taken..(end - self.offset) as usize;
        self.taken = range.end;
        range
    }
}

impl<R: Read> Read for Recorder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_full() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.drain(..self.taken);
        (self.offset, self.taken) = (self.offset + self.taken as u64, 0);
        let length = self.input.read(buffer)?;
        self.bytes.extend_from_slice(&buffer[..length]);
        Ok(length)
    }
}

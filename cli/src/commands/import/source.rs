//! Opening a file of any format and encoding.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{Row, Take, delimited, json_lines, parquet};
use crate::commands::format::Format;
use crate::commands::local::Input;
use crate::commands::output::progress_in_bytes;

pub const MAX_ROW_BYTES: usize = 30 << 20;
pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
pub const NOT_UTF8: &str = "is not UTF-8 text; name the file's encoding with --encoding";
/// A header must lie within this much of the file.
const SAMPLE_BYTES: u64 = 1 << 20;
/// The magic number, and the first byte of a page's header or of the footer.
const PARQUET_START: &[u8] = b"PAR1\x15";

pub enum Source {
    Parquet(File),
    Text { sample: Vec<u8>, rest: Box<dyn Read>, format: Format, encoding: &'static Encoding },
}

impl Source {
    pub fn open(
        input: Input,
        format: Option<Format>,
        encoding: Option<&'static Encoding>,
    ) -> Result<Self> {
        let Input { file, length, .. } = input;
        let mut start = Vec::new();
        (&file).take(PARQUET_START.len() as u64).read_to_end(&mut start)?;
        if !format.map_or(start == PARQUET_START, |format| format == Format::Parquet) {
            let bytes = progress_in_bytes(length).wrap_read(Cursor::new(start).chain(file));
            return Self::text(bytes, format, encoding.unwrap_or(UTF_8));
        }
        ensure!(encoding.is_none(), "--encoding does not apply to Parquet");
        if length.is_some() {
            return Ok(Self::Parquet(file));
        }
        // Parquet is read from its end.
        let spool = || {
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut start.chain(file), &mut copy).and_then(|_| copy.rewind()).map(|()| copy)
        };
        Ok(Self::Parquet(spool().context("cannot copy it to the temporary directory")?))
    }

    pub fn text(
        bytes: impl Read + 'static,
        format: Option<Format>,
        encoding: &'static Encoding,
    ) -> Result<Self> {
        let mut rest: Box<dyn Read> = Box::new(bytes);
        if encoding != UTF_8 {
            let mut decoder = DecodeReaderBytesBuilder::new();
            rest = Box::new(decoder.encoding(Some(encoding)).bom_override(true).build(rest));
        }
        let mut sample = Vec::new();
        rest.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        let marks = sample.chunks(3).take_while(|&bytes| bytes == BYTE_ORDER_MARK).count();
        sample.drain(..marks * 3);
        let mut marks = sample.iter().filter(|byte| !byte.is_ascii_whitespace());
        let format = format.unwrap_or(match (marks.next(), marks.next()) {
            (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{')) => Format::Jsonl,
            _ => Format::Csv,
        });
        Ok(Self::Text { sample, rest, format, encoding })
    }

    /// What a row's number counts.
    pub fn unit(&self) -> &'static str {
        if matches!(self, Self::Parquet(_)) { "row" } else { "line" }
    }

    /// `key` names a column, or several with commas between. Returns what the user may not expect of
    /// the way the file was read.
    pub fn read(self, key: &str, take: Take) -> Result<Vec<String>> {
        let unit = self.unit();
        let decoded = match &self {
            Self::Text { encoding, .. } if *encoding != UTF_8 => Some(encoding.name()),
            _ => None,
        };
        let take = &mut |row: Row| {
            let number = row.number;
            if let Some(encoding) = decoded {
                ensure!(!has_replacement(&row), "line {number} is not {encoding} text");
            }
            take(row).with_context(|| format!("{unit} {number}"))
        };
        match self {
            Self::Parquet(file) => parquet::read(file, key, take).map(|()| Vec::new()),
            Self::Text { sample, rest, format: Format::Jsonl, .. } => {
                let text = BufReader::new(Cursor::new(sample).chain(rest));
                json_lines::read(text, key, take).map(|()| Vec::new())
            }
            Self::Text { sample, rest, format, .. } => {
                delimited::read(sample, rest, (format == Format::Tsv).then_some(b'\t'), key, take)
            }
        }
    }
}

/// The decoder writes U+FFFD for what it cannot read.
fn has_replacement(row: &Row) -> bool {
    let mut texts =
        row.fields.iter().flat_map(|(name, value)| [name.as_bytes(), value.unwrap_or_default()]);
    texts.any(|text| text.windows(3).any(|bytes| bytes == "\u{fffd}".as_bytes()))
}

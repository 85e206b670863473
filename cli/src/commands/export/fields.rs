//! How keys, names and values are spelled in an export.

use std::borrow::Cow;

use anyhow::{Context, Result};

use crate::commands::arguments::Spelling;
use crate::commands::format::Format;
use crate::commands::text::Plain;

/// With their full-width forms, which Excel accepts in some locales.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub struct Fields {
    pub is_raw: bool,
    escapes: bool,
    /// What a spreadsheet may cut a field at, in spite of its quotes. None if fields are not guarded.
    cuts: Option<&'static [char]>,
    /// How many have had an apostrophe put in.
    pub guarded: u64,
}

impl Fields {
    pub fn new(format: Format, is_raw: bool, spelling: Spelling) -> Self {
        let cuts: Option<&[char]> = match format {
            Format::Csv if !is_raw => Some(&[';', '\t', '\r', '\n']),
            Format::Tsv if !is_raw => Some(&[';', ',', '\t', '\r', '\n']),
            _ => None,
        };
        Self { is_raw, escapes: spelling.escapes, cuts, guarded: 0 }
    }

    pub fn bytes<'a>(&mut self, stored: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        if self.is_raw {
            return Ok(stored.into());
        }
        Ok(match self.text(stored)? {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        })
    }

    pub fn text<'a>(&mut self, stored: &'a [u8]) -> Result<Cow<'a, str>> {
        let text = match self.escapes {
            true => Cow::Owned(Plain(stored).to_string()),
            false => Cow::Borrowed(str::from_utf8(stored).ok().with_context(|| {
                let start = Plain(&stored[..stored.len().min(20)]);
                format!("{start} is not UTF-8 text; --escapes spells any bytes")
            })?),
        };
        let Some(cuts) = self.cuts else { return Ok(text) };
        let is_unsafe = |piece: &str| is_formula(piece.trim_end_matches(cuts));
        if !text.split_inclusive(cuts).any(is_unsafe) {
            return Ok(text);
        }
        self.guarded += u64::from(!self.escapes);
        let guard = |piece: &str| match piece.chars().next().filter(|_| is_unsafe(piece)) {
            Some(first) if self.escapes => {
                let (first, rest) = piece.split_at(first.len_utf8());
                first.bytes().map(|byte| format!(r"\x{byte:02x}")).chain([rest.into()]).collect()
            }
            Some(_) => format!("'{piece}"),
            None => piece.into(),
        };
        Ok(text.split_inclusive(cuts).map(guard).collect())
    }
}

/// A number with a sign is no more than a number.
fn is_formula(text: &str) -> bool {
    let is_number =
        || text.ends_with(|last: char| last.is_ascii_digit()) && text.parse::<f64>().is_ok();
    let visible = text.trim_start_matches(|it: char| {
        it.is_whitespace() || it.is_control() || "\"\u{feff}".contains(it)
    });
    visible.starts_with(FORMULA_STARTS) && !is_number()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::text::unescape;

    #[test]
    fn formulas_become_text_and_numbers_stay_numbers() {
        let spell = |text: &str, format, is_raw, escapes| {
            Fields::new(format, is_raw, Spelling { escapes })
                .bytes(text.as_bytes())
                .unwrap()
                .into_owned()
        };
        for formula in ["=1+1", "+1+1", "-2-3", "@SUM(A1)", " =A1", "\"=A1", "＝1", "-inf"] {
            assert_eq!(spell(formula, Format::Csv, false, false), format!("'{formula}").as_bytes());
            assert_eq!(spell(formula, Format::Tsv, true, false), formula.as_bytes());
            assert_eq!(spell(formula, Format::Jsonl, false, false), formula.as_bytes());
            let escaped = spell(formula, Format::Csv, false, true);
            assert!(
                escaped.starts_with(br"\x") && unescape(&escaped).unwrap() == formula.as_bytes()
            );
        }
        assert_eq!(
            spell("x;=1;-2\t@a\r\n+b,=c", Format::Csv, false, false),
            b"x;'=1;-2\t'@a\r\n'+b,=c"
        );
        assert_eq!(spell("a,=1", Format::Tsv, false, true), br"a,\x3d1");
        for plain in ["-5", "+1.5e-3", "007", "a=b", "", "'=1"] {
            assert_eq!(spell(plain, Format::Csv, false, false), plain.as_bytes());
        }
    }
}

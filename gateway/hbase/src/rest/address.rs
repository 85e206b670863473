//! What a request's address says: rows, columns and times in its path, and its parameters.

use std::fmt::Display;
use std::str::FromStr;

use crate::semantics::Bounds;
use basalt_proto::filter::{self, Filter};
use basalt_proto::table::{KeyRange, Selection};
use base64::Engine;
use base64::engine::GeneralPurpose;
use bytes::Bytes;
use percent_encoding::percent_decode;

use super::document::{BASE64, BASE64_URL};
use super::{Call, Failure, Outcome};
use crate::column::selection;

pub fn unescape(encoded: impl AsRef<[u8]>) -> Bytes {
    percent_decode(encoded.as_ref()).collect::<Vec<_>>().into()
}

/// As in HBase, a plus is a space in a parameter, and also in the rows and columns of a path.
fn decode(encoded: impl AsRef<[u8]>) -> Bytes {
    let space = |&byte| if byte == b'+' { b' ' } else { byte };
    unescape(encoded.as_ref().iter().map(space).collect::<Vec<_>>())
}

pub fn parsed<T: FromStr<Err: Display>>(what: &str, text: &[u8]) -> Outcome<T> {
    let text = String::from_utf8_lossy(text);
    text.to_ascii_lowercase()
        .parse()
        .map_err(|cause| Failure::bad(format_args!("{what} cannot be {text:?}: {cause}")))
}

/// How a path spells its rows and columns, beneath their percent-encoding.
#[derive(Clone, Copy)]
pub struct Encoding(Option<&'static GeneralPurpose>);

impl Encoding {
    fn decode(self, encoded: &[u8]) -> Outcome<Bytes> {
        let Some(base64) = self.0 else { return Ok(decode(encoded)) };
        base64.decode(decode(encoded)).map(Into::into).map_err(|cause| {
            Failure::bad(format_args!("{} is not Base64: {cause}", encoded.escape_ascii()))
        })
    }
}

impl Call<'_> {
    /// The header `Encoding` overrules the parameter `e`.
    pub fn encoding(&self) -> Outcome<Encoding> {
        let parameter = self.query.bytes("e");
        match self.header("encoding").or(parameter.as_deref()) {
            None => Ok(Encoding(None)),
            Some(b"b64" | b"base64" | b"b64url" | b"base64url") => Ok(Encoding(Some(&BASE64_URL))),
            Some(b"b64basic" | b"base64basic") => Ok(Encoding(Some(&BASE64))),
            Some(other) => {
                Err(Failure::bad(format_args!("unknown key encoding '{}'", other.escape_ascii())))
            }
        }
    }
}

pub enum Rows {
    One(Bytes),
    /// `START,END` or `PREFIX*`.
    Range(KeyRange),
}

/// `ROWS[/COLUMN,...[/[START,]END]]`. Percent-encoded punctuation has no special meaning.
pub struct Cells {
    pub rows: Rows,
    /// Sorted and without repeats, which is how HBase gives them to cells that name no column.
    pub columns: Vec<Bytes>,
    start: Option<i64>,
    end: Option<i64>,
}

fn split_at_comma(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let comma = text.iter().position(|&byte| byte == b',')?;
    Some((&text[..comma], &text[comma + 1..]))
}

pub fn list(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b',').filter(|item| !item.is_empty())
}

impl Cells {
    pub fn parse(path: &[u8], encoding: Encoding) -> Outcome<Self> {
        let mut parts = path.split(|&byte| byte == b'/');
        let [rows, columns, times] = [(); 3].map(|()| parts.next().unwrap_or_default());
        if parts.any(|part| !part.is_empty()) {
            return Err(Failure::bad(
                "a path is TABLE/ROW/COLUMNS/TIME: write a slash in a key as %2F",
            ));
        }
        let key = |text: &[u8]| encoding.decode(text);
        let rows = match (split_at_comma(rows), rows.strip_suffix(b"*")) {
            (Some(_), Some(_)) => {
                return Err(Failure::bad("a range of rows cannot end with a star"));
            }
            (Some((start, end)), _) => {
                Rows::Range(Bounds::classic(key(start)?, key(end)?, false).range())
            }
            (_, Some(prefix)) => Rows::Range(KeyRange::of_prefix(&key(prefix)?)),
            _ => Rows::One(key(rows)?),
        };
        let time = |text: &[u8]| -> Outcome<Option<i64>> {
            (!text.is_empty()).then(|| parsed("a timestamp", &decode(text))).transpose()
        };
        let (start, end) = split_at_comma(times).unwrap_or((b"", times));
        let (start, end) = match (time(start)?, time(end)?) {
            // To HBase, a second time of 0 is no second time.
            (first @ Some(_), Some(0)) => (None, first),
            (start, end) => (start.filter(|&start| start != 0), end),
        };
        // Otherwise a delete whose columns were left out by mistake would take the whole row.
        if !columns.is_empty() && list(columns).next().is_none() {
            return Err(Failure::bad("the list of columns names none"));
        }
        let mut cells = Self { rows, columns: Vec::new(), start, end };
        cells.add_columns(list(columns).map(key).collect::<Outcome<Vec<_>>>()?);
        Ok(cells)
    }

    pub fn add_columns(&mut self, columns: impl IntoIterator<Item = Bytes>) {
        self.columns.extend(columns);
        self.columns.sort();
        self.columns.dedup();
    }

    /// The row of a write, or of one get among several.
    pub fn row(&self) -> Outcome<Bytes> {
        match &self.rows {
            Rows::One(row) => Ok(row.clone()),
            Rows::Range(_) => Err(Failure::bad(
                "this takes no range of rows: write a comma as %2C, and a star as %2A",
            )),
        }
    }

    /// The timestamp of a write.
    pub fn timestamp(&self) -> Outcome<Option<i64>> {
        match self.start {
            None => Ok(self.end),
            Some(_) => Err(Failure::bad("a write takes no range of times")),
        }
    }

    /// Narrows what the request's parameters select to this path's columns and times.
    pub fn selection(&self, asked: &Selection) -> Outcome<Selection> {
        let Selection { columns, time_range, .. } = selection(&self.columns, self.start, self.end)?;
        Ok(Selection { columns, time_range, ..asked.clone() })
    }
}

/// Names and values. An empty value is the same as none.
pub struct Query(Vec<(Bytes, Bytes)>);

impl Query {
    pub fn parse(query: &str) -> Self {
        let pairs = query
            .split('&')
            .filter(|pair| !pair.is_empty())
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        // To pass over another spelling of `doAs` would lend a user the proxy's own permissions.
        let known =
            |name: Bytes| if name.eq_ignore_ascii_case(b"doAs") { "doAs".into() } else { name };
        Self(pairs.map(|(name, value)| (known(decode(name)), decode(value))).collect())
    }

    /// Refuses any other parameter of a write, since a misspelt condition must not be passed over.
    /// Those that mean nothing to a write are allowed.
    pub fn allow(&self, known: &[&str]) -> Outcome<()> {
        let known = known.iter().chain(&["e", "v", "rr", "nocache", "cacheblocks", "_", "doAs"]);
        match self.0.iter().find(|(name, _)| known.clone().all(|known| name != known)) {
            Some((name, _)) => Err(Failure::bad(format_args!(
                "Basalt does not support the parameter \"{}\" here",
                name.escape_ascii()
            ))),
            None => Ok(()),
        }
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &Bytes> {
        let given = self.0.iter().filter(move |(given, value)| given == name && !value.is_empty());
        given.map(|(_, value)| value)
    }

    /// The first value, if there are several.
    pub fn bytes(&self, name: &str) -> Option<Bytes> {
        self.all(name).next().cloned()
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Outcome<Option<T>> {
        self.bytes(name).map(|text| parsed(name, &text)).transpose()
    }

    /// The filter, and the number of versions that the parameter `versions` asks for.
    pub fn selection(&self, versions: &str) -> Outcome<Selection> {
        let versions = crate::column::versions(self.parsed(versions)?.unwrap_or(1))?;
        Ok(Selection { versions, filter: self.filter()?, ..Selection::default() })
    }

    fn filter(&self) -> Outcome<Option<Filter>> {
        let text = match self.bytes("filter_b64") {
            Some(encoded) => Some(Encoding(Some(&BASE64_URL)).decode(&encoded)?),
            None => self.bytes("filter"),
        };
        Ok(text.map(|text| filter::parse(&text)).transpose()?)
    }
}

//! A request's parameters. Their names and keywords match in any case, and an empty one is absent.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::java::class;
use percent_encoding::percent_decode_str;

use super::exception::{Exception, Outcome};

const FLAGS: [&str; 4] = ["createparent", "noredirect", "overwrite", "recursive"];
/// Each number's radix, and the values that HDFS takes for it.
const NUMBERS: [(&str, u32, RangeInclusive<i64>); 10] = [
    ("accesstime", 10, -1..=i64::MAX),
    ("blocksize", 10, 1..=i64::MAX),
    ("buffersize", 10, 1..=i32::MAX as i64),
    ("length", 10, 0..=i64::MAX),
    ("modificationtime", 10, -1..=i64::MAX),
    ("newlength", 10, 0..=i64::MAX),
    ("offset", 10, 0..=i64::MAX),
    ("permission", 8, 0..=0o1777),
    ("replication", 10, 1..=i16::MAX as i64),
    ("unmaskedpermission", 8, 0..=0o1777),
];

pub struct Query(Vec<(String, String)>);

/// Undoes percent-encoding. Invalid UTF-8 is refused, since a lossy conversion would name another
/// file.
pub fn decode(encoded: &str) -> Outcome<String> {
    let text = percent_decode_str(encoded).decode_utf8().map(String::from);
    text.map_err(|_| Exception::new(class::ILLEGAL_ARGUMENT, format!("{encoded:?} is not UTF-8")))
}

impl Query {
    pub fn parse(query: &str) -> Outcome<Self> {
        let parameter = |pair: &str| {
            let pair = pair.replace('+', " ");
            let (name, value) = pair.split_once('=').unwrap_or((&pair, ""));
            Ok((decode(name)?.to_ascii_lowercase(), decode(value)?))
        };
        query.split('&').map(parameter).collect::<Outcome<_>>().map(Self)
    }

    /// Refuses a malformed flag or number. HDFS does so before it looks at the path, and so in the
    /// first step of a transfer.
    pub fn check_values(&self) -> Outcome<()> {
        for name in FLAGS {
            self.flag(name)?;
        }
        for (name, radix, range) in NUMBERS {
            self.number(name, |text| match i64::from_str_radix(text, radix) {
                Ok(number) if range.contains(&number) => Ok(()),
                Ok(_) => Err("it is out of range".to_owned()),
                Err(cause) => Err(cause.to_string()),
            })?;
        }
        Ok(())
    }

    /// Whether the parameter is there at all, even if it is empty.
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(given, _)| given == name)
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        let given = self.0.iter().filter(move |(given, value)| given == name && !value.is_empty());
        given.map(|(_, value)| value.as_str())
    }

    pub fn text(&self, name: &str) -> Outcome<Option<&str>> {
        let mut values = self.all(name);
        let first = values.next();
        match values.all(|value| Some(value) == first) {
            true => Ok(first),
            false => Err(Exception::parameter(name, "has more than one value")),
        }
    }

    pub fn required(&self, name: &str) -> Outcome<&str> {
        self.text(name)?.ok_or_else(|| missing(name))
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Outcome<Option<T>> {
        self.number(name, str::parse)
    }

    pub fn flag(&self, name: &str) -> Outcome<Option<bool>> {
        self.with(name, |text| text.to_ascii_lowercase().parse())
    }

    pub fn octal(&self, name: &str) -> Outcome<Option<u32>> {
        self.number(name, |text| u32::from_str_radix(text, 8))
    }

    /// Which of the `known` keywords a list has.
    pub fn keywords<const N: usize>(
        &self,
        name: &str,
        known: [&str; N],
    ) -> Outcome<Option<[bool; N]>> {
        let Some(list) = self.text(name)? else { return Ok(None) };
        let mut present = [false; N];
        for word in list.split(',').map(str::trim) {
            let place = known.iter().position(|known| known.eq_ignore_ascii_case(word));
            let unknown = || Exception::parameter(name, format_args!("cannot have {word:?}"));
            present[place.ok_or_else(unknown)?] = true;
        }
        Ok(Some(present))
    }

    /// Java sends "null" for an absent number.
    fn number<T, E: Display>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Outcome<Option<T>> {
        if self.text(name)? == Some("null") { Ok(None) } else { self.with(name, parse) }
    }

    fn with<T, E: Display>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Outcome<Option<T>> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        let invalid =
            |cause| Exception::parameter(name, format_args!("cannot be {text:?}: {cause}"));
        parse(text).map(Some).map_err(invalid)
    }
}

pub fn missing(name: &str) -> Exception {
    Exception::parameter(name, "is missing")
}

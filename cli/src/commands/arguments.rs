//! Rows, columns and cells as they are typed. Their bytes are taken as they are, with no escapes.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use basalt_client::Filter;
use clap::builder::{OsStringValueParser, TypedValueParser};

/// `FAMILY` or `FAMILY:QUALIFIER`.
#[derive(Clone, Debug, PartialEq)]
pub struct Columns {
    pub family: String,
    pub qualifier: Option<Vec<u8>>,
}

/// `FAMILY:QUALIFIER`.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub family: String,
    pub qualifier: Vec<u8>,
}

/// `FAMILY:QUALIFIER=VALUE`.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub column: Column,
    pub value: Vec<u8>,
}

/// HBase's filter language.
#[derive(Clone, Debug)]
pub struct FilterArgument(pub Filter);

impl FilterArgument {
    pub fn parser() -> impl TypedValueParser<Value = Self> {
        OsStringValueParser::new()
            .try_map(|typed: OsString| Filter::parse(typed.as_bytes()).map(Self))
    }
}

type Parsed<T> = Result<T, &'static str>;

/// Makes a parser of bytes into one for clap.
pub fn parser<T: Clone + Send + Sync + 'static>(
    parse: fn(&[u8]) -> Parsed<T>,
) -> impl TypedValueParser<Value = T> {
    OsStringValueParser::new().try_map(move |typed: OsString| parse(typed.as_bytes()))
}

impl Columns {
    pub fn parse(typed: &[u8]) -> Parsed<Self> {
        let (family, qualifier) = split(typed, b':').map_or((typed, None), |(f, q)| (f, Some(q)));
        match str::from_utf8(family) {
            Ok("") => Err("the family's name is missing"),
            Ok(family) => Ok(Self { family: family.into(), qualifier: qualifier.map(Vec::from) }),
            Err(_) => Err("the family's name is not text"),
        }
    }
}

impl Column {
    pub fn parse(typed: &[u8]) -> Parsed<Self> {
        let Columns { family, qualifier } = Columns::parse(typed)?;
        Ok(Self { family, qualifier: qualifier.ok_or("a column is FAMILY:QUALIFIER")? })
    }
}

impl Assignment {
    pub fn parse(typed: &[u8]) -> Parsed<Self> {
        let parts = split(typed, b'=').filter(|(column, _)| column.contains(&b':'));
        let (column, value) = parts.ok_or("a cell is FAMILY:QUALIFIER=VALUE")?;
        Ok(Self { column: Column::parse(column)?, value: value.into() })
    }
}

fn split(bytes: &[u8], at: u8) -> Option<(&[u8], &[u8])> {
    let index = bytes.iter().position(|&byte| byte == at)?;
    Some((&bytes[..index], &bytes[index + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_cut_at_its_first_colon_and_first_equals_sign() {
        let column = Column { family: "f".into(), qualifier: b"a:\xff".into() };
        assert_eq!(
            Assignment::parse(b"f:a:\xff=x=y:z"),
            Ok(Assignment { column, value: b"x=y:z".into() })
        );
        for malformed in ["f", "f:q", "f=a:b", ":q=v"] {
            assert!(Assignment::parse(malformed.as_bytes()).is_err(), "{malformed}");
        }
    }

    #[test]
    fn the_empty_qualifier_is_not_the_whole_family() {
        assert_eq!(Columns::parse(b"f").unwrap().qualifier, None);
        assert_eq!(Columns::parse(b"f:").unwrap().qualifier, Some(Vec::new()));
    }
}

//! HBase's filter language: `PrefixFilter('a') AND (SKIP ValueFilter(>, 'binary:5') OR ...)`.

use bytes::Bytes;

use super::*;
use crate::Error;
use crate::table::just_after;

pub fn parse(text: &[u8]) -> Result<Filter> {
    let mut parser = Parser { text, at: 0 };
    let filter = parser.any(1)?;
    if parser.peek().is_some() {
        return Err(parser.expected("AND, OR or the end"));
    }
    filter.check().map(|()| filter)
}

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
}

enum Argument<'a> {
    Quoted(Bytes),
    /// A number, a boolean or an operator.
    Bare(&'a str),
}

impl<'a> Parser<'a> {
    fn any(&mut self, depth: usize) -> Result<Filter> {
        self.list("OR", Kind::Any, |parser| {
            parser.list("AND", Kind::All, |parser| parser.operand(depth))
        })
    }

    fn list(
        &mut self,
        separator: &str,
        kind: fn(List) -> Kind,
        item: impl Fn(&mut Self) -> Result<Filter>,
    ) -> Result<Filter> {
        let mut filters = vec![item(self)?];
        while self.keyword(separator) {
            filters.push(item(self)?);
        }
        Ok(if filters.len() == 1 { filters.remove(0) } else { kind(List { filters }).into() })
    }

    fn operand(&mut self, depth: usize) -> Result<Filter> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        for (keyword, kind) in [("SKIP", Kind::Skip as fn(_) -> _), ("WHILE", Kind::WhileMatch)] {
            if self.keyword(keyword) {
                return Ok(kind(Box::new(self.operand(depth + 1)?)).into());
            }
        }
        if self.eat(b'(') {
            let inner = self.any(depth + 1)?;
            return self.require(b')').map(|()| inner);
        }
        let name = self.run_of(u8::is_ascii_alphanumeric);
        if name.is_empty() {
            return Err(self.expected("a filter's name"));
        }
        self.require(b'(')?;
        let mut arguments = Vec::new();
        while !self.eat(b')') {
            if !arguments.is_empty() && !self.eat(b',') {
                return Err(self.expected("a comma or )"));
            }
            arguments.push(self.argument()?);
        }
        named(name, &arguments).map(Filter::from).map_err(|cause| cause.context(name))
    }

    fn argument(&mut self) -> Result<Argument<'a>> {
        if !self.eat(b'\'') {
            return match self
                .run_of(|byte| byte.is_ascii_alphanumeric() || b"<>=!-+".contains(byte))
            {
                "" => Err(self.expected("an argument")),
                word => Ok(Argument::Bare(word)),
            };
        }
        let mut bytes = Vec::new();
        loop {
            let (byte, length) = match self.text[self.at..] {
                [b'\'', b'\'', ..] => (Some(b'\''), 2),
                [b'\'', ..] => (None, 1),
                [byte, ..] => (Some(byte), 1),
                [] => return Err(self.expected("a closing quote")),
            };
            self.at += length;
            match byte {
                Some(byte) => bytes.push(byte),
                None => return Ok(Argument::Quoted(bytes.into())),
            }
        }
    }

    /// The next byte that is not a space.
    fn peek(&mut self) -> Option<u8> {
        self.at = self.text.len() - self.text[self.at..].trim_ascii_start().len();
        self.text.get(self.at).copied()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn require(&mut self, byte: u8) -> Result<()> {
        if self.eat(byte) { Ok(()) } else { Err(self.expected(&char::from(byte).to_string())) }
    }

    fn run_of(&mut self, belongs: impl Fn(&u8) -> bool) -> &'a str {
        self.peek();
        let start = self.at;
        self.at += self.text[start..].iter().take_while(|byte| belongs(byte)).count();
        str::from_utf8(&self.text[start..self.at]).unwrap_or_default()
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        let start = self.at;
        let found = self.run_of(u8::is_ascii_alphanumeric).eq_ignore_ascii_case(keyword);
        if !found {
            self.at = start;
        }
        found
    }

    fn expected(&self, what: &str) -> Error {
        error!(InvalidArgument, "the filter needs {what} at byte {}", self.at)
    }
}

fn named(name: &str, arguments: &[Argument]) -> Result<Kind> {
    use Argument::{Bare, Quoted};
    let column = |family: &Bytes, qualifier: &Bytes, comparison| ColumnTest {
        family: family.clone(),
        qualifier: qualifier.clone(),
        comparison,
    };
    let dependent =
        |test, exclude| Kind::DependentColumn(DependentColumn { test: Some(test), exclude });
    let column_page =
        |limit, offset| Kind::ColumnPage(ColumnPage { limit, offset, start: Bytes::new() });
    Ok(match (name.strip_suffix("Filter").unwrap_or_default(), arguments) {
        ("Row", [Bare(op), Quoted(with)]) => Kind::Row(comparison(op, with)?),
        ("Family", [Bare(op), Quoted(with)]) => Kind::Family(comparison(op, with)?),
        ("Qualifier", [Bare(op), Quoted(with)]) => Kind::Qualifier(comparison(op, with)?),
        ("Value", [Bare(op), Quoted(with)]) => Kind::Value(comparison(op, with)?),
        ("Prefix", [Quoted(prefix)]) => Kind::Prefix(prefix.clone()),
        ("InclusiveStop", [Quoted(row)]) => Kind::InclusiveStop(row.clone()),
        ("Page", [rows]) => Kind::Page(rows.number()?),
        ("ColumnPrefix", [_]) | ("MultipleColumnPrefix", _) => Kind::ColumnPrefixes(Prefixes {
            prefixes: arguments.iter().map(Argument::bytes).collect::<Result<_>>()?,
        }),
        ("ColumnRange", [Quoted(first), with_first, Quoted(last), with_last]) => {
            let bound = |key: &Bytes, after| if after { just_after(key) } else { key.clone() };
            let (with_first, with_last) = (with_first.boolean()?, with_last.boolean()?);
            Kind::ColumnRange(ColumnRange {
                start: bound(first, !with_first && !first.is_empty()),
                end: (!last.is_empty()).then(|| bound(last, with_last)),
            })
        }
        ("Timestamps", _) => Kind::Timestamps(Timestamps {
            timestamps: arguments.iter().map(Argument::number).collect::<Result<_>>()?,
        }),
        ("ColumnCountGet", [limit]) => column_page(limit.number()?, 0),
        ("ColumnPagination", [limit, offset]) => column_page(limit.number()?, offset.number()?),
        ("FirstKeyOnly", []) => Kind::FirstKeyOnly(FirstKeyOnly {}),
        ("KeyOnly", []) => Kind::KeyOnly(KeyOnly::default()),
        ("KeyOnly", [length]) => Kind::KeyOnly(KeyOnly { length_as_value: length.boolean()? }),
        ("ColumnValue", [Quoted(family), Quoted(qualifier), Bare(op), Quoted(with)]) => {
            Kind::ColumnValue(column(family, qualifier, Some(comparison(op, with)?)))
        }
        (
            variant @ ("SingleColumnValue" | "SingleColumnValueExclude"),
            [Quoted(family), Quoted(qualifier), Bare(op), Quoted(with), flags @ ..],
        ) if matches!(flags.len(), 0 | 2) => Kind::SingleColumnValue(SingleColumnValue {
            test: Some(column(family, qualifier, Some(comparison(op, with)?))),
            drop_if_missing: flags.first().map_or(Ok(false), Argument::boolean)?,
            any_version: !flags.last().map_or(Ok(true), Argument::boolean)?,
            exclude: variant.ends_with("Exclude"),
        }),
        ("DependentColumn", [Quoted(family), Quoted(qualifier), rest @ ..]) => match rest {
            [] => dependent(column(family, qualifier, None), false),
            [exclude] => dependent(column(family, qualifier, None), exclude.boolean()?),
            [exclude, Bare(op), Quoted(with)] => dependent(
                column(family, qualifier, Some(comparison(op, with)?)),
                exclude.boolean()?,
            ),
            _ => bail!(InvalidArgument, "it takes 2, 3 or 5 arguments"),
        },
        _ => bail!(InvalidArgument, "no filter has this name and takes such arguments"),
    })
}

fn comparison(operator: &str, comparator: &Bytes) -> Result<Comparison> {
    let operator = match operator {
        "=" => Operator::Equal,
        "!=" => Operator::NotEqual,
        "<" => Operator::Less,
        "<=" => Operator::LessOrEqual,
        ">" => Operator::Greater,
        ">=" => Operator::GreaterOrEqual,
        other => bail!(InvalidArgument, "{other} is none of = != < <= > >="),
    };
    let start = comparator.iter().position(|&byte| byte == b':').map_or(0, |colon| colon + 1);
    let operand = comparator.slice(start..);
    let (comparator, operand) = match &comparator[..start] {
        b"binary:" => (Comparator::Binary, operand),
        b"binaryprefix:" => (Comparator::Prefix, operand),
        b"number:" => (Comparator::Decimal, operand),
        b"substring:" => (Comparator::Substring, operand),
        b"regexstring:" => (Comparator::Regex, operand),
        b"regexstringnocase:" => (Comparator::Regex, [b"(?i)", &operand[..]].concat().into()),
        _ => bail!(
            InvalidArgument,
            "a comparator starts with binary:, binaryprefix:, number:, substring:, regexstring: or regexstringnocase:"
        ),
    };
    Ok(Comparison { operator: operator.into(), comparator: comparator.into(), operand, offset: 0 })
}

impl Argument<'_> {
    fn bytes(&self) -> Result<Bytes> {
        match self {
            Self::Quoted(bytes) => Ok(bytes.clone()),
            Self::Bare(word) => bail!(InvalidArgument, "{word} needs single quotes"),
        }
    }

    fn bare(&self) -> Result<&str> {
        match self {
            Self::Bare(word) => Ok(word),
            Self::Quoted(_) => bail!(InvalidArgument, "numbers and booleans take no quotes"),
        }
    }

    fn number<T: TryFrom<u64>>(&self) -> Result<T> {
        let word = self.bare()?;
        let number = word.parse().ok().and_then(|number: u64| number.try_into().ok());
        number.ok_or_else(|| error!(InvalidArgument, "{word} is not a number in range"))
    }

    fn boolean(&self) -> Result<bool> {
        let word = self.bare()?;
        let parsed = word.to_ascii_lowercase().parse();
        parsed.map_err(|_| error!(InvalidArgument, "{word} is neither true nor false"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Filter {
        parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn skip_binds_tighter_than_and_and_that_than_or() {
        let page = |rows| Filter::from(Kind::Page(rows));
        let both = vec![Kind::Skip(Box::new(page(2))).into(), page(3)];
        let either = vec![page(1), Kind::All(List { filters: both }).into()];
        let expected = Filter::from(Kind::Any(List { filters: either }));
        assert_eq!(parsed("PageFilter(1) OR SKIP PageFilter(2) AND PageFilter(3)"), expected);
        assert_eq!(
            parsed("(PageFilter (1))or((skip PageFilter( 2 ))AND\nPageFilter(3))"),
            expected
        );
    }

    #[test]
    fn quoted_text_stays_text() {
        assert_eq!(
            parsed("PrefixFilter('it''s, ) OR (')"),
            Kind::Prefix("it's, ) OR (".into()).into()
        );
        assert_eq!(parsed("PrefixFilter('')"), Kind::Prefix("".into()).into());
        let Some(Kind::Value(test)) = parsed("ValueFilter(>=,'binary:a:b')").kind else { panic!() };
        assert_eq!((test.operator(), &*test.operand), (Operator::GreaterOrEqual, &b"a:b"[..]));
    }

    #[test]
    fn a_mistake_is_named() {
        let deep = "(".repeat(100_000);
        let long = format!("RowFilter(=, 'regexstring:{}')", "a".repeat(8193));
        for (text, cause) in [
            ("", "a filter's name at byte 0"),
            ("PrefixFilter('a", "a closing quote"),
            ("PrefixFilter('a') PageFilter(1)", "AND, OR or the end at byte 18"),
            ("PrefixFilter('a' 'b')", "a comma"),
            ("PageFilter(-1)", "PageFilter: -1 is not a number"),
            ("KeyOnlyFilter(yes)", "neither true nor false"),
            ("NoSuchFilter()", "NoSuchFilter: no filter"),
            ("ValueFilter(=, 'abc')", "a comparator starts with"),
            ("ValueFilter(==, 'binary:a')", "== is none of"),
            ("ValueFilter(<, 'substring:a')", "only = and !="),
            ("ValueFilter(<, 'number:1,5')", "1,5 is not a number"),
            (&deep, "at most 40 deep"),
            (&long, "a regular expression of 8193 bytes is over the limit"),
        ] {
            let error = parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}

use std::ops::{Bound, RangeBounds};

use basalt_proto::Result;
use basalt_proto::filter::{self as wire, ColumnTest, Comparator, Comparison, Kind};
use basalt_proto::table::just_after;
use bytes::Bytes;

use super::owned;

/// A test that region servers apply to what a read selects. They are HBase's standard filters, and
/// `docs/filters.md` has the details of each.
///
/// ```
/// # use basalt_client::{Compare, Filter, Operator};
/// let built = Filter::prefix("user/").and(Filter::value(Compare::bytes(Operator::Greater, "m")));
/// assert_eq!(built, Filter::parse("PrefixFilter('user/') AND ValueFilter(>, 'binary:m')")?);
/// # Ok::<_, basalt_client::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Filter(pub(super) wire::Filter);

impl Filter {
    /// Reads HBase's filter language.
    pub fn parse(text: impl AsRef<[u8]>) -> Result<Self> {
        wire::parse(text.as_ref()).map(Self)
    }

    fn of(kind: Kind) -> Self {
        Self(kind.into())
    }

    /// What passes each of `filters`. Each sees only what those before it have passed.
    pub fn all(filters: impl IntoIterator<Item = Self>) -> Self {
        Self::of(Kind::All(list(filters)))
    }

    /// What passes any of `filters`.
    pub fn any(filters: impl IntoIterator<Item = Self>) -> Self {
        Self::of(Kind::Any(list(filters)))
    }

    /// What passes this and then `other`.
    pub fn and(self, other: Self) -> Self {
        match self.0.kind {
            Some(Kind::All(list)) => Self::all(list.filters.into_iter().map(Self).chain([other])),
            _ => Self::all([self, other]),
        }
    }

    /// What passes this or `other`.
    pub fn or(self, other: Self) -> Self {
        match self.0.kind {
            Some(Kind::Any(list)) => Self::any(list.filters.into_iter().map(Self).chain([other])),
            _ => Self::any([self, other]),
        }
    }

    /// Rows in which every cell passes `filter`.
    pub fn skip(filter: Self) -> Self {
        Self::of(Kind::Skip(filter.0.into()))
    }

    /// Ends the scan at the first cell or row that fails `filter`.
    pub fn while_match(filter: Self) -> Self {
        Self::of(Kind::WhileMatch(filter.0.into()))
    }

    /// Rows whose keys pass.
    pub fn row(compare: Compare) -> Self {
        Self::of(Kind::Row(compare.0))
    }

    /// Rows whose keys begin with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        Self::of(Kind::Prefix(owned(prefix)))
    }

    /// Ends the scan after `row`.
    pub fn inclusive_stop(row: impl AsRef<[u8]>) -> Self {
        Self::of(Kind::InclusiveStop(owned(row)))
    }

    /// Rows in any of `ranges`. An empty end is no bound.
    pub fn row_ranges<K: AsRef<[u8]>>(ranges: impl IntoIterator<Item: RangeBounds<K>>) -> Self {
        let range =
            |(start, end): (_, Option<_>)| wire::RowRange { start, end: end.unwrap_or_default() };
        Self::of(Kind::RowRanges(wire::RowRanges {
            ranges: ranges.into_iter().map(edges).map(range).collect(),
        }))
    }

    /// Rows whose keys fit any of `patterns`, in which `None` stands for any byte.
    pub fn fuzzy_rows(patterns: impl IntoIterator<Item: AsRef<[Option<u8>]>>) -> Self {
        let pattern = |bytes: &[Option<u8>]| wire::FuzzyRow {
            key: bytes.iter().map(|byte| byte.unwrap_or(0)).collect(),
            free: bytes.iter().map(|byte| u8::from(byte.is_none())).collect(),
        };
        let patterns = patterns.into_iter().map(|bytes| pattern(bytes.as_ref())).collect();
        Self::of(Kind::FuzzyRows(wire::FuzzyRows { patterns }))
    }

    /// Each row with this chance, from 0 to 1.
    pub fn random_rows(chance: f32) -> Self {
        Self::of(Kind::RandomRow(chance))
    }

    /// The first `rows` rows that reach this filter, over the whole scan.
    pub fn page(rows: u64) -> Self {
        Self::of(Kind::Page(rows))
    }

    /// Cells whose family's name passes.
    pub fn family(compare: Compare) -> Self {
        Self::of(Kind::Family(compare.0))
    }

    /// Cells whose qualifier passes.
    pub fn qualifier(compare: Compare) -> Self {
        Self::of(Kind::Qualifier(compare.0))
    }

    /// Cells whose value passes.
    pub fn value(compare: Compare) -> Self {
        Self::of(Kind::Value(compare.0))
    }

    /// Cells of one column whose value passes.
    pub fn column_value(family: &str, qualifier: impl AsRef<[u8]>, compare: Compare) -> Self {
        Self::of(Kind::ColumnValue(column(family, qualifier, Some(compare))))
    }

    /// Cells whose qualifier begins with any of `prefixes`.
    pub fn column_prefixes(prefixes: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        Self::of(Kind::ColumnPrefixes(wire::Prefixes {
            prefixes: prefixes.into_iter().map(owned).collect(),
        }))
    }

    /// Cells whose qualifier lies in `range`.
    pub fn column_range<K: AsRef<[u8]>>(range: impl RangeBounds<K>) -> Self {
        let (start, end) = edges(range);
        Self::of(Kind::ColumnRange(wire::ColumnRange { start, end }))
    }

    /// Cells with any of `timestamps`.
    pub fn timestamps(timestamps: impl IntoIterator<Item = i64>) -> Self {
        Self::of(Kind::Timestamps(wire::Timestamps {
            timestamps: timestamps.into_iter().collect(),
        }))
    }

    /// The newest version of `limit` columns of each row, after skipping `offset`.
    pub fn column_page(limit: u32, offset: u32) -> Self {
        Self::of(Kind::ColumnPage(wire::ColumnPage { limit, offset, start: Bytes::new() }))
    }

    /// Like [`column_page`](Self::column_page), starting at `qualifier` or the first column after
    /// it.
    pub fn column_page_from(limit: u32, qualifier: impl AsRef<[u8]>) -> Self {
        Self::of(Kind::ColumnPage(wire::ColumnPage { limit, offset: 0, start: owned(qualifier) }))
    }

    /// The first cell of each row.
    pub fn first_key_only() -> Self {
        Self::of(Kind::FirstKeyOnly(wire::FirstKeyOnly {}))
    }

    /// Every cell, with an empty value.
    pub fn key_only() -> Self {
        Self::of(Kind::KeyOnly(wire::KeyOnly { length_as_value: false }))
    }

    /// Every cell, with its value's length for a value, as 4 big-endian bytes.
    pub fn value_lengths() -> Self {
        Self::of(Kind::KeyOnly(wire::KeyOnly { length_as_value: true }))
    }

    /// Whole rows, by the value of one column, which the read must select unless this is its
    /// [`row_filter`](super::Select::row_filter).
    pub fn single_column_value(test: ValueTest) -> Self {
        Self::of(Kind::SingleColumnValue(test.0))
    }

    /// Cells with the timestamp of a version of one column, which must pass `compare` if that is
    /// given. With `exclude`, that column itself is left out.
    pub fn dependent_column(
        family: &str,
        qualifier: impl AsRef<[u8]>,
        compare: Option<Compare>,
        exclude: bool,
    ) -> Self {
        let test = Some(column(family, qualifier, compare));
        Self::of(Kind::DependentColumn(wire::DependentColumn { test, exclude }))
    }
}

fn list(filters: impl IntoIterator<Item = Filter>) -> wire::List {
    wire::List { filters: filters.into_iter().map(|filter| filter.0).collect() }
}

fn column(family: &str, qualifier: impl AsRef<[u8]>, compare: Option<Compare>) -> ColumnTest {
    ColumnTest {
        family: owned(family),
        qualifier: owned(qualifier),
        comparison: compare.map(|it| it.0),
    }
}

/// The first key of the range, and the first after it.
fn edges<K: AsRef<[u8]>>(range: impl RangeBounds<K>) -> (Bytes, Option<Bytes>) {
    let edge = |bound: Bound<&K>, is_end: bool| match (bound, is_end) {
        (Bound::Included(key), false) | (Bound::Excluded(key), true) => Some(owned(key)),
        (Bound::Included(key) | Bound::Excluded(key), _) => Some(just_after(key.as_ref())),
        (Bound::Unbounded, _) => None,
    };
    (edge(range.start_bound(), false).unwrap_or_default(), edge(range.end_bound(), true))
}

/// The settings of [`Filter::single_column_value`].
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct ValueTest(wire::SingleColumnValue);

impl ValueTest {
    /// Rows in which the column's newest version passes, and rows that lack the column.
    pub fn new(family: &str, qualifier: impl AsRef<[u8]>, compare: Compare) -> Self {
        Self(wire::SingleColumnValue {
            test: Some(column(family, qualifier, Some(compare))),
            ..Default::default()
        })
    }

    /// Leaves out rows that lack the column.
    pub fn drop_if_missing(self) -> Self {
        Self(wire::SingleColumnValue { drop_if_missing: true, ..self.0 })
    }

    /// Lets an older version pass too.
    pub fn any_version(self) -> Self {
        Self(wire::SingleColumnValue { any_version: true, ..self.0 })
    }

    /// Leaves the column itself out of the row.
    pub fn exclude(self) -> Self {
        Self(wire::SingleColumnValue { exclude: true, ..self.0 })
    }
}

/// How the stored bytes must compare with the operand of a [`Compare`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// A test of a key, a name or a value. Tests that only match or fail to match take only `Equal` and
/// `NotEqual`.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Compare(Comparison);

impl Compare {
    fn new(operator: Operator, comparator: Comparator, operand: impl AsRef<[u8]>) -> Self {
        let operator = match operator {
            Operator::Equal => wire::Operator::Equal,
            Operator::NotEqual => wire::Operator::NotEqual,
            Operator::Less => wire::Operator::Less,
            Operator::LessOrEqual => wire::Operator::LessOrEqual,
            Operator::Greater => wire::Operator::Greater,
            Operator::GreaterOrEqual => wire::Operator::GreaterOrEqual,
        };
        Self(Comparison {
            operator: operator.into(),
            comparator: comparator.into(),
            operand: owned(operand),
            offset: 0,
        })
    }

    /// Compares in byte order.
    pub fn bytes(operator: Operator, operand: impl AsRef<[u8]>) -> Self {
        Self::new(operator, Comparator::Binary, operand)
    }

    /// Compares in byte order, using only as many stored bytes as the operand has.
    pub fn prefix(operator: Operator, operand: impl AsRef<[u8]>) -> Self {
        Self::new(operator, Comparator::Prefix, operand)
    }

    /// Like [`prefix`](Self::prefix), from `offset` on. Stored bytes that are too short fail.
    pub fn component(operator: Operator, offset: u32, operand: impl AsRef<[u8]>) -> Self {
        Self(Comparison { offset, ..Self::new(operator, Comparator::Component, operand).0 })
    }

    /// Compares as a counter. Anything that is not 8 bytes long fails.
    pub fn number(operator: Operator, operand: i64) -> Self {
        Self::new(operator, Comparator::Long, operand.to_be_bytes())
    }

    /// Compares as a number that is written in decimal text, such as `-12.5` or `1e3`. Other text
    /// fails.
    pub fn decimal(operator: Operator, operand: impl ToString) -> Self {
        Self::new(operator, Comparator::Decimal, operand.to_string())
    }

    /// Matches text that contains `part`, in either letter case.
    pub fn substring(operator: Operator, part: &str) -> Self {
        Self::new(operator, Comparator::Substring, part)
    }

    /// Matches text in which a regular expression, in Java's syntax, is found.
    pub fn regex(operator: Operator, pattern: &str) -> Self {
        Self::new(operator, Comparator::Regex, pattern)
    }

    /// Matches what is as long as `mask` and has any of its bits.
    pub fn any_bit(operator: Operator, mask: impl AsRef<[u8]>) -> Self {
        Self::new(operator, Comparator::BitAnd, mask)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_filters_equal_parsed_ones() {
        let is = |operand| Compare::bytes(Operator::Equal, operand);
        let test = ValueTest::new("f", "q", is("v")).drop_if_missing().any_version().exclude();
        let built = [
            Filter::skip(Filter::row(Compare::prefix(Operator::LessOrEqual, "r"))),
            Filter::while_match(Filter::family(Compare::regex(Operator::NotEqual, "x"))),
            Filter::qualifier(Compare::substring(Operator::Equal, "s")),
            Filter::inclusive_stop("z").and(Filter::page(3)).and(Filter::first_key_only()),
            Filter::column_value("f", "q", is("v")),
            Filter::column_prefixes(["a", "b"]),
            Filter::column_range("a"..="c"),
            Filter::timestamps([2, 1]),
            Filter::column_page(5, 10),
            Filter::key_only(),
            Filter::value_lengths(),
            Filter::single_column_value(test),
            Filter::dependent_column("f", "q", Some(is("v")), true),
        ];
        let text = "SKIP RowFilter(<=, 'binaryprefix:r') OR WHILE FamilyFilter(!=, 'regexstring:x')
            OR QualifierFilter(=, 'substring:s')
            OR InclusiveStopFilter('z') AND PageFilter(3) AND FirstKeyOnlyFilter()
            OR ColumnValueFilter('f', 'q', =, 'binary:v') OR MultipleColumnPrefixFilter('a', 'b')
            OR ColumnRangeFilter('a', true, 'c', true) OR TimestampsFilter(2, 1)
            OR ColumnPaginationFilter(5, 10) OR KeyOnlyFilter() OR KeyOnlyFilter(true)
            OR SingleColumnValueExcludeFilter('f', 'q', =, 'binary:v', true, false)
            OR DependentColumnFilter('f', 'q', true, =, 'binary:v')";
        assert_eq!(built.into_iter().reduce(Filter::or), Filter::parse(text).ok());
    }
}

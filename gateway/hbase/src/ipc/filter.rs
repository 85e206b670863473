//! From a filter's Java class and message to Basalt's own.

use crate::semantics::{Bounds, Edge};
use basalt_proto::filter::{
    ColumnPage, ColumnRange, ColumnTest, Comparator, Comparison, DependentColumn, Filter,
    FirstKeyOnly, FuzzyRow, FuzzyRows, KeyOnly, Kind, List, MAX_DEPTH, Operator, Prefixes,
    Qualifiers, RowRange, RowRanges, SingleColumnValue, Timestamps, too_deep,
};
use basalt_proto::table::{KeyRange, check_size, just_after};
use bytes::Bytes;
use prost::Message;

use super::exception::{Exception, Outcome};
use super::wire::bit_comparator::BitwiseOp;
use super::wire::{self, CompareType};
use super::{decode, spark};

const PACKAGE: &str = "org.apache.hadoop.hbase.filter.";
pub const MAX_BYTES: usize = 8 << 20;
/// Java's flags, and how a pattern turns each on.
const PATTERN_FLAGS: [(i32, &str); 6] =
    [(1, "(?d)"), (2, "(?i)"), (4, "(?x)"), (8, "(?m)"), (64, "(?u)"), (256, "(?U)")];
const LITERAL: i32 = 16;
const DOTALL: i32 = 32;

pub fn translate(filter: &wire::Filter) -> Outcome<Filter> {
    check_size("filter", filter.serialized_filter().len(), MAX_BYTES)?;
    translate_at(filter, 1)
}

fn translate_at(filter: &wire::Filter, depth: usize) -> Outcome<Filter> {
    if depth > MAX_DEPTH {
        return Err(too_deep().into());
    }
    let body = filter.serialized_filter.clone().unwrap_or_default();
    let inner = |filter: &wire::Filter| translate_at(filter, depth + 1);
    let nothing = || Kind::Any(List::default());
    let comparing = |kind: fn(Comparison) -> Kind, body| {
        let comparing = wire::CompareFilterWrapper::decode(body)?.compare_filter;
        Outcome::Ok(comparing.comparison()?.map_or_else(nothing, kind))
    };
    let operand =
        |body| Outcome::Ok(wire::ByteArrayComparable::decode(body)?.value.unwrap_or_default());
    let kind = match filter.name.strip_prefix(PACKAGE).unwrap_or_default() {
        "FilterList" => {
            let list = wire::FilterList::decode(body)?;
            let filters = list.filters.iter().map(inner).collect::<Outcome<Vec<_>>>()?;
            // An empty list passes everything, whatever its operator.
            match list.operator() == wire::filter_list::Operator::MustPassOne && !filters.is_empty()
            {
                true => Kind::Any(List { filters }),
                false => Kind::All(List { filters }),
            }
        }
        "FilterAllFilter" => nothing(),
        "SkipFilter" => Kind::Skip(inner(&wire::WrappingFilter::decode(body)?.filter)?.into()),
        "WhileMatchFilter" => {
            Kind::WhileMatch(inner(&wire::WrappingFilter::decode(body)?.filter)?.into())
        }

        "RowFilter" => comparing(Kind::Row, body)?,
        "PrefixFilter" => Kind::Prefix(operand(body)?),
        "InclusiveStopFilter" => Kind::InclusiveStop(operand(body)?),
        "MultiRowRangeFilter" => {
            let spans = wire::MultiRowRangeFilter::decode(body)?.row_range_list;
            Kind::RowRanges(RowRanges {
                ranges: spans.into_iter().map(wire::RowRange::rows).collect(),
            })
        }
        "FuzzyRowFilter" => Kind::FuzzyRows(wire::FuzzyRowFilter::decode(body)?.patterns()),
        "RandomRowFilter" => Kind::RandomRow(wire::RandomRowFilter::decode(body)?.chance),
        "PageFilter" => Kind::Page(wire::PageFilter::decode(body)?.page_size.max(0) as u64),

        "FamilyFilter" => comparing(Kind::Family, body)?,
        "QualifierFilter" => comparing(Kind::Qualifier, body)?,
        "ValueFilter" => comparing(Kind::Value, body)?,
        "ColumnValueFilter" => {
            Kind::ColumnValue(wire::SingleColumnValueFilter::decode(body)?.test()?)
        }
        "ColumnPrefixFilter" => Kind::ColumnPrefixes(Prefixes { prefixes: vec![operand(body)?] }),
        "MultipleColumnPrefixFilter" => {
            match wire::MultipleColumnPrefixFilter::decode(body)?.sorted_prefixes {
                none if none.is_empty() => Kind::All(List::default()),
                prefixes => Kind::ColumnPrefixes(Prefixes { prefixes }),
            }
        }
        "ColumnRangeFilter" => Kind::ColumnRange(wire::RowRange::decode(body)?.columns()),
        "TimestampsFilter" => Kind::Timestamps(Timestamps {
            timestamps: wire::TimestampsFilter::decode(body)?.timestamps,
        }),

        "ColumnCountGetFilter" | "ColumnPaginationFilter" => {
            let page = wire::ColumnPaginationFilter::decode(body)?;
            let [limit, offset] = [page.limit, page.offset()].map(|count| count.max(0) as u32);
            Kind::ColumnPage(ColumnPage {
                limit,
                offset,
                start: page.column_offset.unwrap_or_default(),
            })
        }
        "FirstKeyOnlyFilter" => Kind::FirstKeyOnly(FirstKeyOnly {}),
        "KeyOnlyFilter" => Kind::KeyOnly(KeyOnly {
            length_as_value: wire::KeyOnlyFilter::decode(body)?.len_as_val,
        }),
        "SingleColumnValueFilter" => wire::SingleColumnValueFilter::decode(body)?.of_rows(false)?,
        "SingleColumnValueExcludeFilter" => wire::SingleColumnValueExcludeFilter::decode(body)?
            .single_column_value_filter
            .of_rows(true)?,
        "DependentColumnFilter" => {
            let filter = wire::DependentColumnFilter::decode(body)?;
            let (exclude, comparison) =
                (filter.drop_dependent_column(), filter.compare_filter.comparison()?);
            let (family, qualifier) = (
                filter.column_family.unwrap_or_default(),
                filter.column_qualifier.unwrap_or_default(),
            );
            Kind::DependentColumn(DependentColumn {
                test: Some(ColumnTest { family, qualifier, comparison }),
                exclude,
            })
        }
        "FirstKeyValueMatchingQualifiersFilter" => {
            let qualifiers = wire::FirstKeyValueMatchingQualifiersFilter::decode(body)?.qualifiers;
            Kind::FirstKeyAmong(Qualifiers { qualifiers })
        }
        _ if filter.name == spark::FILTER => spark::translate(decode::bounded(body)?)?,
        _ => return Err(Exception::unsupported(format_args!("the filter {}", filter.name))),
    };
    Ok(kind.into())
}

/// Whether HBase shows the filter each row as a whole, and so never sends a row in parts.
pub fn judges_whole_rows(filter: &Filter) -> bool {
    match &filter.kind {
        Some(Kind::All(list) | Kind::Any(list)) => list.filters.iter().any(judges_whole_rows),
        Some(
            Kind::Skip(_)
            | Kind::WhileMatch(_)
            | Kind::Page(_)
            | Kind::RandomRow(_)
            | Kind::SingleColumnValue(_)
            | Kind::DependentColumn(_),
        ) => true,
        _ => false,
    }
}

/// Makes each `RowFilter` test every row, as HBase's does, so that a scan's metrics count the same.
pub fn forbid_row_seeks(filter: &mut Filter) {
    match &mut filter.kind {
        Some(Kind::All(list) | Kind::Any(list)) => {
            list.filters.iter_mut().for_each(forbid_row_seeks)
        }
        Some(Kind::Skip(inner) | Kind::WhileMatch(inner)) => forbid_row_seeks(inner),
        Some(Kind::Row(comparison)) => filter.kind = Some(Kind::EachRow(comparison.clone())),
        _ => {}
    }
}

/// Translates a comparison operator. The stored value is its left operand.
pub fn operator(code: i32) -> Outcome<Operator> {
    Ok(match CompareType::try_from(code) {
        Ok(CompareType::Less) => Operator::Less,
        Ok(CompareType::LessOrEqual) => Operator::LessOrEqual,
        Ok(CompareType::Equal) => Operator::Equal,
        Ok(CompareType::NotEqual) => Operator::NotEqual,
        Ok(CompareType::GreaterOrEqual) => Operator::GreaterOrEqual,
        Ok(CompareType::Greater) => Operator::Greater,
        _ => return Err(Exception::refusal("the comparison needs an operator other than NO_OP")),
    })
}

pub fn comparison(operator: Operator, comparator: &wire::Comparator) -> Outcome<Comparison> {
    let body = comparator.serialized_comparator.clone().unwrap_or_default();
    let of_operand =
        |body| Outcome::Ok(wire::BitComparator::decode(body)?.comparable.value.unwrap_or_default());
    let mut offset = 0;
    let (comparator, operand) = match comparator.name.strip_prefix(PACKAGE).unwrap_or_default() {
        "BinaryComparator" => (Comparator::Binary, of_operand(body)?),
        "BinaryPrefixComparator" => (Comparator::Prefix, of_operand(body)?),
        "LongComparator" => (Comparator::Long, of_operand(body)?),
        "NullComparator" => (Comparator::Null, Bytes::new()),
        "BitComparator" => match wire::BitComparator::decode(body.clone())?.bitwise_op() {
            BitwiseOp::And => (Comparator::BitAnd, of_operand(body)?),
            BitwiseOp::Or => (Comparator::BitOr, of_operand(body)?),
            BitwiseOp::Xor => (Comparator::BitXor, of_operand(body)?),
        },
        "BinaryComponentComparator" => {
            let component = wire::BinaryComponentComparator::decode(body)?;
            offset = component.offset;
            (Comparator::Component, component.value)
        }
        "SubstringComparator" => {
            (Comparator::Substring, wire::SubstringComparator::decode(body)?.substr.into())
        }
        "RegexStringComparator" => wire::RegexStringComparator::decode(body)?.spelled_out()?,
        _ => {
            return Err(Exception::unsupported(format_args!("the comparator {}", comparator.name)));
        }
    };
    Ok(Comparison { operator: operator.into(), comparator: comparator.into(), operand, offset })
}

impl wire::CompareFilter {
    fn comparison(&self) -> Outcome<Option<Comparison>> {
        let comparator =
            self.comparator.as_ref().filter(|_| self.compare_op() != CompareType::NoOp);
        comparator.map(|comparator| comparison(operator(self.compare_op)?, comparator)).transpose()
    }
}

impl wire::RegexStringComparator {
    /// The pattern with its flags written into it.
    fn spelled_out(self) -> Outcome<(Comparator, Bytes)> {
        let comparator = match self.charset.as_str() {
            "" | "UTF-8" => Comparator::Regex,
            "ISO-8859-1" => Comparator::RegexLatin1,
            other => return Err(Exception::unsupported(format_args!("patterns in {other}"))),
        };
        let known = PATTERN_FLAGS.iter().fold(DOTALL | LITERAL, |all, (flag, _)| all | flag);
        let unknown = self.pattern_flags & !known;
        if unknown != 0 {
            return Err(Exception::unsupported(format_args!("the pattern flags {unknown}")));
        }
        let set = PATTERN_FLAGS.iter().filter(|(flag, _)| self.pattern_flags & flag != 0);
        let dot = if self.pattern_flags & DOTALL == 0 { "(?-s)" } else { "" };
        // HBase's other engine ignores case in all of Unicode.
        let case = if self.engine() == "JONI" { "(?u)" } else { "" };
        let body = match self.pattern_flags & LITERAL {
            0 => self.pattern,
            _ => format!(r"\Q{}\E", self.pattern.replace(r"\E", r"\E\\E\Q")),
        };
        let pattern: String = set.map(|(_, spelled)| *spelled).chain([dot, case, &body]).collect();
        Ok((comparator, pattern.into()))
    }
}

impl wire::SingleColumnValueFilter {
    fn test(&self) -> Outcome<ColumnTest> {
        Ok(ColumnTest {
            family: self.family.clone().unwrap_or_default(),
            qualifier: self.qualifier.clone().unwrap_or_default(),
            comparison: Some(comparison(operator(self.compare_op)?, &self.comparator)?),
        })
    }

    fn of_rows(&self, exclude: bool) -> Outcome<Kind> {
        Ok(Kind::SingleColumnValue(SingleColumnValue {
            test: Some(self.test()?),
            drop_if_missing: self.filter_if_missing(),
            any_version: !self.latest_version_only(),
            exclude,
        }))
    }
}

impl wire::RowRange {
    fn rows(self) -> RowRange {
        let start =
            Edge { is_included: self.includes_low(), row: self.low.clone().unwrap_or_default() };
        let stop = Edge { is_included: self.includes_high(), row: self.high.unwrap_or_default() };
        let KeyRange { start, end } = Bounds { start, stop, reversed: false }.range();
        RowRange { start, end }
    }

    /// Converts to a column range, in which an empty qualifier is a bound like any other.
    fn columns(self) -> ColumnRange {
        let edge = |bound: &Option<Bytes>, is_after: bool| {
            bound.as_ref().map(|bound| if is_after { just_after(bound) } else { bound.clone() })
        };
        let start = edge(&self.low, !self.includes_low()).unwrap_or_default();
        ColumnRange { start, end: edge(&self.high, self.includes_high()) }
    }
}

impl wire::FuzzyRowFilter {
    /// Users write 0 for a fixed byte and 1 for a wildcard. Most clients send that on as 255 for a
    /// fixed byte and, depending on their version, 0 or 2 for a wildcard.
    fn patterns(self) -> FuzzyRows {
        let sent_as_free = if self.is_mask_v2() { 2 } else { 0 };
        let pattern = |wire::BytesBytesPair { first: key, second: mask }| {
            let is_rewritten = mask.iter().all(|byte| [u8::MAX, sent_as_free].contains(byte));
            let is_free = |&byte: &u8| byte != u8::MAX && (is_rewritten || byte != 0);
            FuzzyRow { key, free: mask.iter().map(|byte| u8::from(is_free(byte))).collect() }
        };
        FuzzyRows { patterns: self.fuzzy_keys_data.into_iter().map(pattern).collect() }
    }
}

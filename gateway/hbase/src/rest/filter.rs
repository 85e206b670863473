//! A scanner's filter: a JSON document within a string, or else HBase's filter language.

use crate::semantics::{Bounds, Edge};
use basalt_proto::filter::{
    self, ColumnPage, ColumnRange, ColumnTest, Comparator, Comparison, DependentColumn, Filter,
    FirstKeyOnly, FuzzyRow, FuzzyRows, KeyOnly, Kind, List, Operator, Prefixes, RowRange,
    RowRanges, SingleColumnValue, Timestamps,
};
use basalt_proto::table::{KeyRange, just_after};
use basalt_rpc::net::RequestMemory;
use bytes::Bytes;

use super::document::{Meter, Node};
use super::{Failure, Outcome, json};

/// Every type of filter uses some of these.
const FIELDS: [&str; 21] = [
    "type",
    "op",
    "value",
    "comparator",
    "filters",
    "family",
    "qualifier",
    "ifMissing",
    "latestVersion",
    "dropDependentColumn",
    "limit",
    "offset",
    "minColumn",
    "minColumnInclusive",
    "maxColumn",
    "maxColumnInclusive",
    "chance",
    "prefixes",
    "ranges",
    "timestamps",
    "fuzzyKeys",
];

pub fn parse(text: &str, memory: &mut RequestMemory) -> Outcome<Option<Filter>> {
    match text.trim_start().chars().next() {
        None => Ok(None),
        Some('{') => json::read(text.as_bytes(), Meter::new(memory))
            .and_then(|model| translate(&model).map(Some))
            .map_err(|Failure(status, cause)| Failure(status, format!("in the filter: {cause}"))),
        Some(_) => Ok(Some(filter::parse(text.as_bytes())?)),
    }
}

fn each<T>(model: &Node, list: &str, read: fn(&Node) -> Outcome<T>) -> Outcome<Vec<T>> {
    model.children(list).into_iter().map(read).collect()
}

fn translate(model: &Node) -> Outcome<Filter> {
    model.allow(&FIELDS)?;
    let inner = || {
        let first = each(model, "filters", translate)?.into_iter().next();
        first.map(Box::new).ok_or_else(|| Failure::bad("the field \"filters\" is missing"))
    };
    let prefixes = |prefixes| Kind::ColumnPrefixes(Prefixes { prefixes });
    let kind = match model.required::<String>("type")?.as_str() {
        "FilterList" => {
            let filters = each(model, "filters", translate)?;
            match model.required::<String>("op")?.as_str() {
                "MUST_PASS_ONE" if !filters.is_empty() => Kind::Any(List { filters }),
                "MUST_PASS_ONE" | "MUST_PASS_ALL" => Kind::All(List { filters }),
                _ => return Err(Failure::bad("a list's op is MUST_PASS_ALL or MUST_PASS_ONE")),
            }
        }
        "SkipFilter" => Kind::Skip(inner()?),
        "WhileMatchFilter" => Kind::WhileMatch(inner()?),
        "RowFilter" => Kind::Row(comparison(model)?),
        "FamilyFilter" => Kind::Family(comparison(model)?),
        "QualifierFilter" => Kind::Qualifier(comparison(model)?),
        "ValueFilter" => Kind::Value(comparison(model)?),
        "PrefixFilter" => Kind::Prefix(model.required("value")?),
        "InclusiveStopFilter" => Kind::InclusiveStop(model.required("value")?),
        "MultiRowRangeFilter" => {
            Kind::RowRanges(RowRanges { ranges: each(model, "ranges", row_range)? })
        }
        "FuzzyRowFilter" => {
            Kind::FuzzyRows(FuzzyRows { patterns: each(model, "fuzzyKeys", fuzzy_row)? })
        }
        "RandomRowFilter" => Kind::RandomRow(model.required::<f64>("chance")? as f32),
        "PageFilter" => Kind::Page(model.required::<i64>("value")?.max(0) as u64),
        "ColumnPrefixFilter" => prefixes(vec![model.required("value")?]),
        "MultipleColumnPrefixFilter" => match model.all("prefixes")? {
            none if none.is_empty() => Kind::All(List::default()),
            some => prefixes(some),
        },
        "ColumnRangeFilter" => {
            let edge = |name, is_after| {
                let bound = model.get::<Bytes>(name)?;
                Outcome::Ok(bound.map(|it| if is_after { just_after(&it) } else { it }))
            };
            let start = edge("minColumn", !model.or_default::<bool>("minColumnInclusive")?)?;
            let end = edge("maxColumn", model.or_default("maxColumnInclusive")?)?;
            Kind::ColumnRange(ColumnRange { start: start.unwrap_or_default(), end })
        }
        "TimestampsFilter" => Kind::Timestamps(Timestamps { timestamps: model.all("timestamps")? }),
        "ColumnCountGetFilter" | "ColumnPaginationFilter" => Kind::ColumnPage(ColumnPage {
            limit: model.required("limit")?,
            offset: model.or_default("offset")?,
            ..ColumnPage::default()
        }),
        "FirstKeyOnlyFilter" => Kind::FirstKeyOnly(FirstKeyOnly {}),
        "KeyOnlyFilter" => Kind::KeyOnly(KeyOnly::default()),
        name @ ("SingleColumnValueFilter" | "SingleColumnValueExcludeFilter") => {
            Kind::SingleColumnValue(SingleColumnValue {
                test: test(model)?,
                drop_if_missing: model.or_default("ifMissing")?,
                any_version: model.get("latestVersion")? == Some(false),
                exclude: name.contains("Exclude"),
            })
        }
        "DependentColumnFilter" => Kind::DependentColumn(DependentColumn {
            test: test(model)?,
            exclude: model.or_default("dropDependentColumn")?,
        }),
        other => {
            return Err(Failure::bad(format_args!("Basalt does not support the filter {other:?}")));
        }
    };
    Ok(kind.into())
}

fn test(model: &Node) -> Outcome<Option<ColumnTest>> {
    Ok(Some(ColumnTest {
        family: model.required("family")?,
        qualifier: model.or_default("qualifier")?,
        comparison: model.child("comparator").map(|_| comparison(model)).transpose()?,
    }))
}

fn comparison(model: &Node) -> Outcome<Comparison> {
    let op: String = model.required("op")?;
    let operator = Operator::from_str_name(&format!("OPERATOR_{op}"))
        .ok_or_else(|| Failure::bad(format_args!("Basalt does not support the op {op:?}")))?;
    let by = model.child("comparator").ok_or_else(|| Failure::bad("a comparator is missing"))?;
    by.allow(&["type", "value", "op"])?;
    let (bytes, text) =
        (|| by.required("value"), || by.required::<String>("value").map(Bytes::from));
    let (name, op): (String, String) = (by.required("type")?, by.or_default("op")?);
    let (comparator, operand) = match (name.as_str(), op.as_str()) {
        ("BinaryComparator", _) => (Comparator::Binary, bytes()?),
        ("BinaryPrefixComparator", _) => (Comparator::Prefix, bytes()?),
        ("BitComparator", "AND") => (Comparator::BitAnd, bytes()?),
        ("BitComparator", "OR") => (Comparator::BitOr, bytes()?),
        ("BitComparator", "XOR") => (Comparator::BitXor, bytes()?),
        ("NullComparator", _) => (Comparator::Null, Bytes::new()),
        ("RegexStringComparator", _) => (Comparator::Regex, text()?),
        ("SubstringComparator", _) => (Comparator::Substring, text()?),
        (other, _) => {
            return Err(Failure::bad(format_args!(
                "Basalt does not support the comparator {other:?}"
            )));
        }
    };
    let (operator, comparator) = (operator.into(), comparator.into());
    Ok(Comparison { operator, comparator, operand, ..Comparison::default() })
}

fn row_range(model: &Node) -> Outcome<RowRange> {
    model.allow(&["startRow", "startRowInclusive", "stopRow", "stopRowInclusive"])?;
    let edge = |row, is_included, usual| {
        let is_included = model.get(is_included)?.unwrap_or(usual);
        Outcome::Ok(Edge { row: model.or_default(row)?, is_included })
    };
    let start = edge("startRow", "startRowInclusive", true)?;
    let stop = edge("stopRow", "stopRowInclusive", false)?;
    let KeyRange { start, end } = Bounds { start, stop, reversed: false }.range();
    Ok(RowRange { start, end })
}

/// A mask has 0 for a fixed byte, or 255 once HBase's own client has rewritten it.
fn fuzzy_row(model: &Node) -> Outcome<FuzzyRow> {
    model.allow(&["key", "mask"])?;
    let mask: Bytes = model.required("mask")?;
    let free = mask.iter().map(|byte| u8::from(![0, u8::MAX].contains(byte))).collect();
    Ok(FuzzyRow { key: model.required("key")?, free })
}

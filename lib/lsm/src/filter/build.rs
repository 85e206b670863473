//! Turns a filter from its wire form into one that is ready to run.

use std::collections::HashSet;
use std::sync::Arc;

use basalt_proto::filter::{self as wire, Comparison, Kind, Operator};
use basalt_proto::table::KeyRange;
use basalt_proto::{Result, bail};

use super::compare::Test;
use super::keys::Keys;
use super::{ColumnTest, Filter, Form, Rule};

pub(super) fn rule(filter: &wire::Filter, reversed: bool) -> Result<Rule> {
    let inner = |filter: &wire::Filter| Filter::new(filter, reversed);
    let list = |list: &wire::List| list.filters.iter().map(inner).collect::<Result<_>>();
    let Some(kind) = &filter.kind else { bail!(Unsupported, "unknown kind of filter") };
    Ok(match kind {
        Kind::All(filters) => Rule::All(list(filters)?),
        Kind::Any(filters) => Rule::Any(list(filters)?),
        Kind::Skip(filter) => Rule::Skip(inner(filter)?.into()),
        Kind::WhileMatch(filter) => {
            Rule::While { inner: inner(filter)?.into(), failed: false, stopped: false }
        }

        Kind::Row(comparison) => Rule::Row(Keys::comparing(comparison)?.into()),
        Kind::EachRow(comparison) => Rule::Row(Keys::Passing(Test::new(comparison)?).into()),
        Kind::Prefix(prefix) => Rule::Row(Keys::within([KeyRange::of_prefix(prefix)]).into()),
        Kind::InclusiveStop(row) => {
            let operator = if reversed { Operator::GreaterOrEqual } else { Operator::LessOrEqual };
            let comparison = Comparison {
                operator: operator.into(),
                operand: row.clone(),
                ..Default::default()
            };
            Rule::Row(Keys::comparing(&comparison)?.into())
        }
        Kind::RowRanges(rows) => {
            let range = |wire::RowRange { start, end }| KeyRange { start, end };
            Rule::Row(Keys::within(rows.ranges.iter().cloned().map(range)).into())
        }
        Kind::FuzzyRows(fuzzy) => Rule::Row(Keys::Fuzzy(fuzzy.patterns.clone()).into()),
        Kind::RandomRow(chance) => Rule::Row(Keys::Random(*chance).into()),
        Kind::Page(limit) => Rule::Page { limit: *limit, rows: 0 },

        Kind::Family(comparison) => Rule::Family(Keys::comparing(comparison)?.into()),
        Kind::Qualifier(comparison) => Rule::Qualifier(Keys::comparing(comparison)?.into()),
        Kind::Value(comparison) => Rule::Value(Test::new(comparison)?.into()),
        Kind::ColumnValue(test) => Rule::ColumnValue(column_test(Some(test), false)?),
        Kind::ColumnPrefixes(columns) => {
            Rule::Qualifier(Keys::within(columns.prefixes.iter().map(KeyRange::of_prefix)).into())
        }
        Kind::ColumnRange(wire::ColumnRange { start, end }) => {
            let range = KeyRange { start: start.clone(), end: end.clone().unwrap_or_default() };
            let is_void = end.as_ref().is_some_and(|end| end <= start);
            Rule::Qualifier(Keys::within((!is_void).then_some(range)).into())
        }
        Kind::Timestamps(wire::Timestamps { timestamps }) => {
            let mut sorted = timestamps.clone();
            sorted.sort_unstable();
            Rule::Timestamps(sorted.into())
        }

        Kind::ColumnPage(page) => Rule::ColumnPage { page: page.clone(), columns: 0, last: None },
        Kind::FirstKeyOnly(_) => Rule::FirstKeyOnly { among: None, found: false },
        Kind::FirstKeyAmong(among) => {
            let among = Keys::within(among.qualifiers.iter().map(KeyRange::of_row));
            Rule::FirstKeyOnly { among: Some(among.into()), found: false }
        }
        Kind::KeyOnly(only) => {
            Rule::KeyOnly(if only.length_as_value { Form::Length } else { Form::Nothing })
        }
        Kind::SingleColumnValue(single) => Rule::SingleColumnValue {
            column: column_test(single.test.as_ref(), single.exclude)?,
            drop_if_missing: single.drop_if_missing,
            any_version: single.any_version,
            passed: None,
            is_settled: false,
        },
        Kind::DependentColumn(dependent) => Rule::DependentColumn {
            column: column_test(dependent.test.as_ref(), dependent.exclude)?,
            timestamps: HashSet::new(),
        },
    })
}

fn column_test(test: Option<&wire::ColumnTest>, exclude: bool) -> Result<Arc<ColumnTest>> {
    let wire::ColumnTest { family, qualifier, comparison } = test.cloned().unwrap_or_default();
    let test = comparison.as_ref().map(Test::new).transpose()?;
    Ok(Arc::new(ColumnTest { family, qualifier, test, exclude }))
}

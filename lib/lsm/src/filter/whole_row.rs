//! Judging a row by all that it holds, whatever the read selects and however the filter is ordered.

use std::collections::HashMap;
use std::sync::Arc;

use basalt_proto::Result;
use basalt_proto::table::{Cell, Columns, Schema};
use bytes::Bytes;

use super::{Filter, Rule};
use crate::query::Wanted;

/// The cells that a read selects, by family.
pub(crate) struct Shown(pub HashMap<Bytes, Wanted>);

impl Shown {
    pub(super) fn has(&self, cell: &Cell) -> bool {
        self.0.get(&cell.family).is_some_and(|wanted| {
            let is_named = |only: &Arc<[Bytes]>| only.binary_search(&cell.qualifier).is_ok();
            wanted.timestamps.contains(&cell.timestamp)
                && wanted.qualifiers.as_ref().is_none_or(is_named)
        })
    }
}

impl Filter {
    /// The columns that the filter tests, and whether it looks at all the others too.
    pub fn tested_columns(&mut self) -> (Vec<Columns>, bool) {
        let (mut named, mut sees_all) = (Vec::new(), false);
        self.visit(&mut |rule| match rule {
            Rule::SingleColumnValue { column, .. } | Rule::DependentColumn { column, .. } => {
                let family = String::from_utf8_lossy(&column.family).into_owned();
                named.push(Columns { family, qualifiers: vec![column.qualifier.clone()] });
            }
            Rule::Skip(_) => sees_all = true,
            _ => {}
        });
        (named, sees_all)
    }

    /// Refuses a family that the table lacks, since every row would seem to lack the column.
    pub fn check_families(&mut self, schema: &Schema) -> Result<()> {
        let mut families = Vec::new();
        self.visit(&mut |rule| match rule {
            Rule::SingleColumnValue { column, .. }
            | Rule::DependentColumn { column, .. }
            | Rule::ColumnValue(column) => families.push(column.family.clone()),
            _ => {}
        });
        families.iter().try_for_each(|family| schema.family(family).map(drop))
    }

    /// Makes the filter gather every cell, and at a row's end pass only those in `shown`.
    pub fn show_only(&mut self, shown: Shown) {
        self.shown = Some(shown.into());
    }

    /// Decides whatever depends on the row as a whole.
    pub(super) fn settle(&mut self, cells: &[Cell]) {
        self.rule.children().iter_mut().for_each(|child| child.settle(cells));
        match &mut self.rule {
            Rule::SingleColumnValue {
                column,
                drop_if_missing,
                any_version,
                passed,
                is_settled,
            } => {
                let versions = cells.iter().filter(|it| column.is(&it.family, &it.qualifier));
                let tested = versions.take(if *any_version { usize::MAX } else { 1 });
                let outcome = tested.map(|cell| column.passes(&cell.into())).max();
                (*passed, *is_settled) = (outcome.or(Some(!*drop_if_missing)), true);
            }
            Rule::DependentColumn { column, timestamps } => {
                let versions = cells.iter().filter(|it| column.is(&it.family, &it.qualifier));
                let passing = versions.filter(|&cell| column.passes(&cell.into()));
                timestamps.extend(passing.map(|cell| cell.timestamp));
            }
            Rule::Skip(inner) => {
                // Use a copy, so that these cells do not count twice when the shown ones are
                // judged.
                let mut trial = inner.clone();
                self.rejects_row |= cells.iter().any(|cell| !trial.judge(&cell.into()).include);
            }
            _ => {}
        }
    }
}

//! The reference model: a sorted map to which mutations are applied in order.

use std::collections::BTreeMap;

use basalt_proto::table::{Cell, Columns, KeyRange, Row, Selection};
use bytes::Bytes;

use super::schema;
use crate::{Kind, Write};

/// By family name and qualifier, then by timestamp.
type Versions = BTreeMap<(Bytes, Bytes), BTreeMap<i64, Bytes>>;

#[derive(Clone, Default)]
pub struct Model(BTreeMap<Bytes, Versions>);

impl Model {
    pub fn apply(&mut self, row: &Bytes, writes: &[Write]) {
        let (schema, columns) = (schema(), self.0.entry(row.clone()).or_default());
        for write in writes {
            let family = schema.families.iter().find(|family| family.id == write.family).unwrap();
            let column = (Bytes::from(family.name.clone()), write.qualifier.clone());
            if write.kind == Kind::Put {
                let versions = columns.entry(column).or_default();
                versions.insert(write.timestamp, write.value.clone());
                if versions.len() > family.max_versions as usize {
                    versions.pop_first();
                }
                continue;
            }
            for (other, versions) in columns.iter_mut() {
                if *other == column || (write.kind == Kind::DeleteFamily && other.0 == column.0) {
                    versions.retain(|&timestamp, _| timestamp > write.timestamp);
                }
            }
        }
    }

    pub fn get(&self, row: &Bytes, selection: &Selection) -> Row {
        let mut cells = Vec::new();
        for ((family, qualifier), versions) in self.0.get(row).into_iter().flatten() {
            let selects = |columns: &Columns| {
                columns.family == *family
                    && (columns.qualifiers.is_empty() || columns.qualifiers.contains(qualifier))
            };
            if selection.columns.is_empty() || selection.columns.iter().any(selects) {
                let newest = versions.iter().rev().take(selection.versions.max(1) as usize);
                cells.extend(newest.map(|(&timestamp, value)| {
                    let (family, qualifier) = (family.clone(), qualifier.clone());
                    Cell { family, qualifier, timestamp, value: value.clone() }
                }));
            }
        }
        Row { key: row.clone(), cells }
    }

    pub fn scan(&self, range: &KeyRange, selection: &Selection) -> Vec<Row> {
        let rows = self.0.keys().filter(|row| range.contains(row));
        rows.map(|row| self.get(row, selection)).filter(|row| !row.cells.is_empty()).collect()
    }
}

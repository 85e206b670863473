//! The columns of an export, and their names.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use basalt_client::{Filter, Scan, Schema, Select, Table};
use futures::TryStreamExt;

use crate::commands::arguments::{Column, Columns, Spelling};

/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;

/// Names that `import` reads back as the same columns.
pub struct Names {
    pub key: String,
    only_family: Option<String>,
}

impl Names {
    pub fn new(key: String, schema: &Schema) -> Self {
        let only_family = match &schema.families()[..] {
            [only] => Some(only.name().into()),
            _ => None,
        };
        Self { key, only_family }
    }

    pub fn of(&self, family: &str, qualifier: &[u8]) -> Result<Vec<u8>> {
        let is_clear =
            !qualifier.is_empty() && !qualifier.contains(&b':') && qualifier != self.key.as_bytes();
        if is_clear && self.only_family.as_deref() == Some(family) {
            return Ok(qualifier.into());
        }
        let name = [family.as_bytes(), b":", qualifier].concat();
        ensure!(
            name != self.key.as_bytes(),
            "a column is called {} too; choose another --key",
            self.key
        );
        Ok(name)
    }
}

/// Those that were typed, in that order, unless that takes a pass over the rows to tell.
pub async fn find(
    table: &Table,
    scan: Scan,
    select: Select,
    typed: &[Columns],
    spelling: Spelling,
) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    if !typed.is_empty() && typed.iter().all(|columns| columns.qualifier.is_some()) {
        for Columns { family, qualifier } in typed {
            let qualifier = spelling.bytes(qualifier.as_deref().unwrap_or_default())?;
            let column = Column { family: family.clone(), qualifier };
            columns.extend((!columns.contains(&column)).then_some(column));
        }
        return Ok(columns);
    }
    let (mut seen, mut count) = (BTreeMap::<String, BTreeSet<Vec<u8>>>::new(), 0);
    let mut rows = table.scan(scan.select(select.filter(Filter::key_only())).in_pieces());
    while let Some(row) = rows.try_next().await? {
        for cell in row.cells() {
            if !seen.get(cell.family()).is_some_and(|known| known.contains(cell.qualifier())) {
                count += 1;
                ensure!(
                    count < MAX_COLUMNS,
                    "the rows have over {MAX_COLUMNS} columns; choose some with --column, or use --format jsonl"
                );
                seen.entry(cell.family().into()).or_default().insert(cell.qualifier().into());
            }
        }
    }
    for (family, qualifiers) in seen {
        columns.extend(
            qualifiers.into_iter().map(|qualifier| Column { family: family.clone(), qualifier }),
        );
    }
    Ok(columns)
}

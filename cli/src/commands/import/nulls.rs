//! Handles nulls in the file where the table has a value. Keeping the value would blend two rows,
//! and deleting it would lose data, so the user must choose.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use basalt_client::{Filter, Scan, Select, Table};
use clap::ValueEnum;
use futures::TryStreamExt;
use tokio::runtime::Handle;

use super::plan::Plan;
use super::rules::shown;
use crate::commands::text::Plain;

/// Rows are looked up together until they have this many nulls, or this many bytes of keys and names.
const BATCH_NULLS: usize = 4096;
const BATCH_BYTES: usize = 1 << 20;
const UNREADABLE: &str =
    "cannot read the table to compare it with the file's nulls; --nulls spares that";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Nulls {
    /// Leave the table's value
    Keep,
    /// Delete the cell, with all its versions
    Delete,
}

/// A row of the file, and the families and qualifiers in which it is null.
struct NullRow {
    number: u64,
    key: Vec<u8>,
    columns: Vec<(String, Vec<u8>)>,
}

/// Fails if the table has a value where the file has a null. It blocks its thread.
pub fn check(table: &Table, plan: &Plan) -> Result<()> {
    let runtime = Handle::current();
    if is_empty(table).context(UNREADABLE)? {
        return Ok(());
    }
    let (mut batch, mut nulls, mut bytes, mut clash) = (Vec::new(), 0, 0, None);
    let mut look_up = |batch: &mut Vec<NullRow>| {
        if clash.is_none() {
            clash = runtime.block_on(find_clash(table, batch)).context(UNREADABLE)?;
        }
        batch.clear();
        anyhow::Ok(())
    };
    plan.each_row(|number, row| {
        if row.nulls.is_empty() {
            return Ok(());
        }
        nulls += row.nulls.len();
        bytes += row.key.len() + row.nulls.iter().map(|it| it.1.len()).sum::<usize>();
        let columns = row.nulls.into_iter().map(|(family, it)| (family.into(), it.into()));
        batch.push(NullRow { number, key: row.key, columns: columns.collect() });
        if nulls >= BATCH_NULLS || bytes >= BATCH_BYTES {
            (nulls, bytes) = (0, 0);
            look_up(&mut batch)?;
        }
        Ok(())
    })?;
    look_up(&mut batch)?;
    let Some((number, cell)) = clash else { return Ok(()) };
    bail!(
        "{} {number} has a null for {cell}, where the table has a value; \
         add --nulls delete or --nulls keep",
        plan.unit()
    )
}

/// Whether the table has no rows. This blocks its thread.
pub fn is_empty(table: &Table) -> Result<bool> {
    let mut first = table.scan(Scan::all().select(keys_only()).limit(1).in_pieces());
    Ok(Handle::current().block_on(first.try_next())?.is_none())
}

/// Finds the first row with a null where the table has a value, and returns its number and cell.
async fn find_clash(table: &Table, rows: &[NullRow]) -> Result<Option<(u64, String)>> {
    let columns: HashSet<_> = rows.iter().flat_map(|row| &row.columns).collect();
    let select = columns.into_iter().fold(keys_only(), |all, (family, it)| all.column(family, it));
    let found = table.get_many(rows.iter().map(|row| &row.key), select).await?;
    Ok(rows.iter().zip(found).find_map(|(row, found)| {
        let found = found?;
        let (family, qualifier) =
            row.columns.iter().find(|it| found.value(&it.0, &it.1).is_some())?;
        Some((row.number, format!("{family}:{} of row {}", Plain(qualifier), shown(&row.key))))
    }))
}

fn keys_only() -> Select {
    Select::all().filter(Filter::key_only())
}

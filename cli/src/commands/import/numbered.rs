//! Numbered rows whose keys the table has already. Each file counts from 1, so those are another
//! file's rows, unless an earlier run of the same import wrote them.

use anyhow::{Context, Result, bail};
use basalt_client::{Select, Table};
use tokio::runtime::Handle;

use super::nulls::is_empty;
use super::plan::Plan;
use super::rules::shown;

const BATCH_ROWS: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;
const UNREADABLE: &str = "cannot read the table to see whether it has rows with these numbers";

struct Numbered {
    number: u64,
    key: Vec<u8>,
    /// Families, qualifiers and values.
    cells: Vec<(String, Vec<u8>, Vec<u8>)>,
}

/// Fails if the import would change a value that the table has. It blocks its thread.
pub fn check(table: &Table, plan: &Plan) -> Result<()> {
    if is_empty(table).context(UNREADABLE)? {
        return Ok(());
    }
    let (mut batch, mut bytes) = (Vec::new(), 0);
    let look_up = |batch: &mut Vec<Numbered>| {
        let found = table.get_many(batch.iter().map(|row| &row.key), Select::all());
        let found = Handle::current().block_on(found).context(UNREADABLE)?;
        for (row, found) in batch.drain(..).zip(found) {
            let Some(found) = found else { continue };
            let differs = |(family, qualifier, value): &(String, Vec<u8>, Vec<u8>)| {
                found.value(family, qualifier).is_some_and(|stored| stored[..] != value[..])
            };
            if row.cells.iter().any(differs) {
                bail!(
                    "{} {} would replace row {}, since each file counts from 1; \
                     import into an empty table, or add a --key that tells the files apart",
                    plan.unit(),
                    row.number,
                    shown(&row.key)
                );
            }
        }
        Ok(())
    };
    // An error returned within the pass would be blamed on the line that filled the batch.
    let mut outcome = Ok(());
    plan.each_row(|number, row| {
        if outcome.is_ok() {
            let cells = row.cells.into_iter();
            let cells = cells.map(|it| (it.family.into(), it.qualifier.into(), it.value.into()));
            let row = Numbered { number, key: row.key, cells: cells.collect() };
            bytes +=
                row.key.len() + row.cells.iter().map(|it| it.1.len() + it.2.len()).sum::<usize>();
            batch.push(row);
            if batch.len() == BATCH_ROWS || bytes >= BATCH_BYTES {
                (bytes, outcome) = (0, look_up(&mut batch));
            }
        }
        Ok(())
    })?;
    outcome.and_then(|()| look_up(&mut batch))
}

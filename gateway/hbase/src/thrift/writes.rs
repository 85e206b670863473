//! Puts, deletes, increments and appends.

use basalt_client::{Durability, Table};
use basalt_proto::table::{Change, ChangeKind, Mutation};
use basalt_proto::{Error, Result, error};
use bytes::Bytes;

use super::rows::{Rows, Shape};
use super::value::Fields;
use super::{Arguments, Failure, Gateway, Outcome};
use crate::column::{Column, delete_row};
use crate::tables::{apply, apply_for_cells, apply_if, count_written};

/// What all the changes of one call have in common.
struct Terms {
    timestamp: Option<i64>,
    ttl_ms: u64,
    is_logged: bool,
}

impl Terms {
    fn new(timestamp: Option<i64>, ttl_ms: u64) -> Self {
        Self { timestamp, ttl_ms, is_logged: false }
    }

    fn change(&mut self, asked: &Fields) -> Result<Change> {
        self.is_logged |= asked.optional(4)?.unwrap_or(true);
        let column = Column::parse(&asked.get(2)?)?;
        if asked.or_default(1)? {
            return Ok(column.delete(self.timestamp));
        }
        Ok(Change {
            ttl_ms: self.ttl_ms,
            ..column.write(ChangeKind::Put, asked.or_default(3)?, self.timestamp)?
        })
    }

    /// Applies the strongest durability that any of the call's changes asks for.
    fn of(&self, table: Table) -> Table {
        table.with_durability(if self.is_logged { Durability::Sync } else { Durability::Skip })
    }
}

fn illegal(error: Error) -> Failure {
    Failure::Illegal(error.to_string())
}

impl Gateway {
    /// As in HBase, the deletes come first, so that one call can replace a family's cells.
    pub async fn mutate_row(&self, call: &mut Arguments<'_>) -> Outcome {
        let (table, mut row): (_, (_, Vec<&Fields>)) =
            (self.table(call)?, (call.next()?, call.next()?));
        row.1.sort_by_key(|asked| !asked.or_default::<bool>(1).unwrap_or_default());
        mutate(table, vec![row], call).await
    }

    pub async fn mutate_rows(&self, call: &mut Arguments<'_>) -> Outcome {
        let (table, rows): (_, Vec<&Fields>) = (self.table(call)?, call.next()?);
        let rows =
            rows.iter().map(|row| Ok((row.get(1)?, row.or_default(2)?))).collect::<Result<_>>()?;
        mutate(table, rows, call).await
    }

    pub async fn delete(&self, call: &mut Arguments<'_>, has_column: bool) -> Outcome {
        let (table, row) = (self.table(call)?, call.next()?);
        let change = match has_column {
            true => Column::parse(&call.next()?)?.delete(call.timestamp()?),
            false => delete_row(call.timestamp()?),
        };
        call.attributes()?;
        apply(&table, vec![Mutation { row, changes: vec![change], ..Mutation::default() }]).await?;
        Ok(None)
    }

    /// Its fields are the table, the row, the column and the amount.
    pub async fn increment(&self, asked: &Fields) -> Result<i64, Failure> {
        let Column { family, qualifier } = Column::parse(&asked.get(3)?)?;
        let (table, row): (String, Bytes) = (asked.get(1)?, asked.get(2)?);
        Ok(self
            .client
            .table(&table)
            .increment(row, &family, qualifier.unwrap_or_default(), asked.get(4)?)
            .await?)
    }

    pub async fn increment_all(&self, all: Vec<&Fields>) -> Outcome {
        for asked in all {
            self.increment(asked).await?;
        }
        Ok(None)
    }

    pub async fn append(&self, asked: &Fields) -> Outcome<Rows> {
        let (columns, values): (Vec<Bytes>, Vec<Bytes>) = (asked.get(3)?, asked.get(4)?);
        if columns.len() != values.len() {
            return Err(error!(InvalidArgument, "an append needs one value for each column").into());
        }
        let change =
            |(column, value)| Column::parse(&column)?.write(ChangeKind::Append, value, None);
        let changes = columns.into_iter().zip(values).map(change).collect::<Result<_>>()?;
        let mutation = Mutation { row: asked.get(2)?, changes, ..Mutation::default() };
        let table = self.client.table(&asked.get::<String>(1)?);
        let (rows, portion) = count_written(apply_for_cells(&table, mutation).await?);
        Ok(Rows::new(rows, Shape::Cells, portion))
    }

    pub async fn check_and_put(&self, args: &Fields) -> Outcome {
        let ttl_ms = Arguments { fields: args, last: 6, has_timestamp: false }.attributes()?;
        let mut terms = Terms::new(None, ttl_ms);
        // HBase would put the value all the same.
        if args.get::<&Fields>(6)?.or_default(1)? {
            return Err(Failure::Illegal("checkAndPut takes no mutation with isDelete".into()));
        }
        let mutation = Mutation {
            row: args.get(2)?,
            changes: vec![terms.change(args.get(6)?).map_err(illegal)?],
            condition: Column::parse(&args.get(3)?)?.has(args.or_default(5)?).map_err(illegal)?,
            ..Mutation::default()
        };
        let table = terms.of(self.client.table(&args.get::<String>(1)?));
        Ok(Some(apply_if(&table, mutation).await?.into()))
    }
}

/// A row's changes take effect together and in order.
async fn mutate(
    table: Table,
    rows: Vec<(Bytes, Vec<&Fields>)>,
    call: &mut Arguments<'_>,
) -> Outcome {
    let mut terms = Terms::new(call.timestamp()?, call.attributes()?);
    let mutation = |(row, asked): (Bytes, Vec<&Fields>)| {
        let changes = asked.into_iter().map(|asked| terms.change(asked)).collect::<Result<_>>()?;
        let mutation = Mutation { row, changes, ..Mutation::default() };
        mutation.check().map(|()| mutation)
    };
    let mutations: Result<_> =
        rows.into_iter().filter(|(_, asked)| !asked.is_empty()).map(mutation).collect();
    apply(&terms.of(table), mutations.map_err(illegal)?).await?;
    Ok(None)
}

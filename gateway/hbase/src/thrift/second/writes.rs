//! Puts, deletes, increments and appends, plain and conditional.

use basalt_client::{Durability, Table};
use basalt_proto::filter::Operator;
use basalt_proto::table::{Change, ChangeKind, Mutation};
use basalt_proto::{Result, bail, error};
use bytes::Bytes;

use super::check_no_visibility;
use crate::column::{Column, delete_row};
use crate::semantics::value_condition;
use crate::tables::{apply, apply_for_cells, apply_if, count_written};
use crate::thrift::rows::{Rows, Shape};
use crate::thrift::value::{Fields, Value};
use crate::thrift::{Outcome, ttl_among};

/// By their numbers in `TDurability`. `None` is the table's own. As in the first interface, a write
/// that asks for `SYNC_WAL` reaches the disk.
const DURABILITIES: [Option<Durability>; 5] = [
    None,
    Some(Durability::Skip),
    Some(Durability::Async),
    Some(Durability::Sync),
    Some(Durability::Sync),
];
/// By their numbers in `TDeleteType`.
const DELETES: [ChangeKind; 4] = [
    ChangeKind::DeleteVersion,
    ChangeKind::DeleteColumn,
    ChangeKind::DeleteFamily,
    ChangeKind::DeleteFamilyVersion,
];
/// By their numbers in `TCompareOp`.
const OPERATORS: [Operator; 6] = [
    Operator::Less,
    Operator::LessOrEqual,
    Operator::Equal,
    Operator::NotEqual,
    Operator::GreaterOrEqual,
    Operator::Greater,
];

pub struct Write {
    mutation: Mutation,
    durability: Option<Durability>,
}

type Translate = fn(&Fields) -> Result<Write>;

impl Write {
    /// Every kind of write has its row first, and its durability just after its attributes.
    fn new(asked: &Fields, mut changes: Vec<Change>, attributes: i16) -> Result<Self> {
        let ttl_ms = ttl_among(asked.or_default(attributes)?)?;
        changes.iter_mut().filter(|it| !it.kind().is_delete()).for_each(|it| it.ttl_ms = ttl_ms);
        check_no_visibility(asked, attributes + 2)?;
        let durability = numbered("durability", &DURABILITIES, asked.or_default(attributes + 1)?)?;
        let mutation = Mutation { row: asked.get(1)?, changes, ..Mutation::default() };
        Ok(Self { mutation, durability })
    }
}

fn numbered<T: Copy>(what: &str, choices: &[T], number: i32) -> Result<T> {
    let choice = choices.get(number as usize).copied();
    choice.ok_or_else(|| error!(Unsupported, "Basalt does not support {what} {number}"))
}

/// A durability that is as strong as each of the writes'.
fn strongest(writes: &[Write]) -> Option<Durability> {
    let levels = writes.iter().map(|write| write.durability);
    levels.reduce(|a, b| if a == b { a } else { Some(Durability::Sync) }).flatten()
}

fn with_durability(table: Table, durability: Option<Durability>) -> Table {
    durability.map(|durability| table.with_durability(durability)).unwrap_or(table)
}

/// Each struct of a column begins with the family and the qualifier.
fn change(asked: &Fields, kind: ChangeKind, timestamp: Option<i64>) -> Result<Change> {
    let is_of_family = matches!(kind, ChangeKind::DeleteFamily | ChangeKind::DeleteFamilyVersion);
    let qualifier = asked.optional(2)?.filter(|_| !is_of_family);
    Ok(Column { family: asked.get(1)?, qualifier }.change(kind, timestamp))
}

fn with_value(asked: &Fields, kind: ChangeKind, timestamp: Option<i64>) -> Result<Change> {
    if !asked.or_default::<Bytes>(5)?.is_empty() {
        bail!(Unsupported, "Basalt does not support the tags of cells");
    }
    Ok(Change { value: asked.get(3)?, ..change(asked, kind, timestamp)? })
}

fn each_column(asked: &Fields, change: impl Fn(&Fields) -> Result<Change>) -> Result<Vec<Change>> {
    asked.or_default::<Vec<&Fields>>(2)?.into_iter().map(change).collect()
}

pub fn put(asked: &Fields) -> Result<Write> {
    let usual = asked.optional(3)?;
    let put = |cell: &Fields| with_value(cell, ChangeKind::Put, cell.optional(4)?.or(usual));
    Write::new(asked, each_column(asked, put)?, 5)
}

/// As in HBase, the delete's own timestamp is only for a delete of the whole row.
pub fn delete(asked: &Fields) -> Result<Write> {
    let kind = numbered("type of delete", &DELETES, asked.optional(4)?.unwrap_or(1))?;
    let mut changes = each_column(asked, |column| change(column, kind, column.optional(3)?))?;
    if changes.is_empty() {
        changes.push(delete_row(asked.optional(3)?));
    }
    Write::new(asked, changes, 6)
}

/// Merges the puts and deletes of a `TRowMutations`.
pub fn of_row(asked: &Fields) -> Result<Write> {
    let (row, mut parts): (Bytes, _) = (asked.get(1)?, Vec::new());
    for part in asked.get::<Vec<&Fields>>(2)? {
        parts.extend(part.optional(1)?.map(put).transpose()?);
        parts.extend(part.optional(2)?.map(delete).transpose()?);
    }
    if parts.iter().any(|part| part.mutation.row != row) {
        bail!(InvalidArgument, "the mutations of row {} include another row", row.escape_ascii());
    }
    let durability = strongest(&parts);
    let changes = parts.into_iter().flat_map(|part| part.mutation.changes).collect();
    Ok(Write { mutation: Mutation { row, changes, ..Mutation::default() }, durability })
}

pub async fn apply_all(table: Table, asked: Vec<&Fields>, translate: Translate) -> Outcome {
    let writes = asked.into_iter().map(translate).collect::<Result<Vec<_>>>()?;
    writes.iter().try_for_each(|write| write.mutation.check())?;
    let table = with_durability(table, strongest(&writes));
    apply(&table, writes.into_iter().map(|write| write.mutation).collect()).await?;
    Ok(None)
}

pub async fn apply_if_equal(table: Table, args: &Fields, translate: Translate) -> Outcome {
    let write = translate(args.get(6)?)?;
    apply_checked(table, args, Operator::Equal, args.or_default(5)?, write).await
}

pub async fn check_and_mutate(table: Table, args: &Fields) -> Outcome {
    let operator = numbered("comparison", &OPERATORS, args.get(5)?)?;
    apply_checked(table, args, operator, args.or_default(6)?, of_row(args.get(7)?)?).await
}

/// The arguments begin with the table, and the row, family and qualifier to check.
async fn apply_checked(
    table: Table,
    args: &Fields,
    operator: Operator,
    expected: Bytes,
    Write { mut mutation, durability }: Write,
) -> Outcome {
    if args.get::<Bytes>(2)? != mutation.row {
        return Err(
            error!(InvalidArgument, "a condition must be of the row that it changes").into()
        );
    }
    mutation.condition =
        Some(value_condition(args.get(3)?, args.get(4)?, operator, expected).into());
    Ok(Some(Value::from(apply_if(&with_durability(table, durability), mutation).await?)))
}

pub async fn increment(table: Table, asked: &Fields) -> Result<Rows> {
    let add = |column: &Fields| {
        let value = column.optional::<i64>(3)?.unwrap_or(1).to_be_bytes().to_vec().into();
        Ok(Change { value, ..change(column, ChangeKind::Increment, None)? })
    };
    apply_for_result(table, Write::new(asked, each_column(asked, add)?, 4)?, asked.optional(7)?)
        .await
}

pub async fn append(table: Table, asked: &Fields) -> Result<Rows> {
    let changes = each_column(asked, |cell| with_value(cell, ChangeKind::Append, None))?;
    apply_for_result(table, Write::new(asked, changes, 3)?, asked.optional(6)?).await
}

async fn apply_for_result(table: Table, write: Write, returns: Option<bool>) -> Result<Rows> {
    let table = with_durability(table, write.durability);
    let (mut rows, portion) = count_written(apply_for_cells(&table, write.mutation).await?);
    if returns == Some(false) {
        rows.iter_mut().for_each(Vec::clear);
    }
    Ok(Rows::new(rows, Shape::Result, portion))
}

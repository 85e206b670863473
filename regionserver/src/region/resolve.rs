//! Turns a mutation into the cells that it writes.

use std::collections::HashMap;

use basalt_proto::rpc::Failure;
use basalt_proto::table::{Change, ChangeKind, Columns, Mutation, Outcome, Row, Schema, Selection};
use basalt_proto::{Result, bail};
use basalt_store::Kind;
use bytes::Bytes;

use crate::log::{Cell, Entry};

/// Refusals are logged and answered by the thousand, and quote what the caller sent.
const REFUSAL_BYTES: usize = 300;

/// The newest timestamp and value of each column that a mutation increments.
#[derive(Default)]
pub struct Counters(HashMap<(u32, Bytes), Option<(i64, Bytes)>>);

impl Counters {
    pub fn new(schema: &Schema, selection: &Selection, row: Row) -> Result<Self> {
        let mut columns = HashMap::new();
        for Columns { family, qualifiers } in &selection.columns {
            let family = schema.family(family.as_bytes())?.id;
            columns.extend(qualifiers.iter().map(|qualifier| ((family, qualifier.clone()), None)));
        }
        for cell in row.cells {
            let column = (schema.family(&cell.family)?.id, cell.qualifier);
            columns.insert(column, Some((cell.timestamp, cell.value)));
        }
        Ok(Self(columns))
    }

    /// Lets an increment see what came before it in the same mutation.
    fn follow(&mut self, kind: Kind, cell: &Cell, timestamp: i64) {
        let replace = |newest: &mut Option<(i64, Bytes)>| {
            if newest.as_ref().is_none_or(|(time, _)| *time <= timestamp) {
                *newest = (kind == Kind::Put).then(|| (timestamp, cell.value.clone()));
            }
        };
        if kind == Kind::DeleteFamily {
            let in_family = self.0.iter_mut().filter(|((family, _), _)| *family == cell.family);
            in_family.for_each(|(_, newest)| replace(newest));
        } else if !self.0.is_empty() {
            self.0.entry((cell.family, cell.qualifier.clone())).and_modify(replace);
        }
    }

    /// The counter's timestamp, if it exists, and its value.
    fn current(&self, family: u32, change: &Change) -> Result<(Option<i64>, i64)> {
        let Some(Some((timestamp, value))) = self.0.get(&(family, change.qualifier.clone())) else {
            return Ok((None, 0));
        };
        match (**value).try_into() {
            Ok(bytes) => Ok((Some(*timestamp), i64::from_be_bytes(bytes))),
            Err(_) => bail!(
                InvalidArgument,
                "{}:{} is not a counter: it has {} bytes, not 8",
                change.family.escape_ascii(),
                change.qualifier.escape_ascii(),
                value.len()
            ),
        }
    }
}

fn increments(mutation: &Mutation) -> impl Iterator<Item = &Change> {
    mutation.changes.iter().filter(|change| change.kind() == ChangeKind::Increment)
}

pub fn reads(mutation: &Mutation) -> bool {
    increments(mutation).next().is_some()
}

/// The columns to read first, if any. An unknown family is left for [`entry`] to refuse.
pub fn counters_read_by(schema: &Schema, mutation: &Mutation) -> Option<Selection> {
    let column = |change: &Change| {
        let family = schema.family(&change.family).ok()?.name.clone();
        Some(Columns { family, qualifiers: vec![change.qualifier.clone()] })
    };
    let columns: Vec<_> = increments(mutation).filter_map(column).collect();
    (!columns.is_empty()).then_some(Selection { columns, versions: 1 })
}

/// A refusal is logged too, so that a retry gets the same answer.
pub fn entry(
    schema: &Schema,
    index: u32,
    mutation: &Mutation,
    clock_ms: i64,
    counters: &mut Result<Counters>,
) -> Entry {
    let counters = counters.as_mut().map_err(|unreadable| unreadable.clone());
    match counters.and_then(|counters| cells(schema, mutation, clock_ms, counters)) {
        Ok((cells, counters)) => {
            let outcome = Outcome { index, counters, failure: None };
            Entry { outcome: Some(outcome), row: mutation.row.clone(), cells }
        }
        Err(cause) => {
            let mut failure = Failure::from(cause);
            failure.message.truncate(failure.message.floor_char_boundary(REFUSAL_BYTES));
            let outcome = Outcome { index, counters: Vec::new(), failure: Some(failure) };
            Entry { outcome: Some(outcome), row: mutation.row.clone(), cells: Vec::new() }
        }
    }
}

fn cells(
    schema: &Schema,
    mutation: &Mutation,
    clock_ms: i64,
    counters: &mut Counters,
) -> Result<(Vec<Cell>, Vec<i64>)> {
    let mut cells = Vec::with_capacity(mutation.changes.len());
    let mut sums = Vec::new();
    for change in &mutation.changes {
        let families = match change.kind() {
            ChangeKind::DeleteRow => &schema.families[..],
            _ => std::slice::from_ref(schema.family(&change.family)?),
        };
        for family in families {
            let (mut timestamp, qualifier) = (change.timestamp, change.qualifier.clone());
            let (kind, qualifier, value) = match change.kind() {
                ChangeKind::Put => (Kind::Put, qualifier, change.value.clone()),
                ChangeKind::Increment => {
                    let (written, before) = counters.current(family.id, change)?;
                    let amount = i64::from_be_bytes((*change.value).try_into().unwrap_or_default());
                    let sum = *sums.push_mut(before.wrapping_add(amount));
                    // An older timestamp would hide the sum behind the value that it replaces.
                    timestamp = written.filter(|&written| written > clock_ms);
                    (Kind::Put, qualifier, Bytes::copy_from_slice(&sum.to_be_bytes()))
                }
                ChangeKind::DeleteColumn => (Kind::DeleteColumn, qualifier, Bytes::new()),
                ChangeKind::DeleteFamily | ChangeKind::DeleteRow => {
                    (Kind::DeleteFamily, Bytes::new(), Bytes::new())
                }
            };
            let cell =
                Cell { family: family.id, kind: kind.code().into(), qualifier, timestamp, value };
            counters.follow(kind, &cell, timestamp.unwrap_or(clock_ms));
            cells.push(cell);
        }
    }
    Ok((cells, sums))
}

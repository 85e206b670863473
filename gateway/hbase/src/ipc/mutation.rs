//! From HBase's puts, deletes, increments and appends to Basalt's mutations.

use std::collections::HashSet;

use crate::schema::DURABILITIES;
use crate::semantics::{LATEST, ttl_of, value_condition};
use basalt_proto::table::{
    Change, ChangeKind, Condition, Durability, Mutation, RAISED_VALUE_BYTES, Selection, TimeRange,
};
use bytes::Bytes;

use super::cells::BlockCell;
use super::exception::{Exception, Outcome};
use super::wire::cell::Type as CellType;
use super::wire::mutation_proto::Type;
use super::wire::qualifier_value::DeleteType;
use super::{filter, names, wire};

/// The attribute that is false when the caller does not want the new cells.
const RETURN_RESULTS: &str = "_rr_";

pub struct Write {
    pub mutation: Mutation,
    pub durability: Durability,
}

impl Write {
    pub fn appends(&self) -> bool {
        self.mutation.changes.iter().any(|change| change.kind() == ChangeKind::Append)
    }

    /// `cells` are the mutation's share of the cell block.
    pub fn new(
        sent: wire::MutationProto,
        cells: Vec<BlockCell>,
        nonce_group: Option<u64>,
    ) -> Outcome<Self> {
        let kind = sent.mutate_type.and_then(|code| Type::try_from(code).ok());
        let kind = kind.ok_or_else(|| Exception::refusal("the mutation's type is unknown"))?;
        let durability = DURABILITIES.get(sent.durability.unwrap_or(0) as usize);
        let &(_, durability) =
            durability.ok_or_else(|| Exception::refusal("the durability is unknown"))?;
        let row =
            sent.row.clone().or(cells.first().map(|cell| cell.row.clone())).unwrap_or_default();
        if cells.iter().any(|cell| cell.row != row) {
            return Err(Exception::refusal("a mutation has a cell of another row"));
        }

        let mut changes = match cells.is_empty() {
            true => inline_changes(kind, &sent)?,
            false => {
                cells.into_iter().map(|cell| block_change(kind, cell)).collect::<Outcome<_>>()?
            }
        };
        if kind == Type::Delete && changes.is_empty() {
            changes.push(Change {
                kind: ChangeKind::DeleteRow.into(),
                timestamp: sent.timestamp,
                ..Change::default()
            });
        }
        let mut ttl_ms = None;
        for attribute in &sent.attributes {
            ttl_ms = ttl_of(attribute.name.as_bytes(), attribute.value())?.or(ttl_ms);
        }
        let builds_on =
            sent.time_range.map(TimeRange::from).filter(|range| *range != TimeRange::default());
        for change in &mut changes {
            change.timestamp.take_if(|&mut timestamp| timestamp == LATEST);
            change.ttl_ms = ttl_ms.filter(|_| !change.kind().is_delete()).unwrap_or(0);
            change.builds_on = builds_on.map(Box::new);
        }

        let builds_on_value = matches!(kind, Type::Increment | Type::Append);
        if builds_on_value && changes.len() > 1 {
            keep_last_of_each_column(&mut changes);
        }
        let is_declined = |attribute: &wire::NameBytesPair| {
            attribute.name == RETURN_RESULTS && attribute.value() == [0]
        };
        let nonce = names::nonce(nonce_group, sent.nonce).filter(|_| builds_on_value);
        let mutation = Mutation {
            row,
            changes,
            condition: None,
            supersedes: false,
            nonce: nonce.map(|nonce| nonce.to_vec().into()).unwrap_or_default(),
            returns_cells: builds_on_value && !sent.attributes.iter().any(is_declined),
        };
        Ok(Self { mutation, durability })
    }

    /// Merges two mutations of the same row into one.
    pub fn and(mut self, next: Self) -> Outcome<Self> {
        let (ours, theirs) = (&mut self.mutation, next.mutation);
        if ours.row != theirs.row {
            return Err(Exception::refusal(
                "changes to several rows are atomic only through MultiRowMutationService",
            ));
        }
        ours.changes.extend(theirs.changes);
        ours.returns_cells |= theirs.returns_cells;
        if ours.nonce.is_empty() {
            ours.nonce = theirs.nonce;
        }
        self.durability = stronger(self.durability, next.durability);
        Ok(self)
    }

    /// Adds the condition, if there is one, and checks the whole.
    pub fn finish(mut self, condition: Option<wire::Condition>) -> Outcome<Self> {
        if condition.as_ref().is_some_and(|condition| condition.row != self.mutation.row) {
            return Err(Exception::refusal("a condition must be of the row that it changes"));
        }
        self.mutation.condition = condition.map(translate_condition).transpose()?.map(Box::new);
        self.mutation.check_within(RAISED_VALUE_BYTES)?;
        Ok(self)
    }
}

/// The durability of changes that are written together.
pub fn stronger(one: Durability, other: Durability) -> Durability {
    match [one, other] {
        _ if one == other => one,
        // The table's level may be the strongest.
        levels if levels.contains(&Durability::Default) => Durability::Sync,
        _ => one.max(other),
    }
}

/// HBase builds each of a column's changes on the stored value, so only the last one counts.
fn keep_last_of_each_column(changes: &mut Vec<Change>) {
    let mut seen = HashSet::new();
    changes.reverse();
    changes.retain(|change| seen.insert((change.family.clone(), change.qualifier.clone())));
    changes.reverse();
}

fn inline_changes(kind: Type, sent: &wire::MutationProto) -> Outcome<Vec<Change>> {
    let change = |family: &Bytes, column: &wire::QualifierValue| {
        if !column.tags().is_empty() {
            return Err(Exception::unsupported("the tags of cells"));
        }
        let cell = match column.delete_type.map(DeleteType::try_from) {
            None if kind != Type::Delete => CellType::Put,
            None | Some(Ok(DeleteType::OneVersion)) => CellType::Delete,
            Some(Ok(DeleteType::MultipleVersions)) => CellType::DeleteColumn,
            Some(Ok(DeleteType::Family)) => CellType::DeleteFamily,
            Some(Ok(DeleteType::FamilyVersion)) => CellType::DeleteFamilyVersion,
            Some(Err(unknown)) => return Err(Exception::refusal(unknown)),
        };
        Ok(Change {
            kind: change_kind(kind, cell)?.into(),
            family: family.clone(),
            qualifier: column.qualifier.clone().unwrap_or_default(),
            timestamp: column.timestamp.or(sent.timestamp.filter(|_| kind == Type::Put)),
            value: column.value.clone().unwrap_or_default(),
            ..Change::default()
        })
    };
    // HBase would ignore an empty family, and so might delete the whole row.
    if let Some(empty) =
        sent.families.iter().find(|it| it.changes.is_empty() && kind == Type::Delete)
    {
        let family = empty.family.escape_ascii();
        return Err(Exception::refusal(format_args!(
            "a delete names family {family} but nothing of it"
        )));
    }
    let columns = sent
        .families
        .iter()
        .flat_map(|it| it.changes.iter().map(move |column| (&it.family, column)));
    columns.map(|(family, column)| change(family, column)).collect()
}

fn block_change(kind: Type, cell: BlockCell) -> Outcome<Change> {
    let BlockCell { family, qualifier, timestamp, code, value, .. } = cell;
    let kind = change_kind(kind, CellType::try_from(i32::from(code)).map_err(Exception::refusal)?)?;
    Ok(Change {
        kind: kind.into(),
        family,
        qualifier,
        timestamp: Some(timestamp),
        value,
        ..Change::default()
    })
}

/// A put may carry tombstones too.
fn change_kind(mutation: Type, cell: CellType) -> Outcome<ChangeKind> {
    Ok(match (mutation, cell) {
        (Type::Put, CellType::Put) => ChangeKind::Put,
        (Type::Increment, CellType::Put) => ChangeKind::Increment,
        (Type::Append, CellType::Put) => ChangeKind::Append,
        (Type::Put | Type::Delete, CellType::Delete) => ChangeKind::DeleteVersion,
        (Type::Put | Type::Delete, CellType::DeleteColumn) => ChangeKind::DeleteColumn,
        (Type::Put | Type::Delete, CellType::DeleteFamily) => ChangeKind::DeleteFamily,
        (Type::Put | Type::Delete, CellType::DeleteFamilyVersion) => {
            ChangeKind::DeleteFamilyVersion
        }
        _ => {
            return Err(Exception::refusal(format_args!(
                "a mutation of type {mutation:?} has a cell of type {cell:?}"
            )));
        }
    })
}

pub fn translate_condition(sent: wire::Condition) -> Outcome<Condition> {
    let mut condition = match (&sent.filter, &sent.comparator) {
        (Some(filter), _) => {
            let selection =
                Selection { filter: Some(filter::translate(filter)?), ..Selection::default() };
            Condition { selection: Some(selection), negated: false }
        }
        (None, Some(comparator)) => {
            let operator = filter::operator(sent.compare_type.unwrap_or_default())?;
            // Whichever comparator is named, only its bytes count.
            let expected = filter::comparison(operator, comparator)?.operand;
            let qualifier = sent.qualifier.clone().unwrap_or_default();
            value_condition(names::text(sent.family())?, qualifier, operator, expected)
        }
        (None, None) => return Err(Exception::refusal("a condition needs a filter or a value")),
    };
    condition.selection.get_or_insert_default().time_range = sent.time_range.map(Into::into);
    Ok(condition)
}

//! A sorted map to which mutations are applied in order.

use std::collections::BTreeMap;

use basalt_proto::table::{
    Cell, Change, ChangeKind, Columns, Family, KeyRange, Mutation, Outcome, Row, Schema, Selection,
};
use bytes::Bytes;

use crate::filter::Reading;

#[derive(Clone)]
struct Version {
    timestamp: i64,
    ttl_ms: u64,
    value: Bytes,
}

impl Version {
    fn shows(&self, now_ms: i64) -> bool {
        self.ttl_ms == 0 || self.timestamp.saturating_add_unsigned(self.ttl_ms) >= now_ms
    }
}

/// By family name and qualifier, then newest first.
type StoredRow = BTreeMap<(Bytes, Bytes), Vec<Version>>;

#[derive(Clone)]
pub struct Model {
    schema: Schema,
    rows: BTreeMap<Bytes, StoredRow>,
}

/// How many of a column's versions its family's limits let stay.
fn within_limits(versions: &[Version], family: &Family, now_ms: i64) -> usize {
    let stays = |(place, version): &(u32, &Version)| {
        let is_young = family.ttl_ms == 0 || now_ms - version.timestamp <= family.ttl_ms as i64;
        *place < family.max_versions && (is_young || *place < family.min_versions)
    };
    (0..).zip(versions).take_while(stays).count()
}

impl Model {
    pub fn new(schema: Schema) -> Self {
        Self { schema, rows: BTreeMap::new() }
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// What the old limits had removed stays removed.
    pub fn alter(&mut self, schema: Schema, now_ms: i64) {
        for row in self.rows.values_mut() {
            row.retain(|(family, _), _| schema.family(family).is_ok());
            for ((family, _), versions) in row {
                versions.truncate(within_limits(
                    versions,
                    self.schema.family(family).unwrap(),
                    now_ms,
                ));
            }
        }
        self.schema = schema;
    }

    /// `None` if the mutation is refused.
    pub fn apply(&mut self, mutation: &Mutation, now_ms: i64) -> Option<Outcome> {
        let (mut outcome, mut clock) = (Outcome::default(), now_ms);
        if let Some(condition) = &mutation.condition {
            let found = self.get(&mutation.row, condition.selection.as_ref()?, now_ms);
            if found.cells.is_empty() != condition.negated {
                return Some(Outcome { skipped: true, ..outcome });
            }
            clock = found.cells.first().map_or(clock, |cell| cell.timestamp.max(clock));
        }
        let mut row = self.rows.get(&mutation.row).cloned().unwrap_or_default();
        for change in &mutation.changes {
            if !change.kind().is_delete() {
                row.entry((change.family.clone(), change.qualifier.clone())).or_default();
            }
            for ((family, qualifier), versions) in &mut row {
                let applies = match change.kind() {
                    ChangeKind::DeleteRow => true,
                    ChangeKind::DeleteFamily | ChangeKind::DeleteFamilyVersion => {
                        *family == change.family
                    }
                    _ => *family == change.family && *qualifier == change.qualifier,
                };
                if applies {
                    versions.truncate(within_limits(
                        versions,
                        self.schema.family(family).ok()?,
                        now_ms,
                    ));
                    apply_change(versions, change, clock, now_ms, &mut outcome)?;
                }
            }
        }
        self.rows.insert(mutation.row.clone(), row);
        Some(outcome)
    }

    pub fn get(&self, row: &Bytes, selection: &Selection, now_ms: i64) -> Row {
        let found = self.scan(&KeyRange::of_row(row), selection, false, now_ms).pop();
        found.unwrap_or_else(|| Row { key: row.clone(), cells: Vec::new() })
    }

    pub fn scan(
        &self,
        range: &KeyRange,
        selection: &Selection,
        reversed: bool,
        now_ms: i64,
    ) -> Vec<Row> {
        let mut stored: Vec<_> = self.rows.iter().filter(|(key, _)| range.contains(key)).collect();
        if reversed {
            stored.reverse();
        }
        let mut reading = Reading::new(selection, reversed);
        let read = |(key, row): (&Bytes, _)| Row {
            key: key.clone(),
            cells: reading.row(key, self.selected(row, selection, now_ms)),
        };
        stored.into_iter().map(read).filter(|row| !row.cells.is_empty()).collect()
    }

    /// Every version that shows, of the selected columns and times.
    fn selected(&self, row: &StoredRow, selection: &Selection, now_ms: i64) -> Vec<Cell> {
        let mut cells = Vec::new();
        for ((name, qualifier), versions) in row {
            let family = self.schema.family(name).unwrap();
            let selects = |columns: &Columns| {
                columns.family == family.name
                    && (columns.qualifiers.is_empty() || columns.qualifiers.contains(qualifier))
            };
            if !selection.columns.is_empty() && !selection.columns.iter().any(selects) {
                continue;
            }
            let times =
                selection.family_time_ranges.get(&family.name).or(selection.time_range.as_ref());
            let in_time = |at: i64| {
                times.is_none_or(|times| times.start <= at && times.end.is_none_or(|end| at < end))
            };
            for version in &versions[..within_limits(versions, family, now_ms)] {
                if version.shows(now_ms) && in_time(version.timestamp) {
                    let Version { timestamp, value, .. } = version.clone();
                    cells.push(Cell {
                        family: name.clone(),
                        qualifier: qualifier.clone(),
                        timestamp,
                        value,
                    });
                }
            }
        }
        cells
    }
}

fn apply_change(
    versions: &mut Vec<Version>,
    change: &Change,
    clock: i64,
    now_ms: i64,
    outcome: &mut Outcome,
) -> Option<()> {
    // An expired version holds its place only while an older one still shows.
    while versions.pop_if(|oldest| !oldest.shows(now_ms)).is_some() {}
    let newest = versions.iter().find(|version| version.shows(now_ms)).cloned();
    let timestamp = change.timestamp.unwrap_or(clock);
    let mut new = Version { timestamp, ttl_ms: change.ttl_ms, value: change.value.clone() };
    match change.kind() {
        ChangeKind::DeleteColumn | ChangeKind::DeleteFamily | ChangeKind::DeleteRow => {
            versions.retain(|version| version.timestamp > timestamp);
            return Some(());
        }
        ChangeKind::DeleteVersion | ChangeKind::DeleteFamilyVersion => {
            let doomed = change.timestamp.or(newest.map(|newest| newest.timestamp));
            versions.retain(|version| Some(version.timestamp) != doomed);
            return Some(());
        }
        ChangeKind::Put => {}
        ChangeKind::Increment => {
            let number = |bytes: &Bytes| bytes[..].try_into().ok().map(i64::from_be_bytes);
            let old = newest.as_ref().map_or(Some(0), |old| number(&old.value))?;
            let sum = outcome.counters.push_mut(old.wrapping_add(number(&change.value)?));
            new.value = sum.to_be_bytes().to_vec().into();
        }
        ChangeKind::Append => {
            let old = newest.as_ref().map(|old| old.value.clone()).unwrap_or_default();
            new.value = [old, new.value].concat().into();
            outcome.lengths.push(new.value.len() as u32);
        }
    }
    if let Some(old) = newest.filter(|_| change.kind() != ChangeKind::Put) {
        new.timestamp = timestamp.max(old.timestamp);
        new.ttl_ms = if change.ttl_ms == 0 { old.ttl_ms } else { change.ttl_ms };
    }
    versions.retain(|version| version.timestamp != new.timestamp);
    versions.insert(versions.partition_point(|version| version.timestamp > new.timestamp), new);
    Some(())
}

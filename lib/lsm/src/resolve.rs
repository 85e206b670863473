//! Turns a mutation into the cells that it writes.

use std::collections::BTreeMap;

use basalt_proto::table::{
    Cell, Change, ChangeKind, Family, MAX_MUTATION_BYTES, MAX_VALUE_BYTES, Mutation, Outcome,
    Schema, Sequence, check_size,
};
use basalt_proto::{Result, bail};
use bytes::Bytes;

use crate::cell::{Kind, NEVER, Write};
use crate::draft::{Draft, Needs};
use crate::nonce;
use crate::query::Query;
use crate::read::{ReadPoint, Snapshot};
use crate::supersede::FutureCells;

/// Whether `mutation` must be [prepared](Snapshot::prepare). `may_expire` says that cells with a TTL
/// of their own are stored, or will be before it is done.
pub fn needs_read(mutation: &Mutation, may_expire: bool) -> bool {
    mutation.condition.is_some()
        || mutation.supersedes
        || !mutation.nonce.is_empty()
        || mutation.changes.iter().any(|change| reads(change, may_expire))
}

fn reads(change: &Change, may_expire: bool) -> bool {
    match change.kind() {
        ChangeKind::Put => may_expire && change.timestamp.is_some(),
        ChangeKind::DeleteColumn | ChangeKind::DeleteFamily | ChangeKind::DeleteRow => false,
        ChangeKind::Increment | ChangeKind::Append => true,
        ChangeKind::DeleteVersion | ChangeKind::DeleteFamilyVersion => true,
    }
}

/// What a mutation found in its row. The default suits one that needs no read.
#[derive(Default)]
pub struct Prepared {
    drafts: BTreeMap<u32, Draft>,
    is_skipped: bool,
    /// The timestamp of the cell that met the condition. Default timestamps are raised to it, so
    /// that the cell does not hide the changes.
    not_before: i64,
    future: FutureCells,
    /// What the row has kept under the mutation's nonce, if it has been applied before.
    earlier: Option<Bytes>,
}

impl Snapshot {
    /// Reads what `mutation` depends on. It sees every write so far, so the row must stay locked
    /// until the mutation is inserted.
    pub async fn prepare(
        &self,
        mutation: &Mutation,
        may_expire: bool,
        now_ms: i64,
    ) -> Result<Prepared> {
        let (schema, mut prepared) = (&self.0.schema, Prepared::default());
        let mut needs = BTreeMap::<u32, (&Family, Needs)>::new();
        for change in
            mutation.changes.iter().filter(|change| change.kind() != ChangeKind::DeleteRow)
        {
            let family = schema.family(&change.family)?;
            if reads(change, may_expire) {
                let (_, needs) = needs.entry(family.id).or_insert((family, Needs::default()));
                let builds_on_value = change.kind().builds_on_value();
                needs.qualifiers.push(change.qualifier.clone());
                needs.all_columns |= change.kind() == ChangeKind::DeleteFamilyVersion;
                needs.all_versions |= !builds_on_value || change.builds_on.is_some();
                needs.values |= builds_on_value;
            }
        }
        if !mutation.nonce.is_empty() {
            let qualifiers = vec![mutation.nonce.clone()];
            let needs = Needs { qualifiers, values: true, ..Needs::default() };
            let nonces =
                Draft::read(self, &mutation.row, &Family::of_nonces(), needs, now_ms).await?;
            prepared.earlier = nonces.newest(&mutation.nonce).map(|kept| kept.value.clone());
        }
        if let Some(condition) = mutation.condition.as_ref().filter(|_| prepared.earlier.is_none())
        {
            let query = Query::new(schema, &condition.selection.clone().unwrap_or_default())?;
            let sequence = Sequence { epoch: u64::MAX, counter: u64::MAX };
            let found = self.get(&mutation.row, &query, ReadPoint { sequence, now_ms }).await?;
            prepared.not_before = found.iter().next().map_or(0, |cell| cell.timestamp);
            prepared.is_skipped = found.is_empty() != condition.negated;
        }
        if mutation.supersedes && !prepared.is_skipped {
            prepared.future = FutureCells::read(self, &mutation.row, now_ms).await?;
        }
        for (family, needs) in needs.into_values().filter(|_| !prepared.is_skipped) {
            let draft = Draft::read(self, &mutation.row, family, needs, now_ms).await?;
            prepared.drafts.insert(family.id, draft);
        }
        Ok(prepared)
    }
}

impl Prepared {
    pub fn is_repeat(&self) -> bool {
        self.earlier.is_some()
    }

    /// The writes, and what to tell the caller. After an error, nothing is to be written.
    pub fn resolve(
        mut self,
        schema: &Schema,
        mutation: &Mutation,
        clock_ms: i64,
    ) -> Result<(Vec<Write>, Outcome)> {
        if let Some(kept) = &self.earlier {
            let cells = nonce::recall(kept, self.present_values(schema, mutation))?;
            return Ok((Vec::new(), Outcome { cells, ..Outcome::default() }));
        }
        let mut resolved = Resolved {
            returns_cells: mutation.returns_cells,
            writes: Vec::with_capacity(mutation.changes.len()),
            outcome: Outcome { skipped: self.is_skipped, ..Outcome::default() },
            appended_bytes: 0,
        };
        for change in mutation.changes.iter().filter(|_| !self.is_skipped) {
            let families = match change.kind() {
                ChangeKind::DeleteRow => &schema.families[..],
                _ => std::slice::from_ref(schema.family(&change.family)?),
            };
            let usual = clock_ms.max(self.not_before);
            for family in families {
                let stamp = || self.future.stamp(change, &family.name, usual);
                let timestamp = change.timestamp.unwrap_or_else(stamp);
                if change.timestamp.is_none() && change.ttl_ms != 0 && timestamp > usual {
                    bail!(
                        InvalidArgument,
                        "the column has a cell from the future, and a TTL would count from its time, {timestamp}: delete it first"
                    );
                }
                resolved.add(change, family.id, timestamp, self.drafts.get_mut(&family.id))?;
            }
        }
        if !mutation.nonce.is_empty() && !self.is_skipped {
            resolved.writes.push(nonce::remember(
                &mutation.nonce,
                &resolved.outcome.cells,
                clock_ms,
            ));
        }
        Ok((resolved.writes, resolved.outcome))
    }

    /// Each increment and append, with its column's newest value.
    fn present_values<'a>(
        &self,
        schema: &Schema,
        mutation: &'a Mutation,
    ) -> impl Iterator<Item = (&'a Change, Bytes)> {
        let value = move |change: &Change| {
            let draft = self.drafts.get(&schema.family(&change.family).ok()?.id)?;
            Some(draft.newest(&change.qualifier)?.value.clone())
        };
        let changes = mutation.changes.iter().filter(|change| change.kind().builds_on_value());
        changes.map(move |change| (change, value(change).unwrap_or_default()))
    }
}

struct Resolved {
    returns_cells: bool,
    writes: Vec<Write>,
    outcome: Outcome,
    appended_bytes: usize,
}

impl Resolved {
    fn add(
        &mut self,
        change: &Change,
        family: u32,
        timestamp: i64,
        draft: Option<&mut Draft>,
    ) -> Result<()> {
        let qualifier = &change.qualifier;
        let put = |timestamp: i64, ttl_ms, value| {
            let expires =
                if ttl_ms == 0 { NEVER } else { timestamp.saturating_add_unsigned(ttl_ms) };
            Write {
                family,
                kind: Kind::Put,
                qualifier: qualifier.clone(),
                timestamp,
                value,
                expires,
            }
        };
        let write = match (change.kind(), draft.as_deref()) {
            (ChangeKind::Put, _) => put(timestamp, change.ttl_ms, change.value.clone()),
            (ChangeKind::DeleteColumn, _) => {
                Write::tombstone(family, Kind::DeleteColumn, qualifier.clone(), timestamp)
            }
            (ChangeKind::DeleteFamily | ChangeKind::DeleteRow, _) => {
                Write::tombstone(family, Kind::DeleteFamily, Bytes::new(), timestamp)
            }
            (ChangeKind::Increment | ChangeKind::Append, Some(columns)) => {
                let range = change.builds_on.as_deref().copied().unwrap_or_default();
                let old = columns.newest_within(qualifier, range);
                let value = self.build_on(old.map(|old| &old.value), change)?;
                let kept_ttl = old.filter(|_| change.ttl_ms == 0).map(|old| old.ttl_ms());
                // An older timestamp would hide the result behind the value that it replaces.
                let timestamp = old.map_or(timestamp, |old| old.timestamp.max(timestamp));
                if self.returns_cells {
                    let Change { family, qualifier, .. } = change.clone();
                    self.outcome.cells.push(Cell {
                        family,
                        qualifier,
                        timestamp,
                        value: value.clone(),
                    });
                }
                put(timestamp, kept_ttl.unwrap_or(change.ttl_ms), value)
            }
            (_, Some(_)) => {
                draft.into_iter().for_each(|draft| self.delete_version(change, draft));
                return Ok(());
            }
            (kind, None) => bail!(Internal, "a change of kind {kind:?} was not prepared"),
        };
        match (write.kind, draft) {
            (Kind::Put, Some(draft)) => draft.put(&write, &mut self.writes),
            (Kind::DeleteFamily, Some(draft)) => draft.delete_until(None, timestamp),
            (_, Some(draft)) => draft.delete_until(Some(qualifier), timestamp),
            (_, None) => {}
        }
        self.writes.push(write);
        Ok(())
    }

    fn delete_version(&mut self, change: &Change, draft: &mut Draft) {
        let qualifiers = match change.kind() {
            ChangeKind::DeleteFamilyVersion => draft.qualifiers(),
            _ => vec![change.qualifier.clone()],
        };
        for qualifier in qualifiers {
            let newest = || draft.newest(&qualifier).map(|version| version.timestamp);
            if let Some(timestamp) = change.timestamp.or_else(newest) {
                draft.delete_version(&qualifier, timestamp, &mut self.writes);
            }
        }
    }

    /// The value after an increment or an append.
    fn build_on(&mut self, old: Option<&Bytes>, change: &Change) -> Result<Bytes> {
        if change.kind() == ChangeKind::Append {
            let value = [old.map_or(&[][..], |old| old), &change.value].concat();
            self.appended_bytes += value.len();
            check_size("value", value.len(), MAX_VALUE_BYTES)?;
            check_size("mutation", self.appended_bytes, MAX_MUTATION_BYTES)?;
            self.outcome.lengths.push(value.len() as u32);
            return Ok(value.into());
        }
        let number = |bytes: &Bytes| match (**bytes).try_into() {
            Ok(bytes) => Ok(i64::from_be_bytes(bytes)),
            Err(_) => bail!(
                InvalidArgument,
                "{}:{} is not a counter: it has {} bytes, not 8",
                change.family.escape_ascii(),
                change.qualifier.escape_ascii(),
                bytes.len()
            ),
        };
        let sum = old.map_or(Ok(0), number)?.wrapping_add(number(&change.value)?);
        self.outcome.counters.push(sum);
        Ok(Bytes::copy_from_slice(&sum.to_be_bytes()))
    }
}

//! Turns a mutation into the cells that it writes.

use std::collections::BTreeMap;

use basalt_proto::policy::Policy;
use basalt_proto::table::{
    Attribute, Cell, Change, ChangeKind, Condition, Family, KeepDeleted, MAX_MUTATION_BYTES,
    MAX_VALUE_BYTES, Mutation, Outcome, Schema, Sequence, check_size,
};
use basalt_proto::{Result, bail};
use bytes::Bytes;

use crate::cell::{Kind, NEVER, Write};
use crate::draft::{Draft, Needs};
use crate::nonce;
use crate::query::Query;
use crate::read::{ReadPoint, Snapshot};
use crate::stamps::Stamps;
use crate::supersede::FutureCells;
use crate::tombstones::RETENTION_MS;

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
                needs.all_versions |=
                    !builds_on_value || change.builds_on.is_some() || change.timestamp.is_some();
                needs.all_tombstones =
                    family.may_have_timestamp_tombstones() && mutation.changes.len() > 1;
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
            let met_at = self.test(&mutation.row, condition, now_ms).await?;
            (prepared.not_before, prepared.is_skipped) = (met_at.unwrap_or(0), met_at.is_none());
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

    /// If `condition` holds, returns the timestamp of the cell that met it, or 0 if the lack of one
    /// did. Like [`prepare`](Self::prepare), it sees every write so far.
    pub async fn test(
        &self,
        row: &Bytes,
        condition: &Condition,
        now_ms: i64,
    ) -> Result<Option<i64>> {
        let query = Query::new(&self.0.schema, &condition.selection.clone().unwrap_or_default())?;
        let sequence = Sequence { epoch: u64::MAX, counter: u64::MAX };
        let found = self.get(row, &query, ReadPoint { sequence, now_ms }).await?;
        let timestamp = found.iter().next().map_or(0, |cell| cell.timestamp);
        Ok((found.is_empty() == condition.negated).then_some(timestamp))
    }
}

impl Prepared {
    pub fn is_repeat(&self) -> bool {
        self.earlier.is_some()
    }

    /// About the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.drafts.values().map(|draft| draft.bytes).sum()
    }

    /// The writes, and what to tell the caller. After an error, nothing is to be written.
    pub fn resolve(
        mut self,
        schema: &Schema,
        mutation: &Mutation,
        stamps: &mut Stamps,
    ) -> Result<(Vec<Write>, Outcome)> {
        if let Some(kept) = &self.earlier {
            let cells = nonce::recall(kept, self.present_values(schema, mutation))?;
            return Ok((Vec::new(), Outcome { cells, ..Outcome::default() }));
        }
        let mut resolved = Resolved {
            attributes: &schema.attributes,
            returns_cells: mutation.returns_cells,
            writes: Vec::with_capacity(mutation.changes.len()),
            outcome: Outcome { skipped: self.is_skipped, ..Outcome::default() },
            appended_bytes: 0,
            stamps: *stamps,
        };
        for change in mutation.changes.iter().filter(|_| !self.is_skipped) {
            let families = match change.kind() {
                ChangeKind::DeleteRow => &schema.families[..],
                _ => std::slice::from_ref(schema.family(&change.family)?),
            };
            let Stamps { delete, put, .. } = resolved.stamps;
            let usual = if change.kind().is_delete() { delete } else { put }.max(self.not_before);
            for family in families {
                let timestamp = self.future.stamp(change, &family.name, usual);
                if change.timestamp.is_none() && change.ttl_ms != 0 && timestamp > usual {
                    bail!(
                        InvalidArgument,
                        "the column has a cell from the future, and a TTL would count from its time, {timestamp}: delete it first"
                    );
                }
                resolved.add(change, family, timestamp, self.drafts.get_mut(&family.id))?;
            }
        }
        if !mutation.nonce.is_empty() && !self.is_skipped {
            resolved.writes.push(nonce::remember(
                &mutation.nonce,
                &resolved.outcome.cells,
                stamps.clock_ms,
            ));
        }
        *stamps = resolved.stamps;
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

struct Resolved<'a> {
    /// The table's attributes.
    attributes: &'a [Attribute],
    returns_cells: bool,
    writes: Vec<Write>,
    outcome: Outcome,
    appended_bytes: usize,
    stamps: Stamps,
}

impl Resolved<'_> {
    /// `stamp` is the timestamp for a change that has none of its own.
    fn add(
        &mut self,
        change: &Change,
        family: &Family,
        stamp: i64,
        draft: Option<&mut Draft>,
    ) -> Result<()> {
        match (change.kind(), draft) {
            (
                ChangeKind::DeleteColumn | ChangeKind::DeleteFamily | ChangeKind::DeleteRow,
                draft,
            ) => self.delete_until(change, family, stamp, draft),
            (ChangeKind::DeleteVersion | ChangeKind::DeleteFamilyVersion, Some(draft)) => {
                self.delete_version(change, family, draft)
            }
            (ChangeKind::Put, draft) | (_, draft @ Some(_)) => {
                self.put(change, family, stamp, draft)?
            }
            (kind, None) => bail!(Internal, "a change of kind {kind:?} was not prepared"),
        }
        Ok(())
    }

    fn put(
        &mut self,
        change: &Change,
        family: &Family,
        stamp: i64,
        draft: Option<&mut Draft>,
    ) -> Result<()> {
        let (qualifier, mut value) = (change.qualifier.clone(), change.value.clone());
        let Change { mut timestamp, mut ttl_ms, .. } = *change;
        if change.kind().builds_on_value() {
            let range = change.builds_on.as_deref().copied().unwrap_or_default();
            let old = draft.as_deref().and_then(|draft| draft.newest_within(&qualifier, range));
            value = self.build_on(old.map(|old| &old.value), change)?;
            ttl_ms = old.filter(|_| ttl_ms == 0).map_or(ttl_ms, |old| old.ttl_ms());
            // An older timestamp would hide the result behind the value that it replaces.
            timestamp = old.map(|old| old.timestamp.max(stamp)).or(timestamp);
        }
        let timestamp = timestamp.unwrap_or(stamp);
        if timestamp >= self.stamps.put {
            self.stamps.delete = self.stamps.put;
        }
        if self.returns_cells && change.kind().builds_on_value() {
            let Change { family, qualifier, .. } = change.clone();
            let value = value.clone();
            self.outcome.cells.push(Cell {
                family,
                qualifier,
                timestamp,
                value,
                ..Cell::default()
            });
        }
        let expires = if ttl_ms == 0 { NEVER } else { timestamp.saturating_add_unsigned(ttl_ms) };
        let put =
            Write { family: family.id, kind: Kind::Put, qualifier, timestamp, value, expires };
        draft.into_iter().for_each(|draft| draft.put(&put, &mut self.writes));
        self.writes.push(put);
        Ok(())
    }

    fn delete_until(
        &mut self,
        change: &Change,
        family: &Family,
        stamp: i64,
        draft: Option<&mut Draft>,
    ) {
        let (kind, qualifier) = match change.kind() {
            ChangeKind::DeleteColumn => (Kind::DeleteColumn, change.qualifier.clone()),
            _ => (Kind::DeleteFamily, Bytes::new()),
        };
        let first = self.writes.len();
        let mut tombstone =
            Write::tombstone(family.id, kind, qualifier, change.timestamp.unwrap_or(stamp));
        if family.has_timestamp_rule() {
            if change.timestamp.is_none() {
                // Cells from the future get an ordered tombstone, or puts would be hidden until
                // their time. That would destroy the deleted cells of a family that keeps them.
                if stamp > self.stamps.delete && family.keep_deleted() == KeepDeleted::No {
                    self.writes.push(tombstone.clone());
                    tombstone.timestamp = self.stamps.delete;
                }
                self.stamps.put = self.stamps.delete.saturating_add(1);
            }
            tombstone.expires = self.kept_until();
        }
        self.writes.push(tombstone);
        if let Some(draft) = draft {
            self.writes[first..].iter().for_each(|tombstone| draft.delete(tombstone));
        }
    }

    fn delete_version(&mut self, change: &Change, family: &Family, draft: &mut Draft) {
        let newest = || draft.newest(&change.qualifier).map(|version| version.timestamp);
        let Some(timestamp) = change.timestamp.or_else(newest) else { return };
        let (kind, named, columns) = match change.kind() {
            ChangeKind::DeleteFamilyVersion => {
                (Kind::DeleteFamilyVersion, Bytes::new(), draft.qualifiers())
            }
            _ => (Kind::DeleteVersion, change.qualifier.clone(), vec![change.qualifier.clone()]),
        };
        for column in columns {
            if draft.free_slot(&column, timestamp, &mut self.writes) && !family.has_timestamp_rule()
            {
                self.writes.push(Write::tombstone(
                    family.id,
                    Kind::DeleteVersion,
                    column,
                    timestamp,
                ));
            }
        }
        if family.has_timestamp_rule() {
            // The version may be one that the server has only just stamped.
            if timestamp == self.stamps.put {
                (self.stamps.delete, self.stamps.put) = (timestamp, timestamp.saturating_add(1));
            }
            let tombstone = Write::tombstone(family.id, kind, named, timestamp);
            let tombstone = Write { expires: self.kept_until(), ..tombstone };
            draft.delete(self.writes.push_mut(tombstone));
        }
    }

    /// The expiry of a new timestamp tombstone.
    fn kept_until(&self) -> i64 {
        self.stamps.clock_ms.saturating_add(RETENTION_MS).min(NEVER - 1)
    }

    /// The value after an increment or an append.
    fn build_on(&mut self, old: Option<&Bytes>, change: &Change) -> Result<Bytes> {
        if change.kind() == ChangeKind::Append {
            let value = [old.map_or(&[][..], |old| old), &change.value].concat();
            self.appended_bytes += value.len();
            if value.len() > MAX_VALUE_BYTES {
                check_size("value", value.len(), Policy::of(self.attributes).max_value_bytes())?;
            }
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

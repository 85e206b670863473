//! Some columns of a row, as a mutation that must see them changes them step by step.

use std::collections::BTreeMap;

use basalt_proto::Result;
use basalt_proto::table::{Family, KeepDeleted, TimeRange};
use bytes::Bytes;

use crate::cell::{InRow, Kind, NEVER, Place, Write};
use crate::merge::Step;
use crate::read::{CELL_OVERHEAD_BYTES, Snapshot, check_row_bytes, column_gap};
use crate::tombstones::Coverage;
use crate::visibility::{Fate, Visibility};

/// What a mutation must know of one family.
#[derive(Default)]
pub(crate) struct Needs {
    pub qualifiers: Vec<Bytes>,
    pub all_columns: bool,
    /// Whether to read every version, or to stop at the newest visible one.
    pub all_versions: bool,
    pub values: bool,
    /// Whether to read on past a column's last slot, for the tombstones that may hide an old put.
    pub all_tombstones: bool,
}

#[derive(Clone)]
pub(crate) struct Version {
    pub timestamp: i64,
    pub expires: i64,
    pub value: Bytes,
}

impl Version {
    pub fn ttl_ms(&self) -> u64 {
        if self.expires == NEVER { 0 } else { self.expires.abs_diff(self.timestamp) }
    }
}

#[derive(Default)]
struct Column {
    /// The versions that count towards the column's limit (that hold a slot), newest first.
    versions: Vec<Version>,
    /// The timestamps of puts that lost their slot to an earlier era's limits.
    unseen: Vec<i64>,
    covered: Coverage,
}

/// A working copy of some columns of one family. Each change to it also produces the extra writes
/// that keep the stored cells in agreement.
pub(crate) struct Draft {
    family: Family,
    now_ms: i64,
    /// About the memory that was read into it.
    pub bytes: usize,
    columns: BTreeMap<Bytes, Column>,
    /// The timestamp tombstones of the whole family.
    covered: Coverage,
}

impl Draft {
    pub async fn read(
        snapshot: &Snapshot,
        row: &Bytes,
        family: &Family,
        mut needs: Needs,
        now_ms: i64,
    ) -> Result<Self> {
        needs.qualifiers.sort_unstable();
        let (columns, covered) = Default::default();
        let mut draft = Self { family: family.clone(), now_ms, bytes: 0, columns, covered };
        let mut merge = snapshot.cells_of(row, family.id).await?;
        let mut visibility = Visibility::new(family, now_ms);
        let (mut bytes, mut has_enough) = (0, false);
        while let Some(cell) = merge.cell() {
            let key = cell.key();
            let mut gap = column_gap(&needs.qualifiers, &key).filter(|_| !needs.all_columns);
            if gap.is_none()
                && !visibility.enter(&key)
                && (has_enough || visibility.is_column_full() && !needs.all_tombstones)
            {
                gap = Some(InRow::AfterColumn(visibility.column()));
            }
            if let Some(in_row) = gap {
                merge.seek(&Place { row, in_row }).await?;
                continue;
            }
            let fate = visibility.judge(&key);
            has_enough = fate == Fate::Live && !needs.all_versions;
            let has_slot = |draft: &Self| !draft.is_version_deleted(key.qualifier, key.timestamp);
            if key.is_timestamp_tombstone() {
                bytes += key.qualifier.len() + CELL_OVERHEAD_BYTES;
                check_row_bytes(row, bytes)?;
                draft.coverage(key.kind, key.qualifier).add(key.kind, key.timestamp, key.expires);
            } else if !matches!(fate, Fate::Tombstone | Fate::Dead) && has_slot(&draft) {
                let column =
                    draft.columns.entry(Bytes::copy_from_slice(key.qualifier)).or_default();
                let value = if needs.values && fate == Fate::Live { cell.value() } else { &[] };
                bytes += key.qualifier.len() + value.len() + CELL_OVERHEAD_BYTES;
                check_row_bytes(row, bytes)?;
                let (timestamp, expires, value) =
                    (key.timestamp, key.expires, Bytes::copy_from_slice(value));
                match fate {
                    Fate::Unseen => column.unseen.push(timestamp),
                    _ => column.versions.push(Version { timestamp, expires, value }),
                }
            }
            if merge.step()? == Step::NeedsBlock {
                merge.refill().await?;
            }
        }
        Ok(Self { bytes, ..draft })
    }

    /// The newest visible version.
    pub fn newest(&self, qualifier: &Bytes) -> Option<&Version> {
        self.newest_within(qualifier, TimeRange::default())
    }

    pub fn newest_within(&self, qualifier: &Bytes, range: TimeRange) -> Option<&Version> {
        let until = self.deleted_until(qualifier);
        let versions = self.columns.get(qualifier)?.versions.iter();
        (versions.take_while(|version| Some(version.timestamp) > until))
            .find(|version| version.expires >= self.now_ms && range.contains(version.timestamp))
    }

    fn deleted_until(&self, qualifier: &[u8]) -> Option<i64> {
        self.covered.until().max(self.columns.get(qualifier).and_then(|it| it.covered.until()))
    }

    fn is_version_deleted(&self, qualifier: &[u8], timestamp: i64) -> bool {
        self.covered.has_version(timestamp)
            || self.columns.get(qualifier).is_some_and(|it| it.covered.has_version(timestamp))
    }

    fn keeps_deleted(&self) -> bool {
        self.family.keep_deleted() != KeepDeleted::No
    }

    fn coverage(&mut self, kind: Kind, qualifier: &[u8]) -> &mut Coverage {
        match kind.spans_family() {
            true => &mut self.covered,
            false => {
                &mut self.columns.entry(Bytes::copy_from_slice(qualifier)).or_default().covered
            }
        }
    }

    /// Applies `put` to the draft. Call it before `put` is added to `writes`.
    pub fn put(&mut self, put: &Write, writes: &mut Vec<Write>) {
        let Write { family, timestamp, expires, .. } = *put;
        let is_deleted = self.deleted_until(&put.qualifier) >= Some(timestamp);
        if is_deleted && !self.keeps_deleted() || self.is_version_deleted(&put.qualifier, timestamp)
        {
            return;
        }
        let versions = &mut self.columns.entry(put.qualifier.clone()).or_default().versions;
        // A compaction may drop expired versions that have no older live one, so they must not push
        // this put out while they happen to be stored.
        let kept = versions
            .iter()
            .rposition(|version| version.expires >= self.now_ms)
            .map_or(0, |at| at + 1);
        if let Some(expired) = versions.get(kept).filter(|expired| expired.timestamp > timestamp) {
            writes.push(Write::tombstone(
                family,
                Kind::DeleteColumn,
                put.qualifier.clone(),
                expired.timestamp,
            ));
            versions.truncate(kept);
        }
        let version = Version { timestamp, expires, value: put.value.clone() };
        match versions.binary_search_by(|other| timestamp.cmp(&other.timestamp)) {
            Ok(same) => versions[same] = version,
            Err(place) => versions.insert(place, version),
        }
        let expired_before = self.family.expired_before(self.now_ms);
        let recent = versions.partition_point(|version| version.timestamp >= expired_before);
        versions.truncate(
            recent.max(self.family.min_versions as usize).min(self.family.max_versions as usize),
        );
    }

    /// Applies a tombstone. One of a version must follow [`free_slot`](Self::free_slot).
    pub fn delete(&mut self, tombstone: &Write) {
        let Write { kind, ref qualifier, timestamp, expires, .. } = *tombstone;
        if expires != NEVER {
            self.coverage(kind, qualifier).add(kind, timestamp, expires);
        }
        if kind.deletes_version() || expires != NEVER && self.keeps_deleted() {
            return;
        }
        let delete =
            |column: &mut Column| column.versions.retain(|version| version.timestamp > timestamp);
        match kind.spans_family() {
            false => self.columns.get_mut(qualifier).into_iter().for_each(delete),
            true => self.columns.values_mut().for_each(delete),
        }
    }

    pub fn qualifiers(&self) -> Vec<Bytes> {
        self.columns.keys().cloned().collect()
    }

    /// Takes out a version that is being deleted, and returns whether there was one. That frees a
    /// slot, so it writes tombstones for stored versions that were pushed out and might reappear.
    pub fn free_slot(
        &mut self,
        qualifier: &Bytes,
        timestamp: i64,
        writes: &mut Vec<Write>,
    ) -> bool {
        let Some(Column { versions, unseen, .. }) = self.columns.get_mut(qualifier) else {
            return false;
        };
        let find =
            |timestamp: i64| versions.binary_search_by(|other| timestamp.cmp(&other.timestamp));
        let (Ok(place), Some(oldest)) = (find(timestamp), versions.last()) else { return false };
        let Family { id, max_versions, min_versions, ref eras, .. } = self.family;
        let tombstone = |kind, timestamp| Write::tombstone(id, kind, qualifier.clone(), timestamp);
        // Where nothing can have been pushed out, this would only destroy deleted cells that are kept.
        if versions.len() >= max_versions as usize || min_versions > 0 || !eras.is_empty() {
            writes.push(tombstone(Kind::DeleteColumn, oldest.timestamp - 1));
        }
        let between = unseen.drain(..).filter(|&at| at > oldest.timestamp && find(at).is_err());
        writes.extend(between.map(|at| tombstone(Kind::DeleteVersion, at)));
        versions.remove(place);
        true
    }
}

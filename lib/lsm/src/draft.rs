//! Some columns of a row, as a mutation that must see them changes them step by step.

use std::collections::BTreeMap;

use basalt_proto::Result;
use basalt_proto::table::{Family, TimeRange};
use bytes::Bytes;

use crate::cell::{InRow, Kind, NEVER, Place, Write};
use crate::merge::Step;
use crate::read::{CELL_OVERHEAD_BYTES, Snapshot, check_row_bytes, column_gap};
use crate::visibility::{Fate, Visibility};

/// What a mutation must know of one family.
#[derive(Default)]
pub(crate) struct Needs {
    pub qualifiers: Vec<Bytes>,
    pub all_columns: bool,
    /// Whether to read every version, or to stop at the newest visible one.
    pub all_versions: bool,
    pub values: bool,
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
}

/// A working copy of some columns of one family. Each change to it also produces the extra writes
/// that keep the stored cells in agreement.
pub(crate) struct Draft {
    family: Family,
    now_ms: i64,
    columns: BTreeMap<Bytes, Column>,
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
        let mut draft = Self { family: family.clone(), now_ms, columns: BTreeMap::new() };
        let mut merge = snapshot.cells_of(row, family.id).await?;
        let mut visibility = Visibility::new(family, now_ms);
        let (mut bytes, mut has_enough) = (0, false);
        while let Some(cell) = merge.cell() {
            let key = cell.key();
            let mut gap = column_gap(&needs.qualifiers, &key).filter(|_| !needs.all_columns);
            if gap.is_none()
                && !visibility.enter(&key)
                && (has_enough || visibility.is_column_full())
            {
                gap = Some(InRow::AfterColumn(visibility.column()));
            }
            if let Some(in_row) = gap {
                merge.seek(&Place { row, in_row }).await?;
                continue;
            }
            let fate = visibility.judge(&key);
            has_enough = fate == Fate::Live && !needs.all_versions;
            if let Fate::Live | Fate::Expired | Fate::Unseen = fate {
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
        Ok(draft)
    }

    /// The newest visible version.
    pub fn newest(&self, qualifier: &Bytes) -> Option<&Version> {
        self.newest_within(qualifier, TimeRange::default())
    }

    pub fn newest_within(&self, qualifier: &Bytes, range: TimeRange) -> Option<&Version> {
        let mut versions = self.columns.get(qualifier)?.versions.iter();
        versions.find(|version| version.expires >= self.now_ms && range.contains(version.timestamp))
    }

    /// Applies `put` to the draft. Call it before `put` is added to `writes`.
    pub fn put(&mut self, put: &Write, writes: &mut Vec<Write>) {
        let Write { family, timestamp, expires, .. } = *put;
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

    /// Applies a tombstone for one column, or for the whole family if `qualifier` is `None`.
    pub fn delete_until(&mut self, qualifier: Option<&Bytes>, timestamp: i64) {
        let delete =
            |column: &mut Column| column.versions.retain(|version| version.timestamp > timestamp);
        match qualifier {
            Some(qualifier) => self.columns.get_mut(qualifier).into_iter().for_each(delete),
            None => self.columns.values_mut().for_each(delete),
        }
    }

    pub fn qualifiers(&self) -> Vec<Bytes> {
        self.columns.keys().cloned().collect()
    }

    /// Deletes one version. That frees a slot, so it also writes tombstones for stored versions
    /// that were pushed out and might otherwise reappear.
    pub fn delete_version(&mut self, qualifier: &Bytes, timestamp: i64, writes: &mut Vec<Write>) {
        let Some(Column { versions, unseen }) = self.columns.get_mut(qualifier) else { return };
        let find =
            |timestamp: i64| versions.binary_search_by(|other| timestamp.cmp(&other.timestamp));
        let (Ok(place), Some(oldest)) = (find(timestamp), versions.last()) else { return };
        let tombstone =
            |kind, timestamp| Write::tombstone(self.family.id, kind, qualifier.clone(), timestamp);
        writes.push(tombstone(Kind::DeleteColumn, oldest.timestamp - 1));
        let between = unseen.drain(..).filter(|&at| at > oldest.timestamp && find(at).is_err());
        writes.extend(between.chain([timestamp]).map(|at| tombstone(Kind::DeleteVersion, at)));
        versions.remove(place);
    }
}

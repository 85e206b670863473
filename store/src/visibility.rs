//! The rules of deletes and versions, shared by reads, flushes and compactions.
//!
//! Applying writes in order, and pushing out a column's oldest version whenever it has too many,
//! leaves exactly the newest of the puts that no later marker covers: a marker that takes away one
//! of those also covers every version that it had pushed out. So the rules need no history, and
//! give the same answer however the cells are divided among files.

use basalt_proto::table::Sequence;

use crate::cell::{Key, Kind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    /// A version that shows.
    Live,
    /// A marker that may hide something which no marker before it does.
    Marker,
    /// Of no effect: deleted, overwritten, pushed out or redundant.
    Dead,
}

/// Judges the cells of one family, given in key order.
pub(crate) struct Visibility {
    max_versions: u32,
    /// The row's family markers. Timestamps fall and sequences rise.
    family_markers: Vec<(i64, Sequence)>,
    in_column: bool,
    qualifier: Vec<u8>,
    /// The latest marker that covers the column's cells from here on.
    deleted_by: Option<Sequence>,
    /// How many family markers `deleted_by` takes into account.
    markers_applied: usize,
    versions: u32,
    last_version: Option<i64>,
}

impl Visibility {
    pub fn new(max_versions: u32) -> Self {
        Self {
            max_versions,
            family_markers: Vec::new(),
            in_column: false,
            qualifier: Vec::new(),
            deleted_by: None,
            markers_applied: 0,
            versions: 0,
            last_version: None,
        }
    }

    pub fn start_row(&mut self) {
        self.family_markers.clear();
        self.in_column = false;
    }

    /// The column last judged, if no more of its versions can show.
    #[inline]
    pub fn full_column(&self) -> Option<&[u8]> {
        (self.in_column && self.versions >= self.max_versions).then_some(&self.qualifier)
    }

    #[inline]
    pub fn judge(&mut self, key: &Key) -> Fate {
        if key.kind.spans_family() {
            if self.family_markers.last().is_some_and(|&(_, later)| later >= key.sequence) {
                return Fate::Dead;
            }
            self.family_markers.push((key.timestamp, key.sequence));
            return Fate::Marker;
        }
        if !self.in_column || key.qualifier != self.qualifier {
            self.start_column(key.qualifier);
        }
        self.apply_family_markers(key.timestamp);

        let sequence = Some(key.sequence);
        if self.deleted_by > sequence {
            Fate::Dead
        } else if key.kind == Kind::DeleteColumn {
            self.deleted_by = sequence;
            Fate::Marker
        } else if self.versions >= self.max_versions || self.last_version == Some(key.timestamp) {
            Fate::Dead
        } else {
            self.versions += 1;
            self.last_version = Some(key.timestamp);
            Fate::Live
        }
    }

    #[inline]
    fn start_column(&mut self, qualifier: &[u8]) {
        qualifier.clone_into(&mut self.qualifier);
        self.in_column = true;
        (self.deleted_by, self.markers_applied) = (None, 0);
        (self.versions, self.last_version) = (0, None);
    }

    #[inline]
    fn apply_family_markers(&mut self, timestamp: i64) {
        let pending = &self.family_markers[self.markers_applied..];
        let covering = pending.partition_point(|&(until, _)| until >= timestamp);
        if let Some(&(_, latest)) = pending[..covering].last() {
            self.deleted_by = self.deleted_by.max(Some(latest));
            self.markers_applied += covering;
        }
    }
}

//! Sets of rows, families or qualifiers that can say how far it is to their next member.

use std::cmp::Ordering;

use basalt_proto::Result;
use basalt_proto::filter::{Comparator, Comparison, FuzzyRow};
use basalt_proto::table::{KeyRange, just_after};
use bytes::Bytes;

use super::compare::{Test, holds};

pub(super) enum Keys {
    /// Sorted ranges that neither overlap nor touch.
    Ranges(Vec<KeyRange>),
    Fuzzy(Vec<FuzzyRow>),
    Passing(Test),
    Random(f32),
}

impl Keys {
    pub fn within(ranges: impl IntoIterator<Item = KeyRange>) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_by(|a, b| a.start.cmp(&b.start));
        ranges.dedup_by(|next, kept| {
            let touches = kept.end.is_empty() || next.start <= kept.end;
            if touches {
                *kept = union(kept.clone(), next.clone());
            }
            touches
        });
        Self::Ranges(ranges)
    }

    pub fn comparing(comparison: &Comparison) -> Result<Self> {
        let equal = match comparison.comparator() {
            Comparator::Binary => KeyRange::of_row(&comparison.operand),
            Comparator::Prefix => KeyRange::of_prefix(&comparison.operand),
            _ => return Test::new(comparison).map(Self::Passing),
        };
        let KeyRange { start, end } = equal.clone();
        let less = (!start.is_empty()).then(|| KeyRange { start: Bytes::new(), end: start });
        let greater = (!end.is_empty()).then(|| KeyRange { start: end, end: Bytes::new() });
        let zones =
            [(Ordering::Less, less), (Ordering::Equal, Some(equal)), (Ordering::Greater, greater)];
        let wanted =
            |(order, zone): (_, Option<_>)| zone.filter(|_| holds(comparison.operator(), order));
        Ok(Self::within(zones.into_iter().filter_map(wanted)))
    }

    /// Returns a range around `key` that has no members, or `None` if `key` is a member.
    pub fn gap_around(&self, key: &[u8]) -> Option<KeyRange> {
        let alone = || KeyRange::of_row(&Bytes::copy_from_slice(key));
        match self {
            Self::Ranges(ranges) => {
                let (before, after) =
                    ranges.split_at(ranges.partition_point(|range| range.ends_by(key)));
                after.first().is_none_or(|next| next.start > key).then(|| KeyRange {
                    start: before.last().map(|last| last.end.clone()).unwrap_or_default(),
                    end: after.first().map(|next| next.start.clone()).unwrap_or_default(),
                })
            }
            Self::Fuzzy(patterns) => {
                patterns.iter().try_fold(KeyRange::default(), |gap, pattern| {
                    Some(gap.intersect(&fuzzy_gap(pattern, key)?))
                })
            }
            Self::Passing(test) => (!test.passes(key)).then(alone),
            Self::Random(chance) => (rand::random::<f32>() >= *chance).then(alone),
        }
    }
}

/// The union of two ranges that overlap or touch.
pub(super) fn union(a: KeyRange, b: KeyRange) -> KeyRange {
    let end = if a.end.is_empty() || b.end.is_empty() { Bytes::new() } else { a.end.max(b.end) };
    KeyRange { start: a.start.min(b.start), end }
}

/// The rows that first differ from the pattern at the same byte as `row`, in the same direction.
fn fuzzy_gap(FuzzyRow { key, free }: &FuzzyRow, row: &[u8]) -> Option<KeyRange> {
    let at = (0..row.len().min(key.len())).find(|&at| free[at] == 0 && row[at] != key[at])?;
    let with = |byte| Bytes::from([&row[..at], &[byte]].concat());
    Some(if row[at] < key[at] {
        KeyRange { start: just_after(&row[..at]), end: with(key[at]) }
    } else {
        let stem = KeyRange::of_prefix(&Bytes::copy_from_slice(&row[..at]));
        KeyRange { start: with(key[at] + 1), end: stem.end }
    })
}

//! What a call of `fcntl` does to the ranges that its owner holds.

use basalt_proto::namenode::LockRange;
use fuser::LockType;

/// `held` once the bytes from `first` to `last` have been locked or unlocked.
pub fn with(held: &[LockRange], first: u64, last: u64, kind: LockType) -> Vec<LockRange> {
    let before = held.iter().filter(|range| range.first < first);
    let before = before.map(|&range| LockRange { last: range.last.min(first - 1), ..range });
    let after = held.iter().filter(|range| range.last > last);
    let after = after.map(|&range| LockRange { first: range.first.max(last + 1), ..range });
    let new = LockRange { first, last, is_exclusive: kind == LockType::Write };
    let mut ranges: Vec<LockRange> = Vec::new();
    for range in before.chain((kind != LockType::Unlock).then_some(new)).chain(after) {
        match ranges.last_mut() {
            Some(end) if end.last + 1 == range.first && end.is_exclusive == range.is_exclusive => {
                end.last = range.last;
            }
            _ => ranges.push(range),
        }
    }
    ranges
}

pub fn overlapping(held: &[LockRange], first: u64, last: u64) -> impl Iterator<Item = &LockRange> {
    held.iter().filter(move |range| range.first <= last && range.last >= first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_follow_a_lock_kept_for_each_byte() {
        use LockType::{Read, Unlock, Write};

        let spans = || (0..5_u64).flat_map(|first| (first..5).map(move |last| (first, last)));
        let calls = || spans().flat_map(|span| [Read, Write, Unlock].map(|kind| (span, kind)));
        for three in
            calls().flat_map(|a| calls().flat_map(move |b| calls().map(move |c| [a, b, c])))
        {
            let (mut ranges, mut bytes) = (Vec::new(), [Unlock; 5]);
            for ((first, last), kind) in three {
                ranges = with(&ranges, first, last, kind);
                bytes[first as usize..=last as usize].fill(kind);
            }
            let (mut expected, mut first) = (Vec::new(), 0);
            for run in bytes.chunk_by(|one, next| one == next) {
                let last = first + run.len() as u64 - 1;
                let range = LockRange { first, last, is_exclusive: run[0] == Write };
                expected.extend((run[0] != Unlock).then_some(range));
                first = last + 1;
            }
            assert_eq!(ranges, expected, "{three:?}");
        }
    }
}

//! Random families, mutations, selections and filters, over few enough names that they collide.

use basalt_proto::filter::*;
use basalt_proto::table::{
    Change, ChangeKind, Columns, Condition, DeleteRule, Family, KeepDeleted, KeyRange, Mutation,
    Selection, TimeRange,
};
use bytes::Bytes;
use rand::prelude::*;

/// The families that operations name.
const FAMILIES: [&str; 2] = ["a", "b"];

pub struct Generator {
    pub rng: StdRng,
    /// Chosen timestamps lie within a few `tick`s of this.
    pub clock: i64,
    /// The unit of timestamps and TTLs, in milliseconds.
    tick: i64,
    // Each history has its own shape: few rows make deep columns, many make long files.
    rows: u32,
    columns: u32,
    delete_chance: f64,
    ttl_chance: f64,
    delete_rules: &'static [DeleteRule],
    keep_deleted: KeepDeleted,
}

/// Short names over a few awkward bytes, many of them prefixes of others. Number 0 is empty.
fn name(mut number: u32) -> Bytes {
    let mut name = Vec::new();
    while number > 0 {
        name.push([0, b'k', 0xff][(number as usize - 1) % 3]);
        number = (number - 1) / 3;
    }
    name.into()
}

impl Generator {
    pub fn new(seed: u64, clock: i64, tick: i64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        Self {
            rows: *[1, 4, 20, 200].choose(&mut rng).unwrap(),
            columns: *[1, 3, 40].choose(&mut rng).unwrap(),
            delete_chance: *[0.02, 0.15, 0.4].choose(&mut rng).unwrap(),
            ttl_chance: *[0.0, 0.1, 0.5].choose(&mut rng).unwrap(),
            delete_rules: &[DeleteRule::Unspecified],
            keep_deleted: KeepDeleted::No,
            rng,
            clock,
            tick,
        }
    }

    pub fn with_rows(self, rows: u32) -> Self {
        Self { rows, ..self }
    }

    /// Gives families the timestamp rule: all of them if they keep deleted cells, and otherwise most.
    pub fn with_timestamp_rule(self, keeps_deleted: bool) -> Self {
        use DeleteRule::{Ordered, Timestamp};
        match keeps_deleted {
            true => Self { delete_rules: &[Timestamp], keep_deleted: KeepDeleted::Yes, ..self },
            false => Self { delete_rules: &[Timestamp, Timestamp, Timestamp, Ordered], ..self },
        }
    }

    pub fn has_cell_ttls(&self) -> bool {
        self.ttl_chance > 0.0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).unwrap().clone()
    }

    pub fn chance(&mut self, chance: f64) -> bool {
        self.rng.random_bool(chance)
    }

    fn maybe<T>(&mut self, chance: f64, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.chance(chance).then(|| make(self))
    }

    fn some<T>(&mut self, most: u32, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.rng.random_range(0..=most)).map(|_| make(self)).collect()
    }

    /// New settings for each of the families.
    pub fn families(&mut self) -> [Family; 2] {
        FAMILIES.map(|name| {
            let max_versions = self.pick(&[1, 1, 2, 3, 6]);
            Family {
                name: name.into(),
                max_versions,
                min_versions: self.pick(&[0, 0, 1, 2]).min(max_versions),
                ttl_ms: self.ttl() * self.pick(&[1, 5]),
                compression: self.pick(&[0, 1]),
                block_bytes: self.pick(&[0, 1024]),
                without_bloom: self.chance(0.3),
                delete_rule: self.pick(self.delete_rules).into(),
                keep_deleted: self.keep_deleted.into(),
                ..Family::default()
            }
        })
    }

    pub fn row(&mut self) -> Bytes {
        name(self.rng.random_range(1..=self.rows))
    }

    pub fn range(&mut self) -> KeyRange {
        let mut edge = || self.maybe(0.5, Self::row).unwrap_or_default();
        KeyRange { start: edge(), end: edge() }
    }

    fn qualifier(&mut self) -> Bytes {
        name(self.rng.random_range(0..self.columns))
    }

    fn timestamp(&mut self) -> i64 {
        match self.rng.random_range(0..100) {
            0 => self.pick(&[0, i64::MAX]),
            _ => self.clock + self.tick * self.rng.random_range(-8..4),
        }
    }

    fn ttl(&mut self) -> u64 {
        let ticks = self.maybe(self.ttl_chance, |this| this.rng.random_range(1..12));
        ticks.unwrap_or(0) * self.tick as u64
    }

    fn number(&mut self) -> Bytes {
        self.pick(&[-1, 1, 2, i64::MAX]).to_be_bytes().to_vec().into()
    }

    fn value(&mut self) -> Bytes {
        match self.rng.random_range(0..10) {
            0..5 => self.number(),
            5..9 => self.some(3, |this| this.pick(b"kKx\0")).into(),
            _ => self.some(150, |this| this.rng.random_range(0..128)).into(),
        }
    }

    pub fn mutation(&mut self) -> Mutation {
        let count = self.pick(&[1, 1, 1, 2, 4, 12]);
        let mut changes: Vec<_> = (0..count).map(|_| self.change()).collect();
        let mut row_deletes = 0..;
        changes.retain(|change| {
            change.kind() != ChangeKind::DeleteRow || row_deletes.next() == Some(0)
        });
        let condition = self.maybe(0.1, |this| Condition {
            selection: Some(this.selection()),
            negated: this.chance(0.3),
        });
        Mutation {
            row: self.row(),
            changes,
            condition: condition.map(Into::into),
            ..Mutation::default()
        }
    }

    fn change(&mut self) -> Change {
        use ChangeKind::*;
        let kind = match self.chance(self.delete_chance) {
            false => self.pick(&[Put, Put, Put, Put, Put, Put, Increment, Append]),
            true => self.pick(&[
                DeleteVersion,
                DeleteVersion,
                DeleteVersion,
                DeleteColumn,
                DeleteFamilyVersion,
                DeleteFamily,
                DeleteRow,
            ]),
        };
        let timed = match kind {
            Increment | Append => 0.1,
            DeleteFamilyVersion => 1.0,
            _ => 0.6,
        };
        Change {
            builds_on: None,
            kind: kind.into(),
            family: self.pick(&FAMILIES).into(),
            qualifier: self.qualifier(),
            timestamp: self.maybe(timed, Self::timestamp),
            value: if kind == Increment { self.number() } else { self.value() },
            ttl_ms: if kind.is_delete() { 0 } else { self.ttl() },
        }
    }

    pub fn selection(&mut self) -> Selection {
        let columns = |this: &mut Self| Columns {
            family: this.pick(&FAMILIES).into(),
            qualifiers: this.some(3, Self::qualifier),
        };
        let own_times = |this: &mut Self| (this.pick(&FAMILIES).into(), this.time_range());
        let mut selection = Selection {
            columns: self.maybe(0.4, |this| this.some(2, columns)).unwrap_or_default(),
            versions: self.pick(&[1, 1, 2, 3, u32::MAX]),
            time_range: self.maybe(0.15, Self::time_range),
            family_time_ranges: self.maybe(0.05, own_times).into_iter().collect(),
            ..Selection::default()
        };
        let mut filters: Vec<_> =
            self.maybe(0.35, |this| this.plain_filter(2)).into_iter().collect();
        let plain = filters.len();
        if self.chance(0.3) {
            filters.push(self.remembering_filter());
        }
        // What a filter counts, or leaves out at the row's end, is not modelled beside a limit.
        let takes_limit = |filter: &Filter| match &filter.kind {
            Some(Kind::SingleColumnValue(single)) => !single.exclude,
            kind => matches!(kind, Some(Kind::Skip(_))),
        };
        if filters.get(plain).is_none_or(takes_limit) && self.chance(0.2) {
            selection.family_offset = self.rng.random_range(0..3);
            selection.family_limit = self.maybe(0.7, |this| this.rng.random_range(0..4));
        }
        selection.filter = if filters.len() > 1 {
            Some(Kind::All(List { filters }).into())
        } else {
            filters.pop()
        };
        selection
    }

    fn time_range(&mut self) -> TimeRange {
        let (a, b) = (self.timestamp(), self.timestamp());
        TimeRange {
            start: if self.chance(0.3) { 0 } else { a.min(b) },
            end: self.chance(0.7).then_some(a.max(b)),
        }
    }

    /// One that looks at a cell at a time.
    fn plain_filter(&mut self, depth: u32) -> Filter {
        let list =
            |this: &mut Self| List { filters: this.some(3, |this| this.plain_filter(depth - 1)) };
        let fuzzy = |this: &mut Self| {
            let key = this.row();
            FuzzyRow { free: key.iter().map(|_| this.pick(&[0, 0, 1])).collect(), key }
        };
        let rows = |this: &mut Self| {
            let KeyRange { start, end } = this.range();
            RowRange { start, end }
        };
        Filter::from(match self.rng.random_range(0..if depth > 0 { 19 } else { 13 }) {
            0 if self.chance(0.3) => Kind::EachRow(self.comparison(Self::row)),
            0 => Kind::Row(self.comparison(Self::row)),
            1 => Kind::Prefix(name(self.rng.random_range(0..6))),
            2 => Kind::InclusiveStop(self.row()),
            3 => Kind::RowRanges(RowRanges { ranges: self.some(4, rows) }),
            4 => Kind::FuzzyRows(FuzzyRows { patterns: self.some(3, fuzzy) }),
            5 => Kind::RandomRow(self.pick(&[0.0, 1.0, 1.0])),
            6 => Kind::Family(self.comparison(|this| this.pick(&FAMILIES).into())),
            7 => Kind::Qualifier(self.comparison(Self::qualifier)),
            8 => Kind::Value(self.comparison(Self::value)),
            9 => Kind::ColumnValue(self.column_test(1.0)),
            10 => Kind::ColumnPrefixes(Prefixes { prefixes: self.some(3, Self::qualifier) }),
            11 => Kind::ColumnRange(ColumnRange {
                start: self.qualifier(),
                end: self.maybe(0.7, Self::qualifier),
            }),
            12 => Kind::Timestamps(Timestamps { timestamps: self.some(8, Self::timestamp) }),
            13..15 => Kind::All(list(self)),
            _ => Kind::Any(list(self)),
        })
    }

    fn remembering_filter(&mut self) -> Filter {
        Filter::from(match self.rng.random_range(0..9) {
            0 => Kind::Skip(self.plain_filter(1).into()),
            1 => Kind::WhileMatch(self.plain_filter(1).into()),
            2 => Kind::Page(self.rng.random_range(0..5)),
            3 => Kind::FirstKeyOnly(FirstKeyOnly {}),
            4 => Kind::KeyOnly(KeyOnly { length_as_value: self.chance(0.5) }),
            5 => Kind::ColumnPage(ColumnPage {
                limit: self.rng.random_range(0..4),
                offset: self.pick(&[0, 0, 1, 2]),
                start: self.maybe(0.3, Self::qualifier).unwrap_or_default(),
            }),
            6 => Kind::DependentColumn(DependentColumn {
                test: Some(self.column_test(0.5)),
                exclude: self.chance(0.5),
            }),
            _ => Kind::SingleColumnValue(SingleColumnValue {
                test: Some(self.column_test(1.0)),
                drop_if_missing: self.chance(0.5),
                any_version: self.chance(0.4),
                exclude: self.chance(0.3),
            }),
        })
    }

    fn column_test(&mut self, compares: f64) -> ColumnTest {
        ColumnTest {
            family: self.pick(&FAMILIES).into(),
            qualifier: self.qualifier(),
            comparison: self.maybe(compares, |this| this.comparison(Self::value)),
        }
    }

    fn comparison(&mut self, operand: fn(&mut Self) -> Bytes) -> Comparison {
        use Comparator::*;
        let comparator = match self.chance(0.5) {
            true => self.pick(&[Binary, Prefix]),
            false => self.pick(&[
                Component,
                Long,
                Substring,
                Regex,
                RegexLatin1,
                BitAnd,
                BitOr,
                BitXor,
                Null,
            ]),
        };
        let operand = match comparator {
            Long => self.number(),
            Substring => self.pick(&["", "K", "kx"]).into(),
            Regex | RegexLatin1 => self.pick(&["k", "^k", "Kx"]).into(),
            _ => operand(self),
        };
        let operator = self.rng.random_range(0..if comparator <= Long { 6 } else { 2 });
        Comparison {
            operator,
            comparator: comparator.into(),
            operand,
            offset: self.rng.random_range(0..2),
        }
    }
}

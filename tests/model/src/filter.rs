//! What filters mean, stated without the engine's seeks and early exits.
//!
//! It covers any tree of filters that look at one cell at a time, alone or followed in an AND by
//! one filter that remembers: the combinations whose result can be stated so.

use std::cmp::Ordering;

use basalt_proto::filter::{ColumnTest, Comparator, Comparison, Filter, Kind, Operator};
use basalt_proto::table::{Cell, Selection};
use bytes::Bytes;

/// One get or scan.
pub struct Reading<'a> {
    selection: &'a Selection,
    reversed: bool,
    plain: Vec<&'a Filter>,
    last: Option<&'a Kind>,
    rows: u64,
    stopped: bool,
}

impl<'a> Reading<'a> {
    pub fn new(selection: &'a Selection, reversed: bool) -> Self {
        let mut plain: Vec<_> = match &selection.filter {
            Some(Filter { kind: Some(Kind::All(list)) }) => list.filters.iter().collect(),
            filter => filter.iter().collect(),
        };
        let last = plain.pop().and_then(|last| last.kind.as_ref());
        Self { selection, reversed, plain, last, rows: 0, stopped: false }
    }

    /// Takes every version of the selected columns.
    pub fn row(&mut self, key: &[u8], mut cells: Vec<Cell>) -> Vec<Cell> {
        cells.retain(|cell| self.plain.iter().all(|filter| self.passes(filter, key, cell)));
        let versions = self.selection.versions.max(1) as usize;
        let newest = |count: usize| {
            cells.chunk_by(same_column).flat_map(move |column| column.iter().take(count)).cloned()
        };
        // What a filter that has passed everything so far has been shown.
        let shown: Vec<_> = newest(versions.saturating_add(1)).collect();
        let fails = |filter, cell: &Cell| !self.passes(filter, key, cell);
        let kept = match self.last {
            None | Some(Kind::KeyOnly(_)) => cells,
            Some(Kind::Page(limit)) if self.rows < *limit => cells,
            Some(Kind::Skip(inner)) if !shown.iter().any(|cell| fails(inner, cell)) => cells,
            Some(Kind::WhileMatch(inner)) if !self.stopped => {
                let passed: Vec<_> =
                    shown.iter().take_while(|cell| !fails(inner, cell)).cloned().collect();
                self.stopped = passed.len() < shown.len();
                passed
            }
            Some(Kind::Page(_) | Kind::Skip(_) | Kind::WhileMatch(_)) => Vec::new(),
            Some(Kind::FirstKeyOnly(_)) => cells.into_iter().take(1).collect(),
            Some(Kind::ColumnPage(page)) => {
                let from_start = newest(1).skip_while(|cell| cell.qualifier < page.start);
                from_start.skip(page.offset as usize).take(page.limit as usize).collect()
            }
            Some(Kind::SingleColumnValue(single)) => {
                let test = single.test.as_ref().unwrap();
                let tested = shown.iter().filter(|cell| is_column(test, cell));
                let tested = tested.take(if single.any_version { usize::MAX } else { 1 });
                let passed = tested.map(|cell| passes_test(test, cell)).reduce(|a, b| a || b);
                let passed = passed.unwrap_or(!single.drop_if_missing);
                cells
                    .into_iter()
                    .filter(|cell| passed && !(single.exclude && is_column(test, cell)))
                    .collect()
            }
            Some(Kind::DependentColumn(dependent)) => {
                let test = dependent.test.as_ref().unwrap();
                cells.retain(|cell| !is_column(test, cell) || passes_test(test, cell));
                let reference = cells.iter().filter(|cell| is_column(test, cell));
                let seen = if dependent.exclude { usize::MAX } else { versions.saturating_add(1) };
                let times: Vec<_> = reference.take(seen).map(|cell| cell.timestamp).collect();
                cells.retain(|cell| !(dependent.exclude && is_column(test, cell)));
                let limited = self.limited(cells).into_iter();
                return limited.filter(|cell| times.contains(&cell.timestamp)).collect();
            }
            Some(plain) => {
                cells.into_iter().filter(|cell| self.matches(plain, key, cell)).collect()
            }
        };
        let mut kept = self.limited(kept);
        if let Some(Kind::KeyOnly(only)) = self.last {
            for cell in &mut kept {
                let length = (cell.value.len() as u32).to_be_bytes();
                cell.value =
                    if only.length_as_value { length.to_vec().into() } else { Bytes::new() };
            }
        }
        self.rows += u64::from(!kept.is_empty());
        kept
    }

    fn limited(&self, cells: Vec<Cell>) -> Vec<Cell> {
        let Selection { versions, family_offset, family_limit, .. } = *self.selection;
        let of_families = cells.chunk_by(|a, b| a.family == b.family).flat_map(|family| {
            let cells = family
                .chunk_by(same_column)
                .flat_map(|column| column.iter().take(versions.max(1) as usize));
            cells.skip(family_offset as usize).take(family_limit.unwrap_or(u32::MAX) as usize)
        });
        of_families.cloned().collect()
    }

    fn passes(&self, filter: &Filter, row: &[u8], cell: &Cell) -> bool {
        self.matches(filter.kind.as_ref().unwrap(), row, cell)
    }

    fn matches(&self, kind: &Kind, row: &[u8], cell: &Cell) -> bool {
        let qualifier = &cell.qualifier;
        match kind {
            Kind::All(list) => list.filters.iter().all(|filter| self.passes(filter, row, cell)),
            Kind::Any(list) => list.filters.iter().any(|filter| self.passes(filter, row, cell)),
            Kind::Row(comparison) | Kind::EachRow(comparison) => compare(comparison, row),
            Kind::Prefix(prefix) => row.starts_with(prefix),
            Kind::InclusiveStop(stop) if self.reversed => stop <= row,
            Kind::InclusiveStop(stop) => stop >= row,
            Kind::RowRanges(rows) => rows
                .ranges
                .iter()
                .any(|range| range.start <= row && (range.end.is_empty() || range.end > row)),
            Kind::FuzzyRows(fuzzy) => fuzzy.patterns.iter().any(|pattern| {
                let mut bytes = row.iter().zip(&pattern.key).zip(&pattern.free);
                bytes.all(|((found, wanted), free)| found == wanted || *free != 0)
            }),
            Kind::RandomRow(chance) => *chance >= 1.0,
            Kind::Family(comparison) => compare(comparison, &cell.family),
            Kind::Qualifier(comparison) => compare(comparison, qualifier),
            Kind::Value(comparison) => compare(comparison, &cell.value),
            Kind::ColumnValue(test) => is_column(test, cell) && passes_test(test, cell),
            Kind::ColumnPrefixes(columns) => {
                columns.prefixes.iter().any(|prefix| qualifier.starts_with(prefix))
            }
            Kind::ColumnRange(range) => {
                range.start <= qualifier && range.end.as_ref().is_none_or(|end| qualifier < end)
            }
            Kind::Timestamps(times) => times.timestamps.contains(&cell.timestamp),
            other => panic!("{other:?} remembers, so it must come last"),
        }
    }
}

fn same_column(a: &Cell, b: &Cell) -> bool {
    (&a.family, &a.qualifier) == (&b.family, &b.qualifier)
}

fn is_column(test: &ColumnTest, cell: &Cell) -> bool {
    (&test.family, &test.qualifier) == (&cell.family, &cell.qualifier)
}

fn passes_test(test: &ColumnTest, cell: &Cell) -> bool {
    test.comparison.as_ref().is_none_or(|comparison| compare(comparison, &cell.value))
}

/// Its only regular expressions are plain letters, perhaps after `^`.
fn compare(comparison: &Comparison, stored: &[u8]) -> bool {
    let (operand, offset) = (&comparison.operand[..], comparison.offset as usize);
    let contains =
        |text: &[u8], part: &[u8]| (0..=text.len()).any(|at| text[at..].starts_with(part));
    let bits = |combine: fn((&u8, &u8)) -> u8| {
        stored.len() == operand.len()
            && stored.iter().zip(operand).map(combine).any(|byte| byte != 0)
    };
    let equal_if = |matches: bool| true.cmp(&matches);
    let number = |bytes: &[u8]| i64::from_be_bytes(bytes.try_into().unwrap());
    let order = match comparison.comparator() {
        Comparator::Binary => stored.cmp(operand),
        Comparator::Prefix if stored.starts_with(operand) => Ordering::Equal,
        Comparator::Prefix => stored.cmp(operand),
        Comparator::Component if stored.len() >= offset + operand.len() => {
            stored[offset..][..operand.len()].cmp(operand)
        }
        Comparator::Long if stored.len() == 8 => number(stored).cmp(&number(operand)),
        Comparator::Component | Comparator::Long => return false,
        Comparator::Decimal => {
            let parse = |text| str::from_utf8(text).ok()?.trim().parse::<f64>().ok();
            let Some(order) = parse(stored).and_then(|it| it.partial_cmp(&parse(operand)?)) else {
                return false;
            };
            order
        }
        Comparator::Substring => {
            equal_if(contains(&stored.to_ascii_lowercase(), &operand.to_ascii_lowercase()))
        }
        Comparator::Regex | Comparator::RegexLatin1 => equal_if(match operand {
            [b'^', start @ ..] => stored.starts_with(start),
            part => contains(stored, part),
        }),
        Comparator::BitAnd => equal_if(bits(|(a, b)| a & b)),
        Comparator::BitOr => equal_if(bits(|(a, b)| a | b)),
        Comparator::BitXor => equal_if(bits(|(a, b)| a ^ b)),
        Comparator::Null => equal_if(false),
        other @ (Comparator::Integer | Comparator::Float) => panic!("{other:?} is not generated"),
    };
    match comparison.operator() {
        Operator::Equal => order.is_eq(),
        Operator::NotEqual => order.is_ne(),
        Operator::Less => order.is_lt(),
        Operator::LessOrEqual => order.is_le(),
        Operator::Greater => order.is_gt(),
        Operator::GreaterOrEqual => order.is_ge(),
    }
}

//! Filters, as `docs/filters.md` describes them: asked about each row's key, then about each of its
//! cells, then about the row as a whole.

mod build;
mod compare;
mod keys;
mod pattern;
mod row_filter;
mod whole_row;

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use basalt_proto::Result;
use basalt_proto::filter::{self as wire, ColumnPage};
use basalt_proto::packed::{CellRef, Packer};
use basalt_proto::table::{Cell, KeyRange, PackedRow};
use bytes::Bytes;

use self::compare::Test;
use self::keys::Keys;
pub use self::pattern::Pattern;
pub use self::row_filter::RowFilter;
pub(crate) use self::whole_row::Shown;

/// A cell that is offered to a filter.
pub(crate) struct Seen<'a> {
    pub family: &'a Bytes,
    pub qualifier: &'a [u8],
    pub timestamp: i64,
    pub value: &'a [u8],
}

impl<'a> From<&'a Cell> for Seen<'a> {
    fn from(Cell { family, qualifier, timestamp, value, .. }: &'a Cell) -> Self {
        Self { family, qualifier, timestamp: *timestamp, value }
    }
}

pub(crate) struct Verdict {
    pub include: bool,
    pub form: Form,
    pub next: Next,
}

/// What of an included cell's value is returned.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    Whole,
    Length,
    Nothing,
}

/// Where the next wanted cell might be. The variants are ordered nearest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Next {
    Cell,
    Column,
    Qualifier(Bytes),
    Family,
}

impl Verdict {
    pub const INCLUDE: Self = Self::of(true, Next::Cell);

    const fn of(include: bool, next: Next) -> Self {
        Self { include, form: Form::Whole, next }
    }

    const fn until(next: Next) -> Self {
        Self::of(false, next)
    }
}

impl Form {
    #[inline]
    pub fn of(self, value: &[u8]) -> Cow<'_, [u8]> {
        match self {
            Self::Whole => value.into(),
            Self::Length => (value.len() as u32).to_be_bytes().to_vec().into(),
            Self::Nothing => Cow::default(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Filter {
    rule: Rule,
    /// The current row has failed the filter.
    rejects_row: bool,
    needs_whole_rows: bool,
    /// It has a test that can give up.
    may_fail: bool,
    /// The cells to return, if the filter gathers more than those and judges the row at its end.
    shown: Option<Arc<Shown>>,
}

#[derive(Clone)]
enum Rule {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Skip(Box<Filter>),
    While {
        inner: Box<Filter>,
        failed: bool,
        stopped: bool,
    },
    Row(Arc<Keys>),
    Page {
        limit: u64,
        rows: u64,
    },
    Family(Arc<Keys>),
    Qualifier(Arc<Keys>),
    Value(Arc<Test>),
    ColumnValue(Arc<ColumnTest>),
    /// The timestamps to match, sorted.
    Timestamps(Arc<[i64]>),
    ColumnPage {
        page: ColumnPage,
        columns: u64,
        last: Option<(Bytes, Vec<u8>)>,
    },
    FirstKeyOnly {
        /// The qualifiers that count as a first key, unless all do.
        among: Option<Arc<Keys>>,
        found: bool,
    },
    KeyOnly(Form),
    SingleColumnValue {
        column: Arc<ColumnTest>,
        drop_if_missing: bool,
        any_version: bool,
        passed: Option<bool>,
        /// `passed` was decided from the whole row, before any cell is judged.
        is_settled: bool,
    },
    DependentColumn {
        column: Arc<ColumnTest>,
        timestamps: HashSet<i64>,
    },
}

struct ColumnTest {
    family: Bytes,
    qualifier: Bytes,
    test: Option<Test>,
    /// The column is left out of the row.
    exclude: bool,
}

impl ColumnTest {
    fn is(&self, family: &[u8], qualifier: &[u8]) -> bool {
        self.family == family && self.qualifier == qualifier
    }

    fn passes(&self, cell: &Seen) -> bool {
        self.test.as_ref().is_none_or(|test| test.passes(cell.value))
    }
}

impl Filter {
    pub fn new(filter: &wire::Filter, reversed: bool) -> Result<Self> {
        let mut rule = build::rule(filter, reversed)?;
        let needs_whole_rows = rule.children().iter().any(|child| child.needs_whole_rows)
            || matches!(
                rule,
                Rule::Skip(_) | Rule::SingleColumnValue { .. } | Rule::DependentColumn { .. }
            );
        let may_fail = rule.test().is_some_and(Test::may_fail)
            || rule.children().iter().any(|child| child.may_fail);
        Ok(Self { rule, rejects_row: false, needs_whole_rows, may_fail, shown: None })
    }

    /// Fails if a test has given up. No verdict may be acted on before this is called.
    #[inline]
    pub fn check(&mut self) -> Result<()> {
        let mut failure = None;
        if self.may_fail {
            self.visit(&mut |rule| {
                failure = failure.take().or_else(|| rule.test()?.failure().cloned());
            });
        }
        failure.map_or(Ok(()), Err)
    }

    /// Whether [`end_row`](Self::end_row) may take back cells that were included.
    pub fn needs_whole_rows(&self) -> bool {
        self.needs_whole_rows
    }

    /// Starts a row. If none of its cells can pass, returns a surrounding range of such rows.
    pub fn start_row(&mut self, row: &Bytes) -> Option<KeyRange> {
        let gap = self.rule.start_row(row);
        self.rejects_row = gap.is_some();
        gap
    }

    pub fn judge(&mut self, cell: &Seen) -> Verdict {
        if self.rejects_row {
            return Verdict::until(Next::Family);
        }
        if self.shown.is_some() {
            return Verdict::INCLUDE;
        }
        let verdict = self.rule.judge(cell);
        self.rejects_row = matches!(self.rule, Rule::Skip(_)) && !verdict.include;
        verdict
    }

    /// Edits or empties the row's last cells. `had_cells` says that earlier ones were returned.
    pub fn end_row(&mut self, row: &mut PackedRow, had_cells: bool) {
        if let Some(shown) = self.shown.take() {
            let cells = row.unpack().cells;
            self.settle(&cells);
            *row = self.passing(row.key.clone(), cells.iter().filter(|cell| shown.has(cell)));
            self.shown = Some(shown);
        }
        if self.needs_whole_rows {
            let mut whole = row.unpack();
            self.edit(&mut whole.cells);
            *row = whole.pack();
        }
        if (had_cells || !row.is_empty()) && !self.accepts_row() {
            *row = PackedRow::without_cells(row.key.clone());
        }
        self.visit(&mut |rule| {
            if let Rule::While { failed, stopped, .. } = rule {
                *stopped = *failed;
            }
        });
    }

    /// The state that lasts from row to row, so that another scanner can resume the scan.
    pub fn state(&self) -> Vec<u64> {
        let mut state = Vec::new();
        self.clone().visit(&mut |rule| match *rule {
            Rule::While { stopped, .. } => state.push(stopped.into()),
            Rule::Page { rows, .. } => state.push(rows),
            _ => {}
        });
        state
    }

    pub fn restore(&mut self, state: &[u64]) {
        let mut state = state.iter().copied();
        self.visit(&mut |rule| match rule {
            Rule::While { failed, stopped, .. } => {
                *stopped = state.next().is_some_and(|number| number != 0);
                *failed = *stopped;
            }
            Rule::Page { rows, .. } => *rows = state.next().unwrap_or(0),
            _ => {}
        });
    }

    /// Builds a row from those of `cells` that pass.
    fn passing<'a>(&mut self, key: Bytes, cells: impl Iterator<Item = &'a Cell>) -> PackedRow {
        let mut passed = Packer::default();
        for cell in cells {
            let verdict = self.judge(&cell.into());
            if verdict.include {
                let value = &verdict.form.of(&cell.value);
                passed.push(CellRef { value, ..cell.into() });
            }
        }
        passed.into_row(key)
    }

    fn visit(&mut self, visitor: &mut impl FnMut(&mut Rule)) {
        visitor(&mut self.rule);
        self.rule.children().iter_mut().for_each(|child| child.visit(visitor));
    }

    fn edit(&mut self, cells: &mut Vec<Cell>) {
        self.visit(&mut |rule| match rule {
            Rule::SingleColumnValue { column, .. } if column.exclude => {
                cells.retain(|cell| !column.is(&cell.family, &cell.qualifier));
            }
            Rule::DependentColumn { timestamps, .. } => {
                cells.retain(|cell| timestamps.contains(&cell.timestamp))
            }
            _ => {}
        });
    }

    fn accepts_row(&mut self) -> bool {
        !self.rejects_row
            && match &mut self.rule {
                Rule::All(filters) => filters.iter_mut().all(Self::accepts_row),
                Rule::Any(filters) => filters.iter_mut().any(Self::accepts_row),
                Rule::Skip(inner) => inner.accepts_row(),
                Rule::While { inner, failed, .. } => {
                    let accepts = inner.accepts_row();
                    *failed |= !accepts;
                    accepts
                }
                Rule::Page { rows, .. } => {
                    *rows += 1;
                    true
                }
                Rule::SingleColumnValue { drop_if_missing, passed, .. } => {
                    passed.unwrap_or(!*drop_if_missing)
                }
                _ => true,
            }
    }
}

impl Rule {
    fn children(&mut self) -> &mut [Filter] {
        match self {
            Self::All(filters) | Self::Any(filters) => filters,
            Self::Skip(inner) | Self::While { inner, .. } => std::slice::from_mut(inner),
            _ => &mut [],
        }
    }

    fn test(&self) -> Option<&Test> {
        match self {
            Self::Row(keys) | Self::Family(keys) | Self::Qualifier(keys) => match &**keys {
                Keys::Passing(test) => Some(test),
                _ => None,
            },
            Self::Value(test) => Some(test),
            Self::ColumnValue(column)
            | Self::SingleColumnValue { column, .. }
            | Self::DependentColumn { column, .. } => column.test.as_ref(),
            _ => None,
        }
    }

    fn start_row(&mut self, row: &Bytes) -> Option<KeyRange> {
        let every_row = KeyRange::default;
        match self {
            Self::All(filters) => {
                return filters
                    .iter_mut()
                    .filter_map(|filter| filter.start_row(row))
                    .reduce(keys::union);
            }
            Self::Any(filters) => {
                let gaps = filters.iter_mut().map(|filter| filter.start_row(row));
                return gaps
                    .reduce(|a, b| Some(a?.intersect(&b?)))
                    .unwrap_or_else(|| Some(every_row()));
            }
            Self::Skip(inner) => return inner.start_row(row),
            Self::Row(keys) => return keys.gap_around(row),
            Self::Page { limit, rows } => return (rows >= limit).then(every_row),
            // Only a visible cell may stop the scan, since a deleted row is gone after a
            // compaction.
            Self::While { inner, stopped, .. } => {
                inner.start_row(row);
                return stopped.then(every_row);
            }
            Self::ColumnPage { columns, last, .. } => (*columns, *last) = (0, None),
            Self::FirstKeyOnly { found, .. } => *found = false,
            Self::SingleColumnValue { passed, .. } => *passed = None,
            Self::DependentColumn { timestamps, .. } => timestamps.clear(),
            _ => {}
        }
        None
    }

    /// Judges a cell. In a list, a rule may be given cells that its earlier verdict asked to skip,
    /// and those must not change its outcome.
    fn judge(&mut self, cell: &Seen) -> Verdict {
        match self {
            Self::All(filters) => judge_by_all(filters, cell),
            Self::Any(filters) => judge_by_any(filters, cell),
            Self::Skip(inner) => inner.judge(cell),
            Self::While { failed: true, .. } => Verdict::until(Next::Family),
            Self::While { inner, failed, .. } => {
                let verdict = inner.judge(cell);
                *failed = !verdict.include;
                verdict
            }
            Self::Row(_) | Self::Page { .. } => Verdict::INCLUDE,
            Self::Family(keys) if keys.gap_around(cell.family).is_some() => {
                Verdict::until(Next::Family)
            }
            Self::Family(_) => Verdict::INCLUDE,
            Self::Qualifier(keys) => match keys.gap_around(cell.qualifier) {
                None => Verdict::INCLUDE,
                Some(gap) if gap.end.is_empty() => Verdict::until(Next::Family),
                Some(gap) => Verdict::until(Next::Qualifier(gap.end)),
            },
            Self::Value(test) => Verdict::of(test.passes(cell.value), Next::Cell),
            Self::ColumnValue(column) if column.is(cell.family, cell.qualifier) => {
                Verdict::of(column.passes(cell), Next::Cell)
            }
            Self::ColumnValue(column)
                if column.family == cell.family && column.qualifier > cell.qualifier =>
            {
                Verdict::until(Next::Qualifier(column.qualifier.clone()))
            }
            Self::ColumnValue(_) => Verdict::until(Next::Family),
            Self::Timestamps(timestamps) => match timestamps.binary_search(&cell.timestamp) {
                Err(0) => Verdict::until(Next::Column),
                found => Verdict::of(found.is_ok(), Next::Cell),
            },
            Self::ColumnPage { page, columns, last } => {
                if *columns >= u64::from(page.offset) + u64::from(page.limit) {
                    return Verdict::until(Next::Family);
                }
                if *columns == 0 && page.start > cell.qualifier {
                    return Verdict::until(Next::Qualifier(page.start.clone()));
                }
                let column = Some((cell.family.clone(), cell.qualifier.to_vec()));
                let is_new = std::mem::replace(last, column) != *last;
                *columns += u64::from(is_new);
                Verdict::of(is_new && *columns > page.offset.into(), Next::Column)
            }
            Self::FirstKeyOnly { among: Some(keys), found: false }
                if keys.gap_around(cell.qualifier).is_some() =>
            {
                Verdict::INCLUDE
            }
            Self::FirstKeyOnly { found, .. } => {
                Verdict::of(!std::mem::replace(found, true), Next::Family)
            }
            Self::KeyOnly(form) => Verdict { form: *form, ..Verdict::INCLUDE },
            Self::SingleColumnValue { passed, is_settled: true, .. } => {
                Verdict::of(*passed == Some(true), Next::Cell)
            }
            Self::SingleColumnValue { column, any_version, passed, .. } => {
                let is_open = passed.is_none_or(|passed| !passed && *any_version);
                if is_open && column.is(cell.family, cell.qualifier) {
                    *passed = Some(column.passes(cell));
                }
                match passed {
                    Some(false) if !*any_version => Verdict::until(Next::Family),
                    _ => Verdict::INCLUDE,
                }
            }
            Self::DependentColumn { column, timestamps }
                if column.is(cell.family, cell.qualifier) =>
            {
                let passes = column.passes(cell);
                timestamps.extend(passes.then_some(cell.timestamp));
                Verdict::of(passes && !column.exclude, Next::Cell)
            }
            Self::DependentColumn { .. } => Verdict::INCLUDE,
        }
    }
}

/// Each filter sees only the cells that those before it have passed.
fn judge_by_all(filters: &mut [Filter], cell: &Seen) -> Verdict {
    let mut all = Verdict::INCLUDE;
    for filter in filters {
        let Verdict { include, form, next } = filter.judge(cell);
        all = Verdict { include, form: all.form.max(form), next: all.next.max(next) };
        if !include {
            break;
        }
    }
    all
}

fn judge_by_any(filters: &mut [Filter], cell: &Seen) -> Verdict {
    let mut any = Verdict::until(Next::Family);
    for filter in filters {
        let Verdict { include, form, next } = filter.judge(cell);
        let form = if include { any.form.max(form) } else { any.form };
        any = Verdict { include: any.include || include, form, next: any.next.min(next) };
    }
    any
}

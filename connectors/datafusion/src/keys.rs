//! SQL's conditions on a row's key, as sets of keys.

use std::ops::Bound;

use basalt_arrow::{Encoding, Layout};
use basalt_client::{Filter, Scan, Select};
use datafusion::logical_expr::expr::{InList, Like};
use datafusion::logical_expr::{Between, BinaryExpr, Expr, Operator};
use datafusion::scalar::ScalarValue;

/// The keys at which membership changes, in order: the first starts a range, the second ends it,
/// and so on. If their number is odd, the last range has no end.
#[derive(Clone, Debug, PartialEq)]
pub struct Keys(Vec<Vec<u8>>);

impl Keys {
    pub fn all() -> Self {
        Self::from(Vec::new())
    }

    /// An empty `end` is no bound.
    pub fn between(start: &[u8], end: &[u8]) -> Self {
        Self([start].into_iter().chain((!end.is_empty()).then_some(end)).map(Vec::from).collect())
    }

    /// Exactly the keys of the rows that pass, if the key alone decides that. Keys are never null,
    /// and a null operand is left to DataFusion, so two truth values are enough.
    pub fn passing(condition: &Expr, layout: &Layout) -> Option<Self> {
        let compare = |left, operator, right| Self::comparing(left, operator, right, layout);
        let negate = |keys: Self, negated: bool| if negated { keys.not() } else { keys };
        Some(match condition {
            Expr::Not(inner) => Self::passing(inner, layout)?.not(),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::And => Self::passing(left, layout)?.and(&Self::passing(right, layout)?),
                Operator::Or => Self::passing(left, layout)?.or(&Self::passing(right, layout)?),
                _ => compare(left, *op, right).or_else(|| compare(right, op.swap()?, left))?,
            },
            Expr::Between(Between { expr, negated, low, high }) => {
                let from = compare(expr, Operator::GtEq, low)?;
                negate(from.and(&compare(expr, Operator::LtEq, high)?), *negated)
            }
            Expr::InList(InList { expr, list, negated }) => {
                let each = list.iter().map(|item| compare(expr, Operator::Eq, item));
                negate(Self::any(&each.collect::<Option<Vec<_>>>()?), *negated)
            }
            Expr::Like(Like {
                negated,
                expr,
                pattern,
                escape_char: None,
                case_insensitive: false,
            }) => {
                let pattern =
                    operand(expr, pattern, layout).filter(|(it, _)| *it == Encoding::Text)?.1;
                let prefix = pattern.strip_suffix(b"%")?;
                let is_plain = !prefix.iter().any(|byte| b"%_\\".contains(byte));
                negate(is_plain.then(|| Self::starting_with(prefix))?, *negated)
            }
            _ => return None,
        })
    }

    /// Makes `scan` read these keys and no others. `None` stands for a scan of nothing.
    pub fn narrow(&self, scan: Scan, select: Select) -> Option<Scan> {
        let scan = scan.start(self.0.first()?);
        let scan = if self.0.len().is_multiple_of(2) { scan.stop(self.0.last()?) } else { scan };
        if self.0.len() <= 2 {
            return Some(scan.select(select));
        }
        let ranges = self.0.chunks(2).map(|edges| {
            let end = edges.get(1).cloned().map_or(Bound::Unbounded, Bound::Excluded);
            (Bound::Included(edges[0].clone()), end)
        });
        Some(scan.select(select.filter(Filter::row_ranges::<Vec<u8>>(ranges))))
    }

    pub fn and(&self, other: &Self) -> Self {
        self.combine(other, |one, other| one && other)
    }

    fn or(&self, other: &Self) -> Self {
        self.combine(other, |one, other| one || other)
    }

    fn not(&self) -> Self {
        self.combine(&Self::all(), |one, all| !one && all)
    }

    /// By halves, so that a long list does not take quadratic time.
    fn any(sets: &[Self]) -> Self {
        match sets {
            [] => Self(Vec::new()),
            [only] => only.clone(),
            _ => Self::any(&sets[..sets.len() / 2]).or(&Self::any(&sets[sets.len() / 2..])),
        }
    }

    fn from(start: Vec<u8>) -> Self {
        Self(vec![start])
    }

    /// No byte of UTF-8 is 0xff.
    fn starting_with(text: &[u8]) -> Self {
        match text.split_last() {
            Some((last, rest)) => Self::between(text, &[rest, &[last + 1]].concat()),
            None => Self::all(),
        }
    }

    fn comparing(key: &Expr, operator: Operator, value: &Expr, layout: &Layout) -> Option<Self> {
        let (encoding, value) = operand(key, value, layout)?;
        let after = Self::from([&value[..], &[0]].concat());
        let from = Self::from(value);
        // Negative numbers sort after the others as bytes.
        let is_ordered = matches!(encoding, Encoding::Text | Encoding::Binary);
        match operator {
            Operator::Eq => Some(from.and(&after.not())),
            Operator::NotEq => Some(from.not().or(&after)),
            Operator::GtEq if is_ordered => Some(from),
            Operator::Gt if is_ordered => Some(after),
            Operator::Lt if is_ordered => Some(from.not()),
            Operator::LtEq if is_ordered => Some(after.not()),
            _ => None,
        }
    }

    fn contains(&self, key: &[u8]) -> bool {
        self.0.partition_point(|edge| &edge[..] <= key) % 2 == 1
    }

    fn combine(&self, other: &Self, rule: fn(bool, bool) -> bool) -> Self {
        let mut edges: Vec<_> = self.0.iter().chain(&other.0).collect();
        edges.sort();
        let mut inside = false;
        edges.retain(|edge| {
            let now = rule(self.contains(edge), other.contains(edge));
            std::mem::replace(&mut inside, now) != now
        });
        Self(edges.into_iter().cloned().collect())
    }
}

/// If `key` is the row's key, its encoding, and the only way to store the constant `value` in that.
fn operand(key: &Expr, value: &Expr, layout: &Layout) -> Option<(Encoding, Vec<u8>)> {
    use ScalarValue::{Binary, BinaryView, Int32, Int64, LargeBinary};
    let (Expr::Column(column), Expr::Literal(value, _)) = (key, value) else { return None };
    let encoding = layout.key_encoding(&column.name)?;
    let bytes = match (encoding, value) {
        (Encoding::Text, _) => value.try_as_str()??.into(),
        (Encoding::Binary, Binary(bytes) | BinaryView(bytes) | LargeBinary(bytes)) => {
            bytes.clone()?
        }
        (Encoding::Int32, Int32(number)) => (*number)?.to_be_bytes().into(),
        (Encoding::Int64, Int64(number)) => (*number)?.to_be_bytes().into(),
        _ => return None,
    };
    Some((encoding, bytes))
}

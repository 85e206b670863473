//! Comparing stored bytes with a filter's operand.

use std::cmp::Ordering;
use std::sync::OnceLock;

use basalt_proto::filter::{Comparator, Comparison, Decimal, Operator};
use basalt_proto::{Error, Result};

use super::Pattern;

pub(super) struct Test {
    comparison: Comparison,
    text: Text,
    /// Why a pattern gave no answer. The test fails from then on, and so must the read.
    failure: OnceLock<Error>,
}

enum Text {
    None,
    Lowercase(String),
    Pattern(Box<Pattern>),
    Number(Decimal),
}

pub(super) fn holds(operator: Operator, order: Ordering) -> bool {
    match operator {
        Operator::Equal => order.is_eq(),
        Operator::NotEqual => order.is_ne(),
        Operator::Less => order.is_lt(),
        Operator::LessOrEqual => order.is_le(),
        Operator::Greater => order.is_gt(),
        Operator::GreaterOrEqual => order.is_ge(),
    }
}

/// Every NaN becomes the one that sorts last, as in Java.
fn float(bytes: &[u8]) -> Option<f64> {
    let number = match bytes.try_into() {
        Ok(narrow) => f32::from_be_bytes(narrow).into(),
        Err(_) => f64::from_be_bytes(bytes.try_into().ok()?),
    };
    Some(if number.is_nan() { f64::NAN.abs() } else { number })
}

impl Test {
    pub fn new(comparison: &Comparison) -> Result<Self> {
        let operand = || String::from_utf8_lossy(&comparison.operand);
        let text = match comparison.comparator() {
            Comparator::Substring => Text::Lowercase(operand().to_lowercase()),
            Comparator::Regex | Comparator::RegexLatin1 => {
                Text::Pattern(Pattern::new(&operand())?.into())
            }
            Comparator::Decimal => {
                Decimal::parse(&comparison.operand).map_or(Text::None, Text::Number)
            }
            _ => Text::None,
        };
        Ok(Self { comparison: comparison.clone(), text, failure: OnceLock::new() })
    }

    pub fn may_fail(&self) -> bool {
        matches!(self.text, Text::Pattern(_))
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    fn finds(&self, pattern: &Pattern, text: &str) -> Option<bool> {
        if self.failure().is_some() {
            return None;
        }
        pattern.is_match(text).map_err(|cause| self.failure.set(cause)).ok()
    }

    pub fn passes(&self, stored: &[u8]) -> bool {
        self.order(stored).is_some_and(|order| holds(self.comparison.operator(), order))
    }

    /// `None` if `stored` has the wrong length or form to be compared.
    fn order<'a>(&'a self, stored: &'a [u8]) -> Option<Ordering> {
        let operand = &self.comparison.operand[..];
        let any_bit = |combine: fn(u8, u8) -> u8| {
            stored.len() == operand.len()
                && stored.iter().zip(operand).any(|(&a, &b)| combine(a, b) != 0)
        };
        let matches = match (self.comparison.comparator(), &self.text) {
            (Comparator::Binary, _) => return Some(stored.cmp(operand)),
            (Comparator::Prefix, _) => {
                return Some(stored[..stored.len().min(operand.len())].cmp(operand));
            }
            (Comparator::Component, _) => {
                return Some(
                    stored
                        .get(self.comparison.offset as usize..)?
                        .get(..operand.len())?
                        .cmp(operand),
                );
            }
            (Comparator::Long, _) => {
                let number = |bytes: &[u8]| bytes.try_into().ok().map(i64::from_be_bytes);
                return Some(number(stored)?.cmp(&number(operand)?));
            }
            (Comparator::Integer, _) => {
                let signed =
                    |bytes: &'a [u8]| bytes.split_first().map(|(&it, rest)| (it as i8, rest));
                return Some(signed(stored.get(..operand.len())?).cmp(&signed(operand)));
            }
            (Comparator::Float, _) => {
                return Some(float(stored.get(..operand.len())?)?.total_cmp(&float(operand)?));
            }
            (_, Text::Number(number)) => {
                // A counter below 2^56 in magnitude starts with 0x00 or 0xFF, and no text does.
                let counter =
                    <[u8; 8]>::try_from(stored).ok().filter(|it| matches!(it[0], 0 | 0xFF));
                let counter = counter.map(|bytes| i64::from_be_bytes(bytes).to_string());
                let text = counter.as_ref().map_or(stored, String::as_bytes);
                return Some(Decimal::parse(text)?.cmp(number));
            }
            (Comparator::BitAnd, _) => any_bit(|a, b| a & b),
            (Comparator::BitOr, _) => any_bit(|a, b| a | b),
            (Comparator::BitXor, _) => any_bit(|a, b| a ^ b),
            (Comparator::RegexLatin1, Text::Pattern(pattern)) => {
                self.finds(pattern, &stored.iter().copied().map(char::from).collect::<String>())?
            }
            (_, Text::Pattern(pattern)) => self.finds(pattern, &String::from_utf8_lossy(stored))?,
            (_, Text::Lowercase(part)) => {
                String::from_utf8_lossy(stored).to_lowercase().contains(part)
            }
            // The null comparator: a stored value is never null.
            (_, Text::None) => false,
        };
        Some(if matches { Ordering::Equal } else { Ordering::Greater })
    }
}

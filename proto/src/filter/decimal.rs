//! Numbers that are written as text, compared exactly.

use std::cmp::Ordering;

/// A number whose value is `0.digits` times ten to the `exponent`.
#[derive(Debug, PartialEq, Eq)]
pub struct Decimal {
    /// How the number compares with zero.
    sign: Ordering,
    exponent: i64,
    /// The digits, without leading or trailing zeros.
    digits: Vec<u8>,
}

impl Decimal {
    /// Parses text such as `-12`, `+.5` or `1.5e-3`, ignoring surrounding spaces.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?.trim();
        let (number, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let power: i32 = power.parse().ok()?;
        let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let significant = all.trim_start_matches('0');
        let exponent = i64::from(power) + significant.len() as i64 - fraction.len() as i64;
        let (sign, exponent) = match significant {
            "" => (Ordering::Equal, 0),
            _ if number.starts_with('-') => (Ordering::Less, exponent),
            _ => (Ordering::Greater, exponent),
        };
        Some(Self { sign, exponent, digits: significant.trim_end_matches('0').into() })
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign.is_lt() { size.reverse() } else { size })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_ordered_by_value_at_any_precision() {
        let number = |text: &str| Decimal::parse(text.as_bytes()).unwrap();
        let ascending = "-1e3 -10 -9.5 -.001 0 1e-9 0.05 .5 9 10 9007199254740992 9007199254740993";
        assert!(ascending.split(' ').map(number).is_sorted_by(|a, b| a < b));
        for (a, b) in [("-0.0", "0e5"), (" 100 ", "1E2"), ("+007.50", "7.5"), ("5.", "50e-1")] {
            assert_eq!(number(a), number(b));
        }
        for text in ["", "-", ".", "1,5", "1 2", "0x10", "e5", "1e", "NaN", "--1", "1e99999999999"]
        {
            assert_eq!(Decimal::parse(text.as_bytes()), None, "{text}");
        }
    }
}

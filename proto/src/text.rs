//! Words and bytes as the shell and the console show them.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

pub struct Hex<'a>(pub &'a [u8]);

impl Display for Hex<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Displays text unchanged, but with `\\` for a backslash and `\xNN` for each unprintable byte.
pub struct Plain<'a>(pub &'a [u8]);

impl Display for Plain<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let escape = |f: &mut Formatter, bytes: &[u8]| {
            bytes.iter().try_for_each(|byte| match byte {
                b'\\' => f.write_str(r"\\"),
                _ => write!(f, r"\x{byte:02x}"),
            })
        };
        for chunk in self.0.utf8_chunks() {
            let (text, mut done) = (chunk.valid(), 0);
            for (at, special) in text.match_indices(|c: char| c.is_control() || c == '\\') {
                f.write_str(&text[done..at])?;
                escape(f, special.as_bytes())?;
                done = at + special.len();
            }
            f.write_str(&text[done..])?;
            escape(f, chunk.invalid())?;
        }
        Ok(())
    }
}

/// Formats a count, as in "1 row" or "2 rows".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats a latency to two or three figures, as in "85 µs" and "1.2 ms".
pub fn latency(time: Duration) -> String {
    let (amount, unit) = match time.as_secs_f64() {
        seconds @ ..0.001 => (seconds * 1e6, "µs"),
        seconds @ ..1.0 => (seconds * 1e3, "ms"),
        seconds => (seconds, "s"),
    };
    format!("{amount:.*} {unit}", usize::from(amount < 10.0))
}

/// Formats a duration in its largest whole unit, as in "3 hours".
pub fn age(time: Duration) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (size, unit) =
        units.into_iter().find(|unit| time.as_secs() >= unit.0).unwrap_or((1, "second"));
    counted(time.as_secs() / size, unit)
}

/// How one clock stands to another, as in "3 hours ahead of".
pub fn clock_gap(ahead_us: i64) -> String {
    let gap = Duration::from_micros(ahead_us.unsigned_abs()) + Duration::from_millis(500);
    format!("{} {}", age(gap), if ahead_us < 0 { "behind" } else { "ahead of" })
}

//! Filters as they cross the wire, their limits, and HBase's language for them.

mod decimal;
mod language;

pub use self::decimal::Decimal;
pub use self::filter::Kind;
pub use self::language::parse;
use crate::table::check_size;
use crate::{Result, bail, error};

#[allow(clippy::module_inception, reason = "generated")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/basalt.filter.rs"));
}
pub use generated::*;

/// Protobuf decoders stop at 100 nested messages, and a list takes two.
pub const MAX_DEPTH: usize = 40;
/// The count is limited because each regular expression may compile to a megabyte.
const MAX_REGEXES: usize = 64;
/// Parsing a pattern can take a thousand times its size in memory, before any limit on the compiled
/// result applies.
pub const MAX_REGEX_BYTES: usize = 8 << 10;

impl From<Kind> for Filter {
    fn from(kind: Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

impl Filter {
    pub fn check(&self) -> Result<()> {
        self.check_at(1, &mut 0)
    }

    fn check_at(&self, depth: usize, regexes: &mut usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let Some(kind) = &self.kind else { bail!(Unsupported, "unknown kind of filter") };
        let test = match kind {
            Kind::All(list) | Kind::Any(list) => {
                return list.filters.iter().try_for_each(|one| one.check_at(depth + 1, regexes));
            }
            Kind::Skip(inner) | Kind::WhileMatch(inner) => {
                return inner.check_at(depth + 1, regexes);
            }
            Kind::Row(test) | Kind::EachRow(test) => Some(test),
            Kind::Family(test) | Kind::Qualifier(test) | Kind::Value(test) => Some(test),
            Kind::ColumnValue(column) => column.comparison.as_ref(),
            Kind::SingleColumnValue(SingleColumnValue { test, .. }) => {
                test.as_ref().and_then(|test| test.comparison.as_ref())
            }
            Kind::DependentColumn(DependentColumn {
                test: Some(ColumnTest { comparison: Some(test), .. }),
                ..
            }) => Some(test),
            Kind::FuzzyRows(fuzzy)
                if fuzzy.patterns.iter().any(|pattern| pattern.key.len() != pattern.free.len()) =>
            {
                bail!(InvalidArgument, "a fuzzy row's key and mask must have one length")
            }
            _ => return Ok(()),
        };
        test.ok_or_else(|| error!(InvalidArgument, "a filter lacks its comparison"))?.check(regexes)
    }
}

impl Comparison {
    fn check(&self, regexes: &mut usize) -> Result<()> {
        let (Ok(operator), Ok(comparator)) =
            (Operator::try_from(self.operator), Comparator::try_from(self.comparator))
        else {
            bail!(
                Unsupported,
                "unknown operator {} or comparator {}",
                self.operator,
                self.comparator
            );
        };
        let is_ordered = comparator <= Comparator::Long || comparator >= Comparator::Decimal;
        if !is_ordered && !matches!(operator, Operator::Equal | Operator::NotEqual) {
            bail!(InvalidArgument, "the {comparator:?} comparator takes only = and !=");
        }
        match (comparator, self.operand.len()) {
            (Comparator::Long, 8)
            | (Comparator::Integer, 2 | 4 | 8)
            | (Comparator::Float, 4 | 8) => {}
            (Comparator::Long, _) => bail!(InvalidArgument, "the Long comparator needs 8 bytes"),
            (Comparator::Integer | Comparator::Float, bytes) => {
                bail!(
                    InvalidArgument,
                    "the {comparator:?} comparator has no number of {bytes} bytes"
                )
            }
            _ => {}
        }
        if comparator == Comparator::Decimal && Decimal::parse(&self.operand).is_none() {
            bail!(
                InvalidArgument,
                "{:.60} is not a number",
                self.operand.escape_ascii().to_string()
            );
        }
        if matches!(comparator, Comparator::Regex | Comparator::RegexLatin1) {
            check_size("regular expression", self.operand.len(), MAX_REGEX_BYTES)?;
            *regexes += 1;
        }
        if *regexes > MAX_REGEXES {
            bail!(InvalidArgument, "a filter has at most {MAX_REGEXES} regular expressions");
        }
        Ok(())
    }
}

pub fn too_deep() -> crate::Error {
    error!(InvalidArgument, "filters nest at most {MAX_DEPTH} deep")
}

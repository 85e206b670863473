//! The attributes of a table that servers enforce, under HBase's names.

use std::str::FromStr;

use bytes::Bytes;

use crate::table::{Attribute, MAX_VALUE_BYTES, RAISED_VALUE_BYTES};
use crate::{Result, bail, error};

const READ_ONLY: &str = "READONLY";
pub const MAX_CELL_BYTES: &str = "hbase.server.keyvalue.maxsize";
const SPLIT_POLICY: [&str; 2] = ["SPLIT_POLICY", "hbase.regionserver.region.split.policy"];
const POLICY_PACKAGE: &str = "org.apache.hadoop.hbase.regionserver.";
const RESTRICTION: &str = "hbase.regionserver.region.split_restriction.type";
const PREFIX_LENGTH: [&str; 3] = [
    "hbase.regionserver.region.split_restriction.prefix_length",
    "KeyPrefixRegionSplitPolicy.prefix_length",
    "prefix_split_key_policy.prefix_length",
];
const DELIMITER: [&str; 2] = [
    "hbase.regionserver.region.split_restriction.delimiter",
    "DelimitedKeyPrefixRegionSplitPolicy.delimiter",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub is_read_only: bool,
    pub forbids_merges: bool,
    pub splits: Splits,
    /// The largest cell that may be written, as HBase measures it.
    pub max_cell_bytes: Option<usize>,
    /// The table sets its own limit on cells, or none, in place of the usual one on values.
    pub has_own_cell_limit: bool,
    /// Even a major compaction that is asked for keeps recent tombstones.
    pub forbids_purges: bool,
}

/// The rows at which a region may split.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Splits {
    #[default]
    Anywhere,
    Never,
    /// Rows that share their first so many bytes stay in one region.
    KeyPrefix(usize),
    /// Rows that share all that precedes this delimiter stay in one region.
    Delimited(Bytes),
}

impl Policy {
    /// The policy of a stored table. A setting that makes no sense, as one stored before it was
    /// enforced may not, has no effect.
    pub fn of(attributes: &[Attribute]) -> Self {
        let settings = Settings(attributes);
        let cell_limit = settings.parsed::<i64>(&[MAX_CELL_BYTES]).ok().flatten();
        Self {
            has_own_cell_limit: cell_limit.is_some(),
            forbids_purges: settings.switch("COMPACTION_ENABLED") == Ok(Some(false)),
            is_read_only: settings.switch(READ_ONLY) == Ok(Some(true)),
            forbids_merges: settings.switch("MERGE_ENABLED") == Ok(Some(false)),
            splits: settings.splits().unwrap_or_default(),
            max_cell_bytes: cell_limit
                .and_then(|bytes| usize::try_from(bytes).ok().filter(|&bytes| bytes > 0)),
        }
    }

    pub fn max_value_bytes(&self) -> usize {
        if self.has_own_cell_limit { RAISED_VALUE_BYTES } else { MAX_VALUE_BYTES }
    }

    /// Refuses the settings that [`of`](Self::of) would pass over.
    pub fn check(attributes: &[Attribute]) -> Result<()> {
        let settings = Settings(attributes);
        settings.switch(READ_ONLY).and(settings.switch("MERGE_ENABLED"))?;
        settings.parsed::<i64>(&[MAX_CELL_BYTES])?;
        settings.splits().map(drop)
    }

    /// Whether `name` is a setting that forbids something, and so must not be stored where no server
    /// would look for it.
    pub fn is_restriction(name: &str) -> bool {
        [READ_ONLY, "SPLIT_ENABLED", RESTRICTION].contains(&name) || SPLIT_POLICY.contains(&name)
    }

    pub(crate) fn second_version_feature(&self) -> Option<&'static str> {
        (self.is_read_only.then_some(READ_ONLY))
            .or((self.splits != Splits::Anywhere).then_some("a split policy that is not by size"))
    }
}

impl Splits {
    /// The nearest row at or before `row` at which a region may split.
    pub fn at_or_before(&self, row: &Bytes) -> Option<Bytes> {
        let length = match self {
            Self::Anywhere => row.len(),
            Self::Never => return None,
            Self::KeyPrefix(length) => row.len().min(*length),
            Self::Delimited(delimiter) => {
                row.windows(delimiter.len()).position(|part| part == delimiter).unwrap_or(row.len())
            }
        };
        Some(row.slice(..length))
    }
}

struct Settings<'a>(&'a [Attribute]);

impl Settings<'_> {
    /// The first of `names` that is set.
    fn find(&self, names: &[&str]) -> Option<&Attribute> {
        names.iter().find_map(|name| self.0.iter().find(|attribute| attribute.name == *name))
    }

    fn parsed<T: FromStr>(&self, names: &[&str]) -> Result<Option<T>> {
        let parse = |Attribute { name, value }: &Attribute| {
            let parsed = value.trim().to_ascii_lowercase().parse();
            parsed.map_err(|_| error!(InvalidArgument, "{name} cannot be {value:?}"))
        };
        self.find(names).map(parse).transpose()
    }

    fn switch(&self, name: &str) -> Result<Option<bool>> {
        self.parsed(&[name])
    }

    fn splits(&self) -> Result<Splits> {
        let of_policy = match self.find(&SPLIT_POLICY) {
            None => "None",
            Some(Attribute { name, value }) => match value.trim_start_matches(POLICY_PACKAGE) {
                "ConstantSizeRegionSplitPolicy"
                | "IncreasingToUpperBoundRegionSplitPolicy"
                | "SteppingSplitPolicy" => "None",
                "DisabledRegionSplitPolicy" => return Ok(Splits::Never),
                "KeyPrefixRegionSplitPolicy" => "KeyPrefix",
                "DelimitedKeyPrefixRegionSplitPolicy" => "DelimitedKeyPrefix",
                _ => bail!(Unsupported, "Basalt does not support the setting {name} => {value:?}"),
            },
        };
        if self.switch("SPLIT_ENABLED")? == Some(false) {
            return Ok(Splits::Never);
        }
        let restriction = self.find(&[RESTRICTION]).map(|it| &*it.value).filter(|it| *it != "None");
        let missing = |name| error!(InvalidArgument, "the split policy needs the setting {name}");
        match restriction.unwrap_or(of_policy) {
            "None" => Ok(Splits::Anywhere),
            "KeyPrefix" => (self.parsed(&PREFIX_LENGTH)?.filter(|&length| length > 0))
                .map(Splits::KeyPrefix)
                .ok_or_else(|| missing(PREFIX_LENGTH[0])),
            "DelimitedKeyPrefix" => (self.find(&DELIMITER).filter(|it| !it.value.is_empty()))
                .map(|it| Splits::Delimited(it.value.clone().into()))
                .ok_or_else(|| missing(DELIMITER[0])),
            other => bail!(InvalidArgument, "{RESTRICTION} cannot be {other:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attributes(settings: &[(&str, &str)]) -> Vec<Attribute> {
        let attribute =
            |&(name, value): &(&str, &str)| Attribute { name: name.into(), value: value.into() };
        settings.iter().map(attribute).collect()
    }

    #[test]
    fn a_split_row_is_cut_to_its_prefix() {
        let cut = |settings: &[_]| {
            Policy::of(&attributes(settings)).splits.at_or_before(&"ab--cd".into())
        };
        let by_length = format!("{POLICY_PACKAGE}KeyPrefixRegionSplitPolicy");
        assert_eq!(cut(&[]).unwrap(), "ab--cd");
        assert_eq!(cut(&[("SPLIT_POLICY", &by_length), (PREFIX_LENGTH[1], "3")]).unwrap(), "ab-");
        assert_eq!(
            cut(&[(RESTRICTION, "DelimitedKeyPrefix"), (DELIMITER[0], "--")]).unwrap(),
            "ab"
        );
        assert_eq!(cut(&[("SPLIT_ENABLED", "FALSE")]), None);
    }

    #[test]
    fn a_senseless_setting_is_refused_by_name_and_has_no_effect_if_stored() {
        for setting in [
            (READ_ONLY, "yes"),
            (MAX_CELL_BYTES, "1k"),
            ("SPLIT_POLICY", "my.Policy"),
            (RESTRICTION, "Other"),
        ] {
            let attributes = attributes(&[setting]);
            assert!(Policy::check(&attributes).unwrap_err().to_string().contains(setting.0));
            assert_eq!(Policy::of(&attributes), Policy::default());
        }
        assert!(Policy::check(&attributes(&[(RESTRICTION, "KeyPrefix")])).is_err());
    }
}

//! Schemas as HBase spells them: settings by name, as text.
//!
//! A setting that Basalt has is translated. One that asks for what Basalt lacks is refused. The
//! rest only tune HBase, or are the application's own, and are stored so that they can be returned.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::str::FromStr;

use basalt_proto::policy::Policy;
use basalt_proto::table::{
    Attribute, Compression, DEFAULT_BLOCK_BYTES, DeleteRule, Durability, Family, KeepDeleted,
    Schema,
};
use basalt_proto::{Result, bail, error};

pub type Settings = BTreeMap<String, String>;

/// The TTL, in seconds, that means none.
pub const FOREVER: i32 = i32::MAX;
const NONE: &str = "NONE";
/// A family has attributes and configuration. The latter is stored under names with this prefix.
pub const CONFIGURATION: &str = "CONFIGURATION.";
/// The coprocessors whose endpoints every table has.
const BUILT_IN: [&str; 2] = [
    "org.apache.hadoop.hbase.coprocessor.AggregateImplementation",
    "org.apache.hadoop.hbase.coprocessor.MultiRowMutationEndpoint",
];
/// HBase's durability names, in the order of their numbers. On a write, `SYNC_WAL` does not reach
/// the disk.
pub const DURABILITIES: [(&str, Durability); 5] = [
    ("USE_DEFAULT", Durability::Default),
    ("SKIP_WAL", Durability::Skip),
    ("ASYNC_WAL", Durability::Async),
    ("SYNC_WAL", Durability::Flush),
    ("FSYNC_WAL", Durability::Sync),
];
/// Settings of features that Basalt lacks, each with the value that turns the feature off, if it
/// has one.
const LACKING: [(&str, &str); 5] = [
    ("ENCRYPTION", ""),
    ("ENCRYPTION_KEY", ""),
    ("DFS_REPLICATION", "0"),
    ("ERASURE_CODING_POLICY", ""),
    ("REGION_REPLICATION", "1"),
];
const NEW_VERSION_BEHAVIOR: &str = "NEW_VERSION_BEHAVIOR";
const DELETE_RULES: [(&str, DeleteRule); 2] =
    [("true", DeleteRule::Ordered), ("false", DeleteRule::Timestamp)];
const KEEP_DELETED_CELLS: &str = "KEEP_DELETED_CELLS";
const KEEPS_DELETED: [(&str, KeepDeleted); 3] =
    [("FALSE", KeepDeleted::No), ("TRUE", KeepDeleted::Yes), ("TTL", KeepDeleted::UntilTtl)];

pub fn family_from(name: String, mut settings: Settings) -> Result<Family> {
    settings.retain(|key, value| (key.as_str(), value.as_str()) != ("TTL", "FOREVER"));
    let ttl_ms = match take(&mut settings, "TTL")?.unwrap_or(FOREVER) {
        FOREVER => 0,
        seconds @ 1.. => seconds as u64 * 1000,
        _ => bail!(InvalidArgument, "the TTL of family {name} must be at least a second"),
    };
    let is_none = |key| settings.get(key).is_some_and(|value| value.eq_ignore_ascii_case(NONE));
    let (is_uncompressed, without_bloom) = (is_none("COMPRESSION"), is_none("BLOOMFILTER"));
    let delete_rule = take_one_of(&mut settings, NEW_VERSION_BEHAVIOR, &DELETE_RULES)?;
    // Programs compare descriptors, so the default is shown again only if it was named.
    if delete_rule == Some(DeleteRule::Timestamp) {
        settings.insert(NEW_VERSION_BEHAVIOR.into(), false.to_string());
    }
    let block_bytes = take::<NonZeroU32>(&mut settings, "BLOCKSIZE")?.map_or(0, u32::from);
    let keep_deleted = take_one_of(&mut settings, KEEP_DELETED_CELLS, &KEEPS_DELETED)?;
    Ok(Family {
        name,
        delete_rule: delete_rule.unwrap_or(DeleteRule::TimestampIfNew).into(),
        keep_deleted: keep_deleted.unwrap_or_default().into(),
        max_versions: take(&mut settings, "VERSIONS")?.unwrap_or(1),
        min_versions: take(&mut settings, "MIN_VERSIONS")?.unwrap_or(0),
        ttl_ms,
        compression: if is_uncompressed { Compression::None } else { Compression::Lz4 }.into(),
        block_bytes,
        without_bloom,
        attributes: attributes_from(settings)?,
        ..Family::default()
    })
}

pub fn of_family(family: &Family) -> Settings {
    let mut settings = of_attributes(&family.attributes);
    // The stored name is used only while the feature is on, since the shell may have turned it on
    // or off.
    let mut name_feature = |key: &str, is_on: bool, usual: &str| {
        let kept = settings.remove(key).filter(|name| !name.eq_ignore_ascii_case(NONE));
        let name = if is_on { kept.as_deref().unwrap_or(usual) } else { NONE };
        settings.insert(key.to_owned(), name.to_owned());
    };
    name_feature("COMPRESSION", family.compression() != Compression::None, "LZ4");
    name_feature("BLOOMFILTER", !family.without_bloom, "ROW");
    let limited = |number: u64| number.min(i32::MAX as u64).to_string();
    let ttl = if family.ttl_ms == 0 { u64::MAX } else { family.ttl_ms.div_ceil(1000) };
    let block_bytes =
        if family.block_bytes == 0 { DEFAULT_BLOCK_BYTES } else { family.block_bytes };
    let translated = [
        ("VERSIONS", limited(family.max_versions.into())),
        ("MIN_VERSIONS", limited(family.min_versions.into())),
        ("TTL", limited(ttl)),
        ("BLOCKSIZE", block_bytes.to_string()),
        (KEEP_DELETED_CELLS, KEEPS_DELETED[family.keep_deleted() as usize].0.to_owned()),
    ];
    settings.extend(translated.map(|(key, value)| (key.to_owned(), value)));
    // The stored attribute only says that the setting was named. Its value may be out of date.
    if settings.contains_key(NEW_VERSION_BEHAVIOR) || !family.has_timestamp_rule() {
        settings.insert(NEW_VERSION_BEHAVIOR.into(), (!family.has_timestamp_rule()).to_string());
    }
    settings
}

pub fn table_from(
    mut settings: Settings,
    families: &[Family],
) -> Result<(Durability, Vec<Attribute>)> {
    let durability = match take_one_of(&mut settings, "DURABILITY", &DURABILITIES)? {
        // For a table, this is how HBase spells its default, so it must not mean less than Basalt's.
        Some(Durability::Flush) => {
            settings.insert("DURABILITY".into(), "SYNC_WAL".into());
            Durability::Default
        }
        asked => asked.unwrap_or_default(),
    };
    let attributes = supported(settings)?;
    Policy::check(&attributes)?;
    crate::sanity::check(&attributes, families)?;
    Ok((durability, attributes))
}

pub fn of_table(schema: &Schema) -> Settings {
    let mut settings = of_attributes(&schema.attributes);
    let chosen = DURABILITIES[1..].iter().find(|(_, level)| *level == schema.durability());
    settings.extend(chosen.map(|(name, _)| ("DURABILITY".to_owned(), name.to_string())));
    settings
}

/// The attributes of a family or a namespace.
pub fn attributes_from(settings: Settings) -> Result<Vec<Attribute>> {
    let attributes = supported(settings)?;
    match attributes.iter().find(|it| Policy::is_restriction(&it.name)) {
        Some(Attribute { name, .. }) => bail!(Unsupported, "only a table has the setting {name}"),
        None => Ok(attributes),
    }
}

fn supported(settings: Settings) -> Result<Vec<Attribute>> {
    let keep = |(name, value): (String, String)| match is_lacking(&name, &value) {
        true => bail!(Unsupported, "Basalt does not support the setting {name} => {value:?}"),
        false => Ok(Attribute { name, value }),
    };
    settings.into_iter().map(keep).collect()
}

pub fn of_attributes(attributes: &[Attribute]) -> Settings {
    attributes.iter().map(|Attribute { name, value }| (name.clone(), value.clone())).collect()
}

fn is_lacking(name: &str, value: &str) -> bool {
    match name {
        _ if name.to_ascii_lowercase().starts_with("coprocessor$") => {
            // The value is `JAR|CLASS|PRIORITY|ARGUMENTS`.
            !value.split('|').nth(1).is_some_and(|class| BUILT_IN.contains(&class.trim()))
        }
        _ if name.starts_with("hbase.namespace.quota.") => true,
        _ => LACKING.iter().any(|(key, none)| *key == name && !none.eq_ignore_ascii_case(value)),
    }
}

fn take<T: FromStr>(settings: &mut Settings, key: &str) -> Result<Option<T>> {
    let parse = |text: String| {
        text.trim().parse().map_err(|_| error!(InvalidArgument, "{key} cannot be {text:?}"))
    };
    settings.remove(key).map(parse).transpose()
}

fn take_one_of<T: Copy>(
    settings: &mut Settings,
    key: &str,
    choices: &[(&str, T)],
) -> Result<Option<T>> {
    let choose = |text: String| {
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        chosen.map(|it| it.1).ok_or_else(|| error!(InvalidArgument, "{key} cannot be {text:?}"))
    };
    settings.remove(key).map(choose).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn family(settings: &[(&str, &str)]) -> Result<Family> {
        family_from(
            "f".into(),
            settings.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
        )
    }

    #[test]
    fn settings_come_back_as_they_were_given() {
        let given = [
            ("VERSIONS", "3"),
            ("TTL", "60"),
            ("COMPRESSION", "SNAPPY"),
            ("BLOOMFILTER", "NONE"),
            ("owner", "me"),
        ];
        let made = family(&given).unwrap().created(1);
        assert!(made.has_timestamp_rule());
        assert_eq!((made.max_versions, made.ttl_ms, made.without_bloom), (3, 60_000, true));
        let back = of_family(&made);
        assert_eq!(given.map(|(key, _)| (key, back[key].as_str())), given);
        assert_eq!(of_family(&family_from("f".into(), back.clone()).unwrap().created(1)), back);
        assert_eq!(family(&[("TTL", "FOREVER")]).unwrap().ttl_ms, 0);
    }

    #[test]
    fn an_attribute_from_the_first_release_does_not_hide_the_delete_rule() {
        let attributes =
            vec![Attribute { name: NEW_VERSION_BEHAVIOR.into(), value: "true".into() }];
        let changed = Family { attributes, ..family(&[]).unwrap().created(1) };
        assert_eq!(of_family(&changed)[NEW_VERSION_BEHAVIOR], "false");
    }

    #[test]
    fn a_client_that_names_no_delete_rule_leaves_deleted_cells_kept() {
        let mut kept = family(&[(KEEP_DELETED_CELLS, "TRUE")]).unwrap().created(1);
        kept.change_to(Family { max_versions: 5, ..Family::default() }, 1, 0);
        assert_eq!(kept.keep_deleted(), KeepDeleted::Yes);
        kept.change_to(family(&[]).unwrap(), 1, 0);
        assert_eq!(kept.keep_deleted(), KeepDeleted::No);
    }

    #[test]
    fn a_table_that_spells_out_hbases_default_durability_gets_basalts() {
        let given = Settings::from([("DURABILITY".into(), "SYNC_WAL".into())]);
        let (durability, attributes) = table_from(given.clone(), &[]).unwrap();
        assert_eq!(durability, Durability::Default);
        assert_eq!(of_table(&Schema { attributes, ..Schema::default() }), given);
    }

    #[test]
    fn what_would_change_an_answer_is_refused_by_name() {
        for setting in [
            ("KEEP_DELETED_CELLS", "always"),
            ("NEW_VERSION_BEHAVIOR", "1"),
            ("READONLY", "true"),
            ("ENCRYPTION", "AES"),
            ("TTL", "0"),
            ("BLOCKSIZE", "0"),
            ("VERSIONS", "-1"),
        ] {
            assert!(family(&[setting]).unwrap_err().to_string().contains(setting.0));
        }
        assert!(family(&[("KEEP_DELETED_CELLS", "FALSE")]).is_ok());
    }
}

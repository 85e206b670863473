//! The schemas that HBase refuses although it could store them. A program may count on that.

use basalt_proto::table::{Attribute, Family};
use basalt_proto::{Result, bail};

use crate::schema::CONFIGURATION;

const SWITCH: &str = "hbase.table.sanity.checks";
/// Sizes in bytes under each of their names, and the least that each may be.
const SIZES: [(&str, i64); 4] = [
    ("MAX_FILESIZE", 2 << 20),
    ("hbase.hregion.max.filesize", 2 << 20),
    ("MEMSTORE_FLUSHSIZE", 1 << 20),
    ("hbase.hregion.memstore.flush.size", 1 << 20),
];
const CHOICES: [(&str, &[&str]); 2] = [
    ("REPLICATION_SCOPE", &["0", "1", "2"]),
    ("IN_MEMORY_COMPACTION", &["NONE", "BASIC", "EAGER", "ADAPTIVE"]),
];
const TIERING: &str = "hbase.hstore.datatiering.type";
const ENGINE: &str = "hbase.hstore.engine.class";

/// Checks a whole schema, unless the table turns the checks off.
pub fn check(table: &[Attribute], families: &[Family]) -> Result<()> {
    if find(table, SWITCH).is_some_and(|value| value.eq_ignore_ascii_case("false")) {
        return Ok(());
    }
    for (name, least) in SIZES {
        if let Some(size) =
            find(table, name).filter(|it| it.parse().is_ok_and(|size: i64| size < least))
        {
            bail!(
                InvalidArgument,
                "{name} is {size}, under {least}: raise it, or set {SWITCH} to false"
            );
        }
    }
    for Family { name: family, attributes, .. } in families {
        for (name, choices) in CHOICES {
            let is_choice = |value: &&str| choices.iter().any(|it| it.eq_ignore_ascii_case(value));
            if let Some(value) = find(attributes, name).filter(|value| !is_choice(value)) {
                bail!(InvalidArgument, "{name} of family {family} cannot be {value:?}");
            }
        }
        let inherited =
            |name| find(attributes, &format!("{CONFIGURATION}{name}")).or(find(table, name));
        if inherited(TIERING) == Some("TIME_RANGE")
            && !inherited(ENGINE).is_some_and(|class| class.ends_with(".DateTieredStoreEngine"))
        {
            bail!(
                InvalidArgument,
                "{TIERING} of family {family} needs DateTieredStoreEngine as {ENGINE}"
            );
        }
    }
    Ok(())
}

fn find<'a>(attributes: &'a [Attribute], name: &str) -> Option<&'a str> {
    attributes.iter().find(|it| it.name == name).map(|it| it.value.trim())
}

//! The names and descriptors of tables, families and namespaces.

use basalt_proto::table::{DEFAULT_NAMESPACE, Family, Schema, split_table_name};
use basalt_proto::{Result, error};
use bytes::Bytes;

use self::Setting::*;
use crate::catalog::{family_settings, table_settings};
use crate::column::text;
use crate::schema::CONFIGURATION;
use crate::schema::{self, DURABILITIES, Settings};
use crate::thrift::value::{Fields, Type, Value};

const DURABILITY: &str = "DURABILITY";

/// The type of a setting's own field.
#[derive(Clone, Copy)]
enum Setting {
    Flag {
        usual: bool,
    },
    Short,
    Number,
    /// The names of an enumeration, by number. A number that is not used has an empty name.
    Named(&'static [&'static str]),
}

const OFF: Setting = Flag { usual: false };
/// The settings that have a field in `TColumnFamilyDescriptor`, which overrules the attribute.
const FAMILY_FIELDS: [(i16, &str, Setting); 17] = [
    (4, "BLOCKSIZE", Number),
    (5, "BLOOMFILTER", Named(&["NONE", "ROW", "ROWCOL", "ROWPREFIX_FIXED_LENGTH"])),
    (6, "COMPRESSION", Named(&["LZO", "GZ", "NONE", "SNAPPY", "LZ4", "BZIP2", "ZSTD"])),
    (7, "DFS_REPLICATION", Short),
    (
        8,
        "DATA_BLOCK_ENCODING",
        Named(&["NONE", "", "PREFIX", "DIFF", "FAST_DIFF", "", "", "ROW_INDEX_V1"]),
    ),
    (9, "KEEP_DELETED_CELLS", Named(&["FALSE", "TRUE", "TTL"])),
    (10, "VERSIONS", Number),
    (11, "MIN_VERSIONS", Number),
    (12, "REPLICATION_SCOPE", Number),
    (13, "TTL", Number),
    (14, "BLOCKCACHE", Flag { usual: true }),
    (15, "CACHE_BLOOMS_ON_WRITE", OFF),
    (16, "CACHE_DATA_ON_WRITE", OFF),
    (17, "CACHE_INDEX_ON_WRITE", OFF),
    (18, "COMPRESS_TAGS", Flag { usual: true }),
    (19, "EVICT_BLOCKS_ON_CLOSE", OFF),
    (20, "IN_MEMORY", OFF),
];

impl Setting {
    fn read(self, asked: &Fields, id: i16, name: &str) -> Result<Option<String>> {
        Ok(match self {
            Flag { .. } => asked.optional::<bool>(id)?.map(|it| it.to_string()),
            Short => asked.optional::<i16>(id)?.map(|it| it.to_string()),
            Number => asked.optional::<i32>(id)?.map(|it| it.to_string()),
            Named(names) => asked.optional(id)?.map(|it| named(name, names, it)).transpose()?,
        })
    }

    /// Returns `None` for a stored value that the field cannot hold.
    fn write(self, stored: Option<&String>) -> Option<Value> {
        match self {
            Flag { usual } => {
                Some(stored.map_or(usual, |it| it.eq_ignore_ascii_case("true")).into())
            }
            Short => stored.map_or(Ok(0), |it| it.parse::<i16>()).ok().map(Into::into),
            Number => stored?.parse::<i32>().ok().map(Into::into),
            Named(names) => {
                let is_stored =
                    |name: &&str| stored.is_some_and(|it| it.eq_ignore_ascii_case(name));
                names.iter().position(is_stored).map(|number| (number as i32).into())
            }
        }
    }
}

fn named(setting: &str, names: &[&str], number: i32) -> Result<String> {
    let name = names.get(number as usize).filter(|name| !name.is_empty());
    name.map(|name| name.to_string())
        .ok_or_else(|| error!(InvalidArgument, "{setting} cannot be {number}"))
}

pub fn read_settings(asked: &Fields, id: i16) -> Result<Settings> {
    let pairs: Vec<[Bytes; 2]> = asked.or_default(id)?;
    pairs.iter().map(|[name, value]| Ok((text(name)?, text(value)?))).collect()
}

/// An empty map is left out, as HBase leaves it.
fn settings_field(id: i16, settings: Settings) -> Option<(i16, Value)> {
    let pairs: Vec<_> =
        settings.into_iter().map(|(name, value)| [name.into(), value.into()]).collect();
    (!pairs.is_empty()).then_some((id, Value::Map([Type::Bytes; 2], pairs)))
}

pub fn read_name(asked: &Fields) -> Result<String> {
    let (namespace, bare): (String, String) = (asked.or_default(1)?, asked.get(2)?);
    match namespace.as_str() {
        // Otherwise it would name a table of another namespace.
        _ if bare.contains(':') => {
            Err(error!(InvalidArgument, "the qualifier {bare:?} has a colon"))
        }
        "" | DEFAULT_NAMESPACE => Ok(bare),
        _ => Ok(format!("{namespace}:{bare}")),
    }
}

pub fn name(table: &str) -> Value {
    let (namespace, bare) = split_table_name(table);
    Value::record([namespace, bare].map(|part| part.to_owned().into()))
}

pub fn read_family(asked: &Fields) -> Result<Family> {
    let mut settings = read_settings(asked, 2)?;
    let configuration = read_settings(asked, 3)?.into_iter();
    settings.extend(configuration.map(|(name, value)| (format!("{CONFIGURATION}{name}"), value)));
    for (id, name, setting) in FAMILY_FIELDS {
        settings.extend(setting.read(asked, id, name)?.map(|value| (name.to_owned(), value)));
    }
    schema::family_from(asked.get(1)?, settings)
}

fn family(family: &Family) -> Value {
    let mut settings = family_settings(family);
    let apart = settings.extract_if(.., |name, _| name.starts_with(CONFIGURATION));
    let configuration = apart.map(|(name, value)| (name[CONFIGURATION.len()..].to_owned(), value));
    let configuration = settings_field(3, configuration.collect());
    let own = FAMILY_FIELDS.map(|(id, name, it)| Some((id, it.write(settings.get(name))?)));
    let first = [Some((1, family.name.clone().into())), settings_field(2, settings), configuration];
    Value::Struct(Fields(first.into_iter().chain(own).flatten().collect()))
}

pub fn read_table(asked: &Fields) -> Result<(String, Vec<Family>, Settings)> {
    let families = asked.or_default::<Vec<&Fields>>(2)?.into_iter().map(read_family);
    let mut settings = read_settings(asked, 3)?;
    if let Some(number) = asked.optional(4)? {
        settings
            .insert(DURABILITY.into(), named(DURABILITY, &DURABILITIES.map(|it| it.0), number)?);
    }
    Ok((read_name(asked.get(1)?)?, families.collect::<Result<_>>()?, settings))
}

pub fn table(table: &Schema) -> Value {
    let settings = table_settings(table);
    let is_chosen = |name| settings.get(DURABILITY).is_some_and(|chosen| chosen == name);
    let durability = DURABILITIES.iter().position(|it| is_chosen(it.0)).unwrap_or(0) as i32;
    let fields = [
        Some((1, name(&table.name))),
        Some((2, Value::records(table.families.iter().map(family)))),
        settings_field(3, settings),
        Some((4, durability.into())),
    ];
    Value::Struct(Fields(fields.into_iter().flatten().collect()))
}

pub fn namespace(name: String, settings: Settings) -> Value {
    Value::Struct(Fields(
        [(1, name.into())].into_iter().chain(settings_field(2, settings)).collect(),
    ))
}

//! Schemas and namespaces, as the REST and Thrift gateways read and change them.

use basalt_client::Client;
use basalt_client::internal::Wire;
use basalt_lsm::Pattern;
use basalt_proto::filter::MAX_REGEX_BYTES;
use basalt_proto::master::{AlterTable, AwaitTable, CreateTable, DescribeNamespace};
use basalt_proto::table::{Family, SYSTEM_NAMESPACE, Schema, check_size, split_table_name};
use basalt_proto::{ErrorKind, Result};
use bytes::Bytes;

use crate::schema::{self, Settings};

/// HBase shows these for every family, and programs look them up without checking.
const FAMILY_DEFAULTS: [(&str, &str); 6] = [
    ("BLOCKCACHE", "true"),
    ("DATA_BLOCK_ENCODING", "NONE"),
    ("INDEX_BLOCK_ENCODING", "NONE"),
    ("IN_MEMORY", "false"),
    ("KEEP_DELETED_CELLS", "FALSE"),
    ("REPLICATION_SCOPE", "0"),
];

fn with_defaults(settings: Settings, defaults: &[(&str, &str)]) -> Settings {
    let defaults = defaults.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()));
    let mut all: Settings = defaults.collect();
    all.extend(settings);
    all
}

pub fn family_settings(family: &Family) -> Settings {
    with_defaults(schema::of_family(family), &FAMILY_DEFAULTS)
}

pub fn table_settings(table: &Schema) -> Settings {
    with_defaults(schema::of_table(table), &[("IS_META", "false")])
}

pub async fn create(
    client: &Client,
    name: String,
    families: Vec<Family>,
    settings: Settings,
    splits: Vec<Bytes>,
) -> Result<()> {
    let (durability, attributes) = schema::table_from(settings, &families)?;
    client.check_schema(&families, &attributes)?;
    let durability = durability.into();
    client
        .change(CreateTable { name: name.clone(), families, splits, durability, attributes })
        .await?;
    until_served(client, name).await
}

/// As in HBase, a table is available once its change has returned. Besides, not every client
/// retries at a region that is opening.
pub async fn until_served(client: &Client, name: String) -> Result<()> {
    match client.ask(AwaitTable { name }).await {
        Err(cause) if cause.kind() != ErrorKind::TableNotFound => Err(cause),
        _ => Ok(()),
    }
}

/// Gives a table a whole new schema.
pub async fn replace(
    client: &Client,
    name: String,
    change: Vec<Family>,
    settings: Settings,
) -> Result<()> {
    let (durability, attributes) = schema::table_from(settings, &change)?;
    let whole = AlterTable { name, change, is_whole: true, ..AlterTable::default() };
    alter(client, AlterTable { durability: durability.into(), attributes, ..whole }).await
}

pub async fn alter(client: &Client, alter: AlterTable) -> Result<()> {
    client.check_schema(alter.add.iter().chain(&alter.change), &alter.attributes)?;
    client.change(alter).await.map(drop)
}

/// All tables, or those of one namespace, which must exist.
pub async fn tables(client: &Client, within: Option<&str>) -> Result<Vec<Schema>> {
    let mut tables: Vec<_> = client.list_tables().await?.into_iter().map(Wire::into_wire).collect();
    if let Some(name) = within {
        tables.retain(|table| split_table_name(&table.name).0 == name);
        namespace(client, name).await?;
    }
    Ok(tables)
}

/// Those of `tables` whose whole name matches `pattern`, with or without the default namespace.
pub fn matching(tables: Vec<Schema>, pattern: Option<String>) -> Result<Vec<Schema>> {
    let Some(pattern) = pattern else { return Ok(tables) };
    check_size("regular expression", pattern.len(), MAX_REGEX_BYTES)?;
    let (pattern, mut matches) = (Pattern::whole(&pattern)?, Vec::new());
    for table in tables {
        let (namespace, bare) = split_table_name(&table.name);
        if pattern.is_match(&table.name)? || pattern.is_match(&format!("{namespace}:{bare}"))? {
            matches.push(table);
        }
    }
    Ok(matches)
}

/// The names of the namespaces, including the system's, which HBase always has.
pub async fn namespaces(client: &Client) -> Result<Vec<String>> {
    let mut names = client.list_namespaces().await?;
    names.push(SYSTEM_NAMESPACE.to_owned());
    names.sort();
    Ok(names)
}

pub async fn namespace(client: &Client, name: &str) -> Result<Settings> {
    if name == SYSTEM_NAMESPACE {
        return Ok(Settings::new());
    }
    let namespace = client.ask(DescribeNamespace { name: name.to_owned() }).await?;
    Ok(schema::of_attributes(&namespace.attributes))
}

//! Tables' schemas and regions.

use crate::schema::{self, Settings};
use basalt_client::Table;
use basalt_client::internal::Wire;
use basalt_proto::ErrorKind;
use basalt_proto::master::{AlterTable, Location};
use basalt_proto::table::{Family, Schema, split_table_name};
use bytes::Bytes;

use super::document::Node;
use super::media::{FOR_METADATA, FOR_ROWS, Format};
use super::models::{self, ATTRIBUTES};
use super::{Call, Failure, Outcome, done};
use crate::catalog::{self, family_settings, table_settings};
use crate::region::RegionName;
use crate::tables::regions;

const FAMILIES: &str = "ColumnSchema";
/// What a table or a family has beside its settings. HBase before 1.0 wrote `@name`.
const NOT_SETTINGS: [&str; 3] = ["name", "@name", FAMILIES];

/// A table or a family, as a request describes it.
struct Described {
    name: Option<String>,
    settings: Settings,
}

impl Described {
    fn read(node: &Node, format: Format) -> Outcome<Self> {
        let settings = match format {
            Format::Protobuf => {
                let mut settings = node.read_pairs(ATTRIBUTES, "name")?;
                settings.extend(node.read_settings(&["name", FAMILIES, ATTRIBUTES])?);
                settings
            }
            _ => node.read_settings(&NOT_SETTINGS)?,
        };
        Ok(Self { name: node.get("name")?.or(node.get("@name")?), settings })
    }

    /// The settings that it leaves out are those of the family in `present`, or else the defaults.
    fn family(self, present: Option<&Schema>) -> Outcome<Family> {
        let name = self.name.ok_or_else(|| Failure::bad("a family has no name"))?;
        let Some(old) = present.and_then(|table| table.family(name.as_bytes()).ok()) else {
            return Ok(schema::family_from(name, self.settings)?);
        };
        let [has_ttl, has_versions] = ["TTL", "VERSIONS"].map(|it| self.settings.contains_key(it));
        let mut settings = schema::of_family(old);
        settings.extend(self.settings);
        let new = schema::family_from(name, settings)?;
        // HBase's units are coarser than Basalt's, and its numbers smaller.
        Ok(Family {
            ttl_ms: if has_ttl { new.ttl_ms } else { old.ttl_ms },
            max_versions: if has_versions { new.max_versions } else { old.max_versions },
            ..new
        })
    }
}

fn described(name: &str, settings: &Settings, format: Format) -> Vec<(String, Node<'static>)> {
    let mut members = vec![("name".to_owned(), Node::text(name.to_owned()))];
    let plain = settings.iter().filter(|(name, _)| !NOT_SETTINGS.contains(&name.as_str()));
    members.extend(plain.map(|(name, value)| (name.clone(), Node::text(value.clone()))));
    if format == Format::Protobuf {
        let pair =
            |[name, value]: [Node<'static>; 2]| Node::object([("name", name), ("value", value)]);
        members.push((ATTRIBUTES.to_owned(), Node::pairs(settings.clone(), pair)));
    }
    members
}

/// Spells settings as HBase's shell does, each after a comma.
pub fn settings_text(settings: &Settings) -> String {
    settings.iter().map(|(name, value)| format!(", {name} => '{value}'")).collect()
}

fn schema_text(table: &Schema) -> String {
    let family =
        |it: &Family| format!("{{ NAME => '{}'{} }}", it.name, settings_text(&family_settings(it)));
    let families = table.families.iter().map(family).collect::<Vec<_>>().join(", ");
    let (name, settings) = (&table.name, settings_text(&table_settings(table)));
    format!("{{ NAME=> '{name}'{settings}, COLUMNS => [ {families} ] }}")
}

impl Call<'_> {
    pub async fn schema(&self, table: Table) -> Outcome {
        let media = self.negotiate(FOR_METADATA)?;
        let table = table.schema().await?.into_wire();
        let family =
            |it: &Family| Node::object(described(&it.name, &family_settings(it), media.format));
        let mut whole = described(&table.name, &table_settings(&table), media.format);
        whole.push((FAMILIES.to_owned(), Node::list(table.families.iter().map(family))));
        media.document(&models::SCHEMA, &Node::object(whole), || schema_text(&table))
    }

    /// Makes the table if there is none. Unless the schema `is_whole`, what it leaves out stays.
    pub async fn set_schema(&self, name: String, is_whole: bool) -> Outcome {
        let (body, format) = (self.read_body(&models::SCHEMA)?, self.body_format(FOR_ROWS)?);
        let Described { name: named, mut settings } = Described::read(&body, format)?;
        let present = match self.client.table(&name).schema().await {
            Err(cause) if cause.kind() == ErrorKind::TableNotFound => None,
            present => Some(present?.into_wire()),
        };
        let kept = present.as_ref().filter(|_| !is_whole);
        let families = body.children(FAMILIES).into_iter();
        let families = families.map(|family| Described::read(family, format)?.family(kept));
        let mut families = families.collect::<Outcome<Vec<Family>>>()?;
        let Some(present) = present else {
            catalog::create(self.client, name, families, settings, Vec::new()).await?;
            return self.created("");
        };
        // Another table's schema may be copied to a new table, but on this one it is a mistake.
        let named = named.filter(|named| !named.is_empty());
        if named.is_some_and(|named| split_table_name(&named) != split_table_name(&name)) {
            return Err(Failure::bad("the body names another table than the path does"));
        }
        if is_whole {
            catalog::replace(self.client, name, families, settings).await?;
            return self.created("");
        }
        let kept = table_settings(&present);
        settings.retain(|name, value| kept.get(name) != Some(value));
        if let Some(name) = settings.keys().next() {
            return Err(Failure::bad(format_args!(
                "POST changes only families: PUT the whole schema to set {name}"
            )));
        }
        let add = families
            .extract_if(.., |family| present.family(family.name.as_bytes()).is_err())
            .collect();
        let alter = AlterTable { name, add, change: families, ..AlterTable::default() };
        done(catalog::alter(self.client, alter).await)
    }

    pub async fn regions(&self, name: String) -> Outcome {
        let media = self.negotiate(FOR_METADATA)?;
        let regions = regions(self.client, &name).await?;
        let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let node = |(region, end, location): &(RegionName, Bytes, Location)| {
            Node::object([
                ("id", Node::Integer(region.id as i64)),
                ("startKey", Node::Bytes(region.start.clone())),
                ("endKey", Node::Bytes(end.clone())),
                ("location", Node::text(location.hbase_address.clone())),
                ("name", Node::text(lossy(&region.full()))),
            ])
        };
        let text = |(region, end, location): &(RegionName, Bytes, Location)| {
            let [name, start, end] = [&region.full(), &region.start, end].map(|it| lossy(it));
            let (id, address) = (region.id, &location.hbase_address);
            format!(
                "{name} [\n  id={id}\n  startKey='{start}'\n  endKey='{end}'\n  location='{address}'\n]\n\n"
            )
        };
        let list = Node::list(regions.iter().map(node));
        let whole = Node::object([("name", Node::text(name)), ("Region", list)]);
        media.document(&models::REGIONS, &whole, || regions.iter().map(text).collect())
    }
}

//! Schemas as messages.

use crate::schema::{self, CONFIGURATION, Settings};
use basalt_proto::table::{Attribute, Durability, Family, Schema};

use crate::ipc::exception::Outcome;
use crate::ipc::names::{table_name, text};
use crate::ipc::wire;

/// HBase adds this to every table, and programs that compare descriptors allow for that.
const FILE_TRACKER: &str = "hbase.store.file-tracker.impl";

fn settings(
    attributes: &[wire::BytesBytesPair],
    configuration: &[wire::NameStringPair],
    prefix: &str,
) -> Outcome<Settings> {
    let configuration =
        configuration.iter().map(|it| Ok((format!("{prefix}{}", it.name), it.value.clone())));
    attributes
        .iter()
        .map(|pair| Ok((text(&pair.first)?, text(&pair.second)?)))
        .chain(configuration)
        .collect()
}

fn pairs(settings: Settings) -> Vec<wire::BytesBytesPair> {
    settings
        .into_iter()
        .map(|(name, value)| wire::BytesBytesPair { first: name.into(), second: value.into() })
        .collect()
}

impl wire::ColumnFamilySchema {
    pub fn translate(&self) -> Outcome<Family> {
        Ok(schema::family_from(
            text(&self.name)?,
            settings(&self.attributes, &self.configuration, CONFIGURATION)?,
        )?)
    }

    fn of(family: &Family) -> Self {
        let mut settings = schema::of_family(family);
        let apart = settings.extract_if(.., |name, _| name.starts_with(CONFIGURATION));
        let named = |(name, value): (String, _)| wire::NameStringPair {
            name: name[CONFIGURATION.len()..].to_owned(),
            value,
        };
        let configuration = apart.map(named).collect();
        Self { name: family.name.clone().into(), attributes: pairs(settings), configuration }
    }
}

impl wire::TableSchema {
    pub fn translate(&self) -> Outcome<(Vec<Family>, Durability, Vec<Attribute>)> {
        let families = self
            .column_families
            .iter()
            .map(wire::ColumnFamilySchema::translate)
            .collect::<Outcome<Vec<_>>>()?;
        let (durability, attributes) =
            schema::table_from(settings(&self.attributes, &self.configuration, "")?, &families)?;
        Ok((families, durability, attributes))
    }

    pub fn of(table: &Schema) -> Self {
        let mut settings = schema::of_table(table);
        settings.entry(FILE_TRACKER.into()).or_insert_with(|| "DEFAULT".into());
        Self {
            table_name: Some(table_name(&table.name)),
            attributes: pairs(settings),
            column_families: table.families.iter().map(wire::ColumnFamilySchema::of).collect(),
            configuration: Vec::new(),
        }
    }
}

impl wire::NamespaceDescriptor {
    pub fn translate(&self) -> Outcome<(String, Vec<Attribute>)> {
        Ok((text(&self.name)?, schema::attributes_from(settings(&[], &self.configuration, "")?)?))
    }

    pub fn of(name: String, attributes: Vec<Attribute>) -> Self {
        let named = |Attribute { name, value }| wire::NameStringPair { name, value };
        Self { name: name.into(), configuration: attributes.into_iter().map(named).collect() }
    }
}

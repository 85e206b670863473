use basalt_proto::table;

/// A table's name and families.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    name: String,
    families: Vec<Family>,
}

impl Schema {
    pub(super) fn new(schema: table::Schema) -> Self {
        let family = |table::Family { name, max_versions, .. }| Family { name, max_versions };
        Self { name: schema.name, families: schema.families.into_iter().map(family).collect() }
    }

    /// The table's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its families, by name.
    pub fn families(&self) -> &[Family] {
        &self.families
    }
}

/// A column family: a group of columns that is stored together. A bare name converts into one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Family {
    name: String,
    max_versions: u32,
}

impl Family {
    /// A family that keeps one version of each column.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), max_versions: 1 }
    }

    /// Keeps this many versions of each column.
    pub fn with_max_versions(self, max_versions: u32) -> Self {
        Self { max_versions, ..self }
    }

    /// The family's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many versions of each column it keeps.
    pub fn max_versions(&self) -> u32 {
        self.max_versions
    }
}

impl From<&str> for Family {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for Family {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

pub(super) fn to_proto(families: impl IntoIterator<Item: Into<Family>>) -> Vec<table::Family> {
    let family = |Family { name, max_versions }| table::Family { id: 0, name, max_versions };
    families.into_iter().map(Into::into).map(family).collect()
}

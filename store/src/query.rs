use std::collections::BTreeMap;
use std::sync::Arc;

use basalt_proto::Result;
use basalt_proto::table::{Schema, Selection};
use bytes::Bytes;

/// A [`Selection`], checked against a schema.
#[derive(Clone, Debug)]
pub struct Query {
    /// By family id. None means every family, whole.
    families: BTreeMap<u32, Wanted>,
    pub(crate) versions: u32,
}

/// The selected columns of one family.
#[derive(Clone, Debug)]
pub(crate) enum Wanted {
    All,
    /// Sorted.
    Only(Arc<[Bytes]>),
}

impl Query {
    pub fn new(schema: &Schema, selection: &Selection) -> Result<Self> {
        let mut named = BTreeMap::new();
        for columns in &selection.columns {
            let family = schema.family(columns.family.as_bytes())?;
            match (named.entry(family.id).or_insert(Some(Vec::new())), &columns.qualifiers[..]) {
                (whole, []) => *whole = None,
                (Some(qualifiers), more) => qualifiers.extend_from_slice(more),
                (None, _) => {}
            }
        }
        let wanted = |qualifiers: Option<Vec<Bytes>>| {
            qualifiers.map_or(Wanted::All, |mut qualifiers| {
                qualifiers.sort_unstable();
                Wanted::Only(qualifiers.into())
            })
        };
        let families = named.into_iter().map(|(id, qualifiers)| (id, wanted(qualifiers))).collect();
        Ok(Self { families, versions: selection.versions.max(1) })
    }

    pub(crate) fn wanted(&self, family: u32) -> Option<Wanted> {
        if self.families.is_empty() {
            Some(Wanted::All)
        } else {
            self.families.get(&family).cloned()
        }
    }
}

//! Columns, spelled `family:qualifier`. A bare name is a whole family.

use std::collections::BTreeMap;

use crate::semantics::{LATEST, value_condition};
use basalt_proto::filter::Operator;
use basalt_proto::table::{Change, ChangeKind, Columns, Condition, Selection, TimeRange};
use basalt_proto::{Result, bail, error};
use bytes::Bytes;

#[derive(Clone)]
pub struct Column {
    pub family: String,
    pub qualifier: Option<Bytes>,
}

impl Column {
    pub fn parse(name: &Bytes) -> Result<Self> {
        let colon = name.iter().position(|&byte| byte == b':');
        let family = text(&name[..colon.unwrap_or(name.len())])?;
        Ok(Self { family, qualifier: colon.map(|colon| name.slice(colon + 1..)) })
    }

    /// A put, an increment or an append.
    pub fn write(self, kind: ChangeKind, value: Bytes, timestamp: Option<i64>) -> Result<Change> {
        self.qualifier()?;
        Ok(Change { value, ..self.change(kind, timestamp) })
    }

    /// Builds a delete of every version up to `timestamp`.
    pub fn delete(self, timestamp: Option<i64>) -> Change {
        let kind = if self.qualifier.is_some() {
            ChangeKind::DeleteColumn
        } else {
            ChangeKind::DeleteFamily
        };
        self.change(kind, timestamp)
    }

    pub fn change(self, kind: ChangeKind, timestamp: Option<i64>) -> Change {
        Change {
            kind: kind.into(),
            family: self.family.into(),
            qualifier: self.qualifier.unwrap_or_default(),
            timestamp: timestamp.filter(|&timestamp| timestamp != LATEST),
            ..Change::default()
        }
    }

    /// Builds the condition that the newest value is `value`. An empty value also matches no cell.
    pub fn has(self, value: Bytes) -> Result<Option<Box<Condition>>> {
        let qualifier = self.qualifier()?;
        Ok(Some(value_condition(self.family, qualifier, Operator::Equal, value).into()))
    }

    fn qualifier(&self) -> Result<Bytes> {
        let family = &self.family;
        self.qualifier.clone().ok_or_else(|| {
            error!(InvalidArgument, "{family:?} is not a column: write FAMILY:QUALIFIER")
        })
    }
}

pub fn delete_row(timestamp: Option<i64>) -> Change {
    Column { family: String::new(), qualifier: None }.change(ChangeKind::DeleteRow, timestamp)
}

/// The newest version of `columns`, or of all if there are none, from `start` up to `end`.
pub fn selection(columns: &[Bytes], start: Option<i64>, end: Option<i64>) -> Result<Selection> {
    Ok(Selection {
        columns: by_family(columns.iter().map(Column::parse))?,
        versions: 1,
        time_range: Some(TimeRange {
            start: start.unwrap_or(0),
            end: end.filter(|&end| end != LATEST),
        }),
        ..Selection::default()
    })
}

/// As in HBase, of a whole family and a column of it, the one that is named later counts.
pub fn by_family(columns: impl Iterator<Item = Result<Column>>) -> Result<Vec<Columns>> {
    let mut families = BTreeMap::<String, Vec<Bytes>>::new();
    for column in columns {
        let Column { family, qualifier } = column?;
        let qualifiers = families.entry(family).or_default();
        match qualifier {
            Some(qualifier) => qualifiers.push(qualifier),
            None => qualifiers.clear(),
        }
    }
    Ok(families.into_iter().map(|(family, qualifiers)| Columns { family, qualifiers }).collect())
}

/// How many versions a read asks for.
pub fn versions(asked: i64) -> Result<u32> {
    if asked < 1 {
        bail!(InvalidArgument, "a read must ask for at least one version, and not {asked}");
    }
    Ok(asked.try_into().unwrap_or(u32::MAX))
}

pub fn text(bytes: &[u8]) -> Result<String> {
    let text = str::from_utf8(bytes).map(str::to_owned);
    text.map_err(|_| error!(InvalidArgument, "{} is not UTF-8", bytes.escape_ascii()))
}

//! Rows in JSON, where keys, columns and values are in Base64.

use basalt_proto::table;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::hbase::column::Column;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Base64(pub Bytes);

impl TryFrom<String> for Base64 {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        STANDARD
            .decode(text)
            .map(|bytes| Self(bytes.into()))
            .map_err(|cause| format!("not Base64: {cause}"))
    }
}

impl From<Base64> for String {
    fn from(Base64(bytes): Base64) -> Self {
        STANDARD.encode(bytes)
    }
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Rows {
    #[serde(rename = "Row")]
    pub rows: Vec<Row>,
}

/// In a write, what is left out is taken from the path.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub key: Option<Base64>,
    #[serde(rename = "Cell")]
    pub cells: Vec<Cell>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Cell {
    pub column: Option<Base64>,
    pub timestamp: Option<i64>,
    #[serde(rename = "$", default)]
    pub value: Base64,
}

impl From<table::Row> for Row {
    fn from(row: table::Row) -> Self {
        let cell = |cell: table::Cell| Cell {
            column: Some(Base64(Column::of(&cell))),
            timestamp: Some(cell.timestamp),
            value: Base64(cell.value),
        };
        Self { key: Some(Base64(row.key)), cells: row.cells.into_iter().map(cell).collect() }
    }
}

pub fn of_row(row: table::Row) -> String {
    serde_json::to_string(&Row::from(row)).expect("every key is a string")
}

pub fn of_rows(rows: Vec<table::Row>) -> String {
    serde_json::to_string(&Rows { rows: rows.into_iter().map(Row::from).collect() })
        .expect("every key is a string")
}

//! Rows in JSON, where keys, columns and values are in Base64.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rows {
    #[serde(rename = "Row")]
    pub rows: Vec<Row>,
}

/// In a write, what is left out is taken from the path.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub key: Option<Base64>,
    #[serde(rename = "Cell")]
    pub cells: Vec<Cell>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cell {
    pub column: Option<Base64>,
    pub timestamp: Option<i64>,
    #[serde(rename = "$", default)]
    pub value: Base64,
}

//! The kinds of body: what XML calls each, and how protobuf numbers its fields.

use super::document::CONTENT;
use super::protobuf::Fields;
use super::protobuf::Type::{Binary, Flag, Integer, Message, Real, Text};

pub struct Model {
    pub element: &'static str,
    pub fields: Fields,
}

pub const CELL_SET: Model = Model { element: "CellSet", fields: &[(1, "Row", Message(ROW))] };
const ROW: Fields = &[(1, "key", Binary), (2, "Cell", Message(CELL))];
const CELL: Fields =
    &[(1, "row", Binary), (2, "column", Binary), (3, "timestamp", Integer), (4, CONTENT, Binary)];

pub const SCANNER: Model = Model {
    element: "Scanner",
    fields: &[
        (1, "startRow", Binary),
        (2, "endRow", Binary),
        (3, "column", Binary),
        (4, "batch", Integer),
        (5, "startTime", Integer),
        (6, "endTime", Integer),
        (7, "maxVersions", Integer),
        (8, "filter", Text),
        (9, "caching", Integer),
        (10, "labels", Text),
        (11, "cacheBlocks", Flag),
    ],
};

/// The list in which protobuf has a schema's settings. A few also have fields of their own.
pub const ATTRIBUTES: &str = "attrs";
pub const SCHEMA: Model = Model {
    element: "TableSchema",
    fields: &[
        (1, "name", Text),
        (2, ATTRIBUTES, Message(ATTRIBUTE)),
        (3, "ColumnSchema", Message(FAMILY)),
        (4, "IN_MEMORY", Flag),
        (5, "READONLY", Flag),
    ],
};
const FAMILY: Fields = &[
    (1, "name", Text),
    (2, ATTRIBUTES, Message(ATTRIBUTE)),
    (3, "TTL", Integer),
    (4, "VERSIONS", Integer),
    (5, "COMPRESSION", Text),
];
const ATTRIBUTE: Fields = &[(1, "name", Text), (2, "value", Text)];

pub const REGIONS: Model =
    Model { element: "TableInfo", fields: &[(1, "name", Text), (2, "Region", Message(REGION))] };
const REGION: Fields = &[
    (1, "name", Text),
    (2, "startKey", Binary),
    (3, "endKey", Binary),
    (4, "id", Integer),
    (5, "location", Text),
];

pub const TABLES: Model = Model { element: "TableList", fields: &[(1, "table", Text)] };
pub const NAMESPACES: Model = Model { element: "Namespaces", fields: &[(1, "Namespace", Text)] };
pub const NAMESPACE: Model = Model {
    element: "NamespaceProperties",
    fields: &[(1, "entry", Message(&[(1, "key", Text), (2, "value", Text)]))],
};

pub const VERSIONS: Model = Model {
    element: "Version",
    fields: &[(1, "REST", Text), (4, "Server", Text), (6, "Version", Text)],
};
/// HBase has no protobuf form of this.
pub const CLUSTER_VERSION: Model = Model { element: "ClusterVersion", fields: &[] };

pub const STATUS: Model = Model {
    element: "ClusterStatus",
    fields: &[(1, "LiveNodes", Message(SERVER)), (3, "regions", Integer), (5, "averageLoad", Real)],
};
const SERVER: Fields =
    &[(1, "name", Text), (2, "startCode", Integer), (6, "Region", Message(LOAD))];
const LOAD: Fields = &[
    (1, "name", Binary),
    (2, "stores", Integer),
    (3, "storefiles", Integer),
    (4, "storefileSizeMB", Integer),
    (5, "memStoreSizeMB", Integer),
];

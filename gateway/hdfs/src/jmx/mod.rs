//! `/jmx`: the beans of HDFS's daemons that exporters and health checks read. An attribute that
//! Basalt does not count, or cannot tell just now, is left out.

mod beans;
mod pattern;

use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use basalt_client::Client;
use basalt_proto::namenode::Usage;
use serde_json::Value;

use self::beans::Bean;
use self::pattern::NamePattern;
use crate::webhdfs::exception::{Exception, Outcome};
use crate::webhdfs::query::Query;

pub const PATH: &str = "/jmx";

/// The roles of this process that HDFS has beans for.
#[derive(Default)]
pub struct Roles {
    pub host: String,
    pub started_ms: i64,
    pub name_node: Option<NameNodeRole>,
    pub data_node: Option<DataNodeRole>,
}

pub struct NameNodeRole {
    pub rpc_port: u16,
    pub is_active: bool,
}

pub struct DataNodeRole {
    pub transfer_port: u16,
    pub usage: Option<Usage>,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub connections: usize,
}

/// Answers `?qry=PATTERN`, or `?get=PATTERN::ATTRIBUTE`. The figures are the whole cluster's and name
/// no file, so they are read as the `node` itself, and any user may have them.
pub async fn answer(node: &Client, roles: &Roles, uri: &Uri) -> Response {
    select(node, roles, uri).await.into_response()
}

async fn select(node: &Client, roles: &Roles, uri: &Uri) -> Outcome {
    let query = Query::parse(uri.query().unwrap_or_default())?;
    let (pattern, attribute) = match query.text("get")?.map(|get| get.split_once("::")) {
        Some(Some((pattern, attribute))) => (pattern, Some(attribute)),
        Some(None) => return Err(Exception::parameter("get", "must be BEAN::ATTRIBUTE")),
        None => (query.text("qry")?.unwrap_or("*:*"), None),
    };
    let pattern = NamePattern::parse(pattern).ok_or_else(|| {
        Exception::parameter("qry", format_args!("or get has {pattern:?}, which names no beans"))
    })?;
    let (mut beans, mut status) = (beans::matching(node, roles, &pattern).await, StatusCode::OK);
    if let Some(wanted) = attribute {
        for Bean { attributes, .. } in &mut beans {
            attributes.retain(|(name, _)| *name == wanted);
            if attributes.is_empty() {
                let message = format!("No attribute with name {wanted} was found.");
                *attributes = vec![("result", "ERROR".into()), ("message", message.into())];
                status = StatusCode::NOT_FOUND;
            }
        }
    }
    let kind =
        [(CONTENT_TYPE, "application/json; charset=utf8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((status, kind, to_json(beans)).into_response())
}

/// Lays the JSON out as Hadoop does, since shell scripts grep for lines such as `"State" : "active"`.
fn to_json(beans: Vec<Bean>) -> String {
    let object = |Bean { name, attributes }: Bean| {
        let kind = name.rsplit('=').next().unwrap_or_default();
        let heading = [("name", Value::from(&*name)), ("modelerType", kind.into())];
        let fields = heading.into_iter().chain(attributes);
        let lines: Vec<_> = fields.map(|(key, value)| format!("    \"{key}\" : {value}")).collect();
        format!(" {{\n{}\n  }}", lines.join(",\n"))
    };
    let objects: Vec<_> = beans.into_iter().map(object).collect();
    format!("{{\n  \"beans\" : [{} ]\n}}", objects.join(","))
}

//! The names of tables, servers and regions, as messages.

use crate::region::RegionName;
use basalt_proto::table::SYSTEM_NAMESPACE;
use basalt_proto::table::{DEFAULT_NAMESPACE, KeyRange, split_table_name};
use basalt_rpc::host_and_port;
use bytes::Bytes;

use super::exception::{Exception, Outcome};
use super::wire;

pub const META_TABLE: &str = "hbase:meta";
/// The full and encoded names of the only region of `hbase:meta`.
const META_NAMES: [&str; 2] = ["hbase:meta,,1", "1588230740"];

pub fn text(bytes: &[u8]) -> Outcome<String> {
    let text = str::from_utf8(bytes).map(str::to_owned);
    text.map_err(|_| Exception::refusal(format_args!("{} is not UTF-8", bytes.escape_ascii())))
}

pub fn table_name(name: &str) -> wire::TableName {
    let (namespace, qualifier) = split_table_name(name);
    wire::TableName {
        namespace: namespace.to_owned().into(),
        qualifier: qualifier.to_owned().into(),
    }
}

impl wire::TableName {
    pub fn name(&self) -> Outcome<String> {
        Ok(match (text(&self.namespace)?.as_str(), text(&self.qualifier)?) {
            ("" | DEFAULT_NAMESPACE, bare) if !bare.contains(':') => bare,
            (namespace, bare) => format!("{namespace}:{bare}"),
        })
    }

    /// Returns the name of a table that is to be changed, and refuses a system table.
    pub fn user_table(&self) -> Outcome<String> {
        match self.namespace == SYSTEM_NAMESPACE {
            true => {
                Err(Exception::refusal(format_args!("table {} cannot be changed", self.name()?)))
            }
            false => self.name(),
        }
    }
}

/// Refuses the region of `hbase:meta`, which has no id.
pub fn writable(region: Option<u64>) -> Outcome<u64> {
    region.ok_or_else(|| Exception::refusal(format_args!("{META_TABLE} can only be read")))
}

pub fn server_name(address: &str, start_code: u64) -> wire::ServerName {
    let (host, port) = host_and_port(address);
    wire::ServerName {
        host_name: host.to_owned(),
        port: Some(port.into()),
        start_code: Some(start_code),
    }
}

pub fn region_name(cluster: u64, table: &str, region: u64, range: &Option<KeyRange>) -> RegionName {
    RegionName::new(cluster, table, range.clone().unwrap_or_default().start, region)
}

pub fn region_info(name: &RegionName, range: &Option<KeyRange>) -> wire::RegionInfo {
    wire::RegionInfo {
        region_id: name.id,
        table_name: table_name(&name.table),
        start_key: Some(name.start.clone()),
        end_key: Some(range.clone().unwrap_or_default().end),
        offline: Some(false),
        split: Some(false),
        replica_id: Some(0),
    }
}

pub fn meta_region() -> wire::RegionInfo {
    region_info(&RegionName { table: META_TABLE.to_owned(), start: Bytes::new(), id: 1 }, &None)
}

impl wire::RegionSpecifier {
    pub fn to(name: &RegionName) -> Self {
        Self { r#type: wire::region_specifier::Type::RegionName.into(), value: name.full() }
    }

    pub fn is_meta(&self) -> bool {
        META_NAMES.iter().any(|name| self.value == name)
    }
}

/// Gives the session under which a change takes effect once, if the client sent a nonce.
pub fn nonce(group: Option<u64>, nonce: Option<u64>) -> Option<[u8; 16]> {
    let nonce = nonce.filter(|&nonce| nonce != 0)?;
    Some((u128::from(group.unwrap_or(0)) << 64 | u128::from(nonce)).to_be_bytes())
}

//! Tables and their regions.

use crate::region::RegionName;
use crate::schema::{self, FOREVER};
use basalt_client::internal::Wire;
use basalt_proto::master::{DropTable, Location, SetEnabled};
use basalt_proto::table::Family;
use basalt_proto::{Error, ErrorKind, Result, error};
use basalt_rpc::host_and_port;
use bytes::Bytes;

use super::value::{Fields, Type, Value};
use super::{Failure, Gateway, Outcome};
use crate::catalog;
use crate::column::{Column, text};
use crate::tables::regions;

/// The Thrift interface's own default for a family's maximum versions.
const VERSIONS: i32 = 3;

impl Gateway {
    pub async fn table_names(&self) -> Outcome {
        let tables = self.client.list_tables().await?;
        Ok(Some(Value::List(
            Type::Bytes,
            tables.iter().map(|table| table.name().to_owned().into()).collect(),
        )))
    }

    pub async fn table_states(&self) -> Outcome {
        let tables = self.client.list_tables().await?;
        let states =
            tables.iter().map(|table| [table.name().to_owned().into(), table.is_enabled().into()]);
        Ok(Some(Value::Map([Type::Bytes, Type::Bool], states.collect())))
    }

    pub async fn create_table(&self, name: String, families: Vec<&Fields>) -> Outcome {
        let has_families = !families.is_empty();
        let create = async {
            let families = families.into_iter().map(family).collect::<Result<_>>()?;
            catalog::create(&self.client, name, families, Default::default(), Vec::new()).await
        };
        create.await.map(|()| None).map_err(|cause| match cause.kind() {
            ErrorKind::AlreadyExists => Failure::Exists(cause),
            ErrorKind::InvalidArgument if has_families => Failure::Illegal(cause.to_string()),
            _ => cause.into(),
        })
    }

    pub async fn delete_table(&self, name: String) -> Outcome {
        self.client.change(DropTable { name, only_disabled: true, undo: None }).await?;
        Ok(None)
    }

    pub async fn set_enabled(&self, name: String, enabled: bool) -> Outcome {
        self.client.change(SetEnabled { name: name.clone(), enabled, must_change: true }).await?;
        catalog::until_served(&self.client, name).await?;
        Ok(None)
    }

    pub async fn is_in_state(&self, name: String, enabled: bool) -> Outcome {
        Ok(Some((self.client.table(&name).schema().await?.is_enabled() == enabled).into()))
    }

    /// Whether every region is served, and each of `splits` begins one.
    pub async fn is_available(&self, name: String, splits: Vec<Bytes>) -> Outcome {
        let found = match self.client.table(&name).locations().await {
            Err(cause) if cause.kind() == ErrorKind::TableNotFound => {
                return Ok(Some(false.into()));
            }
            found => found?,
        };
        let is_served = !found.disabled && found.regions.iter().all(|it| !it.server.is_empty());
        let starts: Vec<_> =
            found.regions.into_iter().map(|it| it.range.unwrap_or_default().start).collect();
        Ok(Some(
            (is_served && splits.iter().all(|split| starts.binary_search(split).is_ok())).into(),
        ))
    }

    /// Given a region's name, it compacts the whole table all the same.
    pub async fn compact(&self, name: Bytes, is_major: bool) -> Outcome {
        let table =
            RegionName::parse(&name).map_or_else(|| text(&name), |region| Ok(region.table))?;
        self.client.table(&table).compact_soon(is_major).await?;
        Ok(None)
    }

    pub async fn families(&self, name: String) -> Outcome {
        let families = self.client.table(&name).schema().await?.into_wire().families;
        Ok(Some(Value::Map([Type::Bytes, Type::Struct], families.iter().map(descriptor).collect())))
    }

    pub async fn regions(&self, name: String) -> Outcome {
        Ok(Some(Value::records(self.regions_if_any(&name).await?.into_iter().map(region))))
    }

    /// To HBase, a table that does not exist has no regions.
    pub async fn regions_if_any(&self, name: &str) -> Result<Vec<(RegionName, Bytes, Location)>> {
        match regions(&self.client, name).await {
            Err(cause) if cause.kind() == ErrorKind::TableNotFound => Ok(Vec::new()),
            regions => regions,
        }
    }

    /// Finds the region of a row that is spelled as in `hbase:meta`: `TABLE,ROW,ID`.
    pub async fn region_of(&self, row: Bytes) -> Outcome {
        let wanted = RegionName::parse(&row)
            .ok_or_else(|| error!(InvalidArgument, "expected TABLE,ROW,ID"))?;
        let found = regions(&self.client, &wanted.table)
            .await?
            .into_iter()
            .rfind(|(name, ..)| name.start <= wanted.start);
        Ok(found.map(region))
    }
}

fn family(asked: &Fields) -> Result<Family> {
    let name = |id| {
        Ok::<_, Error>(
            asked.optional::<String>(id)?.map_or("NONE".to_owned(), |it| it.to_uppercase()),
        )
    };
    let settings = [
        ("VERSIONS", asked.optional(2)?.unwrap_or(VERSIONS).to_string()),
        ("COMPRESSION", name(3)?),
        ("IN_MEMORY", asked.or_default::<bool>(4)?.to_string()),
        ("BLOOMFILTER", name(5)?),
        ("BLOCKCACHE", asked.or_default::<bool>(8)?.to_string()),
        ("TTL", asked.optional(9)?.filter(|&ttl| ttl > 0).unwrap_or(FOREVER).to_string()),
    ];
    schema::family_from(
        Column::parse(&asked.get(1)?)?.family,
        settings.map(|(key, value)| (key.to_owned(), value)).into(),
    )
}

fn descriptor(family: &Family) -> [Value; 2] {
    let (name, settings) = (Value::from(format!("{}:", family.name)), schema::of_family(family));
    let number = |key| settings[key].parse().unwrap_or(i32::MAX).into();
    let flag = |key, usual| {
        settings.get(key).map_or(usual, |value| value.eq_ignore_ascii_case("true")).into()
    };
    let fields = [
        name.clone(),
        number("VERSIONS"),
        settings["COMPRESSION"].clone().into(),
        flag("IN_MEMORY", false),
        settings["BLOOMFILTER"].clone().into(),
        0.into(),
        0.into(),
        flag("BLOCKCACHE", true),
        number("TTL"),
    ];
    [name, Value::record(fields)]
}

fn region((name, end, location): (RegionName, Bytes, Location)) -> Value {
    let ((host, port), version) = (host_and_port(&location.hbase_address), 1i8);
    let (id, port) = (name.id as i64, i32::from(port));
    Value::record([
        name.start.clone().into(),
        end.into(),
        id.into(),
        name.full().into(),
        version.into(),
        host.to_owned().into(),
        port.into(),
    ])
}

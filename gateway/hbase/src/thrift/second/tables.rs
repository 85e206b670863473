//! Tables, their regions, and namespaces.

use std::collections::BTreeMap;

use basalt_client::internal::Wire;
use basalt_proto::master::{AlterNamespace, AlterTable, CreateNamespace, Location, TruncateTable};
use basalt_proto::table::Schema;
use basalt_proto::{ErrorKind, Result};
use basalt_rpc::host_and_port;
use bytes::Bytes;

use super::Second;
use super::descriptors::{self, read_family, read_name, read_settings, read_table};
use crate::region::RegionName;
use crate::tables::regions;
use crate::thrift::value::{Fields, Type, Value};
use crate::thrift::{Failure, Outcome};
use crate::{catalog, schema};

pub fn names(tables: Vec<Schema>) -> Option<Value> {
    Some(Value::records(tables.iter().map(|table| descriptors::name(&table.name))))
}

pub fn described(tables: Vec<Schema>) -> Option<Value> {
    Some(Value::records(tables.iter().map(descriptors::table)))
}

impl Second<'_> {
    /// Answers a method that changes the catalog.
    pub async fn change(&self, method: &str, args: &Fields) -> Outcome<()> {
        let client = &self.0.client;
        let of_table =
            || read_name(args.get(1)?).map(|name| AlterTable { name, ..Default::default() });
        let families = || read_family(args.get(2)?).map(|family| vec![family]);
        let namespace = || -> Result<_> {
            let asked: &Fields = args.get(1)?;
            Ok((asked.get(1)?, schema::attributes_from(read_settings(asked, 2)?)?))
        };
        let changed = match method {
            "createTable" => {
                let (name, families, settings) = read_table(args.get(1)?)?;
                catalog::create(client, name, families, settings, args.or_default(2)?).await
            }
            "modifyTable" => {
                let (name, families, settings) = read_table(args.get(1)?)?;
                catalog::replace(client, name, families, settings).await
            }
            "truncateTable" => {
                let (name, keep_regions) = (read_name(args.get(1)?)?, args.get(2)?);
                let truncate = TruncateTable {
                    name: name.clone(),
                    keep_regions,
                    from_disabled: true,
                    undo: None,
                };
                client.change(truncate).await?;
                catalog::until_served(client, name).await
            }
            "addColumnFamily" => {
                catalog::alter(client, AlterTable { add: families()?, ..of_table()? }).await
            }
            "modifyColumnFamily" => {
                catalog::alter(client, AlterTable { change: families()?, ..of_table()? }).await
            }
            "deleteColumnFamily" => {
                catalog::alter(client, AlterTable { drop: vec![args.get(2)?], ..of_table()? }).await
            }
            "createNamespace" => {
                let (name, attributes) = namespace()?;
                client.change(CreateNamespace { name, attributes }).await.map(drop)
            }
            "modifyNamespace" => {
                let (name, attributes) = namespace()?;
                client.change(AlterNamespace { name, attributes }).await.map(drop)
            }
            "deleteNamespace" => client.drop_namespace(&args.get::<String>(1)?).await,
            _ => return Err(Failure::UnknownMethod),
        };
        Ok(changed?)
    }

    pub async fn schema(&self, name: String) -> Result<Option<Schema>> {
        match self.0.client.table(&name).schema().await {
            Err(cause) if cause.kind() == ErrorKind::TableNotFound => Ok(None),
            found => Ok(Some(found?.into_wire())),
        }
    }

    pub async fn describe(&self, name: String) -> Outcome {
        Ok(Some(descriptors::table(&self.0.client.table(&name).schema().await?.into_wire())))
    }

    /// A table that does not exist is left out, and so is a repeat. No name at all means every table.
    pub async fn describe_each(&self, names: Vec<&Fields>) -> Outcome {
        let mut all = catalog::tables(&self.0.client, None).await?;
        if names.is_empty() {
            return Ok(described(all));
        }
        let mut by_name: BTreeMap<_, _> = all.drain(..).map(|it| (it.name.clone(), it)).collect();
        for name in names {
            all.extend(by_name.remove(&read_name(name)?));
        }
        Ok(described(all))
    }

    pub async fn matching(&self, pattern: Option<String>) -> Result<Vec<Schema>> {
        catalog::matching(catalog::tables(&self.0.client, None).await?, pattern)
    }

    pub async fn within(&self, namespace: String) -> Result<Vec<Schema>> {
        catalog::tables(&self.0.client, Some(&namespace)).await
    }

    pub async fn location(&self, table: String, row: Bytes) -> Outcome {
        let regions = regions(&self.0.client, &table).await?;
        Ok(regions.into_iter().rfind(|(name, ..)| name.start <= row).map(location))
    }

    pub async fn locations(&self, table: String) -> Outcome {
        Ok(Some(Value::records(self.0.regions_if_any(&table).await?.into_iter().map(location))))
    }

    pub async fn namespace(&self, name: String) -> Result<Value> {
        let settings = catalog::namespace(&self.0.client, &name).await?;
        Ok(descriptors::namespace(name, settings))
    }

    pub async fn list_namespaces(&self) -> Outcome {
        let names = catalog::namespaces(&self.0.client).await?;
        Ok(Some(Value::List(Type::Bytes, names.into_iter().map(Into::into).collect())))
    }

    pub async fn describe_namespaces(&self) -> Outcome {
        let mut all = Vec::new();
        for name in catalog::namespaces(&self.0.client).await? {
            match self.namespace(name).await {
                Err(dropped) if dropped.kind() == ErrorKind::NamespaceNotFound => {}
                found => all.push(found?),
            }
        }
        Ok(Some(Value::records(all)))
    }
}

fn location((name, end, location): (RegionName, Bytes, Location)) -> Value {
    let ((host, port), start_code) =
        (host_and_port(&location.hbase_address), location.incarnation as i64);
    let server = [host.to_owned().into(), i32::from(port).into(), start_code.into()];
    let (is_offline, is_split, replica) = (false, false, 0);
    let region = [
        (name.id as i64).into(),
        name.table.into(),
        name.start.into(),
        end.into(),
        is_offline.into(),
        is_split.into(),
        replica.into(),
    ];
    Value::record([Value::record(server), Value::record(region)])
}

//! The cluster: its versions, servers, namespaces and list of tables.

use std::time::Duration;

use axum::http::StatusCode;
use basalt_proto::master::{AlterNamespace, CreateNamespace, GetHealth, ServerHealth};
use basalt_proto::regionserver::{ListRegions, RegionReport};
use basalt_proto::table::{Attribute, split_table_name};
use basalt_proto::{ErrorKind, Result};
use futures::future::join_all;

use super::document::Node;
use super::media::{FOR_METADATA, FOR_ROWS, Format, JSON, TEXT, XML};
use super::tables::settings_text;
use super::{Call, Failure, Outcome, done, models};
use crate::region::RegionName;
use crate::semantics::VERSION;
use crate::{catalog, schema};

/// The version of the interface itself.
const REST_VERSION: &str = "0.0.3";
const SERVER: &str = concat!("basalt/", env!("CARGO_PKG_VERSION"));
/// A server that takes longer to list its regions is shown without them.
const LOAD_TIMEOUT: Duration = Duration::from_secs(3);

fn lines(names: &[impl AsRef<str>]) -> String {
    names.iter().map(|name| format!("{}\n", name.as_ref())).collect()
}

impl Call<'_> {
    pub fn version(&self) -> Outcome {
        let versions = [("REST", REST_VERSION), ("Server", SERVER), ("Version", VERSION)];
        let node = Node::object(versions.map(|(name, version)| (name, Node::text(version))));
        let text = || format!("rest {REST_VERSION} [Server: {SERVER}] [Version: {VERSION}]\n");
        self.negotiate(FOR_METADATA)?.document(&models::VERSIONS, &node, text)
    }

    pub fn cluster_version(&self) -> Outcome {
        let (media, node) = (self.negotiate(&[TEXT, XML, JSON])?, Node::text(VERSION));
        let node = Node::object([("Version", node)]);
        media.document(&models::CLUSTER_VERSION, &node, || VERSION.to_owned())
    }

    pub async fn status(&self) -> Outcome {
        let media = self.negotiate(FOR_METADATA)?;
        let health = self.client.ask(GetHealth {}).await?;
        let live = join_all(health.servers.iter().map(|server| self.server(server))).await;
        let (count, load) = (live.len(), health.regions as f64 / live.len().max(1) as f64);
        let servers = |servers| match media.format {
            Format::Xml => Node::object([("Node", Node::List(servers))]),
            _ => Node::List(servers),
        };
        let node = Node::object([
            ("regions", Node::Integer(health.regions as i64)),
            ("averageLoad", Node::Real(load)),
            ("LiveNodes", servers(live)),
            // The masters forget a server that has died.
            ("DeadNodes", servers(Vec::new())),
        ]);
        media.document(&models::STATUS, &node, || {
            let server = |it: &ServerHealth| {
                let ServerHealth { hbase_address, incarnation, regions, .. } = it;
                format!("    {hbase_address} {incarnation}\n        regions={regions}\n\n")
            };
            let servers: String = health.servers.iter().map(server).collect();
            format!(
                "{count} live servers, 0 dead servers, {load:.4} average load\n\n{count} live servers\n{servers}"
            )
        })
    }

    async fn server(&self, server: &ServerHealth) -> Node<'static> {
        let load = |report: RegionReport| {
            let start = report.range.unwrap_or_default().start;
            let name = RegionName::new(self.client.cluster(), &report.table, start, report.region);
            let mebibytes = |bytes: u64| Node::Integer(bytes.div_ceil(1 << 20) as i64);
            Node::object([
                ("name", Node::Bytes(name.full())),
                ("stores", Node::Integer(report.families.into())),
                ("storefiles", Node::Integer(report.files.into())),
                ("storefileSizeMB", mebibytes(report.file_bytes)),
                ("memStoreSizeMB", mebibytes(report.memstore_bytes)),
            ])
        };
        let reports: Result<_> = async {
            self.client.with_timeout(LOAD_TIMEOUT)?.ask_at(&server.address, ListRegions {}).await
        }
        .await;
        let mut members = vec![
            ("name", Node::text(server.hbase_address.clone())),
            ("startCode", Node::Integer(server.incarnation as i64)),
        ];
        members.extend(reports.map(|it| ("Region", Node::list(it.regions.into_iter().map(load)))));
        Node::object(members)
    }

    pub async fn list_namespaces(&self) -> Outcome {
        let media = self.negotiate(FOR_METADATA)?;
        let names = catalog::namespaces(self.client).await?;
        let node = Node::object([("Namespace", Node::list(names.iter().map(Node::text)))]);
        media.document(&models::NAMESPACES, &node, || lines(&names))
    }

    pub async fn describe_namespace(&self, name: String) -> Outcome {
        let media = self.negotiate(FOR_METADATA)?;
        let settings = catalog::namespace(self.client, &name).await?;
        let entries = || {
            // A list of one becomes an element in XML, and makes no difference in protobuf.
            let entry = |[key, value]: [Node<'static>; 2]| {
                Node::object([("key", Node::list([key])), ("value", Node::list([value]))])
            };
            Node::object([("entry", Node::pairs(settings.clone(), entry))])
        };
        let node = match media.format {
            Format::Protobuf => entries(),
            Format::Xml if settings.is_empty() => Node::Object(Vec::new()),
            Format::Xml => Node::object([("properties", entries())]),
            _ if settings.is_empty() => Node::object([("properties", Node::Null)]),
            _ => {
                let members = settings.iter().map(|(name, value)| (name, Node::text(value)));
                Node::object([("properties", Node::object(members))])
            }
        };
        let text = || format!("{{NAME => '{name}'{}}}", settings_text(&settings));
        media.document(&models::NAMESPACE, &node, text)
    }

    pub async fn create_namespace(&self, name: String) -> Outcome {
        self.client.change(CreateNamespace { name, attributes: self.properties()? }).await?;
        self.created("")
    }

    pub async fn alter_namespace(&self, name: String) -> Outcome {
        match self.client.change(AlterNamespace { name, attributes: self.properties()? }).await {
            Err(cause) if cause.kind() == ErrorKind::NamespaceNotFound => {
                Err(Failure::new(StatusCode::FORBIDDEN, format_args!("{cause}: POST creates one")))
            }
            altered => done(altered),
        }
    }

    fn properties(&self) -> Outcome<Vec<Attribute>> {
        if self.body.is_empty() {
            return Ok(Vec::new());
        }
        let (body, format) = (self.read_body(&models::NAMESPACE)?, self.body_format(FOR_ROWS)?);
        let settings = match (format, body.child("properties")) {
            (Format::Protobuf, _) => body.read_pairs("entry", "key")?,
            (Format::Xml, Some(entries)) => {
                entries.allow(&["entry"]).and_then(|()| entries.read_pairs("entry", "key"))?
            }
            (_, Some(properties)) => properties.read_settings(&[])?,
            (_, None) => Default::default(),
        };
        if format != Format::Protobuf {
            body.allow(&["properties"])?;
        }
        Ok(schema::attributes_from(settings)?)
    }

    /// Lists tables. Within a namespace, their names are unqualified.
    pub async fn list_tables(&self, namespace: Option<String>) -> Outcome {
        let media = self.negotiate(FOR_METADATA)?;
        let tables = catalog::tables(self.client, namespace.as_deref()).await?;
        let names = tables.iter().map(|table| match namespace {
            Some(_) => split_table_name(&table.name).1,
            None => &table.name,
        });
        let names: Vec<&str> = names.collect();
        let items = names.iter().map(|&name| match media.format {
            Format::Protobuf => Node::text(name),
            _ => Node::object([("name", Node::text(name))]),
        });
        let node = Node::object([("table", Node::list(items))]);
        media.document(&models::TABLES, &node, || lines(&names))
    }
}

//! Listing tables, with their schemas and states.

use basalt_client::internal::Wire;
use basalt_proto::master::DescribeTable;
use basalt_proto::table::SYSTEM_NAMESPACE;
use basalt_proto::table::{Family, Schema, split_table_name};
use basalt_proto::{ErrorKind, Result};

use crate::ipc::exception::Outcome;
use crate::ipc::names::{META_TABLE, table_name};
use crate::ipc::wire::{self, BoolResponse};
use crate::ipc::{MasterCall, meta};

impl MasterCall<'_> {
    pub async fn get_table_names(
        &self,
        request: wire::GetTableNamesRequest,
    ) -> Outcome<wire::TableNamesResponse> {
        let with_system = request.include_sys_tables();
        Ok(names(self.tables(request.regex, request.namespace, with_system).await?))
    }

    /// A table that is named and does not exist is left out.
    pub async fn get_table_descriptors(
        &self,
        request: wire::GetTableDescriptorsRequest,
    ) -> Outcome<wire::TableDescriptorsResponse> {
        if request.table_names.is_empty() {
            let with_system = request.include_sys_tables();
            return Ok(schemas(self.tables(request.regex, request.namespace, with_system).await?));
        }
        let mut found = Vec::new();
        for table in &request.table_names {
            match self.schema(table.name()?).await {
                Err(cause) if cause.kind() == ErrorKind::TableNotFound => {}
                schema => found.push(schema?),
            }
        }
        Ok(schemas(found))
    }

    pub async fn list_table_names_by_namespace(
        &self,
        of: wire::NamespaceRequest,
    ) -> Outcome<wire::TableNamesResponse> {
        self.tables(None, Some(of.namespace_name), true).await.map(names)
    }

    pub async fn list_table_descriptors_by_namespace(
        &self,
        of: wire::NamespaceRequest,
    ) -> Outcome<wire::TableDescriptorsResponse> {
        self.tables(None, Some(of.namespace_name), true).await.map(schemas)
    }

    pub async fn list_table_names_by_state(
        &self,
        enabled: BoolResponse,
    ) -> Outcome<wire::TableNamesResponse> {
        self.tables_in_state(enabled).await.map(names)
    }

    pub async fn list_table_descriptors_by_state(
        &self,
        enabled: BoolResponse,
    ) -> Outcome<wire::TableDescriptorsResponse> {
        self.tables_in_state(enabled).await.map(schemas)
    }

    pub async fn get_table_state(
        &self,
        of: wire::TableRequest,
    ) -> Outcome<wire::GetTableStateResponse> {
        let disabled = self.schema(of.table_name.name()?).await?.disabled;
        Ok(wire::GetTableStateResponse { table_state: wire::TableState::new(disabled) })
    }

    /// A change of schema is answered only once every region has it.
    pub async fn get_schema_alter_status(
        &self,
        of: wire::TableRequest,
    ) -> Outcome<wire::GetSchemaAlterStatusResponse> {
        let regions = self.client()?.table(&of.table_name.name()?).regions().await?;
        Ok(wire::GetSchemaAlterStatusResponse {
            yet_to_update_regions: Some(0),
            total_regions: Some(regions.len() as u32),
        })
    }

    async fn schema(&self, name: String) -> Result<Schema> {
        match name.as_str() {
            META_TABLE => Ok(meta_schema()),
            _ => self.client()?.ask(DescribeTable { name }).await,
        }
    }

    async fn tables_in_state(&self, enabled: BoolResponse) -> Outcome<Vec<Schema>> {
        let mut tables = self.tables(None, None, false).await?;
        tables.retain(|table| table.disabled != enabled.is_set);
        Ok(tables)
    }

    async fn tables(
        &self,
        pattern: Option<String>,
        namespace: Option<String>,
        with_system: bool,
    ) -> Outcome<Vec<Schema>> {
        let mut tables: Vec<_> =
            self.client()?.list_tables().await?.into_iter().map(Wire::into_wire).collect();
        tables.push(meta_schema());
        tables.sort_by(|a, b| a.name.cmp(&b.name));
        tables.retain(|table| with_system || split_table_name(&table.name).0 != SYSTEM_NAMESPACE);
        if let Some(namespace) = namespace.filter(|namespace| !namespace.is_empty()) {
            tables.retain(|table| split_table_name(&table.name).0 == namespace);
            self.namespace(namespace).await?;
        }
        Ok(crate::catalog::matching(tables, pattern)?)
    }
}

fn meta_schema() -> Schema {
    let family =
        |name: &str| Family { name: name.to_owned(), max_versions: 1, ..Family::default() };
    Schema {
        name: META_TABLE.to_owned(),
        families: meta::FAMILIES.map(family).into(),
        ..Schema::default()
    }
}

fn names(tables: Vec<Schema>) -> wire::TableNamesResponse {
    wire::TableNamesResponse {
        table_names: tables.iter().map(|table| table_name(&table.name)).collect(),
    }
}

fn schemas(tables: Vec<Schema>) -> wire::TableDescriptorsResponse {
    wire::TableDescriptorsResponse {
        table_schema: tables.iter().map(wire::TableSchema::of).collect(),
    }
}

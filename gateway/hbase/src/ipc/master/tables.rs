//! Making, changing and dropping tables.

use basalt_client::Client;
use basalt_proto::ErrorKind::{AlreadyExists, FamilyNotFound, InvalidArgument};
use basalt_proto::master::{AlterTable, CreateTable, DropTable, SetEnabled, TruncateTable};

use super::DONE;
use crate::ipc::MasterCall;
use crate::ipc::exception::{Exception, Outcome, class};
use crate::ipc::names::{META_TABLE, text};
use crate::ipc::wire::{self, ProcedureIdResponse};

impl MasterCall<'_> {
    pub async fn create_table(
        &self,
        new: wire::CreateTableRequest,
    ) -> Outcome<ProcedureIdResponse> {
        let name = new.table_schema.table_name.clone().unwrap_or_default().user_table()?;
        let (families, durability, attributes) = new.table_schema.translate()?;
        self.client()?.check_schema(&families, &attributes)?;
        let create = CreateTable {
            name: name.clone(),
            families,
            splits: new.split_keys,
            durability: durability.into(),
            attributes,
        };
        self.once(new.nonce_group, new.nonce)?.change(create).await?;
        self.done_once_served(name).await
    }

    pub async fn delete_table(&self, of: wire::TableRequest) -> Outcome<ProcedureIdResponse> {
        let drop = DropTable { name: of.table_name.user_table()?, only_disabled: true, undo: None };
        self.once(of.nonce_group, of.nonce)?.change(drop).await?;
        Ok(DONE)
    }

    pub async fn truncate_table(
        &self,
        request: wire::TruncateTableRequest,
    ) -> Outcome<ProcedureIdResponse> {
        let name = request.table_name.user_table()?;
        let truncate = TruncateTable {
            name: name.clone(),
            keep_regions: request.preserve_splits(),
            from_disabled: true,
            undo: None,
        };
        self.once(request.nonce_group, request.nonce)?.change(truncate).await?;
        self.done_once_served(name).await
    }

    pub async fn enable_table(&self, of: wire::TableRequest) -> Outcome<ProcedureIdResponse> {
        self.set_enabled(of, true).await
    }

    pub async fn disable_table(&self, of: wire::TableRequest) -> Outcome<ProcedureIdResponse> {
        if of.table_name.name()? == META_TABLE {
            let message = format_args!("{META_TABLE} cannot be disabled");
            return Err(Exception::new(class::CONSTRAINT, message));
        }
        self.set_enabled(of, false).await
    }

    pub async fn modify_table(
        &self,
        request: wire::ModifyTableRequest,
    ) -> Outcome<ProcedureIdResponse> {
        if request.table_schema.table_name.as_ref().is_some_and(|name| *name != request.table_name)
        {
            return Err(Exception::refusal("a table cannot be given the schema of another name"));
        }
        let (change, durability, attributes) = request.table_schema.translate()?;
        let alter = AlterTable {
            change,
            durability: durability.into(),
            attributes,
            is_whole: true,
            ..AlterTable::default()
        };
        self.alter(self.once(request.nonce_group, request.nonce)?, &request.table_name, alter).await
    }

    pub async fn add_column(
        &self,
        request: wire::ColumnFamilyRequest,
    ) -> Outcome<ProcedureIdResponse> {
        let alter = AlterTable { add: vec![request.family.translate()?], ..AlterTable::default() };
        self.alter(self.once(request.nonce_group, request.nonce)?, &request.table_name, alter).await
    }

    pub async fn modify_column(
        &self,
        request: wire::ColumnFamilyRequest,
    ) -> Outcome<ProcedureIdResponse> {
        let alter =
            AlterTable { change: vec![request.family.translate()?], ..AlterTable::default() };
        self.alter(self.once(request.nonce_group, request.nonce)?, &request.table_name, alter).await
    }

    pub async fn delete_column(
        &self,
        request: wire::DeleteColumnRequest,
    ) -> Outcome<ProcedureIdResponse> {
        let alter = AlterTable { drop: vec![text(&request.column_name)?], ..AlterTable::default() };
        self.alter(self.once(request.nonce_group, request.nonce)?, &request.table_name, alter).await
    }

    async fn set_enabled(
        &self,
        of: wire::TableRequest,
        enabled: bool,
    ) -> Outcome<ProcedureIdResponse> {
        let name = of.table_name.user_table()?;
        let set = SetEnabled { name: name.clone(), enabled, must_change: true };
        self.once(of.nonce_group, of.nonce)?.change(set).await?;
        self.done_once_served(name).await
    }

    async fn alter(
        &self,
        client: Client,
        table: &wire::TableName,
        alter: AlterTable,
    ) -> Outcome<ProcedureIdResponse> {
        let mut of_families =
            vec![(AlreadyExists, class::INVALID_FAMILY), (FamilyNotFound, class::INVALID_FAMILY)];
        // The only thing that can be wrong with dropping a family that exists is that it is the last.
        of_families.extend(alter.drop.first().map(|_| (InvalidArgument, class::INVALID_FAMILY)));
        let name = table.user_table()?;
        client.check_schema(alter.add.iter().chain(&alter.change), &alter.attributes)?;
        let altered = client.change(AlterTable { name: name.clone(), ..alter }).await;
        altered.map_err(|cause| Exception::among(cause, &of_families))?;
        self.done_once_served(name).await
    }
}

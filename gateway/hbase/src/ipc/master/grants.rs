//! `grant`, `revoke` and `user_permission`, on Basalt's own permissions, which are on whole tables.
//!
//! | HBase | Basalt |
//! |---|---|
//! | `R`, `W` | read, write |
//! | `A` | admin, which includes all five |
//! | `C` | only as part of admin |
//! | `X` | nothing more: the built-in endpoints need only read or write, as in HBase by default |

use basalt_proto::master::{ChangeGrant, DescribeTable};
use basalt_proto::rights::{ADMIN, ALL, ANY, GROUP_MARK, READ, WRITE};
use basalt_proto::table::{Grant, Schema};
use basalt_proto::{ErrorKind, Result};

use crate::column::text;
use crate::ipc::exception::{Exception, Outcome};
use crate::ipc::wire::permission::{Action, Type};
use crate::ipc::wire::{self, Empty};
use crate::ipc::{MasterCall, names};

impl MasterCall<'_> {
    pub async fn grant(&self, request: wire::GrantRequest) -> Outcome<Empty> {
        let (table, grantee, actions) = whole_table(&request.user_permission)?;
        if actions.contains(&Action::Create) && !actions.contains(&Action::Admin) {
            return Err(Exception::unsupported("the permission C without A, which includes it"));
        }
        let rights = rights_of(&actions);
        if rights == ANY {
            return Err(Exception::unsupported("a grant without R, W or A"));
        }
        // A table's admin who replaces their own grant must still be one for the first change.
        self.change_grant(&table, &grantee, rights, false).await?;
        if !request.merge_existing_permissions() && rights != ALL {
            self.change_grant(&table, &grantee, ALL & !rights, true).await?;
        }
        Ok(Empty {})
    }

    pub async fn revoke(&self, request: wire::RevokeRequest) -> Outcome<Empty> {
        let (table, grantee, actions) = whole_table(&request.user_permission)?;
        let rights = if actions.is_empty() { ALL } else { rights_of(&actions) };
        if rights == ANY {
            return Err(Exception::unsupported("revoking X alone, which R and W include"));
        }
        let is_admin = |grant: &Grant| grant.grantee == grantee && grant.rights & ADMIN != 0;
        if rights & ADMIN == 0 && self.schema_of(&table).await?.grants.iter().any(is_admin) {
            return Err(Exception::unsupported("revoking R or W without A, which includes them"));
        }
        self.change_grant(&table, &grantee, rights, true).await?;
        Ok(Empty {})
    }

    pub async fn get_user_permissions(
        &self,
        request: wire::GetUserPermissionsRequest,
    ) -> Outcome<wire::GetUserPermissionsResponse> {
        // Nothing is ever granted on a namespace, on the cluster, or on HBase's own tables.
        let table = request.table_name.as_ref().filter(|_| request.r#type() == Type::Table);
        let table = table.map(wire::TableName::name).transpose()?;
        let Some(table) = table.filter(|name| name != names::META_TABLE) else {
            return Ok(wire::GetUserPermissionsResponse::default());
        };
        let mut grants = self.schema_of(&table).await?.grants;
        if !request.user_name().is_empty() {
            let user = text(request.user_name())?;
            let groups = self.server.options.authorizer.accounts.look_up(&user).await?.groups;
            let is_own = |group: &str| groups.iter().any(|own| own == group);
            grants.retain(|it| {
                it.grantee == user || it.grantee.strip_prefix(GROUP_MARK).is_some_and(is_own)
            });
        }
        let user_permission = grants.into_iter().map(|grant| permission(&table, grant)).collect();
        Ok(wire::GetUserPermissionsResponse { user_permission })
    }

    pub async fn has_user_permissions(
        &self,
        request: wire::HasUserPermissionsRequest,
    ) -> Outcome<wire::HasUserPermissionsResponse> {
        let (authorizer, caller) = (&self.server.options.authorizer, self.request.client.user());
        let user = request.user_name.as_deref().map_or(Ok(caller.to_owned()), text)?;
        let mut has_user_permission = Vec::new();
        for permission in &request.permission {
            let held = match &permission.table_permission {
                Some(on) => {
                    let schema = self.schema_of(&table_of(on)?).await?;
                    authorizer
                        .require(&user, rights_of(&Vec::from_iter(on.action())), &schema)
                        .await
                }
                // Only those whom no grant binds may do anything to a namespace or the cluster.
                None => authorizer.require(&user, ADMIN, &Schema::default()).await,
            };
            has_user_permission.push(match held {
                Err(refusal) if refusal.kind() == ErrorKind::PermissionDenied => false,
                held => held.map(|()| true)?,
            });
        }
        Ok(wire::HasUserPermissionsResponse { has_user_permission })
    }

    async fn schema_of(&self, table: &str) -> Result<Schema> {
        self.client()?.ask(DescribeTable { name: table.to_owned() }).await
    }

    async fn change_grant(
        &self,
        table: &str,
        grantee: &str,
        rights: u32,
        revokes: bool,
    ) -> Result<()> {
        let (table, grantee) = (table.to_owned(), grantee.to_owned());
        self.client()?.change(ChangeGrant { table, grantee, rights, revokes }).await.map(drop)
    }
}

/// The table, the grantee and the actions of a permission, unless its scope is wider or narrower.
fn whole_table(given: &wire::UserPermission) -> Outcome<(String, String, Vec<Action>)> {
    let Some(on) = &given.permission.table_permission else {
        return Err(Exception::unsupported(
            "permissions on a namespace or the cluster: name a table",
        ));
    };
    if !on.family().is_empty() || !on.qualifier().is_empty() {
        return Err(Exception::unsupported(
            "permissions on a family or a column: name only the table",
        ));
    }
    Ok((table_of(on)?, text(&given.user)?, on.action().collect()))
}

fn table_of(on: &wire::TablePermission) -> Outcome<String> {
    on.table_name
        .as_ref()
        .ok_or_else(|| Exception::refusal("the permission names no table"))?
        .name()
}

fn rights_of(actions: &[Action]) -> u32 {
    let right = |action: &Action| match action {
        Action::Read => READ,
        Action::Write => WRITE,
        Action::Create | Action::Admin => ADMIN,
        Action::Exec => ANY,
    };
    actions.iter().map(right).fold(ANY, |all, right| all | right)
}

fn permission(table: &str, Grant { grantee, rights }: Grant) -> wire::UserPermission {
    let actions = [Action::Read, Action::Write, Action::Exec, Action::Create, Action::Admin];
    let is_held = |action: &Action| rights & (ADMIN | rights_of(&[*action])) != 0;
    let table_permission = Some(wire::TablePermission {
        table_name: Some(names::table_name(table)),
        action: actions.into_iter().filter(is_held).map(i32::from).collect(),
        ..wire::TablePermission::default()
    });
    let permission = wire::Permission { r#type: Type::Table.into(), table_permission };
    wire::UserPermission { user: grantee.into(), permission }
}

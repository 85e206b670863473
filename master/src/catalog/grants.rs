//! Table permissions. They are part of the schema, so regions learn of them as of any other change.

use basalt_consensus::View;
use basalt_proto::master::{ChangeGrant, Intent};
use basalt_proto::rights::{self, ADMIN, ALL, GROUP_MARK};
use basalt_proto::table::{Grant, Schema};
use basalt_proto::{Result, bail};
use basalt_rpc::security::check_user;

use super::{Actor, Change, Op, TableRecord, queries};

const MAX_GRANTS: usize = 256;

impl Actor {
    /// Checks permissions as the command is applied, so that no other change can come in between,
    /// and a retry gets its first answer.
    pub fn check(&self, state: &dyn View, op: &Op) -> Result<()> {
        let require = |table: &Option<Schema>| {
            rights::require(&self.user, &self.groups, ADMIN, &table.clone().unwrap_or_default())
        };
        let require_now = |name: &str| {
            queries::any_table(state, name)?.map_or(Ok(()), |table| require(&table.schema))
        };
        // Another table may now have the snapshot's table name, so both are checked. If none has,
        // the old grants count only for the snapshot that undoes the drop.
        let require_then_and_now = |snapshot: &str| {
            let then = queries::snapshot(state, snapshot)?.snapshot.unwrap_or_default();
            require(&then.schema)?;
            let name = then.schema.unwrap_or_default().name;
            match queries::any_table(state, &name)? {
                Some(now) => require(&now.schema),
                None if then.undoes_drop => Ok(()),
                None => require(&Some(Schema { name, ..Schema::default() })),
            }
        };
        match op {
            Op::AlterTable(op) => require_now(&op.name),
            Op::SetEnabled(op) => require_now(&op.name),
            Op::TruncateTable(op) => require_now(&op.name),
            Op::TruncateRegion(op) => require_now(&op.table),
            Op::DropTable(op) => require_now(&op.name),
            Op::ChangeGrant(op) => require_now(&op.table),
            Op::CreateSnapshot(op) => require_now(&op.table),
            Op::DropSnapshot(op) => require_then_and_now(&op.name),
            Op::RestoreSnapshot(op) if op.table.is_empty() => require_then_and_now(&op.name),
            _ => bail!(
                PermissionDenied,
                "permission denied: only a superuser may make tables or change the cluster, and {:?} is none",
                self.user
            ),
        }
    }
}

impl Change<'_> {
    pub(super) fn change_grant(&mut self, change: ChangeGrant) -> Result<TableRecord> {
        let ChangeGrant { table, grantee, rights, revokes } = change;
        check_user(grantee.strip_prefix(GROUP_MARK).unwrap_or(&grantee))?;
        if !(1..=ALL).contains(&rights) {
            bail!(InvalidArgument, "{rights} is not a sum of read 1, write 2 and admin 4");
        }
        let mut table = queries::table(self.state, &table)?;
        let grants = &mut table.schema.get_or_insert_default().grants;
        let held =
            grants.extract_if(.., |it| it.grantee == grantee).next().map_or(0, |it| it.rights);
        let rights = if revokes { held & !rights } else { held | rights };
        if rights != 0 {
            grants.insert(
                grants.partition_point(|it| it.grantee < grantee),
                Grant { grantee, rights },
            );
        }
        if grants.len() > MAX_GRANTS {
            bail!(InvalidArgument, "a table has at most {MAX_GRANTS} grantees: grant to a group");
        }
        if rights == held {
            return Ok(table);
        }
        table.altered_at_epoch = self.root.last_epoch;
        self.recall_regions(table, Intent::HandOver)
    }
}

//! Who may make each of the master's calls.

use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::master::Op;
use basalt_proto::rights::{ADMIN, ANY};
use basalt_proto::{Result, bail};

use crate::Master;
use crate::catalog::{Actor, queries};

impl Master {
    /// Returns the actor whose permissions the catalog must still check, if any.
    pub(crate) async fn authorize(&self, user: &str, op: &Op) -> Result<Option<Actor>> {
        use Op::*;
        let authorizer = &self.authorizer;
        match op {
            ChangeGrant(change) if !change.revokes && !authorizer.enforces => bail!(
                Unsupported,
                "rights are granted only in a secure cluster: this one's tables are open to all"
            ),
            _ if user == SYSTEM_PRINCIPAL => {}
            ListTables(_) | DescribeTable(_) | AwaitTable(_) | GetHealth(_) | ListNamespaces(_)
            | DescribeNamespace(_) | ListSnapshots(_) | GetSwitches(_) => {}
            Register(_) | Heartbeat(_) | OpenRegion(_) | CommitFiles(_) | CommitSplit(_)
            | Release(_) | Retire(_) => {
                bail!(PermissionDenied, "only a region server may make that call")
            }
            ExportSnapshot(_) | BeginImport(_) | AdoptFile(_) | ImportSnapshot(_)
            | EndImport(_) => {
                authorizer.require_superuser(user, "back up or restore tables").await?
            }

            _ if !authorizer.enforces => {}
            MoveRegion(_) => authorizer.require_superuser(user, "move a region").await?,
            MergeRegions(merge) => self.require(user, ADMIN, merge.table.clone()).await?,
            LocateRegions(locate) => self.require(user, ANY, locate.table.clone()).await?,
            CreateTable(_) | AlterTable(_) | SetEnabled(_) | TruncateTable(_) | DropTable(_)
            | ChangeGrant(_) | CreateSnapshot(_) | DropSnapshot(_) | CloneSnapshot(_)
            | RestoreSnapshot(_) | CreateNamespace(_) | AlterNamespace(_) | DropNamespace(_)
            | SetBalancer(_) | SetSwitch(_) | SetDecommission(_) | TruncateRegion(_) => {
                let groups = authorizer.groups_if_bound(user).await?;
                return Ok(groups.map(|groups| Actor { user: user.to_owned(), groups }));
            }
        }
        Ok(None)
    }

    async fn require(&self, user: &str, rights: u32, table: String) -> Result<()> {
        let table = self.raft_group.read(move |state| queries::table(state, &table)).await?;
        self.authorizer.require(user, rights, &table.schema.unwrap_or_default()).await
    }
}

//! Who may make each of the master's calls.

use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::master::Op;
use basalt_proto::rights::ADMIN;
use basalt_proto::{Result, bail};

use crate::Master;
use crate::catalog::queries;

enum Need<'a> {
    Nothing,
    Node,
    Superuser(&'static str),
    /// What anyone may do unless the cluster is secure.
    SuperuserIfSecure(&'static str),
    TableAdmin(&'a str),
    /// Of the table as it was then, and of any that has its name now.
    SnapshotAdmin(&'a str),
}

fn need(op: &Op) -> Need<'_> {
    use Op::*;
    match op {
        ListTables(_) | DescribeTable(_) | LocateRegions(_) | AwaitTable(_) | GetHealth(_)
        | ListNamespaces(_) | DescribeNamespace(_) | ListSnapshots(_) => Need::Nothing,

        Register(_) | Heartbeat(_) | OpenRegion(_) | CommitFiles(_) | CommitSplit(_)
        | Release(_) | Retire(_) => Need::Node,

        ExportSnapshot(_) => Need::Superuser("back tables up"),
        BeginImport(_) | AdoptFile(_) | ImportSnapshot(_) | EndImport(_) => {
            Need::Superuser("restore tables")
        }

        CreateTable(_) | CloneSnapshot(_) => Need::SuperuserIfSecure("make a table"),
        RestoreSnapshot(op) if !op.table.is_empty() => {
            Need::SuperuserIfSecure("restore a snapshot over another table")
        }
        CreateNamespace(_) | AlterNamespace(_) | DropNamespace(_) => {
            Need::SuperuserIfSecure("change namespaces")
        }
        SetBalancer(_) | MoveRegion(_) => Need::SuperuserIfSecure("place regions"),

        AlterTable(op) => Need::TableAdmin(&op.name),
        SetEnabled(op) => Need::TableAdmin(&op.name),
        TruncateTable(op) => Need::TableAdmin(&op.name),
        DropTable(op) => Need::TableAdmin(&op.name),
        ChangeGrant(op) => Need::TableAdmin(&op.table),
        MergeRegions(op) => Need::TableAdmin(&op.table),
        CreateSnapshot(op) => Need::TableAdmin(&op.table),
        RestoreSnapshot(op) => Need::SnapshotAdmin(&op.name),
        DropSnapshot(op) => Need::SnapshotAdmin(&op.name),
    }
}

impl Master {
    /// What does not exist needs no right: the call is a repeat, or fails for that reason.
    pub(crate) async fn authorize(&self, user: &str, op: &Op) -> Result<()> {
        let (warden, quorum) = (&self.warden, &self.quorum);
        if matches!(op, Op::ChangeGrant(change) if !change.revokes) && !warden.enforces {
            bail!(Unsupported, "rights are granted only in a secure cluster: this one's tables are open to all");
        }
        let table = match need(op) {
            _ if user == SYSTEM_PRINCIPAL => return Ok(()),
            Need::Nothing => return Ok(()),
            Need::Node => bail!(PermissionDenied, "only a region server may make that call"),
            Need::Superuser(deed) => return warden.require_superuser(user, deed).await,
            _ if !warden.enforces => return Ok(()),
            Need::SuperuserIfSecure(deed) => return warden.require_superuser(user, deed).await,
            Need::TableAdmin(table) => table.to_owned(),
            Need::SnapshotAdmin(name) => {
                let name = name.to_owned();
                let record = quorum.read(move |state| queries::snapshot(state, &name)).await?;
                let then = record.snapshot.and_then(|it| it.schema).unwrap_or_default();
                warden.require(user, ADMIN, &then).await?;
                then.name
            }
        };
        match quorum.read(move |state| queries::any_table(state, &table)).await? {
            Some(now) => warden.require(user, ADMIN, &now.schema.unwrap_or_default()).await,
            None => Ok(()),
        }
    }
}

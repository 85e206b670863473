//! What the logs say of each call, and which calls are audited.

use basalt_proto::rpc::Protocol;
use basalt_proto::{datanode, master, namenode, node, regionserver, rights};

/// The most bytes of a name or a detail that are logged, since nothing has validated them yet.
const LOGGED_BYTES: usize = 8 << 10;

pub struct AuditEvent {
    pub subject: Subject,
    pub detail: Option<String>,
    pub is_audited: bool,
    /// The name under which the call is logged, if it is another call's shortcut.
    pub alias: Option<&'static str>,
}

pub enum Subject {
    Name(String),
    File(u64),
    Region(u64),
}

pub trait Audited: Protocol {
    /// The role's name, as `--roles` spells it.
    const LABEL: &str;

    fn name(request: &Self::Request) -> Option<&'static str>;
    fn event(request: &Self::Request) -> AuditEvent;

    /// The subject of a call that has none until it is answered.
    fn subject_made(_: &Self::Reply) -> Option<Subject> {
        None
    }
}

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(LOGGED_BYTES)].to_owned()
}

fn routine(name: &str) -> AuditEvent {
    AuditEvent { subject: Subject::Name(cut(name)), detail: None, is_audited: false, alias: None }
}

fn audited(name: &str) -> AuditEvent {
    AuditEvent { is_audited: true, ..routine(name) }
}

fn detailed(name: &str, detail: impl AsRef<str>) -> AuditEvent {
    AuditEvent { detail: Some(cut(detail.as_ref())), ..audited(name) }
}

macro_rules! told {
    ($module:ident::$protocol:ident, $event:ident $(, $more:item)?) => {
        impl Audited for $module::$protocol {
            const LABEL: &str = stringify!($module);

            fn name(request: &Self::Request) -> Option<&'static str> {
                request.op.as_ref().map($module::Op::name)
            }

            fn event(request: &Self::Request) -> AuditEvent {
                request.op.as_ref().map_or_else(|| routine(""), |op| $event(request, op))
            }

            $($more)?
        }
    };
}

told!(
    namenode::NameNode,
    of_files,
    fn subject_made(reply: &namenode::Reply) -> Option<Subject> {
        match &reply.value {
            Some(namenode::reply::Value::DelegationToken(token)) => {
                Some(Subject::Name(token.id.to_string()))
            }
            _ => None,
        }
    }
);
told!(master::Master, of_tables);
told!(regionserver::RegionServer, of_rows);
told!(node::Node, of_quorums);
told!(datanode::DataNode, of_replicas);

fn of_files(_: &namenode::Request, op: &namenode::Op) -> AuditEvent {
    use namenode::Op::*;
    let of_file = |id| AuditEvent { subject: Subject::File(id), ..routine("") };
    match op {
        LocateBlocks(op) if op.metadata_only => routine(&op.path),
        // A path that comes with a file id is unverified, so the id is logged.
        LocateBlocks(op) if op.file != 0 => AuditEvent { is_audited: true, ..of_file(op.file) },
        LocateBlocks(op) => audited(&op.path),
        MakeDirectory(op) => audited(&op.path),
        MakeLink(op) => detailed(&op.path, &op.target),
        Create(op) => audited(&op.path),
        WriteFile(op) => AuditEvent {
            alias: Some("Create"),
            ..audited(op.file.as_ref().map_or("", |file| &file.path))
        },
        Preallocate(op) => match &op.like {
            Some(namenode::preallocate::Like::NewFile(file)) => routine(&file.path),
            Some(namenode::preallocate::Like::OpenFile(id)) => of_file(*id),
            None => routine(""),
        },
        AdoptBlock(op) => of_file(op.file),
        Append(op) => audited(&op.path),
        Truncate(op) => detailed(&op.path, format!("to {} bytes", op.length)),
        Concat(op) => detailed(&op.target, op.sources.join(" ")),
        Rename(op) => detailed(&op.from, &op.to),
        Delete(op) => audited(&op.path),
        RecoverLease(op) => audited(&op.path),
        SetAttributes(op) => {
            let changes = [
                op.mode.map(|mode| format!("mode {mode:o}")),
                op.owner.as_ref().map(|owner| format!("owner {owner}")),
                op.group.as_ref().map(|group| format!("group {group}")),
                op.replication.map(|replicas| format!("replication {replicas}")),
                op.modified_ms.or(op.accessed_ms).map(|_| "times".into()),
            ];
            detailed(&op.path, Vec::from_iter(changes.into_iter().flatten()).join(", "))
        }
        SetQuota(op) => audited(&op.path),
        ChangeAcl(op) => detailed(&op.path, format!("{:?}", op.change())),
        SetXattr(op) => detailed(&op.path, op.xattr.as_ref().map_or("", |it| &it.name)),
        RemoveXattr(op) => detailed(&op.path, &op.name),
        Drain(op) => detailed(&format!("{:016x}", op.node), format!("{:?}", op.action())),
        ReadImage(op) => AuditEvent { is_audited: op.after.is_empty(), ..routine("/") },
        CopyFile(op) => detailed(&op.from, op.to.as_ref().map_or("", |to| &to.path)),

        AllowSnapshots(op) => detailed(&op.path, if op.allow { "allow" } else { "disallow" }),
        CreateSnapshot(op) => detailed(&op.path, &op.name),
        RenameSnapshot(op) => detailed(&op.path, format!("{} to {}", op.from, op.to)),
        DropSnapshot(op) => detailed(&op.path, &op.name),
        ScheduleSnapshots(op) => detailed(&op.path, op.schedule.as_ref().map_or("", |it| &it.name)),
        UnscheduleSnapshots(op) => detailed(&op.path, &op.name),
        ListSnapshots(op) => routine(&op.path),
        DiffSnapshots(op) => routine(&op.path),
        ListSnapshotRoots(_) | GetEvents(_) => routine(""),

        IssueToken(op) => detailed("", format!("for {:?}, renewer {:?}", op.kind(), op.renewer)),
        RenewToken(op) => audited(&op.id.to_string()),
        CancelToken(op) => audited(&op.id.to_string()),
        Revoke(op) if op.undoes => detailed(&format!("{:016x}", op.serial), "undo"),
        Revoke(op) => audited(&format!("{:016x}", op.serial)),
        Stat(op) => routine(&op.path),
        List(op) => routine(&op.path),
        Summarize(op) => routine(&op.path),
        GetAcl(op) => routine(&op.path),
        GetXattrs(op) => routine(&op.path),
        CheckAccess(op) => routine(&op.path),
        AddBlock(op) => of_file(op.file),
        Complete(op) => of_file(op.file),
        Reserve(op) => of_file(op.file),
        SetLocks(op) => of_file(op.file),
        TestLocks(op) => of_file(op.file),
        OpenLockSession(_) | RenewLockSession(_) | CloseLockSession(_) => routine(""),
        AbandonBlock(_)
        | Abandon(_)
        | SetOpenLength(_)
        | NewStamp(_)
        | UpdatePipeline(_)
        | ChooseReplacements(_)
        | RenewLease(_)
        | GetDefaults(_)
        | LookUpToken(_)
        | GetRevocations(_)
        | GetHealth(_)
        | OfferUndo(_)
        | Suspect(_)
        | Heartbeat(_) => routine(""),
    }
}

fn of_tables(_: &master::Request, op: &master::Op) -> AuditEvent {
    use master::Op::*;
    let switch = |is_on| if is_on { "on" } else { "off" };
    match op {
        CreateTable(op) => audited(&op.name),
        AlterTable(op) => audited(&op.name),
        SetEnabled(op) => detailed(&op.name, switch(op.enabled)),
        TruncateTable(op) => audited(&op.name),
        DropTable(op) => audited(&op.name),
        ChangeGrant(op) => {
            let (verb, to) = if op.revokes { ("revoke", "from") } else { ("grant", "to") };
            let rights = Vec::from_iter(rights::names(op.rights)).join(",");
            detailed(&op.table, format!("{verb} {rights} {to} {}", op.grantee))
        }
        CreateNamespace(op) => audited(&op.name),
        AlterNamespace(op) => audited(&op.name),
        DropNamespace(op) => audited(&op.name),
        CreateSnapshot(op) => detailed(&op.name, &op.table),
        CloneSnapshot(op) => detailed(&op.name, &op.table),
        RestoreSnapshot(op) => audited(&op.name),
        DropSnapshot(op) => audited(&op.name),
        ExportSnapshot(op) => audited(&op.name),
        MergeRegions(op) => audited(&op.table),
        MoveRegion(op) => detailed(&op.table, &op.server),
        SetBalancer(op) => detailed("", switch(op.enabled)),
        SetSwitch(op) => detailed(op.switch().name(), switch(op.is_on)),
        SetDecommission(op) => detailed(&op.server.to_string(), format!("{:?}", op.state())),
        TruncateRegion(op) => detailed(&op.table, op.region.to_string()),
        BeginImport(_) | ImportSnapshot(_) | EndImport(_) => audited(""),

        DescribeTable(op) => routine(&op.name),
        AwaitTable(op) => routine(&op.name),
        LocateRegions(op) => routine(&op.table),
        ListTables(_) | ListNamespaces(_) | DescribeNamespace(_) | ListSnapshots(_)
        | AdoptFile(_) | GetSwitches(_) | GetHealth(_) | Register(_) | Heartbeat(_)
        | OpenRegion(_) | CommitFiles(_) | CommitSplit(_) | Release(_) | Retire(_) => routine(""),
    }
}

fn of_rows(request: &regionserver::Request, op: &regionserver::Op) -> AuditEvent {
    use regionserver::Op::{Compact, Flush, Split};
    let is_audited = matches!(op, Flush(_) | Compact(_) | Split(_));
    AuditEvent { subject: Subject::Region(request.region), detail: None, is_audited, alias: None }
}

fn of_quorums(_: &node::Request, op: &node::Op) -> AuditEvent {
    match op {
        node::Op::AcceptLoss(_) => audited(""),
        node::Op::AddSeat(op) => detailed(&op.address, op.quorum().name()),
        node::Op::RemoveSeat(op) => detailed(&op.address, op.quorum().name()),
        _ => routine(""),
    }
}

fn of_replicas(_: &datanode::Request, _: &datanode::Op) -> AuditEvent {
    routine("")
}

//! The generated messages of each service, and which reply answers which call.

use crate::{rpc, table};

/// Declares a [`Protocol`](crate::rpc::Protocol) over the module's `Request` and `Reply`.
macro_rules! protocol {
    ($protocol:ident { $($method:ident -> $reply:ty;)+ }) => {
        pub use self::{reply::Value, request::Op};

        pub enum $protocol {}

        impl crate::rpc::Protocol for $protocol {
            const ROLE: crate::rpc::Role = crate::rpc::Role::$protocol;
            type Request = Request;
            type Reply = Reply;
        }

        impl Op {
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$method(_) => stringify!($method),)+
                }
            }
        }

        impl Reply {
            pub fn of(value: impl Into<Value>) -> Self {
                Self { value: Some(value.into()) }
            }
        }

        $(impl crate::rpc::Method for $method {
            type Protocol = $protocol;
            type Reply = $reply;

            #[allow(clippy::needless_update, reason = "only some requests have other fields")]
            fn into_request(self) -> Request {
                Request { op: Some(self.into()), ..Default::default() }
            }

            fn from_reply(reply: Reply) -> crate::Result<$reply> {
                let value = reply.value.and_then(|value| value.try_into().ok());
                value.ok_or_else(|| {
                    crate::error!(Internal, "the wrong kind of reply to {}", stringify!($method))
                })
            }
        })+
    };
}

pub mod block {
    include!(concat!(env!("OUT_DIR"), "/basalt.block.rs"));
}

pub mod node {
    pub use crate::cluster::MemberList;

    include!(concat!(env!("OUT_DIR"), "/basalt.node.rs"));

    protocol!(Node {
        GetVersion -> Version;
        CheckStates -> Check;
        AcceptLoss -> Step;
        Identify -> Identity;
        AwaitNews -> Cluster;
        Tell -> Cluster;
        OfferSeat -> Member;
        ListSeats -> GroupMembers;
        AddSeat -> Step;
        RemoveSeat -> Step;
        GetReport -> Report;
    });
}

pub mod datanode {
    use crate::rpc::Empty;

    include!(concat!(env!("OUT_DIR"), "/basalt.datanode.rs"));

    protocol!(DataNode {
        GetVisibleLength -> VisibleLength;
        FenceReplica -> Fenced;
        SealReplica -> Empty;
        CopyReplica -> Empty;
        CheckReplica -> Empty;
        HoldReplicas -> Held;
        TrimReplicas -> Empty;
        EvictWriter -> Empty;
    });
}

pub mod namenode {
    use crate::block::LocatedBlock;
    use crate::rpc::Empty;

    include!(concat!(env!("OUT_DIR"), "/basalt.namenode.rs"));

    protocol!(NameNode {
        MakeDirectory -> FileStatus;
        MakeLink -> FileStatus;
        Create -> FileStatus;
        AddBlock -> LocatedBlock;
        Preallocate -> Preallocated;
        WriteFile -> FileStatus;
        AdoptBlock -> Empty;
        AbandonBlock -> Empty;
        Complete -> FileStatus;
        Abandon -> Empty;
        Stat -> FileStatus;
        List -> Listing;
        Rename -> Empty;
        Delete -> Empty;
        LocateBlocks -> FileBlocks;
        RenewLease -> Empty;
        RecoverLease -> Recovery;
        Summarize -> Summary;
        GetHealth -> Health;
        Heartbeat -> DataNodeCommands;
        Append -> Appending;
        SetOpenLength -> Empty;
        NewStamp -> LocatedBlock;
        UpdatePipeline -> Empty;
        ChooseReplacements -> LocatedBlock;
        Truncate -> Recovery;
        Concat -> Empty;
        SetAttributes -> Empty;
        SetQuota -> Empty;
        GetAcl -> Acl;
        ChangeAcl -> Empty;
        SetXattr -> Empty;
        GetXattrs -> Xattrs;
        RemoveXattr -> Empty;
        CheckAccess -> Empty;
        GetDefaults -> Defaults;
        Suspect -> Empty;
        Drain -> Empty;
        ReadImage -> ImagePage;
        OfferUndo -> UndoEviction;
        OpenLockSession -> LockSession;
        RenewLockSession -> Empty;
        CloseLockSession -> Empty;
        SetLocks -> LockConflict;
        TestLocks -> LockConflict;
        Reserve -> FileStatus;
        IssueToken -> DelegationToken;
        LookUpToken -> DelegationToken;
        RenewToken -> DelegationToken;
        CancelToken -> Empty;
        Revoke -> Empty;
        GetRevocations -> Revocations;
        AllowSnapshots -> Empty;
        CreateSnapshot -> Snapshot;
        RenameSnapshot -> Empty;
        DropSnapshot -> Empty;
        ListSnapshots -> Snapshots;
        ScheduleSnapshots -> Empty;
        UnscheduleSnapshots -> Empty;
        ListSnapshotRoots -> SnapshotRoots;
        DiffSnapshots -> SnapshotDiff;
        CopyFile -> FileStatus;
        GetEvents -> Events;
    });
}

pub mod master {
    use crate::rpc::Empty;
    use crate::table::Schema;

    include!(concat!(env!("OUT_DIR"), "/basalt.master.rs"));

    protocol!(Master {
        CreateTable -> Schema;
        AlterTable -> Schema;
        DropTable -> Empty;
        SetEnabled -> Empty;
        TruncateTable -> Empty;
        CreateNamespace -> Empty;
        AlterNamespace -> Empty;
        DescribeNamespace -> Namespace;
        DropNamespace -> Empty;
        ListNamespaces -> Namespaces;
        CreateSnapshot -> Snapshot;
        DropSnapshot -> Empty;
        ListSnapshots -> Snapshots;
        CloneSnapshot -> Schema;
        RestoreSnapshot -> Empty;
        MergeRegions -> Empty;
        MoveRegion -> Empty;
        SetBalancer -> Empty;
        ListTables -> Tables;
        DescribeTable -> Schema;
        AwaitTable -> Empty;
        LocateRegions -> Locations;
        GetHealth -> Health;
        Register -> Registration;
        Heartbeat -> Assignments;
        OpenRegion -> RegionState;
        CommitFiles -> Empty;
        CommitSplit -> Empty;
        Release -> Empty;
        Retire -> Empty;
        ChangeGrant -> Schema;
        ExportSnapshot -> Export;
        BeginImport -> Import;
        AdoptFile -> Empty;
        ImportSnapshot -> Empty;
        EndImport -> Empty;
        GetSwitches -> Switches;
        SetSwitch -> Switches;
        SetDecommission -> Empty;
        TruncateRegion -> Empty;
    });
}

pub mod regionserver {
    use crate::rpc::Empty;
    use crate::table::PackedRow;

    include!(concat!(env!("OUT_DIR"), "/basalt.regionserver.rs"));

    protocol!(RegionServer {
        Get -> PackedRow;
        GetMany -> Rows;
        Mutate -> Outcomes;
        MutateRows -> Processed;
        Scan -> Page;
        CloseScanner -> Empty;
        Flush -> Empty;
        Compact -> Empty;
        Split -> Empty;
        ListRegions -> Regions;
        AdvanceCut -> CutProgress;
    });
}

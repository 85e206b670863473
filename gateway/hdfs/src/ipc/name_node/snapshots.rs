//! Snapshots of directories.

use basalt_proto::Result;
use basalt_proto::layout::MAX_SNAPSHOTS_PER_DIRECTORY;
use basalt_proto::namenode::{
    AllowSnapshots, Difference, DifferenceKind, DropSnapshot, FileStatus, NameNode,
};
use basalt_proto::rpc::Method;

use super::NameNodeCall;
use crate::ipc::convert;
use crate::ipc::exception::{Exception, Outcome};
use crate::ipc::wire::{self, Empty};
use crate::java;
use crate::snapshots::diff::{Comparison, Cursor, PageEntry};
use crate::snapshots::{self, Caller, Listed};

impl Caller for NameNodeCall<'_> {
    async fn read<M: Method<Protocol = NameNode, Reply: Send>>(
        &self,
        method: M,
    ) -> Result<M::Reply> {
        self.ask(method).await
    }

    async fn write<M: Method<Protocol = NameNode, Reply: Send>>(
        &self,
        method: M,
    ) -> Result<M::Reply> {
        self.change_once(method).await
    }
}

impl NameNodeCall<'_> {
    pub async fn allow_snapshot(&self, call: wire::PathRequest) -> Outcome<Empty> {
        self.set_snapshottable(&call.path, true).await
    }

    pub async fn disallow_snapshot(&self, call: wire::PathRequest) -> Outcome<Empty> {
        self.set_snapshottable(&call.path, false).await
    }

    async fn set_snapshottable(&self, path: &str, allow: bool) -> Outcome<Empty> {
        self.about(path, self.change(AllowSnapshots { path: path.into(), allow }).await).await?;
        Ok(Empty {})
    }

    pub async fn create_snapshot(
        &self,
        call: wire::CreateSnapshotRequestProto,
    ) -> Outcome<wire::CreateSnapshotResponseProto> {
        let created = snapshots::create(self, &call.path, call.snapshot_name()).await;
        let snapshot_path = self.about(&call.path, created).await?;
        Ok(wire::CreateSnapshotResponseProto { snapshot_path })
    }

    pub async fn rename_snapshot(&self, call: wire::RenameSnapshotRequestProto) -> Outcome<Empty> {
        let renamed = snapshots::rename(self, &call.path, &call.old_name, &call.new_name).await;
        self.about(&call.path, renamed).await.map(|()| Empty {})
    }

    pub async fn delete_snapshot(&self, call: wire::DeleteSnapshotRequestProto) -> Outcome<Empty> {
        let request = DropSnapshot { path: call.path.clone(), name: call.snapshot_name };
        self.about(&call.path, self.change_once(request).await).await?;
        Ok(Empty {})
    }

    pub async fn get_snapshottable_dir_listing(
        &self,
        _: Empty,
    ) -> Outcome<wire::GetSnapshottableDirListingResponseProto> {
        let describe = |root: Listed| wire::SnapshottableDirectoryStatusProto {
            status: named(root.status),
            snapshot_quota: MAX_SNAPSHOTS_PER_DIRECTORY,
            snapshot_count: root.number,
            parent: root.parent.into(),
        };
        let roots: Vec<_> = snapshots::roots(self).await?.into_iter().map(describe).collect();
        let roots =
            (!roots.is_empty()).then_some(wire::SnapshottableDirectoryListingProto { roots });
        Ok(wire::GetSnapshottableDirListingResponseProto { roots })
    }

    pub async fn get_snapshot_listing(
        &self,
        call: wire::PathRequest,
    ) -> Outcome<wire::GetSnapshotListingResponseProto> {
        let describe = |snapshot: Listed| wire::SnapshotStatusProto {
            status: named(snapshot.status),
            snapshot_id: snapshot.number,
            parent: snapshot.parent.into(),
            is_deleted: false,
        };
        let found = self.about(&call.path, snapshots::list(self, &call.path).await).await?;
        let snapshots = found.into_iter().map(describe).collect();
        let snapshots = Some(wire::SnapshotListingProto { snapshots });
        Ok(wire::GetSnapshotListingResponseProto { snapshots })
    }

    pub async fn get_snapshot_diff_report(
        &self,
        call: wire::SnapshotDiffRequest,
    ) -> Outcome<wire::GetSnapshotDiffReportResponseProto> {
        let found = self.about(&call.path, comparison(&call).report(self).await).await?;
        let wire::SnapshotDiffRequest { path, from_snapshot, to_snapshot, .. } = call;
        let differences = found.into_iter().map(report_entry).collect();
        let report =
            wire::SnapshotDiffReportProto { path, from_snapshot, to_snapshot, differences };
        Ok(wire::GetSnapshotDiffReportResponseProto { report })
    }

    pub async fn get_snapshot_diff_report_listing(
        &self,
        call: wire::SnapshotDiffRequest,
    ) -> Outcome<wire::GetSnapshotDiffReportListingResponseProto> {
        let cursor = call.cursor.as_ref().map_or_else(Cursor::default, |given| Cursor {
            start: String::from_utf8_lossy(&given.start).into_owned(),
            index: given.index,
        });
        let page = self.about(&call.path, comparison(&call).page(self, cursor).await).await?;
        let [modified, created, deleted] = [page.modified, page.created, page.deleted]
            .map(|entries| entries.into_iter().map(page_entry).collect::<Vec<_>>());
        let Cursor { start, index } = page.next;
        let report = wire::SnapshotDiffReportListingProto {
            modified,
            created,
            deleted,
            is_from_earlier: page.is_from_earlier,
            cursor: Some(wire::SnapshotDiffReportCursorProto { start: start.into(), index }),
        };
        Ok(wire::GetSnapshotDiffReportListingResponseProto { report })
    }

    /// The outcome of a call about the snapshots of `directory`.
    async fn about<T>(&self, directory: &str, outcome: Result<T>) -> Outcome<T> {
        let error = match outcome {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let class = java::class_of_snapshot(error.kind(), self.stat(directory)).await;
        Err(Exception::new(class, java::message_of(&error)))
    }
}

fn named(mut status: FileStatus) -> wire::HdfsFileStatusProto {
    let name = std::mem::take(&mut status.name).into();
    wire::HdfsFileStatusProto { name, ..convert::status(status) }
}

fn comparison(call: &wire::SnapshotDiffRequest) -> Comparison<'_> {
    Comparison { directory: &call.path, from: &call.from_snapshot, to: &call.to_snapshot }
}

fn report_entry(difference: Difference) -> wire::SnapshotDiffReportEntryProto {
    let (kind, Difference { path, target, .. }) = (difference.kind(), difference);
    let (label, target_path) = match kind {
        DifferenceKind::Modified => ("M", None),
        DifferenceKind::Created => ("+", None),
        DifferenceKind::Deleted => ("-", None),
        DifferenceKind::Renamed => ("R", Some(target.into())),
    };
    wire::SnapshotDiffReportEntryProto { path: path.into(), label: label.into(), target_path }
}

fn page_entry(entry: PageEntry) -> wire::SnapshotDiffReportListingEntryProto {
    wire::SnapshotDiffReportListingEntryProto {
        path: entry.path.into(),
        directory: entry.directory,
        is_reference: entry.is_reference,
        target_path: entry.target.map(Into::into),
        file: Some(entry.file),
    }
}

//! Snapshots of directories.

use std::borrow::Cow;
use std::collections::BTreeMap;

use basalt_client::FileStatus;
use basalt_proto::layout::MAX_SNAPSHOTS_PER_DIRECTORY;
use basalt_proto::namenode::{self, Difference, DifferenceKind, NameNode};
use basalt_proto::rpc::Method;
use basalt_proto::{Error, Result};
use serde::Serialize;
use serde_json::{Value, json};

use super::exception::{Exception, Outcome};
use super::listing::Status;
use super::{Call, done, json_response, reply};
use crate::ipc::Shown;
use crate::snapshots::diff::{Comparison, Cursor, PageEntry};
use crate::snapshots::{self, Caller, Listed};
use crate::{java, names};

const NAME: &str = "snapshotname";
const OLD_NAME: &str = "oldsnapshotname";

/// A report may be large, so it is written with no tree of JSON values in between.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    diff_list: Vec<ReportEntry>,
    from_snapshot: &'a str,
    snapshot_root: &'a str,
    to_snapshot: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ReportEntry {
    source_path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    target_path: Option<String>,
    r#type: &'static str,
}

impl Caller for Call<'_> {
    async fn read<M: Method<Protocol = NameNode, Reply: Send>>(
        &self,
        method: M,
    ) -> Result<M::Reply> {
        self.client.ask(Shown(method)).await
    }

    async fn write<M: Method<Protocol = NameNode, Reply: Send>>(
        &self,
        method: M,
    ) -> Result<M::Reply> {
        self.client.change(Shown(method)).await
    }
}

impl Call<'_> {
    pub async fn allow_snapshots(&self, allow: bool) -> Outcome {
        done(self.about_snapshots(self.files.allow_snapshots(&self.path, allow).await).await)
    }

    pub async fn create_snapshot(&self) -> Outcome {
        let name = self.query.text(NAME)?.unwrap_or_default();
        let created = snapshots::create(self, &self.shown_path(), name).await;
        reply(json!({ "Path": self.about_snapshots(created).await? }))
    }

    pub async fn rename_snapshot(&self) -> Outcome {
        let (from, to) = (self.query.required(OLD_NAME)?, self.query.required(NAME)?);
        let renamed = snapshots::rename(self, &self.shown_path(), from, to).await;
        done(self.about_snapshots(renamed).await)
    }

    pub async fn delete_snapshot(&self) -> Outcome {
        let name = names::stored(self.query.required(NAME)?);
        done(self.about_snapshots(self.files.drop_snapshot(&self.path, &name).await).await)
    }

    pub async fn snapshot_roots(&self) -> Outcome {
        let describe = |root: Listed| {
            json!({
                "dirStatus": named(root.status),
                "parentFullPath": root.parent,
                "snapshotNumber": root.number,
                "snapshotQuota": MAX_SNAPSHOTS_PER_DIRECTORY,
            })
        };
        let roots: Vec<_> = snapshots::roots(self).await?.into_iter().map(describe).collect();
        reply(json!({ "SnapshottableDirectoryList": roots }))
    }

    pub async fn snapshots(&self) -> Outcome {
        let describe = |snapshot: Listed| {
            let path = snapshots::path_of(&snapshot.parent, &snapshot.status.name);
            json!({
                "deletionStatus": "ACTIVE",
                "dirStatus": named(snapshot.status),
                "fullPath": path,
                "snapshotID": snapshot.number,
            })
        };
        let found = self.about_snapshots(snapshots::list(self, &self.shown_path()).await).await?;
        reply(json!({ "SnapshotList": Value::from_iter(found.into_iter().map(describe)) }))
    }

    pub async fn snapshot_diff(&self) -> Outcome {
        let directory = self.shown_path();
        let comparison = self.comparison(&directory)?;
        let found = self.about_snapshots(comparison.report(self).await).await?;
        let report = Report {
            diff_list: found.into_iter().map(report_entry).collect(),
            from_snapshot: comparison.from,
            snapshot_root: &directory,
            to_snapshot: comparison.to,
        };
        let text = serde_json::to_string(&BTreeMap::from([("SnapshotDiffReport", report)]));
        Ok(json_response(text.map_err(|cause| Error::from(std::io::Error::from(cause)))?))
    }

    pub async fn snapshot_diff_page(&self) -> Outcome {
        let cursor = Cursor {
            start: self.query.text("snapshotdiffstartpath")?.unwrap_or_default().into(),
            index: self.query.parsed("snapshotdiffindex")?.unwrap_or(Cursor::default().index),
        };
        let directory = self.shown_path();
        let page =
            self.about_snapshots(self.comparison(&directory)?.page(self, cursor).await).await?;
        let list = |entries: Vec<PageEntry>| Value::from_iter(entries.into_iter().map(page_entry));
        reply(json!({ "SnapshotDiffReportListing": {
            "createList": list(page.created),
            "deleteList": list(page.deleted),
            "isFromEarlier": page.is_from_earlier,
            "lastIndex": page.next.index,
            "lastPath": page.next.start,
            "modifyList": list(page.modified),
        }}))
    }

    fn shown_path(&self) -> Cow<'_, str> {
        names::shown(&self.path)
    }

    fn comparison<'a>(&'a self, directory: &'a str) -> Outcome<Comparison<'a>> {
        let name = |parameter| self.query.text(parameter).map(Option::unwrap_or_default);
        Ok(Comparison { directory, from: name(OLD_NAME)?, to: name(NAME)? })
    }

    async fn about_snapshots<T>(&self, outcome: Result<T>) -> Outcome<T> {
        let error = match outcome {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let class = java::class_of_snapshot(error.kind(), self.files.stat(&self.path)).await;
        Err(Exception::new(class, java::message_of(&error)))
    }
}

fn named(record: namenode::FileStatus) -> Value {
    let name = names::stored(&record.name).into_owned();
    json!(Status::new(&FileStatus::of("/", record), &name))
}

fn report_entry(difference: Difference) -> ReportEntry {
    let (r#type, target_path) = match difference.kind() {
        DifferenceKind::Modified => ("MODIFY", None),
        DifferenceKind::Created => ("CREATE", None),
        DifferenceKind::Deleted => ("DELETE", None),
        DifferenceKind::Renamed => ("RENAME", Some(difference.target)),
    };
    ReportEntry { source_path: difference.path, target_path, r#type }
}

fn page_entry(entry: PageEntry) -> Value {
    let mut object = json!({
        "dirId": entry.directory,
        "fileId": entry.file,
        "isReference": entry.is_reference,
        "sourcePath": entry.path,
    });
    if let Some(target) = entry.target {
        object["targetPath"] = target.into();
    }
    object
}

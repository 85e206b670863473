//! Snapshots over HTTP.

use super::*;
use crate::http::get;

#[tokio::test]
async fn snapshots_are_taken_read_compared_and_deleted() {
    let web = Web::start().await;
    for path in ["/d/gone", "/d/moved"] {
        web.files.write(path, "old").await.unwrap();
    }
    let conflict = "SnapshotException";
    web.fails("PUT /d?op=CREATESNAPSHOT", 403, conflict, "/d").await;
    web.fails("GET /d?op=GETSNAPSHOTLIST", 403, conflict, "/d").await;
    web.fails("PUT /d/gone?op=ALLOWSNAPSHOT", 403, "PathIsNotDirectoryException", "/d/gone").await;
    web.ok("PUT /d?op=ALLOWSNAPSHOT").await;
    assert_eq!(web.ok("GET /d?op=GETFILESTATUS").await["FileStatus"]["snapshotEnabled"], true);
    let created = web.ok("PUT /d?op=CREATESNAPSHOT&snapshotname=first").await;
    assert_eq!(created, json!({ "Path": "/d/.snapshot/first" }));
    web.fails("PUT /d?op=CREATESNAPSHOT&snapshotname=first", 403, conflict, "first").await;
    web.fails("PUT /d?op=CREATESNAPSHOT&snapshotname=a:b", 400, "InvalidPathException", "colon")
        .await;
    web.ok("PUT /d?op=RENAMESNAPSHOT&oldsnapshotname=first&snapshotname=a").await;

    web.files.remove("/d/gone").await.unwrap();
    web.files.rename("/d/moved", "/d/to:here").await.unwrap();
    web.files.write("/d/new", "new").await.unwrap();
    web.files.create_snapshot("/d", "b").await.unwrap();
    assert_eq!(web.bytes("GET /d/.snapshot/a/gone?op=OPEN", (), 200).await, "old");
    let read_only = "SnapshotAccessControlException";
    web.fails("DELETE /d/.snapshot/a/gone?op=DELETE", 403, read_only, "snapshot").await;
    web.fails("DELETE /d?op=DELETE&recursive=true", 403, conflict, "snapshot").await;
    web.fails("PUT /d?op=DISALLOWSNAPSHOT", 403, conflict, "snapshot").await;

    let report = web.ok("GET /d?op=GETSNAPSHOTDIFF&oldsnapshotname=a&snapshotname=").await;
    let differences = json!([
        { "type": "MODIFY", "sourcePath": "" },
        { "type": "CREATE", "sourcePath": "new" },
        { "type": "DELETE", "sourcePath": "gone" },
        { "type": "RENAME", "sourcePath": "moved", "targetPath": "to\u{f03a}here" },
    ]);
    assert_eq!(report["SnapshotDiffReport"]["diffList"], differences);
    let backward = "GET /d?op=GETSNAPSHOTDIFFLISTING&oldsnapshotname=b&snapshotname=a";
    let page = &web.ok(backward).await["SnapshotDiffReportListing"];
    assert_eq!([&page["isFromEarlier"], &page["lastIndex"]], [&json!(false), &json!(-1)]);
    assert_eq!(page["createList"][0]["sourcePath"], "new");
    assert_eq!(page["createList"][0]["dirId"], page["modifyList"][0]["dirId"]);
    let foreign = format!("{backward}&snapshotdiffstartpath=new&snapshotdiffindex=7");
    web.fails(&foreign, 400, "HadoopIllegalArgumentException", "cursor").await;

    let listed = &web.ok("GET /d?op=GETSNAPSHOTLIST").await["SnapshotList"];
    assert_eq!(
        [&listed[0]["fullPath"], &listed[1]["dirStatus"]["pathSuffix"]],
        ["/d/.snapshot/a", "b"]
    );
    let root =
        &web.ok("GET /?op=GETSNAPSHOTTABLEDIRECTORYLIST").await["SnapshottableDirectoryList"][0];
    assert_eq!([&root["parentFullPath"], &root["dirStatus"]["pathSuffix"]], ["/", "d"]);
    assert_eq!(root["snapshotNumber"], 2);
    let summary = &web.ok("GET /d?op=GETCONTENTSUMMARY").await["ContentSummary"];
    assert_eq!([&summary["length"], &summary["snapshotLength"]], [9, 3]);

    let host = &web.cluster.hosts();
    let check = format!("/fsck?ugi={}&path=/d&files=1", web.superuser);
    assert!(!get(host, &check).await.has(200, "HEALTHY").text.contains(".snapshot"));
    get(host, &format!("{check}&includeSnapshots=1")).await.has(200, "/d/.snapshot/a/gone 3 bytes");
    get(host, "/files/d").await.has(200, r#"href="/files/d/.snapshot""#);
    get(host, "/files/d/.snapshot").await.has(200, r#"href="/files/d/.snapshot/a""#);
    get(host, "/files/d/.snapshot/a/gone").await.has(200, "old");

    for name in ["a", "b"] {
        web.ok(&format!("DELETE /d?op=DELETESNAPSHOT&snapshotname={name}")).await;
    }
    web.fails("DELETE /d?op=DELETESNAPSHOT&snapshotname=a", 403, conflict, "/d").await;
    web.ok("PUT /d?op=DISALLOWSNAPSHOT").await;
    web.says("DELETE /d?op=DELETE&recursive=true", true).await;
}

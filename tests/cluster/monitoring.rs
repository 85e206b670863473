//! Metrics, probes and logs.

use std::path::Path;

use basalt_harness::{Cluster, eventually};
use serde_json::{Value, json};

use crate::http::get;

/// The lines of a log, once there is one that `is_last`.
async fn lines(file: &Path, is_last: impl Fn(&Value) -> bool) -> Vec<Value> {
    eventually("the line is logged", async || {
        let text = std::fs::read_to_string(file).ok()?;
        let lines: Vec<Value> =
            text.lines().map(serde_json::from_str).collect::<Result<_, _>>().ok()?;
        lines.iter().any(&is_last).then_some(lines)
    })
    .await
}

#[tokio::test]
async fn metrics_count_what_was_done_and_status_shows_its_rate() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client().await;
    client.files().write("/f", vec![7; 1 << 20]).await.unwrap();
    client.files().read("/f").await.unwrap();
    client.files().stat("/absent").await.unwrap_err();
    let table = client.create_table("t", ["f"]).await.unwrap();
    table.put("r", "f", "q", "v").await.unwrap();
    for _ in 0..3 {
        table.get("r").await.unwrap();
    }

    let page = get(&cluster.hosts(), "/metrics").await.text;
    let samples = || page.lines().filter(|line| !line.starts_with('#'));
    assert!(samples().all(|line| line.starts_with("basalt_")), "{page}");
    let value = |name: &str| {
        let found = samples()
            .find_map(|line| line.strip_prefix("basalt_")?.strip_prefix(name)?.strip_prefix(' '));
        found.unwrap_or_else(|| panic!("no {name} in {page}")).parse::<f64>().unwrap() as u64
    };
    assert_eq!(value(r#"call_duration_seconds_count{call="Get",role="regionserver"}"#), 3);
    assert_eq!(value(r#"call_failures_total{call="Stat",kind="NotFound",role="namenode"}"#), 1);
    assert_eq!(value("datanode_read_bytes_total"), 1 << 20);
    assert!(
        value("datanode_written_bytes_total") > 1 << 20
            && value("process_resident_memory_bytes") > 1 << 20
    );
    for one in [
        r#"quorum_leads{quorum="master"}"#,
        r#"cluster_data_nodes{state="alive"}"#,
        "cluster_tables",
        "regionserver_regions",
    ] {
        assert_eq!(value(one), 1, "{one}");
    }
    let manual = include_str!("../../docs/monitoring.md");
    for name in
        page.lines().filter_map(|line| line.strip_prefix("# TYPE basalt_")?.split(' ').next())
    {
        assert!(
            name.starts_with("process_") || manual.contains(&format!("`{name}`")),
            "{name} is not in the docs"
        );
    }

    eventually("status shows calls and bytes", async || {
        client.files().read("/f").await.unwrap();
        table.get("r").await.unwrap();
        let status = cluster.json("status").await.remove(0);
        let figures =
            ["/read_bytes_per_second", "/file_calls/per_second", "/row_calls/p99_seconds"];
        figures
            .iter()
            .all(|it| status.pointer(it).unwrap().as_f64().is_some_and(|it| it > 0.0))
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_node_that_waits_for_its_peers_is_alive_and_not_ready() {
    let mut cluster = Cluster::plan(3, &[]);
    let node = &mut cluster.nodes[0];
    node.args.push("--roles=namenode,master".into());
    node.start();
    node.says("Waiting").await;
    get(&node.host, "/healthz").await.has(200, "alive");
    get(&node.host, "/readyz").await.has(503, "not ready");
    get(&node.host, "/metrics").await.has(200, "basalt_build_info");
    cluster.start_all().await;
    get(&cluster.nodes[0].host, "/readyz").await.has(200, "ready");
    get(&cluster.nodes[0].host, "/webhdfs/v1/?op=LISTSTATUS").await.has(404, "gateway role");
}

#[tokio::test]
async fn the_logs_are_json_and_say_who_did_what() {
    let settings = ["log.audit=true", "log.slow_call=0s", "log.format=json", "log.level=debug"];
    let cluster = Cluster::start_with(1, &settings).await;
    let (client, node) = (cluster.client().await, &cluster.nodes[0]);
    let sly = "/a\n{\"user\":\"nobody\"}";
    client.files().write("/a", "x").await.unwrap();
    client.files().stat("/a").await.unwrap();
    client.files().read("/a").await.unwrap();
    client.files().rename("/a", sly).await.unwrap();
    get(&node.host, "/webhdfs/v1/.basalt?op=LISTSTATUS&user.name=eve").await.has(403, "");
    client.create_table("t", ["f"]).await.unwrap().get("r").await.unwrap();
    client.drop_table("t").await.unwrap();

    let audit = lines(&node.dir.join("logs/audit.jsonl"), |line| line["call"] == "DropTable").await;
    let told = audit
        .iter()
        .map(|it| json!([it["user"], it["call"], it["subject"], it["detail"], it["outcome"]]));
    let me = client.user();
    let expected = json!([
        [me, "Create", "/a", null, "Ok"],
        [me, "LocateBlocks", "/a", null, "Ok"],
        [me, "Rename", "/a", sly, "Ok"],
        ["eve", "List", "/.basalt", null, "PermissionDenied"],
        [me, "CreateTable", "t", null, "Ok"],
        [me, "DropTable", "t", null, "Ok"],
    ]);
    assert_eq!(Value::from_iter(told), expected);
    assert!(audit.iter().all(|line| line["from"] == "127.0.0.1" && line["timestamp"].is_string()));

    let slow = lines(&node.dir.join("logs/slow.jsonl"), |line| line["call"] == "DropTable").await;
    assert!(
        slow.iter()
            .any(|line| line["call"] == "Get" && line["subject"] == "t" && line["ms"].is_u64())
    );
    let first = node.stderr().lines().next().map(serde_json::from_str::<Value>).unwrap().unwrap();
    assert!(first["level"].is_string() && first["message"].is_string(), "{first}");
}

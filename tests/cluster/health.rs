//! What status, the metrics and the console say of a cluster, and what they leave unsaid.

use std::path::Path;

use basalt_client::internal::{Overview, Verdict};
use basalt_harness::{Cluster, binary, eventually};
use serde_json::Value;

use crate::http::get;

const QUICK: [&str; 2] = ["namenode.dead_after=2s", "namenode.repair_after=2s"];

#[tokio::test]
async fn blocks_stay_short_for_as_long_as_their_node_is_gone() {
    let mut cluster = Cluster::start_with(3, &QUICK).await;
    let (files, host) = (cluster.client().await.files(), &cluster.nodes[0].host.clone());
    files.write("/before", "x").await.unwrap();
    cluster.nodes[2].kill();
    // The second is written once the node has been given up, and the blocks have been counted.
    for path in ["/during", "/after"] {
        files.write(path, "x").await.unwrap();
        eventually("status counts every block as short, as fsck does", async || {
            let status = cluster.json("status --wait 60").await.remove(0);
            let (short, total) = (status["blocks"]["short"].as_u64()?, &status["blocks"]["total"]);
            let checked = cluster.ok("fs fsck /").await;
            (short > 0 && *total == short && checked.contains(&format!(" {short} short of")))
                .then_some(())
        })
        .await;
    }

    let words = "One more loss stops the cluster: it has 2 of 3 name nodes, 2 of 3 masters, 2 of 3";
    cluster.fails("status --healthy", words).await;
    get(host, "/").await.has(200, words).has(200, "blocks have too few replicas");
    let metrics = get(host, "/metrics").await;
    metrics.has(200, r#"basalt_cluster_spare_members{quorum="namenode"} 0"#);
    assert!(!metrics.has(200, r#"{fault="short"} "#).text.contains(r#"{fault="short"} 0"#));
    let status = cluster.json("status").await.remove(0);
    let gone = status["data_nodes"].as_array().unwrap().iter().find(|it| it["alive"] == false);
    assert!(["used", "available", "replicas"].iter().all(|key| gone.unwrap()[key].is_null()));

    cluster.start_all().await;
    cluster.ok("status --healthy --wait 60").await;
}

#[tokio::test]
async fn what_no_leader_can_tell_is_unknown_and_not_zero() {
    let mut cluster = Cluster::start(3).await;
    let host = &cluster.nodes[0].host.clone();
    cluster.client().await.create_table("t", ["f"]).await.unwrap();
    cluster.nodes[1..].iter_mut().for_each(|node| node.kill());
    let status = eventually("neither quorum has a leader", async || {
        let status: Value =
            serde_json::from_slice(&cluster.cli(["status", "--json"]).await.stdout).unwrap();
        let is_lost = |quorum: &str| status[quorum]["leader"].is_null();
        (is_lost("name_nodes") && is_lost("masters")).then_some(status)
    })
    .await;
    for key in ["tables", "regions", "balancer_paused", "data_nodes", "region_servers", "blocks"] {
        assert!(status[key].is_null(), "{key} is {}", status[key]);
    }

    let (page, metrics, text) =
        tokio::join!(get(host, "/"), get(host, "/metrics"), cluster.cli(["status"]));
    for fact in ["Stored", "Blocks short of replicas", "Tables"] {
        page.has(200, &format!(r#"<h2>{fact}</h2><p class="figure">unknown</p>"#));
    }
    page.has(200, "Updated <time>");
    for name in ["tables", "regions", "blocks", "data_nodes", "full_data_nodes", "spare_members"] {
        assert!(!metrics.text.contains(&format!("basalt_cluster_{name} ")), "{name}");
    }
    assert!(String::from_utf8(text.stdout).unwrap().contains("blocks         unknown"));
}

#[tokio::test]
async fn a_node_that_joins_with_no_room_needs_attention() {
    let mut cluster = Cluster::start(3).await;
    let worker = cluster.plan_node();
    worker.args.push("--set=datanode.reserved_space=1000TiB".into());
    let words = format!("{}:7420 is full", worker.host);
    cluster.start_all().await;
    cluster.fails("status --healthy", &words).await;
    let host = &cluster.nodes[0].host;
    get(host, "/").await.has(200, &words);
    get(host, "/metrics").await.has(200, "basalt_cluster_full_data_nodes 1");
}

#[tokio::test]
async fn a_fresh_node_is_healthy_when_it_says_that_it_serves() {
    let mut cluster = Cluster::plan(1, &[]);
    cluster.nodes[0].start();
    cluster.nodes[0].serving().await;
    let overview = Overview::gather(&cluster.client().await, 0).await.unwrap();
    assert_eq!(overview.verdict(), Verdict::Healthy, "{:?}", overview.concerns());
}

#[tokio::test]
async fn the_tour_ends_with_all_well() {
    let cluster = Cluster::plan(1, &[]);
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/tour.sh");
    let mut tour = tokio::process::Command::new(script);
    tour.env("EXIT", "1").env("BASALT_BIN", binary()).kill_on_drop(true);
    tour.env("BASALT_HOST", &cluster.nodes[0].host).env("BASALT_DIR", &cluster.nodes[0].dir);
    let output = tour.output().await.unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("All is well."), "{text}{output:?}");
}

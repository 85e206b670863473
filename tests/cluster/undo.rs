//! The way back from a delete, and from whatever discards a table's cells.

use basalt_client::{Client, Durability, Status};
use basalt_harness::{Cluster, eventually};
use basalt_rpc::security::Dialer;
use serde_json::Value;

use crate::disks::{SmallDisk, disks_setting};
use crate::http::request;

const ROWS: &str = "scan t --versions 9";

/// Runs the command that `line` prints.
async fn do_and_undo(cluster: &Cluster, line: &str, before: &str) {
    let printed = cluster.ok(line).await;
    assert_ne!(cluster.cli(ROWS.split(' ')).await.stdout, before.as_bytes(), "{line}");
    let (_, undo) = printed.trim_end().split_once(": basalt ").expect("it names a way back");
    cluster.ok(undo).await;
    assert_eq!(cluster.ok(ROWS).await, before, "{line}");
}

async fn snapshots(cluster: &Cluster) -> Vec<Value> {
    let mut all = cluster.json("snapshot list").await;
    all.sort_by_key(|it| it["expires"].to_string());
    all
}

#[tokio::test]
async fn whatever_discards_cells_can_be_undone_with_the_writes_that_were_only_in_memory() {
    let cluster = Cluster::start(1).await;
    cluster.ok("table create t f g --versions 3 --split-at m").await;
    cluster.ok("snapshot create t empty").await;
    let table = cluster.client().await.table("t").with_durability(Durability::Skip);
    for (round, line) in [
        "table drop t",
        "table truncate t",
        "table alter t --drop g",
        "table alter t --change f --versions 1",
        "table alter t --change f --ttl 1h",
        "snapshot restore empty",
    ]
    .into_iter()
    .enumerate()
    {
        for at in 1..=3 {
            cluster.ok(&format!("put t a{round} f:q={at} --at {at}")).await;
        }
        table.put(format!("z{round}"), "g", "q", "unlogged").await.unwrap();
        do_and_undo(&cluster, line, &cluster.ok(ROWS).await).await;
    }

    let count = snapshots(&cluster).await.len();
    assert_eq!(cluster.ok("table alter t --add h --versions 2").await, "");
    assert_eq!(cluster.ok("table alter t --drop h --skip-undo").await, "");
    assert_eq!(snapshots(&cluster).await.len(), count);
}

#[tokio::test]
async fn a_schema_call_that_leaves_a_family_out_leaves_a_snapshot_which_is_backed_up() {
    let (cluster, other) = tokio::join!(Cluster::start(1), Cluster::start(1));
    cluster.ok("table create t f g").await;
    cluster.ok("put t r f:q=1 g:q=2").await;
    let (before, rest) = (cluster.ok(ROWS).await, format!("{}:8080", cluster.hosts()));
    let (json, schema) =
        ([("Content-Type", "application/json")], r#"{"ColumnSchema":[{"name":"f"}]}"#);
    request(&Dialer::default(), &rest, "PUT /t/schema", &json, schema).await.has(201, "");
    assert_eq!(cluster.ok("scan t").await, "r\tf:q\t1\n");

    let left = snapshots(&cluster).await;
    assert_eq!(left.len(), 1);
    cluster.ok("backup shelf").await;
    other.ok(&format!("restore {}", cluster.scratch().join("shelf").display())).await;
    assert_eq!(snapshots(&other).await, left);
    other.ok(&format!("snapshot restore {}", left[0]["snapshot"].as_str().unwrap())).await;
    assert_eq!(other.ok(ROWS).await, before);
}

#[tokio::test]
async fn a_snapshot_named_like_a_backups_own_is_backed_up() {
    let (cluster, other) = tokio::join!(Cluster::start(1), Cluster::start(1));
    cluster.ok("table create t f").await;
    for name in ["basalt-backup-2026", "basalt-backup-restored-by-hand"] {
        cluster.ok(&format!("snapshot create t {name}")).await;
    }
    cluster.ok("backup shelf").await;
    other.ok(&format!("restore {}", cluster.scratch().join("shelf").display())).await;
    assert_eq!(other.ok("snapshot list").await, cluster.ok("snapshot list").await);
}

#[tokio::test]
async fn an_undo_snapshot_expires_and_its_files_go() {
    let cluster = Cluster::start_with(1, &["master.undo=1s"]).await;
    for line in ["table create t f", "put t r f:q=1", "table flush t", "table drop t"] {
        cluster.ok(line).await;
    }
    let files = cluster.client().await.files();
    eventually("the store files are deleted", async || {
        (files.summarize("/.basalt/store").await.unwrap().files == 0).then_some(())
    })
    .await;
    assert_eq!(cluster.ok("snapshot list").await, "");
}

#[tokio::test]
async fn a_user_with_no_home_has_a_trash_and_may_undo_their_own_drop() {
    let mut cluster = Cluster::plan(1, &[]).secured();
    cluster.start_all().await;
    for line in
        ["fs mkdir -m 1777 /tmp", "table create t f", "table grant t ann admin", "put t r f:q=1"]
    {
        cluster.ok(line).await;
    }
    let (ann, bob) = (cluster.client_as("ann").await, cluster.client_as("bob").await);
    ann.files().write("/tmp/job/result", "kept").await.unwrap();
    let as_ann = async |line: &str| {
        let mut command = cluster.command(line.split(' '));
        let output =
            command.env("BASALT_CERT", cluster.authority().user("ann")).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(as_ann("fs rm -r /tmp/job").await, "moved to /user/ann/.Trash/Current/tmp/job\n");
    assert!(bob.files().stat("/user/ann/.Trash/Current").await.is_err());
    assert!(ann.files().mkdir("/user/ann/mine").await.is_err(), "she has gained no home");
    as_ann("fs mv /user/ann/.Trash/*/tmp/job /tmp").await;
    assert_eq!(ann.files().read("/tmp/job/result").await.unwrap(), "kept");

    let printed = as_ann("table drop t").await;
    let (_, undo) = printed.trim_end().split_once(": basalt ").unwrap();
    assert!(bob.restore_snapshot(undo.rsplit(' ').next().unwrap()).await.is_err());
    as_ann(undo).await;
    assert_eq!(as_ann("get t r").await, "r\tf:q\t1\n");

    // The grants come back once, so a right that is revoked afterwards stays revoked.
    cluster.ok("table revoke t ann admin").await;
    cluster.ok("table grant t ann read").await;
    let dropped = cluster.ok("table drop t").await;
    assert!(ann.restore_snapshot(undo.rsplit(' ').next().unwrap()).await.is_err());

    // Nor do the rows pass to the grantees of another table that has taken the name.
    cluster.ok("table create t f").await;
    cluster.ok("table grant t bob read").await;
    let mut printed = dropped;
    for readers in [[true, false], [false, true]] {
        printed = cluster.ok(printed.trim_end().split_once(": basalt ").unwrap().1).await;
        let reads = async |client: &Client| client.table("t").get("r").await.is_ok();
        assert_eq!([reads(&ann).await, reads(&bob).await], readers);
    }
}

#[tokio::test]
async fn when_disks_run_short_the_oldest_go_first_and_status_says_so() {
    const MIB: usize = 1 << 20;
    let disk = SmallDisk::new(60 * MIB);
    let reserved = format!("datanode.reserved_space={}", disk.excess + MIB as u64);
    let mut cluster =
        Cluster::plan(1, &[&reserved, "datanode.table_space=24MiB", "namenode.block_size=2MiB"]);
    cluster.nodes[0].args.push(disks_setting(&[&disk.path]));
    cluster.start_all().await;
    let client = cluster.client().await;
    let (files, table) = (client.files(), client.create_table("t", ["f"]).await.unwrap());
    let noise = |length| Vec::from_iter(std::iter::repeat_with(rand::random::<u8>).take(length));
    let mut undone = Vec::new();
    for checkpoint in ["260101000000", "Current"] {
        table.with_durability(Durability::Skip).put("r", "f", "q", noise(4 * MIB)).await.unwrap();
        undone.push(cluster.ok("table truncate t").await);
        files.write(&format!("/user/ann/.Trash/{checkpoint}/file"), noise(4 * MIB)).await.unwrap();
    }

    // Each file is counted before the next is written, so that they stop when room runs short.
    let mut number = 0;
    for (gone, first_left) in [([0, 1], 0), ([1, 1], 1)] {
        let evictions = |it: &Status| {
            [&it.undo_evictions, &it.trash_evictions].map(|it| it.as_ref().map_or(0, |it| it.count))
        };
        let earlier = evictions(&client.status().await.unwrap());
        loop {
            let before = files.data_nodes().await.unwrap()[0].used;
            number += 1;
            files.write(&format!("/bulk/{number}"), noise(MIB)).await.unwrap();
            let counted =
                async || client.status().await.ok().filter(|it| it.data_nodes[0].used != before);
            let status = eventually("the file is counted", counted).await;
            if status.is_short_of_room || evictions(&status) != earlier {
                break;
            }
        }
        let has_room = async || client.status().await.ok().filter(|it| !it.is_short_of_room);
        assert_eq!(evictions(&eventually("there is room again", has_room).await), gone);
        let left = snapshots(&cluster).await;
        for printed in &undone[first_left..] {
            assert!(left.iter().any(|it| printed.contains(it["snapshot"].as_str().unwrap())));
        }
        files.stat("/user/ann/.Trash/Current/file").await.unwrap();
    }
    assert!(cluster.ok("status").await.contains("for lack of room"));
}

//! Who may do what to tables.

use basalt_client::{Alteration, Condition, ErrorKind, Mutation, Rights, Scan};
use basalt_harness::Cluster;
use basalt_proto::layout;
use basalt_proto::master::{BeginImport, ExportSnapshot, Retire};
use futures::TryStreamExt;

fn allowed<T, E: Into<basalt_client::Error>>(outcome: Result<T, E>) -> bool {
    let failure = outcome.err().map(Into::into);
    assert!(
        failure.as_ref().is_none_or(|it| it.kind() == ErrorKind::PermissionDenied),
        "{failure:?}"
    );
    failure.is_none()
}

#[tokio::test]
async fn each_right_allows_its_own_calls_and_no_others() {
    let mut cluster = Cluster::plan(1, &[]).secured();
    cluster.start_all().await;
    cluster.ok("table create t f").await;
    let bob = cluster.client_as("bob").await;
    let table = bob.table("t");
    for (rights, [reads, writes, administers]) in [
        ("", [false; 3]),
        ("read", [true, false, false]),
        ("write", [false, true, false]),
        ("READ,write", [true, true, false]),
        ("admin", [true; 3]),
    ] {
        cluster.ok("table revoke t bob all").await;
        if !rights.is_empty() {
            cluster.ok(&format!("table grant t bob {rights}")).await;
        }
        let put = || Mutation::new("r").put("f", "q", "v");
        let of_reading =
            [allowed(table.get("r").await), allowed(table.scan(Scan::all()).try_next().await)];
        let of_writing = [allowed(table.mutate(put()).await), allowed(table.delete("gone").await)];
        let of_both = [
            allowed(table.increment("r", "f", "n", 1).await),
            allowed(table.mutate(Mutation::new("r").append("f", "a", "")).await),
            allowed(table.check_and_mutate(Condition::exists("f", "x"), put()).await),
        ];
        let of_admin = [
            allowed(table.flush().await),
            allowed(table.compact().await),
            allowed(table.split_at("m").await),
            allowed(table.merge_at("m").await),
            allowed(table.alter(Alteration::new().add_family("g")).await),
            allowed(table.snapshot("s").await),
            allowed(table.grant("carol", Rights::READ).await),
            allowed(table.disable().await),
            allowed(table.enable().await),
            allowed(table.truncate().await),
        ];
        assert_eq!(
            (of_reading, of_writing, of_both, of_admin),
            ([reads; 2], [writes; 2], [reads && writes; 3], [administers; 10]),
            "{rights}"
        );
    }
    assert_eq!(
        cluster.json("table describe t").await[0]["grants"],
        serde_json::json!({"bob": "admin", "carol": "read"})
    );

    let files = bob.files();
    let for_superusers = [
        allowed(bob.create_table("u", ["f"]).await),
        allowed(bob.clone_snapshot("s", "u").await),
        allowed(bob.create_namespace("n").await),
        allowed(bob.set_balancer(false).await),
        allowed(table.move_region("r", &cluster.hosts()).await),
        allowed(bob.ask(ExportSnapshot { name: "s".into() }).await),
        allowed(bob.change(BeginImport::default()).await),
        allowed(bob.ask(basalt_proto::namenode::ReadImage::default()).await),
        allowed(files.forget_data_node(&cluster.hosts()).await),
        allowed(files.list("/.basalt/store").try_next().await),
        allowed(cluster.client().await.ask(Retire { server: 1 }).await),
    ];
    assert_eq!(for_superusers, [false; 11]);
    // It is one of the snapshot's, since any other may be garbage that is about to be deleted.
    let admin = cluster.client().await;
    let export = admin.ask(ExportSnapshot { name: "s".into() }).await.unwrap();
    let kept = export.regions.iter().flat_map(|region| &region.files).next().unwrap();
    let store_file = admin.files().stat(&layout::store_file(kept.file_id())).await.unwrap();
    assert!(!allowed(files.open(store_file.path()).await));
    assert!(!allowed(files.open(&format!("/.reserved/.inodes/{}", store_file.id())).await));
    let mut quorum = cluster.command(["admin", "quorum", "add", "127.0.0.1:1"]);
    let refusal =
        quorum.env("BASALT_CERT", cluster.authority().user("bob")).output().await.unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("only a superuser"));
    assert!(allowed(bob.drop_table("t").await));
}

#[tokio::test]
async fn a_snapshot_gives_nobody_rights_that_they_no_longer_have_or_never_had() {
    let mut cluster = Cluster::plan(1, &[]).secured();
    cluster.start_all().await;
    let (alice, bob) = (cluster.client_as("alice").await, cluster.client_as("bob").await);
    for line in [
        "table create t f",
        "table grant t alice admin",
        "snapshot create t old",
        "table revoke t alice admin",
        "table grant t bob admin",
    ] {
        cluster.ok(line).await;
    }
    for user in [&alice, &bob] {
        assert!(
            !allowed(user.restore_snapshot("old").await)
                && !allowed(user.drop_snapshot("old").await)
        );
    }
    cluster.ok("snapshot restore old").await;
    cluster.ok("snapshot clone old copy").await;
    cluster.nodes[0].restart().await;
    assert!(
        !allowed(alice.table("t").get("r").await) && !allowed(alice.table("copy").get("r").await)
    );
    assert!(allowed(bob.table("t").get("r").await));
    cluster.ok("table drop t").await;
    assert!(
        !allowed(alice.restore_snapshot("old").await) && !allowed(alice.drop_snapshot("old").await)
    );
}

#[tokio::test]
async fn a_grant_to_a_group_reaches_its_members_and_an_open_cluster_takes_none() {
    let mut cluster = Cluster::plan(1, &[]).secured();
    cluster.start_all().await;
    cluster.ok("table create t f").await;
    // Every machine has this user and group.
    cluster.ok("table grant t @root read").await;
    assert!(allowed(cluster.client_as("root").await.table("t").get("r").await));
    assert!(!allowed(cluster.client_as("bob").await.table("t").get("r").await));

    let open = Cluster::start(1).await;
    open.ok("table create t f").await;
    open.fails("table grant t bob read", "only in a secure cluster").await;
}

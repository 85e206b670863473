//! Tables through kills, freezes and restarts.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use basalt_client::{Client, ErrorKind, Mutation, Table, TableOptions};
use basalt_harness::{Cluster, eventually};
use basalt_proto::master::LocateRegions;
use basalt_proto::node::Identify;
use basalt_proto::regionserver::{Flush, Get, Mutate, RegionServer, Request, Value};
use basalt_proto::rpc::{self, CallId, Header, Method, Service};
use basalt_proto::table::{self, Change, ChangeKind};
use basalt_rpc::Connection;
use futures::future::join_all;
use rustix::process::Signal;

use crate::tables::{files_in, load, verify};

/// The position of the node that serves the table's first region.
async fn owner(cluster: &Cluster, table: &Table) -> usize {
    eventually("the region has a server", async || {
        cluster.position(table.regions().await.ok()?[0].server()?)
    })
    .await
}

/// One attempt at a call to the server that the catalog names for row `r` of table `t`.
struct Direct {
    server: Connection,
    region: u64,
}

impl Direct {
    async fn locate(client: &Client) -> Self {
        client.table("t").get("r").await.unwrap();
        let at = LocateRegions { table: "t".into(), row: "r".into(), ..Default::default() };
        let location = client.ask(at).await.unwrap().regions.remove(0);
        Self {
            server: Connection::new(&Default::default(), &location.server),
            region: location.region,
        }
    }

    async fn call(
        &self,
        id: Option<CallId>,
        method: impl Method<Protocol = RegionServer>,
    ) -> Result<Value, ErrorKind> {
        let header = Header { id, ..Header::default() }.with_timeout(basalt_harness::TIMEOUT);
        let request = Request { region: self.region, ..method.into_request() };
        let reply = Service::<RegionServer>::serve(&self.server, header, request).await;
        reply.map(|reply| reply.value.unwrap()).map_err(|error| error.kind())
    }
}

#[tokio::test]
async fn everything_acknowledged_survives_repeated_kills_of_every_node() {
    let settings = ["regionserver.split_size=256KiB", "regionserver.log_size=128KiB"];
    let mut cluster = Cluster::start_with(3, &settings).await;
    let client = cluster.client().await;
    let table = client.create_table("t", ["f"]).await.unwrap();
    for round in 1..=3 {
        load(&table, (round - 1) * 700..round * 700, 1000).await;
        cluster.kill_all();
        cluster.start_all().await;
        verify(&table, 0..round * 700, 1000).await;
    }
    assert!(table.regions().await.unwrap().len() > 3);
    eventually("the replayed logs are deleted", async || {
        files_in(&client, "/.basalt/fenced").await.is_empty().then_some(())
    })
    .await;
}

#[tokio::test]
async fn deletes_and_timestamps_survive_a_kill_and_a_clean_stop() {
    let mut cluster = Cluster::start(1).await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();
    table.put("gone", "f", "q", "v").await.unwrap();
    table.flush().await.unwrap();
    table.delete("gone").await.unwrap();
    table
        .mutate(Mutation::new("kept").put("f", "now", "1").at(7).put("f", "then", "2"))
        .await
        .unwrap();
    let kept = table.get("kept").await.unwrap();
    assert_eq!(kept.as_ref().unwrap().cells().last().unwrap().timestamp(), 7);

    cluster.nodes[0].restart().await;
    assert_eq!((table.get("gone").await, table.get("kept").await), (Ok(None), Ok(kept.clone())));
    cluster.nodes[0].terminate().await;
    cluster.start_all().await;
    assert_eq!((table.get("gone").await, table.get("kept").await), (Ok(None), Ok(kept)));
}

#[tokio::test]
async fn counters_stay_exact_while_servers_die_and_regions_split() {
    let mut cluster = Cluster::start(3).await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();
    let (done, total) = (AtomicBool::new(false), AtomicI64::new(0));

    let count = async |row: &str| {
        let mut expected = 0;
        while !done.load(Ordering::Relaxed) {
            expected += 1;
            assert_eq!(table.increment(row, "f", "n", 1).await, Ok(expected), "row {row}");
            total.fetch_add(1, Ordering::Relaxed);
        }
    };
    let progress = async || {
        let goal = total.load(Ordering::Relaxed) + 100;
        let reached = async || (total.load(Ordering::Relaxed) >= goal).then_some(());
        eventually("the counters move on", reached).await;
    };
    let disturb = async {
        progress().await;
        let victim = owner(&cluster, &table).await;
        cluster.nodes[victim].kill();
        progress().await;
        table.split_at("c").await.unwrap();
        cluster.start_all().await;
        progress().await;
        let leaver = owner(&cluster, &table).await;
        cluster.nodes[leaver].terminate().await;
        progress().await;
        cluster.kill_all();
        cluster.start_all().await;
        progress().await;
        done.store(true, Ordering::Relaxed);
    };
    tokio::join!(join_all(["a", "b", "c", "d"].map(&count)), disturb);
}

#[tokio::test]
async fn a_retry_is_recognised_after_replay_flush_split_and_restore() {
    let mut cluster = Cluster::start(1).await;
    let client = cluster.client().await;
    let table = client.create_table("t", ["f"]).await.unwrap();
    let increment = async |serial: u64, age: Duration| {
        let change = Change {
            kind: ChangeKind::Increment.into(),
            family: "f".into(),
            value: 1i64.to_be_bytes().to_vec().into(),
            ..Change::default()
        };
        let mutations =
            vec![table::Mutation { row: "r".into(), changes: vec![change], ..Default::default() }];
        let age_ms = age.as_millis() as u32;
        let id = CallId { session: vec![9; 16].into(), serial, age_ms, bucket: 0 };
        let direct = Direct::locate(&client).await;
        match direct.call(Some(id), Mutate { mutations, indexes: vec![0], durability: 0 }).await? {
            Value::Outcomes(reply) => Ok(reply.outcomes[0].counters[0]),
            other => panic!("{other:?}"),
        }
    };

    assert_eq!(increment(1, Duration::ZERO).await, Ok(1));
    assert_eq!(increment(1, Duration::ZERO).await, Ok(1));
    cluster.nodes[0].restart().await;
    assert_eq!(increment(1, Duration::ZERO).await, Ok(1));
    table.split_at("m").await.unwrap();
    cluster.nodes[0].restart().await;
    assert_eq!(increment(1, Duration::ZERO).await, Ok(1));
    table.snapshot("s").await.unwrap();
    client.restore_snapshot("s").await.unwrap();
    assert_eq!(increment(1, Duration::ZERO).await, Ok(1));

    assert_eq!(increment(2, Duration::from_secs(301)).await, Err(ErrorKind::Expired));
    assert_eq!(increment(2, Duration::ZERO).await, Ok(2));
    assert_eq!(increment(1, Duration::ZERO).await, Err(ErrorKind::Expired));
}

#[tokio::test]
async fn a_server_that_thaws_never_answers_with_a_stale_value() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client().await;
    let table = client.create_table("t", ["f"]).await.unwrap();
    table.put("r", "f", "q", "old").await.unwrap();
    table.flush().await.unwrap();
    let (frozen, former) = (owner(&cluster, &table).await, Direct::locate(&client).await);
    let get = || former.call(None, Get { row: "r".into(), selection: None });
    assert!(matches!(get().await, Ok(Value::Row(row)) if row.unpack().cells[0].value == "old"));

    cluster.nodes[frozen].signal(Signal::STOP);
    table.put("r", "f", "q", "new").await.unwrap();
    // The request is already in the socket when the server wakes.
    let thaw = async {
        table.get("r").await.unwrap();
        cluster.nodes[frozen].signal(Signal::CONT);
    };
    // A snapshot would take the flush's word that files hold every write.
    let (got, flushed, ()) = tokio::join!(get(), former.call(None, Flush {}), thaw);
    for answer in [got, flushed] {
        assert!(
            matches!(answer, Err(ErrorKind::WrongRegion | ErrorKind::Unavailable)),
            "{answer:?}"
        );
    }

    eventually("it rejoins", async || {
        (client.status().await.ok()?.region_servers.len() == 3).then_some(())
    })
    .await;
    assert_eq!(table.get("r").await.unwrap().unwrap().value("f", "q"), Some(&b"new"[..]));
}

#[tokio::test]
async fn the_log_moves_on_when_another_node_of_its_pipeline_dies() {
    let mut cluster = Cluster::start(3).await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();
    load(&table, 0..100, 100).await;
    let server = owner(&cluster, &table).await;
    cluster.nodes[(server + 1) % 3].kill();
    load(&table, 100..200, 100).await;

    cluster.kill_all();
    cluster.start_all().await;
    verify(&table, 0..200, 100).await;
}

#[tokio::test]
async fn a_new_catalog_refuses_a_namespace_that_has_tables() {
    let mut cluster = Cluster::plan(2, &[]);
    cluster.nodes[0].args.push("--roles=namenode,datanode,regionserver".into());
    cluster.nodes[1].args.push("--roles=master".into());
    cluster.start_all().await;
    let client = cluster.client().await;
    let table = client.create_table("t", ["f"]).await.unwrap();
    load(&table, 0..10, 10).await;
    table.flush().await.unwrap();
    let before = files_in(&client, "/.basalt/store").await;

    cluster.nodes[1].kill();
    let catalog = cluster.nodes[1].dir.join("master");
    std::fs::remove_dir_all(&catalog).unwrap();
    std::fs::create_dir(&catalog).unwrap();
    let refusal = cluster.nodes[1].refusal().await;
    assert!(refusal.contains("master"), "{refusal}");
    assert_eq!(files_in(&client, "/.basalt/store").await, before);
}

#[tokio::test]
async fn known_regions_are_served_with_every_master_stopped() {
    let mut cluster = Cluster::plan(2, &[]);
    cluster.nodes[0].args.push("--roles=namenode,datanode,regionserver".into());
    cluster.nodes[1].args.push("--roles=master".into());
    cluster.start_all().await;
    let options = TableOptions::new().split_at([100u64.to_be_bytes()]);
    let table = cluster.client().await.create_table_with("t", ["f"], options).await.unwrap();
    load(&table, 0..200, 10).await;

    cluster.nodes[1].kill();
    let status = cluster.client().await.status().await.unwrap();
    assert!(status.tables_problem.is_some_and(|problem| problem.contains("no master")));
    load(&table, 0..300, 20).await;
    verify(&table, 0..300, 20).await;
    cluster.start_all().await;
    cluster.nodes[0].restart().await;
    verify(&table, 0..300, 20).await;
}

/// A client with the rights of Basalt's own servers.
async fn system_files(cluster: &Cluster) -> basalt_client::FileSystem {
    let node = Connection::new(&Default::default(), &format!("{}:7420", cluster.nodes[0].host));
    let identity = rpc::call(&node, Header::default(), Identify {}).await.unwrap();
    basalt_client::internal::system_client(&identity.cluster.unwrap(), 0).files()
}

#[tokio::test]
async fn a_lost_store_file_takes_out_only_its_region_until_it_is_back() {
    let mut cluster = Cluster::start(1).await;
    let client = cluster.client().await;
    let options = TableOptions::new().split_at([500u64.to_be_bytes()]);
    let table = client.create_table_with("t", ["f"], options).await.unwrap();
    load(&table, 0..500, 1000).await;
    table.flush().await.unwrap();
    let (path, files) =
        (files_in(&client, "/.basalt/store").await.remove(0), system_files(&cluster).await);
    let bytes = files.read(&path).await.unwrap();

    files.remove(&path).await.unwrap();
    cluster.nodes[0].kill();
    cluster.nodes[0].start();
    load(&table, 500..600, 1000).await;
    let impatient = client.with_timeout(Duration::from_secs(1)).unwrap().table("t");
    eventually("a read names the file", async || {
        impatient
            .get(0u64.to_be_bytes())
            .await
            .unwrap_err()
            .to_string()
            .contains(&path)
            .then_some(())
    })
    .await;
    assert!(client.status().await.unwrap().tables_problem.unwrap().contains(&path));

    let mut restored =
        files.create_with(&path, basalt_client::CreateOptions::new().atomic(true)).await.unwrap();
    restored.write_bytes(bytes).await.unwrap();
    restored.close().await.unwrap();
    verify(&table, 0..600, 1000).await;
}

#[tokio::test]
async fn a_second_failure_during_recovery_loses_nothing() {
    let mut cluster = Cluster::plan(1, &[]);
    cluster.nodes[0].args.push("--roles=namenode,datanode,master".into());
    for _ in 0..3 {
        cluster.plan_node().args.push("--roles=regionserver".into());
    }
    cluster.start_all().await;
    let client = cluster.client().await;
    let table = client.create_table("t", ["f"]).await.unwrap();
    load(&table, 0..100, 100).await;
    table.flush().await.unwrap();
    load(&table, 0..200, 50).await;

    // With its store file away, each new owner is held in the middle of recovery.
    let (path, files) =
        (files_in(&client, "/.basalt/store").await.remove(0), system_files(&cluster).await);
    files.rename(&path, "/.basalt/away").await.unwrap();
    for _ in 0..2 {
        let victim = owner(&cluster, &table).await;
        cluster.nodes[victim].kill();
        eventually("another server has the region", async || {
            (owner(&cluster, &table).await != victim).then_some(())
        })
        .await;
    }
    files.rename("/.basalt/away", &path).await.unwrap();
    verify(&table, 0..200, 50).await;
}

#[tokio::test]
async fn a_server_whose_first_log_is_slow_to_make_is_not_given_up_for_dead() {
    let mut cluster = Cluster::plan(1, &["master.server_timeout=1s"]);
    let initial_member = &mut cluster.nodes[0];
    initial_member.args.push("--roles=namenode,master,regionserver".into());
    initial_member.start();
    // It says so after two seconds.
    initial_member.says("Waiting").await;
    cluster.plan_node().args.push("--roles=datanode".into());
    cluster.start_all().await;
    let log = cluster.nodes[0].stderr();
    assert!(!log.contains("gone silent"), "{log}");
}

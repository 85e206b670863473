//! `basalt start`: founding, joining, stopping, and what it refuses.

use std::fs;
use std::net::{TcpListener, TcpStream};

use basalt_harness::{Cluster, Node, eventually};
use basalt_proto::node::Identify;
use basalt_proto::rpc::{self, Header};
use basalt_rpc::Connection;
use basalt_rpc::security::Dialer;
use rustix::process::Signal;

/// The value of a line of the banner.
fn announced(node: &Node, label: &str) -> String {
    let banner = node.stdout();
    let value = banner.lines().find_map(|line| line.trim().strip_prefix(label));
    value.expect("the banner has the line").trim().to_owned()
}

async fn store(cluster: &Cluster) {
    let client = cluster.client().await;
    client.files().write("/kept", "bytes").await.unwrap();
    let table = client.create_table("kept", ["f"]).await.unwrap();
    table.increment("row", "f", "n", 7).await.unwrap();
}

async fn check_stored(cluster: &Cluster) {
    assert_eq!(cluster.cli(["fs", "cat", "/kept"]).await.text(), "bytes");
    assert_eq!(cluster.cli(["incr", "kept", "row", "f:n", "0"]).await.text(), "7\n");
}

#[track_caller]
fn assert_names(line: &str, causes: &[&str]) {
    assert!(causes.iter().all(|cause| line.contains(cause)), "{line:?} lacks one of {causes:?}");
}

#[tokio::test]
async fn a_port_in_use_is_refused_before_anything_is_written() {
    let mut cluster = Cluster::plan(1, &[]);
    let node = &mut cluster.nodes[0];
    for port in [7420, 9866] {
        let address = format!("{}:{port}", node.host);
        let _taken = TcpListener::bind(&address).unwrap();
        assert_names(&node.refusal().await, &[&address, "in use"]);
        assert!(!node.dir.exists());
    }
}

#[tokio::test]
async fn an_unknown_setting_is_refused() {
    let mut cluster = Cluster::plan(1, &["regionserver.colour=red"]);
    assert_names(&cluster.nodes[0].refusal().await, &["regionserver.colour", "unknown setting"]);
}

#[tokio::test]
async fn a_directory_in_use_is_refused() {
    let mut cluster = Cluster::start(1).await;
    let dir = cluster.nodes[0].dir.clone();
    let second = cluster.plan_node();
    second.dir = dir.clone();
    assert_names(&second.refusal().await, &[dir.to_str().unwrap(), "in use"]);
}

#[tokio::test]
async fn a_directory_of_other_files_is_refused_and_left_alone() {
    let mut cluster = Cluster::plan(1, &[]);
    let node = &mut cluster.nodes[0];
    fs::create_dir_all(node.dir.join("photos")).unwrap();
    assert_names(&node.refusal().await, &["not empty"]);
    assert_eq!(node.dir.read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn a_newer_damaged_or_incomplete_directory_is_refused() {
    let mut cluster = Cluster::start(1).await;
    let node = &mut cluster.nodes[0];
    node.terminate().await;

    let path = node.dir.join("identity");
    let identity = fs::read(&path).unwrap();
    for (position, cause) in [(11, "version 3 is newer"), (14, "damaged")] {
        let mut changed = identity.clone();
        changed[position] ^= 1;
        fs::write(&path, changed).unwrap();
        assert_names(&node.refusal().await, &[cause]);
    }
    fs::write(&path, identity).unwrap();

    for role in ["namenode", "datanode", "master"] {
        let (dir, away) = (node.dir.join(role), node.dir.with_file_name("away"));
        fs::rename(&dir, &away).unwrap();
        assert_names(&node.refusal().await, &[role, "missing"]);
        fs::rename(&away, &dir).unwrap();
    }
    node.restart().await;
}

#[tokio::test]
async fn another_clusters_directory_is_refused() {
    let (mut ours, mut theirs) = tokio::join!(Cluster::start(1), Cluster::start(1));
    let ids = [&ours, &theirs].map(|cluster| announced(&cluster.nodes[0], "cluster"));
    let worker = ours.add_worker().await;
    worker.kill();
    worker.join = theirs.hosts();
    assert_names(&worker.refusal().await, &[&ids[0], &ids[1]]);

    // It is found out just the same if the hosts that it joins start after it.
    theirs.kill_all();
    worker.restart().await;
    theirs.nodes[0].start();
    let late = worker.exit().await;
    assert!(!late.status.success());
    assert_names(&late.stderr, &[&ids[0], &ids[1]]);
}

#[tokio::test]
async fn a_signal_stops_a_node_cleanly_and_quietly() {
    let mut cluster = Cluster::start(1).await;
    store(&cluster).await;
    for signal in [Signal::TERM, Signal::INT] {
        cluster.nodes[0].signal(signal);
        let output = cluster.nodes[0].exit().await;
        assert_eq!((output.status.code(), output.stderr.as_str()), (Some(0), ""));
        cluster.start_all().await;
        check_stored(&cluster).await;
    }
}

#[tokio::test]
async fn a_whole_cluster_stops_cleanly_at_once() {
    let mut cluster = Cluster::start(3).await;
    store(&cluster).await;
    futures::future::join_all(cluster.nodes.iter_mut().map(Node::terminate)).await;
    cluster.start_all().await;
    check_stored(&cluster).await;
}

#[tokio::test]
async fn a_sole_member_may_move_but_not_join() {
    let mut cluster = Cluster::start(1).await;
    store(&cluster).await;
    let elsewhere = cluster.plan_node().host.clone();
    cluster.nodes.pop();
    let node = &mut cluster.nodes[0];
    node.terminate().await;

    node.join = format!("{},{elsewhere}", node.host);
    assert_names(&node.refusal().await, &["one-node cluster"]);
    (node.host, node.join) = (elsewhere, String::new());
    cluster.start_all().await;
    check_stored(&cluster).await;
}

#[tokio::test]
async fn a_sole_member_that_has_moved_tells_its_new_address_from_the_first_moment() {
    let mut cluster = Cluster::start(1).await;
    let hosts = [cluster.plan_node().host.clone(), cluster.nodes[0].host.clone()];
    let node = &mut cluster.nodes[0];
    // The moment is short, so it is tried often and asked without a pause.
    for host in hosts.iter().cycle().take(6) {
        node.terminate().await;
        (node.host, node.join) = (host.clone(), String::new());
        node.start();
        let address = format!("{host}:7420");
        while TcpStream::connect(&address).is_err() {
            assert!(node.is_running(), "{}", node.stderr());
        }
        let connection = Connection::new(&Dialer::default(), &address);
        let told = rpc::call(&connection, Header::default(), Identify {}).await.unwrap();
        assert_eq!(told.cluster.unwrap().name_nodes[0].address, address);
        node.serving().await;
    }
}

#[tokio::test]
async fn founding_waits_for_every_host_and_survives_interruption() {
    let mut cluster = Cluster::plan(3, &[]);
    let hosts: Vec<_> = cluster.nodes.iter().map(|node| node.host.clone()).collect();
    let [first, second, third] = &mut cluster.nodes[..] else { unreachable!() };
    third.start();
    first.start();
    first.says(&format!("Waiting: no answer yet from {}:7420\n", hosts[1])).await;
    third.terminate().await;
    first.kill();

    second.start();
    third.start();
    first.start();
    eventually("the first has founded", async || first.dir.join("namenode").exists().then_some(()))
        .await;
    cluster.kill_all();
    cluster.start_all().await;

    let id = announced(&cluster.nodes[0], "cluster");
    assert!(cluster.nodes.iter().all(|node| announced(node, "cluster") == id));
    let status = cluster.client().await.status().await.unwrap();
    assert_eq!((status.name_nodes.members.len(), status.masters.members.len()), (3, 3));
}

#[tokio::test]
async fn a_wiped_machine_takes_its_old_seat_and_founds_nothing() {
    let mut cluster = Cluster::start(3).await;
    store(&cluster).await;
    let id = announced(&cluster.nodes[0], "cluster");
    cluster.kill_all();
    cluster.nodes[0].wipe();
    cluster.nodes[0].start();
    cluster.nodes[0].says("Waiting: no answer yet").await;

    cluster.start_all().await;
    assert_eq!(announced(&cluster.nodes[0], "cluster"), id);
    assert_eq!(
        announced(&cluster.nodes[0], "roles"),
        "namenode, datanode, master, regionserver, gateway"
    );
    check_stored(&cluster).await;
}

#[tokio::test]
async fn a_quorum_member_cannot_move() {
    let mut cluster = Cluster::start(3).await;
    cluster.kill_all();
    let (dir, host) = (cluster.nodes[2].dir.clone(), cluster.nodes[2].host.clone());
    let moved = cluster.plan_node();
    moved.dir = dir;
    assert_names(&moved.refusal().await, &[&host, "cannot move"]);
}

#[tokio::test]
async fn a_host_outside_the_founders_joins_as_a_worker() {
    let mut cluster = Cluster::start(1).await;
    let worker = cluster.add_worker().await;
    assert_eq!(announced(worker, "roles"), "datanode, regionserver, gateway");
    let status = cluster.client().await.status().await.unwrap();
    assert_eq!((status.data_nodes.len(), status.region_servers.len()), (2, 2));
    assert_eq!(status.name_nodes.members.len(), 1);

    let candidate = cluster.plan_node();
    candidate.args.push("--roles=master".into());
    candidate.restart().await;
    assert_names(&candidate.stderr(), &["no master runs here", "quorum add"]);
}

#[tokio::test]
async fn a_data_node_that_has_stored_nothing_starts_again() {
    let mut cluster = Cluster::plan(1, &[]);
    cluster.nodes[0].args.push("--roles=namenode,datanode".into());
    cluster.nodes[0].restart().await;
    cluster.nodes[0].restart().await;
    assert_eq!(announced(&cluster.nodes[0], "roles"), "namenode, datanode");
    assert_eq!(cluster.json("status").await[0]["ready"], true, "though it has no tables");
}

#[tokio::test]
async fn roles_can_be_spread_over_hosts() {
    let mut cluster = Cluster::plan(3, &[]);
    let roles = ["regionserver", "namenode,master", "datanode"];
    for (node, roles) in cluster.nodes.iter_mut().zip(roles) {
        node.args.push(format!("--roles={roles}"));
    }
    cluster.start_all().await;
    store(&cluster).await;
    check_stored(&cluster).await;

    let status = cluster.client().await.status().await.unwrap();
    assert_eq!(status.masters.members, [format!("{}:7420", cluster.nodes[1].host)]);
    assert_eq!((status.data_nodes.len(), status.region_servers.len()), (1, 1));
    eventually("the region server has only what every node has", async || {
        let entries = cluster.nodes[0].dir.read_dir().unwrap();
        let names =
            std::collections::BTreeSet::from_iter(entries.map(|it| it.unwrap().file_name()));
        names.iter().eq(["clock", "identity", "spare-inodes"]).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_cluster_may_lack_tables_but_not_files() {
    let mut cluster = Cluster::plan(1, &[]);
    let node = &mut cluster.nodes[0];
    node.args = vec!["--roles=datanode".into()];
    assert_names(&node.refusal().await, &["needs a namenode"]);

    node.args = vec!["--roles=namenode,datanode".into()];
    node.start();
    node.says("Basalt is serving files.").await;
    cluster.cli_with_input(["fs", "put", "-", "/only"], b"files").await.bytes();
    assert_eq!(cluster.cli(["fs", "cat", "/only"]).await.text(), "files");
}

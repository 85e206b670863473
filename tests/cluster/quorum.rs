//! Quorums that grow, shrink, fail over, and come back from a lost majority.

use std::sync::Arc;
use std::time::{Duration, Instant};

use basalt_client::{BlockLocation, Client, ErrorKind};
use basalt_harness::{Cluster, Node, Output, eventually};
use basalt_proto::namenode::{GetHealth, List, Stat};
use rustix::process::Signal;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinHandle;

/// The log keeps ten intervals.
const SHORT_LOG: &str = "consensus.snapshot_interval=5";

async fn quorum(cluster: &Cluster, words: &[&str]) -> Output {
    cluster.cli([&["admin", "quorum"], words].concat()).await
}

async fn change(cluster: &Cluster, verb: &str, position: usize) -> Output {
    quorum(cluster, &[verb, &cluster.nodes[position].host]).await
}

/// The seats of a quorum, each with the position of its node.
async fn members(cluster: &Cluster, role: &str) -> Vec<(usize, Value)> {
    let lines = quorum(cluster, &["list", "--json", "--role", role]).await.text();
    let member = |line| {
        let member: Value = serde_json::from_str(line).unwrap();
        let is_at = |node: &Node| member["address"] == format!("{}:7420", node.host);
        (cluster.nodes.iter().position(is_at).unwrap(), member)
    };
    lines.lines().map(member).collect()
}

pub async fn member_of(cluster: &Cluster, role: &str, position: usize) -> Option<Value> {
    let mut here = members(cluster, role).await.into_iter().filter(|(at, _)| *at == position);
    here.next().map(|(_, member)| member).filter(|_| here.next().is_none())
}

pub async fn leader(cluster: &Cluster) -> usize {
    let members = members(cluster, "namenode").await;
    members.iter().find(|(_, member)| member["state"] == "leader").unwrap().0
}

async fn assert_voters(cluster: &Cluster, expected: &[usize]) {
    for role in ["namenode", "master"] {
        let members = members(cluster, role).await;
        assert!(members.iter().all(|(_, member)| member["state"] != "learner"), "{members:?}");
        assert_eq!(members.iter().map(|(at, _)| *at).collect::<Vec<_>>(), expected, "{role}");
    }
}

async fn has_left_its_groups(node: &Node) {
    let is_gone = || ["namenode", "master"].iter().all(|role| !node.dir.join(role).exists());
    eventually("the seats are given up", async || is_gone().then_some(())).await;
}

#[track_caller]
pub fn assert_says(line: &str, words: &str) {
    assert!(line.contains(words), "{line:?} lacks {words:?}");
}

/// A founder that was started without `--join`, and workers that name only it.
async fn one_founder_with(workers: usize, settings: &[&str]) -> Cluster {
    let mut cluster = Cluster::plan(1, settings);
    cluster.nodes[0].join.clear();
    cluster.start_all().await;
    for _ in 0..workers {
        cluster.add_worker().await;
    }
    cluster
}

/// Changes and reads the namespace without a rest. No call may fail, or take effect twice.
struct Load {
    rounds: Arc<watch::Sender<u64>>,
    stop: watch::Sender<bool>,
    task: JoinHandle<Duration>,
}

impl Load {
    fn start(client: &Client) -> Self {
        let (rounds, (stop, stopped)) = (Arc::new(watch::Sender::new(0)), watch::channel(false));
        let (files, done) = (client.files(), rounds.clone());
        let task = tokio::spawn(async move {
            let (name, mut longest) = (rand::random::<u32>(), Duration::ZERO);
            while !*stopped.borrow() {
                let (path, began) = (format!("/{name}-{}", *done.borrow()), Instant::now());
                files.mkdir(&path).await.unwrap();
                assert!(files.stat(&path).await.unwrap().is_dir());
                longest = longest.max(began.elapsed());
                done.send_modify(|rounds| *rounds += 1);
            }
            longest
        });
        Self { rounds, stop, task }
    }

    async fn goes_on_for(&self, rounds: u64) {
        let goal = *self.rounds.borrow() + rounds;
        eventually("the load goes on", async || {
            assert!(!self.task.is_finished(), "a call failed");
            (*self.rounds.borrow() >= goal).then_some(())
        })
        .await;
    }

    /// Gives the longest round.
    async fn finish(self) -> Duration {
        self.goes_on_for(10).await;
        self.stop.send_replace(true);
        self.task.await.unwrap()
    }
}

#[tokio::test]
async fn one_machine_grows_to_three_under_load_and_then_leaves() {
    let mut cluster = one_founder_with(2, &[SHORT_LOG]).await;
    let client = Client::connect(&cluster.nodes[0].host).await.unwrap();
    client.files().write("/kept", "bytes").await.unwrap();
    let table = client.create_table("kept", ["f"]).await.unwrap();
    let load = Load::start(&client);
    load.goes_on_for(100).await;

    for (verb, position) in [("add", 1), ("add", 2), ("add", 2), ("remove", 0), ("remove", 0)] {
        let increment = table.increment("row", "f", "n", 1);
        let (changed, counted) = tokio::join!(change(&cluster, verb, position), increment);
        changed.text();
        counted.unwrap();
    }
    assert_voters(&cluster, &[1, 2]).await;
    has_left_its_groups(&cluster.nodes[0]).await;
    cluster.nodes[0].terminate().await;
    load.finish().await;
    assert_eq!(table.increment("row", "f", "n", 1).await.unwrap(), 6);

    let sites = cluster.cli(["config", "hadoop"]).await.text();
    let is_named = |node: &Node| sites.contains(&format!("{}:8020", node.host));
    assert_eq!(cluster.nodes.iter().map(is_named).collect::<Vec<_>>(), [false, true, true]);
    std::net::TcpStream::connect((cluster.nodes[1].host.as_str(), 8020)).unwrap();

    for new_list in [None, Some(cluster.hosts())] {
        cluster.kill_all();
        if let Some(hosts) = new_list {
            cluster.nodes.iter_mut().for_each(|node| node.join.clone_from(&hosts));
        }
        cluster.start_all().await;
        assert_voters(&cluster, &[1, 2]).await;
        assert_eq!(client.files().read("/kept").await.unwrap(), "bytes");
        assert_eq!(table.increment("row", "f", "n", 0).await.unwrap(), 6);
    }
}

#[tokio::test]
async fn a_grown_cluster_outlives_its_founder_and_finds_a_worker_that_was_away() {
    let mut cluster = one_founder_with(2, &[]).await;
    let idle = Client::connect(&cluster.nodes[0].host).await.unwrap();
    idle.files().write("/kept", "bytes").await.unwrap();
    cluster.add_worker().await.terminate().await;
    cluster.nodes[0].restart().await;
    for position in [1, 2] {
        change(&cluster, "add", position).await.text();
    }

    cluster.nodes[0].kill();
    assert_eq!(idle.files().read("/kept").await.unwrap(), "bytes");
    let refusal = change(&cluster, "remove", 1).await.error();
    assert_says(&refusal, &format!("no majority: no answer from {}", cluster.nodes[0].host));
    change(&cluster, "remove", 0).await.text();

    cluster.nodes[3].restart().await;
    let through_worker = Client::connect(&cluster.nodes[3].host).await.unwrap();
    assert_eq!(through_worker.files().read("/kept").await.unwrap(), "bytes");

    cluster.nodes[0].restart().await;
    has_left_its_groups(&cluster.nodes[0]).await;
    assert_voters(&cluster, &[1, 2]).await;
}

#[tokio::test]
async fn a_member_that_was_removed_or_wiped_comes_back_as_a_new_one() {
    let mut cluster = one_founder_with(2, &[]).await;
    change(&cluster, "add", 1).await.text();
    let host = cluster.nodes[2].host.clone();
    let mut interrupted = cluster.command(["admin", "quorum", "add", &host]).spawn().unwrap();
    let is_offered = || cluster.nodes[2].dir.join("namenode").exists();
    eventually("a seat is offered", async || is_offered().then_some(())).await;
    interrupted.kill().await.unwrap();
    cluster.nodes[2].restart().await;
    change(&cluster, "add", 2).await.text();
    let first = member_of(&cluster, "master", 2).await.unwrap();

    quorum(&cluster, &["remove", &host, "--role", "master"]).await.text();
    assert_eq!(member_of(&cluster, "master", 2).await, None);
    assert!(member_of(&cluster, "namenode", 2).await.is_some());
    change(&cluster, "add", 2).await.text();
    assert_ne!(member_of(&cluster, "master", 2).await.unwrap()["id"], first["id"]);

    let former = [member_of(&cluster, "namenode", 2).await, member_of(&cluster, "master", 2).await];
    cluster.nodes[2].wipe();
    cluster.nodes[2].start();
    for (role, former) in ["namenode", "master"].into_iter().zip(former) {
        replaces(&cluster, role, 2, &former.unwrap()).await;
    }
    assert_voters(&cluster, &[0, 1, 2]).await;
}

pub async fn replaces(cluster: &Cluster, role: &str, position: usize, former: &Value) {
    eventually("the former self is replaced", async || {
        let member = member_of(cluster, role, position).await;
        member.filter(|member| member["id"] != former["id"] && member["state"] != "learner")
    })
    .await;
}

#[tokio::test]
async fn impossible_changes_are_refused_by_name() {
    let mut cluster = Cluster::start(1).await;
    assert_says(&change(&cluster, "remove", 0).await.error(), "the last member of the namenode");
    cluster.plan_node().args.push("--roles=datanode".into());
    assert_says(&change(&cluster, "add", 1).await.error(), "start a node there");
    cluster.start_all().await;
    assert_says(&change(&cluster, "add", 1).await.error(), "--roles leave out namenode");

    let mut command = cluster.command(["admin", "quorum", "remove", &cluster.nodes[0].host]);
    let refused = command.env("BASALT_USER", "somebody").output().await.unwrap();
    assert_says(
        &String::from_utf8_lossy(&refused.stderr),
        "only a superuser may manage the quorums",
    );
    assert_voters(&cluster, &[0]).await;
}

#[tokio::test]
async fn a_sole_member_that_has_moved_can_grow() {
    let mut cluster = one_founder_with(0, &[]).await;
    let elsewhere = cluster.plan_node().host.clone();
    cluster.nodes[0].terminate().await;
    cluster.nodes[1].host = std::mem::replace(&mut cluster.nodes[0].host, elsewhere.clone());
    cluster.nodes[1].join = elsewhere;
    cluster.start_all().await;
    change(&cluster, "add", 1).await.text();
    assert_voters(&cluster, &[1, 0]).await;
}

#[tokio::test]
async fn every_name_node_reads_a_change_as_soon_as_it_is_acknowledged() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client().await;
    let members = client.ask(GetHealth {}).await.unwrap().members;
    for count in 1..=30 {
        let path = format!("/d/{count}");
        client.files().mkdir_all(&path).await.unwrap();
        for member in &members {
            let stat = client.ask_at(&member.address, Stat { path: path.clone() });
            let list =
                client.ask_at(&member.address, List { path: "/d".into(), ..List::default() });
            let (status, listing) = tokio::try_join!(stat, list).unwrap();
            assert!(status.is_directory && listing.entries.len() == count);
        }
    }
}

/// With `--nocapture` it shows how long a client waited.
#[tokio::test]
async fn no_call_fails_when_a_name_node_is_stopped_killed_or_frozen() {
    let mut cluster = Cluster::start(3).await;
    let mishaps = [
        ("leader stopped", Signal::TERM, true),
        ("leader killed", Signal::KILL, true),
        ("follower frozen", Signal::STOP, false),
        ("leader frozen", Signal::STOP, true),
    ];
    for (mishap, signal, hits_leader) in mishaps {
        // A new client uses the lowest address.
        while !hits_leader && leader(&cluster).await == 0 {
            cluster.nodes[0].terminate().await;
            cluster.start_all().await;
        }
        let victim = if hits_leader { leader(&cluster).await } else { 0 };
        let load = Load::start(&cluster.client().await);
        load.goes_on_for(10).await;
        cluster.nodes[victim].signal(signal);
        if signal != Signal::STOP {
            cluster.nodes[victim].exit().await;
        }
        println!("{mishap}: {:.2?}", load.finish().await);
        if signal == Signal::STOP {
            cluster.nodes[victim].signal(Signal::CONT);
        }
        cluster.start_all().await;
    }
}

async fn catches_up_from_a_checkpoint_and_leads(wiped: bool) {
    let mut cluster = Cluster::start_with(3, &[SHORT_LOG]).await;
    let client = cluster.client().await;
    let (files, paths) = (client.files(), (0..20).map(|number| format!("/file-{number}")));
    let former = member_of(&cluster, "namenode", 2).await.unwrap();
    cluster.nodes[2].terminate().await;
    for path in paths.clone() {
        files.write(&path, path.clone()).await.unwrap();
    }
    let load = Load::start(&client);
    eventually("the log has moved on", async || {
        member_of(&cluster, "namenode", 2).await.filter(|member| member["needs_checkpoint"] == true)
    })
    .await;

    if wiped {
        cluster.nodes[2].wipe();
    }
    cluster.nodes[2].restart().await;
    if wiped {
        replaces(&cluster, "namenode", 2, &former).await;
    }
    for other in &cluster.nodes[..2] {
        quorum(&cluster, &["remove", &other.host, "--role", "namenode"]).await.text();
    }
    load.finish().await;
    assert_eq!(leader(&cluster).await, 2);
    for path in paths {
        assert_eq!(files.read(&path).await.unwrap(), path);
    }
}

#[tokio::test]
async fn a_lagging_name_node_catches_up_from_a_checkpoint_and_leads() {
    catches_up_from_a_checkpoint_and_leads(false).await;
}

#[tokio::test]
async fn a_wiped_name_node_catches_up_from_a_checkpoint_and_leads() {
    catches_up_from_a_checkpoint_and_leads(true).await;
}

async fn write_one_block(client: &Client, path: &str) -> (u64, BlockLocation) {
    let files = client.files();
    files.write(path, path.to_owned()).await.unwrap();
    let block = files.block_locations(path, 0..u64::MAX).await.unwrap().remove(0);
    (files.stat(path).await.unwrap().id(), block)
}

fn replicas(cluster: &Cluster, block: &BlockLocation) -> usize {
    cluster.nodes.iter().flat_map(Node::replicas).filter(|replica| replica.id == block.id).count()
}

#[tokio::test]
async fn a_survivor_goes_on_alone_and_the_old_members_return_as_workers() {
    let mut cluster = Cluster::start(3).await;
    cluster.add_worker().await;
    let before = cluster.client().await;
    before.files().write("/kept", "bytes").await.unwrap();
    let table = before.create_table("kept", ["f"]).await.unwrap();
    table.increment("row", "f", "n", 7).await.unwrap();
    cluster.cli(["table", "flush", "kept"]).await.text();
    for role in ["namenode", "master"] {
        eventually("the survivor has it all", async || {
            member_of(&cluster, role, 0).await.filter(|member| member["behind"] == 0)
        })
        .await;
    }

    let dir = cluster.nodes[0].dir.to_str().unwrap().to_owned();
    assert_says(&quorum(&cluster, &["recover", "--dir", &dir]).await.error(), "in use");
    cluster.nodes[0].kill();
    let (lost_inode, lost) = write_one_block(&before, "/lost").await;
    cluster.nodes[1..3].iter_mut().for_each(Node::kill);
    let lost_replicas = replicas(&cluster, &lost);
    assert!(lost_replicas >= 2);

    assert_says(&quorum(&cluster, &["recover", "--dir", &dir]).await.error(), "--accept-data-loss");
    quorum(&cluster, &["recover", "--dir", &dir, "--accept-data-loss"]).await.text();
    cluster.nodes[0].start();
    let has_followed = || cluster.nodes[3].stderr().contains("starts over");
    eventually("the running worker follows", async || has_followed().then_some(())).await;
    cluster.start_all().await;
    for old in &cluster.nodes[1..3] {
        has_left_its_groups(old).await;
    }
    assert_voters(&cluster, &[0]).await;

    let after = cluster.client().await;
    assert_eq!(after.files().read("/kept").await.unwrap(), "bytes");
    assert_eq!(after.table("kept").increment("row", "f", "n", 1).await.unwrap(), 8);
    assert_eq!(after.files().stat("/lost").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(before.files().stat("/kept").await.unwrap_err().kind(), ErrorKind::WrongCluster);

    let (inode, fresh) = write_one_block(&after, "/fresh").await;
    assert!(inode > lost_inode + 1000 && fresh.id > lost.id + 1000);
    assert!(fresh.generation > lost.generation + 1000);
    after.files().remove_all("/fresh").await.unwrap();
    eventually("deletions are done", async || (replicas(&cluster, &fresh) == 0).then_some(()))
        .await;
    assert_eq!(replicas(&cluster, &lost), lost_replicas);

    for position in [1, 2] {
        change(&cluster, "add", position).await.text();
    }
    cluster.nodes[0].kill();
    assert_eq!(after.files().read("/kept").await.unwrap(), "bytes");
}

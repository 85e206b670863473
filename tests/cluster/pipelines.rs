//! Writers and readers while data nodes die, freeze and rot.

use std::time::Duration;

use basalt_client::{Client, CreateOptions, ErrorKind, FileWriter};
use basalt_harness::{Cluster, Node, StoredReplica, eventually};
use basalt_proto::block::LocatedBlock;
use basalt_proto::namenode::{LocateBlocks, RecoverLease};
use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rustix::process::Signal;
use tokio::io::AsyncReadExt;

const MIB: usize = 1 << 20;
const PATH: &str = "/file";

#[derive(Clone, Copy)]
enum Mishap {
    Kill,
    Freeze,
}

impl Mishap {
    fn strike(self, node: &mut Node) {
        match self {
            Self::Kill => node.kill(),
            Self::Freeze => node.signal(Signal::STOP),
        }
    }

    async fn undo(self, cluster: &mut Cluster, node: usize) {
        if let Self::Freeze = self {
            cluster.nodes[node].signal(Signal::CONT);
        }
        cluster.start_all().await;
    }
}

async fn start(initial_members: usize, workers: usize) -> (Cluster, Client) {
    let mut cluster = Cluster::start(initial_members).await;
    for _ in 0..workers {
        cluster.add_worker().await;
    }
    let client = cluster.client().await;
    (cluster, client)
}

fn noise(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    StdRng::seed_from_u64(length as u64).fill_bytes(&mut bytes);
    bytes.into()
}

/// Writes on, up to `end` of `bytes`.
async fn write_to(writer: &mut FileWriter, bytes: &Bytes, end: usize) {
    writer.write_bytes(bytes.slice(writer.position() as usize..end)).await.unwrap();
}

async fn sync_to(writer: &mut FileWriter, bytes: &Bytes, end: usize) {
    write_to(writer, bytes, end).await;
    writer.sync().await.unwrap();
}

async fn last_block(client: &Client, path: &str) -> LocatedBlock {
    let mut found =
        client.ask(LocateBlocks { path: path.into(), ..Default::default() }).await.unwrap();
    found.open_block.or(found.blocks.pop()).unwrap()
}

/// The nodes of a file's last block, in order, as positions in the cluster.
async fn holders(cluster: &Cluster, client: &Client, path: &str) -> Vec<usize> {
    let hosts = last_block(client, path).await.nodes.into_iter().map(|holder| {
        let is_holder = |node: &Node| holder.address.starts_with(&format!("{}:", node.host));
        cluster.nodes.iter().position(is_holder).unwrap()
    });
    hosts.collect()
}

/// Each node's finalized replica of a file's last block, if it has one.
async fn replicas(cluster: &Cluster, client: &Client, path: &str) -> Vec<StoredReplica> {
    let block = last_block(client, path).await.block.unwrap();
    cluster
        .nodes
        .iter()
        .filter_map(|it| it.replica(block.id, block.gen_stamp, block.length))
        .collect()
}

/// A writer whose pipeline has `nodes`, with 700 of `bytes` synced. A node that has just come back
/// may be left out of a pipeline or two.
async fn writer_on(nodes: usize, client: &Client, path: &str, bytes: &Bytes) -> FileWriter {
    let options = CreateOptions::new().overwrite(true).replication(nodes as u32);
    eventually("a pipeline is whole", async || {
        let mut writer = client.files().create_with(path, options).await.unwrap();
        sync_to(&mut writer, bytes, 700).await;
        (last_block(client, path).await.nodes.len() == nodes).then_some(writer)
    })
    .await
}

async fn a_writer_outlives_each_place(workers: usize, mishap: Mishap) {
    let ((mut cluster, client), bytes) = (start(3, workers).await, noise(12 * MIB + 5));
    for place in 0..3 {
        let path = &format!("/{place}");
        let mut writer = writer_on(3, &client, path, &bytes).await;
        let victim = holders(&cluster, &client, path).await[place];
        write_to(&mut writer, &bytes, 2 * MIB + 1).await;
        mishap.strike(&mut cluster.nodes[victim]);
        sync_to(&mut writer, &bytes, 12 * MIB).await;
        let pipeline = holders(&cluster, &client, path).await;
        assert!(pipeline.len() >= 2 && !pipeline.contains(&victim), "{victim} in {pipeline:?}");
        assert!(client.files().read(path).await.unwrap() == bytes[..12 * MIB]);
        write_to(&mut writer, &bytes, bytes.len()).await;
        writer.close().await.unwrap();
        assert!(replicas(&cluster, &client, path).await.len() >= 2);

        // Another client has yet to learn of it, and meets it when a pipeline is set up.
        let stranger = cluster.client().await;
        stranger.files().write(PATH, bytes.slice(..700)).await.unwrap();
        assert!(!holders(&cluster, &stranger, PATH).await.contains(&victim));
        mishap.undo(&mut cluster, victim).await;
        assert!(stranger.files().read(path).await.unwrap() == bytes);
    }
}

#[tokio::test]
async fn a_writer_outlives_a_kill_at_each_place_on_three_nodes() {
    a_writer_outlives_each_place(0, Mishap::Kill).await;
}

#[tokio::test]
async fn a_writer_outlives_a_kill_at_each_place_on_four_nodes() {
    a_writer_outlives_each_place(1, Mishap::Kill).await;
}

#[tokio::test]
async fn a_writer_outlives_a_freeze_at_each_place_on_three_nodes() {
    a_writer_outlives_each_place(0, Mishap::Freeze).await;
}

#[tokio::test]
async fn a_writer_outlives_a_freeze_at_each_place_on_four_nodes() {
    a_writer_outlives_each_place(1, Mishap::Freeze).await;
}

#[tokio::test]
async fn a_close_succeeds_when_a_node_has_just_died() {
    let ((mut cluster, client), bytes) = (start(3, 0).await, noise(700));
    for place in 0..3 {
        let writer = writer_on(3, &client, PATH, &bytes).await;
        let victim = holders(&cluster, &client, PATH).await[place];
        cluster.nodes[victim].kill();
        writer.close().await.unwrap();
        assert_eq!(replicas(&cluster, &client, PATH).await.len(), 2);
        assert_eq!(client.files().read(PATH).await.unwrap(), bytes);
        cluster.start_all().await;
    }
}

#[tokio::test]
async fn replacements_carry_a_block_past_the_loss_of_all_its_first_nodes() {
    let ((mut cluster, client), bytes) = (start(3, 0).await, noise(3 * MIB));
    let mut writer = writer_on(2, &client, PATH, &bytes).await;
    let first = holders(&cluster, &client, PATH).await;
    for (victim, mishap, end) in
        [(first[0], Mishap::Freeze, MIB + 1), (first[1], Mishap::Kill, 3 * MIB)]
    {
        cluster.start_all().await;
        mishap.strike(&mut cluster.nodes[victim]);
        sync_to(&mut writer, &bytes, end).await;
        let pipeline = holders(&cluster, &client, PATH).await;
        assert!(pipeline.len() == 2 && !pipeline.contains(&victim), "{victim} in {pipeline:?}");
        mishap.undo(&mut cluster, victim).await;
    }
    cluster.kill_all();
    cluster.start_all().await;
    client.files().recover_lease(PATH).await.unwrap();
    assert!(client.files().read(PATH).await.unwrap() == bytes);
}

#[tokio::test]
async fn a_writer_with_one_node_of_three_waits_for_another_until_its_timeout() {
    let ((mut cluster, client), bytes) = (start(1, 2).await, noise(2000));
    let hasty = client.with_timeout(Duration::from_secs(4)).unwrap();
    let mut patient = writer_on(3, &client, PATH, &bytes).await;
    let mut doomed = writer_on(3, &hasty, "/doomed", &bytes).await;
    cluster.nodes[1..].iter_mut().for_each(Node::kill);
    write_to(&mut doomed, &bytes, 2000).await;
    tokio::select! {
        () = sync_to(&mut patient, &bytes, 2000) => panic!("one node acknowledged a write"),
        failure = doomed.sync() => assert_eq!(failure.unwrap_err().kind(), ErrorKind::TimedOut),
    }
    cluster.nodes[2].start();
    patient.close().await.unwrap();
    assert_eq!(replicas(&cluster, &client, PATH).await.len(), 2);
    assert_eq!(client.files().read(PATH).await.unwrap(), bytes);
}

#[tokio::test]
async fn an_idle_appender_recovers_by_itself_from_a_restart_of_every_node() {
    let ((mut cluster, client), bytes) = (start(1, 2).await, noise(2000));
    client.files().write(PATH, bytes.slice(..700)).await.unwrap();
    let mut writer = client.files().append(PATH).await.unwrap();
    sync_to(&mut writer, &bytes, 710).await;
    let before = last_block(&client, PATH).await.block;
    cluster.kill_all();
    cluster.start_all().await;
    let has_moved = async || (last_block(&client, PATH).await.block != before).then_some(());
    eventually("the block has a new stamp", has_moved).await;
    sync_to(&mut writer, &bytes, 720).await;
    write_to(&mut writer, &bytes, 2000).await;
    writer.close().await.unwrap();
    assert_eq!(client.files().read(PATH).await.unwrap(), bytes);
}

#[tokio::test]
async fn what_a_dead_writer_flushed_is_read_after_every_node_restarts() {
    let ((mut cluster, client), bytes) = (start(3, 0).await, noise(MIB + 7));
    let (process, hosts, flushed) =
        (tokio::runtime::Runtime::new().unwrap(), cluster.hosts(), bytes.clone());
    let write = process.spawn(async move {
        let mut writer = Client::connect(&hosts).await?.files().create(PATH).await?;
        writer.write_bytes(flushed).await?;
        writer.flush().await.map(|()| writer)
    });
    let _writer = write.await.unwrap().unwrap();
    tokio::task::spawn_blocking(|| drop(process)).await.unwrap();
    cluster.kill_all();
    cluster.start_all().await;
    assert!(cluster.client().await.files().read(PATH).await.unwrap() == bytes);
    assert!(client.files().stat(PATH).await.unwrap().is_open());
}

#[tokio::test]
async fn rapid_polls_recover_a_file_from_a_holder_that_still_writes_and_renews() {
    let ((cluster, client), bytes) = (start(3, 0).await, noise(MIB));
    let (mut writer, rival) = (writer_on(3, &client, PATH, &bytes).await, cluster.client().await);
    let write = async {
        loop {
            let synced = writer.position() as usize;
            let written = writer.write_bytes(bytes.slice(synced..=synced)).await;
            if let Err(failure) = written.and(writer.sync().await) {
                return (synced, failure);
            }
        }
    };
    let poll = async {
        let recover = RecoverLease { path: PATH.into(), no_wait: true };
        eventually("it is closed", async || {
            rival.ask(recover.clone()).await.unwrap().closed.then_some(())
        })
        .await;
    };
    let ((synced, failure), ()) = tokio::join!(write, poll);
    assert_eq!(failure.kind(), ErrorKind::Fenced, "{failure}");
    let kept = rival.files().read(PATH).await.unwrap();
    assert!(kept.len() >= synced && bytes.starts_with(&kept));
}

#[tokio::test]
async fn a_fenced_writer_cannot_pass_for_its_clients_next_one() {
    let (_cluster, client) = start(1, 0).await;
    let (files, bytes) = (client.files(), noise(2000));
    let mut fenced = files.create(PATH).await.unwrap();
    files.recover_lease(PATH).await.unwrap();
    let mut successor = files.append(PATH).await.unwrap();
    sync_to(&mut successor, &bytes, 700).await;

    fenced.write_bytes("stale".into()).await.unwrap();
    assert_eq!(fenced.sync().await.unwrap_err().kind(), ErrorKind::Fenced);
    fenced.abandon().await;
    write_to(&mut successor, &bytes, 2000).await;
    successor.close().await.unwrap();
    assert_eq!(files.read(PATH).await.unwrap(), bytes);
}

#[tokio::test]
async fn reads_get_past_frozen_replicas_at_the_start_and_in_mid_block() {
    let (mut cluster, bytes) = (Cluster::plan(1, &[]), noise(24 * MIB));
    for _ in 0..3 {
        cluster.plan_node().args.push("--roles=datanode".into());
    }
    cluster.nodes[0].args.push("--roles=namenode,master,regionserver".into());
    cluster.start_all().await;
    let client = cluster.client().await;
    writer_on(3, &client, PATH, &bytes).await.close().await.unwrap();
    let _open = writer_on(3, &client, "/open", &bytes).await;
    client.files().write("/long", bytes.clone()).await.unwrap();

    for spared in 1..=3 {
        let signal_others = |signal| {
            (1..=3)
                .filter(|node| *node != spared)
                .for_each(|node| cluster.nodes[node].signal(signal));
        };
        let mut reader = cluster.client().await.files().open("/long").await.unwrap();
        let mut streamed = vec![0; 1000];
        reader.read_exact(&mut streamed).await.unwrap();
        signal_others(Signal::STOP);
        reader.read_to_end(&mut streamed).await.unwrap();
        assert!(streamed == bytes);
        for path in [PATH, "/open"] {
            assert_eq!(cluster.client().await.files().read(path).await.unwrap(), bytes[..700]);
        }
        signal_others(Signal::CONT);
    }
}

#[tokio::test]
async fn a_read_pieces_a_block_together_from_damaged_replicas() {
    let ((cluster, client), bytes) = (start(1, 2).await, noise(200_000));
    for (path, rot) in [("/two", &[1000, 1000][..]), ("/all", &[1000, 70_000, 150_000])] {
        let mut writer = writer_on(3, &client, path, &bytes).await;
        write_to(&mut writer, &bytes, bytes.len()).await;
        writer.close().await.unwrap();
        for (replica, &offset) in replicas(&cluster, &client, path).await.iter().zip(rot) {
            replica.damage(offset);
        }
        assert!(client.files().read(path).await.unwrap() == bytes);
        assert!(cluster.cli(["fs", "cat", path]).await.bytes() == bytes);
    }
}

//! The SDK's writer and reader.

use std::io::SeekFrom;
use std::time::Duration;

use basalt_client::ErrorKind;
use basalt_proto::block::{Block, LocatedBlock};
use basalt_proto::datanode::{FenceReplica, SealReplica};
use basalt_proto::namenode::Suspect;
use bytesize::ByteSize;
use futures::FutureExt;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use crate::cluster::{Cluster, PATH, noise};

const MIB: usize = 1 << 20;
const BLOCK: u64 = MIB as u64;

#[tokio::test]
async fn files_of_odd_sizes_come_back() {
    for size in [1, 3] {
        let cluster = Cluster::start(size).await;
        for length in [0, 1, 511, 512, 513, 256 << 10, (256 << 10) + 1, MIB - 1, MIB, 3 * MIB + 1] {
            let bytes = noise(length);
            cluster.write(BLOCK, &bytes).await;
            assert_eq!(cluster.blocks().len(), length.div_ceil(MIB));
            assert!(cluster.files.read(PATH).await.unwrap() == bytes, "{length} bytes");
        }
    }
}

#[tokio::test]
async fn every_node_of_a_pipeline_has_the_whole_file() {
    let (mut cluster, bytes) = (Cluster::start(3).await, noise(20 * MIB));
    cluster.write(16 * BLOCK, &bytes).await;
    for id in 1..=3 {
        assert!(cluster.files.read(PATH).await.unwrap() == bytes);
        cluster.stop(id).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_flush_is_visible_to_a_new_reader() {
    let (cluster, bytes) = (Cluster::start(3).await, noise(2 * MIB));
    let (mut writer, mut rng) = (cluster.create(300 << 10).await, StdRng::seed_from_u64(1));
    let (mut flushed, mut written) = (0, 0);
    while written < bytes.len() {
        let most = [2, 700, 9000, 100_000][rng.random_range(0..4)];
        let piece = bytes.slice(written..bytes.len().min(written + rng.random_range(0..most)));
        written += piece.len();
        match rng.random() {
            true => writer.write_bytes(piece).await.unwrap(),
            false => writer.write_all(&piece).await.unwrap(),
        }
        match rng.random_range(0..6) {
            0 => writer.flush().await.unwrap(),
            1 => AsyncWriteExt::flush(&mut writer).await.unwrap(),
            2 => writer.sync().await.unwrap(),
            3 => writer.heartbeat().await.unwrap(),
            4 => {
                // A cancelled call must do no harm.
                let _ = writer.sync().now_or_never();
                let _ = AsyncWriteExt::flush(&mut writer).now_or_never();
                continue;
            }
            _ => continue,
        }
        let reader = cluster.files.open(PATH).await.unwrap();
        assert_eq!((reader.len(), writer.position()), (written as u64, written as u64));
        assert!(reader.read_at(flushed as u64, MIB).await.unwrap() == bytes[flushed..written]);
        flushed = written;
    }
    writer.shutdown().await.unwrap();
    assert!(writer.write_all(b"late").await.is_err());
    assert!(cluster.files.read(PATH).await.unwrap() == bytes);
}

#[tokio::test]
async fn reads_at_any_offset_need_no_name_node() {
    let (cluster, bytes) = (Cluster::start(1).await, noise(2 * MIB - 100));
    cluster.write(BLOCK, &bytes).await;
    let (mut reader, mut rng) = (cluster.files.open(PATH).await.unwrap(), StdRng::seed_from_u64(2));
    for _ in 0..100 {
        let (offset, most) = (rng.random_range(0..2 * MIB + 100_000), rng.random_range(0..20));
        let length = rng.random_range(0..1 << most);
        let expected = &bytes[offset.min(bytes.len())..(offset + length).min(bytes.len())];
        assert!(reader.read_at(offset as u64, length).await.unwrap() == expected);

        let mut streamed = Vec::new();
        reader.seek(SeekFrom::Start(offset as u64)).await.unwrap();
        (&mut reader).take(length as u64).read_to_end(&mut streamed).await.unwrap();
        assert!(streamed == expected);
        assert_eq!(reader.stream_position().await.unwrap(), (offset + expected.len()) as u64);
    }
    assert!(reader.seek(SeekFrom::End(-3 * MIB as i64)).await.is_err());
    assert_eq!(cluster.name_node.0.lock().lookups, 1);
}

#[tokio::test]
async fn a_pooled_connection_is_reused_and_replaced_when_closed() {
    let (mut cluster, bytes) = (Cluster::start(1).await, noise(100_000));
    cluster.write(BLOCK, &bytes).await;
    let client = cluster.client.with_timeout(Duration::from_secs(5)).unwrap();
    let reader = client.files().open(PATH).await.unwrap();
    cluster.config.max_connections = 1;
    for _ in 0..2 {
        cluster.stop(1).await;
        cluster.launch(1).await;
        for offset in [7, 50_000, 80_000] {
            assert_eq!(
                reader.read_at(offset as u64, 16_384).await.unwrap(),
                bytes[offset..][..16_384]
            );
        }
    }
    assert_eq!(cluster.name_node.0.lock().lookups, 1);
}

#[tokio::test]
async fn damaged_replicas_are_passed_over_until_no_chunk_is_sound() {
    let (cluster, bytes) = (Cluster::start(3).await, noise(2 * MIB));
    cluster.write(BLOCK, &bytes).await;
    for (id, position) in [(1, 400_000), (2, 401_000), (3, 402_000), (3, 5)] {
        cluster.damage(id, position);
        assert!(cluster.files.read(PATH).await.unwrap() == bytes);
    }
    cluster.damage(2, 400_000);
    let (mut reader, mut streamed) = (cluster.files.open(PATH).await.unwrap(), Vec::new());
    let failure = basalt_client::Error::from(reader.read_to_end(&mut streamed).await.unwrap_err());
    assert_eq!(failure.kind(), ErrorKind::Corrupt, "{failure}");
    assert!(streamed.len() < 400_000 && bytes.starts_with(&streamed));
}

#[tokio::test]
async fn a_damaged_replica_is_reported_once() {
    let (cluster, bytes) = (Cluster::start(2).await, noise(MIB));
    cluster.write(BLOCK, &bytes).await;
    cluster.damage(1, 400_000);
    cluster.damage(2, 400_000);
    for _ in 0..2 {
        assert_eq!(cluster.files.read(PATH).await.unwrap_err().kind(), ErrorKind::Corrupt);
    }
    cluster.files.finish_reports().await;
    let mut suspects = cluster.name_node.0.lock().suspects.clone();
    suspects.sort_by_key(|suspect| suspect.nodes.clone());
    let block = cluster.blocks()[0].block;
    assert_eq!(suspects, [1, 2].map(|node| Suspect { block, nodes: vec![node], wait: false }));
}

#[tokio::test]
async fn a_reader_moves_on_when_its_node_dies_and_waits_out_a_restart() {
    let (mut cluster, bytes) = (Cluster::start(2).await, noise(24 * MIB));
    cluster.write(32 * BLOCK, &bytes).await;
    let (mut reader, mut streamed) = (cluster.files.open(PATH).await.unwrap(), vec![0; 1000]);
    reader.read_exact(&mut streamed).await.unwrap();
    cluster.stop(1).await;
    cluster.stop(2).await;
    let restart = async {
        cluster.until(|state| state.lookups > 2).await;
        cluster.launch(2).await;
    };
    tokio::join!(reader.read_to_end(&mut streamed), restart).0.unwrap();
    assert!(streamed == bytes);
}

#[tokio::test]
async fn a_dead_node_is_excluded_wherever_it_stands() {
    for dead in 1..=3 {
        let (mut cluster, bytes) = (Cluster::start(3).await, noise(2 * MIB));
        cluster.stop(dead).await;
        cluster.write(BLOCK, &bytes).await;
        for located in cluster.blocks() {
            assert!(located.nodes.len() == 2 && located.nodes.iter().all(|node| node.id != dead));
        }
        assert_eq!(cluster.name_node.0.lock().abandoned_blocks, 1);
        assert!(cluster.files.read(PATH).await.unwrap() == bytes);
    }
}

#[tokio::test]
async fn a_writer_waits_for_the_only_node_but_not_for_space() {
    let (mut cluster, bytes) = (Cluster::start(1).await, noise(1000));
    cluster.stop(1).await;
    let files = cluster.files.clone();
    let mut writer = cluster.create(BLOCK).await;
    writer.write_bytes(bytes.clone()).await.unwrap();
    let restart = async {
        cluster.until(|state| state.abandoned_blocks > 1).await;
        cluster.launch(1).await;
    };
    tokio::join!(writer.close(), restart).0.unwrap();
    assert_eq!(files.read(PATH).await.unwrap(), bytes);

    cluster.stop(1).await;
    cluster.config.reserved_space = ByteSize::pib(1);
    cluster.launch(1).await;
    assert_eq!(files.write(PATH, bytes).await.unwrap_err().kind(), ErrorKind::NoSpace);
}

#[tokio::test]
async fn a_pipeline_that_breaks_names_the_node_and_keeps_what_was_flushed() {
    for dead in 1..=3 {
        let (mut cluster, bytes) = (Cluster::start(3).await, noise(8 * MIB));
        let mut writer = cluster.create_brittle(16 * BLOCK).await;
        writer.write_bytes(bytes.slice(..1000)).await.unwrap();
        writer.flush().await.unwrap();
        cluster.stop(dead).await;
        writer.write_bytes(bytes.slice(1000..)).await.unwrap();
        let failure = writer.sync().await.unwrap_err();
        assert!(failure.to_string().contains(&cluster.node(dead).transfer_address), "{failure}");
        assert_eq!(writer.close().await, Err(failure));
        cluster.until(|state| state.abandoned).await;
        cluster.launch(dead).await;
        assert_eq!(cluster.files.read(PATH).await.unwrap(), bytes[..1000]);
    }
}

#[tokio::test]
async fn a_fence_on_any_node_stops_the_writer() {
    for fenced in 1..=3 {
        let (cluster, bytes) = (Cluster::start(3).await, noise(1000));
        let mut writer = cluster.create_brittle(BLOCK).await;
        writer.write_bytes(bytes.clone()).await.unwrap();
        writer.sync().await.unwrap();

        let (node, block) = (cluster.node(fenced), cluster.blocks()[0].block);
        let fence = FenceReplica { block, recovery_stamp: 2 };
        let held = cluster.client.ask_data_node(&node, fence).await.unwrap().replica.unwrap().block;
        assert_eq!(held.unwrap().length, 1000);
        assert_eq!(writer.heartbeat().await.unwrap_err().kind(), ErrorKind::Fenced);

        let block = held.map(|held| Block { gen_stamp: 2, ..held });
        cluster
            .client
            .ask_data_node(&node, SealReplica { block, ..SealReplica::default() })
            .await
            .unwrap();
        cluster.name_node.0.lock().blocks[0].block = block;
        assert_eq!(cluster.files.read(PATH).await.unwrap(), bytes);
    }
}

#[tokio::test]
async fn a_fence_refuses_a_pipeline_that_comes_late() {
    let cluster = Cluster::start(3).await;
    let block = Some(Block { id: 1, gen_stamp: 1, length: 0 });
    let fence = FenceReplica { block, recovery_stamp: 2 };
    assert_eq!(cluster.client.ask_data_node(&cluster.node(2), fence).await.unwrap().replica, None);
    assert_eq!(
        cluster.create(BLOCK).await.heartbeat().await.unwrap_err().kind(),
        ErrorKind::Fenced
    );
}

#[tokio::test]
async fn an_empty_block_is_given_back_and_a_dropped_writer_abandons() {
    let cluster = Cluster::start(1).await;
    let mut writer = cluster.create(BLOCK).await;
    writer.heartbeat().await.unwrap();
    writer.close().await.unwrap();
    assert!(cluster.blocks().is_empty() && !cluster.name_node.0.lock().abandoned);

    drop(cluster.create(BLOCK).await);
    cluster.until(|state| state.abandoned).await;
}

#[tokio::test]
async fn an_open_block_with_no_replicas_is_empty_only_if_its_file_still_has_it() {
    let cluster = Cluster::start(2).await;
    let nodes = vec![cluster.node(1), cluster.node(2)];
    let block = Some(Block { id: 1, gen_stamp: 1, length: 0 });
    let open = LocatedBlock { block, nodes, open: true, ..LocatedBlock::default() };
    cluster.name_node.0.lock().blocks.push(open);
    assert_eq!(cluster.files.read(PATH).await.unwrap(), "");

    let lookups = cluster.name_node.0.lock().lookups;
    cluster.name_node.0.lock().last_lookup = Some(lookups + 1);
    assert_eq!(cluster.files.read(PATH).await.unwrap_err().kind(), ErrorKind::NotFound);
}

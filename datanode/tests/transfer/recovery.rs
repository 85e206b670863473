//! How replicas that differ come to agree when their block is recovered.

use basalt_proto::block::Block;
use basalt_proto::datanode::{FenceReplica, Fenced, SealReplica};
use basalt_proto::{ErrorKind, Result};

use crate::cluster::{Cluster, noise};
use crate::wire::{Pipeline, assert_finalized};

const RECOVERY: u64 = 2;

async fn fence(cluster: &Cluster, node: u64) -> Result<Fenced> {
    let block = Some(Block { id: 1, gen_stamp: 1, length: 0 });
    let fence = FenceReplica { block, recovery_stamp: RECOVERY };
    cluster.client.ask_data_node(&cluster.node(node), fence).await
}

fn seal(cluster: &Cluster, length: usize, sources: &[u64]) -> SealReplica {
    SealReplica {
        block: Some(Block { id: 1, gen_stamp: RECOVERY, length: length as u64 }),
        sources: sources.iter().map(|&id| cluster.node(id)).collect(),
        source_stamp: 1,
        ..SealReplica::default()
    }
}

#[tokio::test]
async fn short_damaged_and_missing_replicas_are_made_whole() {
    // The second length is a truncation, in the middle of a chunk of the source.
    for length in [900_000, 800_001] {
        let (cluster, bytes) = (Cluster::start(4).await, noise(900_000));
        Pipeline::create(&cluster, &[1], &bytes).await;
        Pipeline::create(&cluster, &[2, 3], &bytes[..700]).await;
        cluster.damage(3, 4096);
        let lengths = [Ok(Some(900_000)), Ok(Some(700)), Err(ErrorKind::Corrupt), Ok(None)];
        for (node, expected) in (1..).zip(lengths) {
            let held = fence(&cluster, node).await.map_err(|failure| failure.kind());
            assert_eq!(held.map(|fenced| Some(fenced.replica?.block?.length)), expected);
        }
        for node in [2, 3, 1, 4, 2, 3] {
            let seal = SealReplica { rebuild: node > 2, ..seal(&cluster, length, &[1]) };
            cluster.client.ask_data_node(&cluster.node(node), seal).await.unwrap();
        }
        assert_finalized(&cluster, &[1, 2, 3, 4], RECOVERY, &bytes[..length]).await;
    }
}

#[tokio::test]
async fn a_short_replica_is_sealed_only_from_a_sound_source() {
    let (cluster, bytes) = (Cluster::start(3).await, noise(900_000));
    Pipeline::create(&cluster, &[1, 2], &bytes).await;
    Pipeline::create(&cluster, &[3], &bytes[..700]).await;
    cluster.damage(1, 500_000);
    fence(&cluster, 3).await.unwrap();
    let short = cluster.node(3);
    let from = |sources| cluster.client.ask_data_node(&short, seal(&cluster, 900_000, sources));
    assert_eq!(from(&[]).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(from(&[1]).await.unwrap_err().kind(), ErrorKind::Corrupt);
    from(&[1, 2]).await.unwrap();
    assert_finalized(&cluster, &[3], RECOVERY, &bytes).await;
}

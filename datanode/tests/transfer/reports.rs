//! What a data node tells its name node, and how it takes orders.

use basalt_proto::block::{Block, ReplicaState};
use basalt_proto::namenode::DataNodeCommands;

use crate::cluster::{Cluster, noise};

#[tokio::test]
async fn replicas_are_reported_and_deleted_on_order() {
    let mut cluster = Cluster::start(1).await;
    let mut writer = cluster.create(4096).await;
    writer.write_bytes(noise(5000)).await.unwrap();
    writer.flush().await.unwrap();
    cluster
        .until(|state| {
            state.reported[&1].get(&1).is_some_and(|one| one.block.unwrap().length == 4096)
        })
        .await;

    cluster.stop(1).await;
    cluster.launch(1).await;
    let reported = cluster.name_node.0.lock().reported[&1].clone();
    let held: Vec<_> =
        reported.values().map(|held| (held.state(), held.block.unwrap().length)).collect();
    assert_eq!(held, [(ReplicaState::Finalized, 4096), (ReplicaState::AwaitingRecovery, 904)]);

    let blocks = reported.values().filter_map(|replica| replica.block);
    let delete = blocks.map(|block| Block { length: 0, ..block }).collect();
    cluster
        .name_node
        .0
        .lock()
        .orders
        .insert(1, DataNodeCommands { delete, ..DataNodeCommands::default() });
    cluster.until(|state| state.reported[&1].is_empty()).await;
    assert!(cluster.replica_files(1).is_empty());
}

#[tokio::test]
async fn a_long_report_comes_from_names_alone_and_again_on_request() {
    let mut cluster = Cluster::start(1).await;
    cluster.write(4096, &noise(1)).await;
    cluster.stop(1).await;
    // None of these could be opened as the block that it claims to be.
    let real = cluster.replica_files(1).remove(0);
    for id in 2..=12_000 {
        let dir = real.parent().unwrap().with_file_name(format!("{:02x}", id / 256));
        std::fs::create_dir_all(&dir).unwrap();
        std::fs::hard_link(&real, dir.join(format!("{id}_1_99.block"))).unwrap();
    }
    cluster.launch(1).await;
    cluster.until(|state| state.reported[&1].len() == 12_000).await;
    assert_eq!(cluster.name_node.0.lock().gaps, 1, "only a long report waits to be asked for");

    cluster.name_node.0.lock().reported.insert(1, Default::default());
    cluster
        .name_node
        .0
        .lock()
        .orders
        .insert(1, DataNodeCommands { send_full_report: true, ..DataNodeCommands::default() });
    cluster.until(|state| state.reported[&1].len() == 12_000).await;
}

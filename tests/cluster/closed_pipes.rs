//! Commands whose output nobody reads, as with `| head -0`.

use basalt_harness::Cluster;

use crate::repair::write_rotten;

async fn succeeds_unread(cluster: &Cluster, line: &str) -> bool {
    let (_, unread) = std::io::pipe().unwrap();
    cluster.command(line.split(' ')).stdout(unread).spawn().unwrap().wait().await.unwrap().success()
}

#[tokio::test]
async fn work_is_finished_and_a_verdict_given_though_nobody_reads() {
    let mut cluster = Cluster::start(1).await;
    assert!(succeeds_unread(&cluster, "certs --nodes a,b").await);
    assert!(cluster.scratch().join("basalt-certs/users/admin.pem").exists());

    write_rotten(&cluster, "/rotten").await;
    assert!(!succeeds_unread(&cluster, "fs fsck --verify").await);

    let worker = cluster.add_worker().await.host.clone();
    assert!(succeeds_unread(&cluster, &format!("admin quorum add {worker}")).await);
    assert_eq!(cluster.client().await.status().await.unwrap().masters.members.len(), 2);
}

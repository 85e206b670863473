//! `basalt bench`.

use basalt_harness::Cluster;

#[tokio::test]
async fn bench_reports_every_workload_and_leaves_nothing() {
    let cluster = Cluster::start(1).await;
    cluster.cli(["fs", "mkdir", "/scratch"]).await.text();
    let line = "bench --dir /scratch --time 50ms --file-mib 2 --files 150 --rows 250";
    let report = cluster.cli(line.split(' ')).await.text();

    let rows: Vec<Vec<_>> =
        report.lines().skip(1).map(|row| row.split_whitespace().collect()).collect();
    assert_eq!((rows.len(), rows[0][0], rows[19][0]), (20, "write", "counter"), "{report}");
    assert!(rows.iter().all(|row| row[1].parse::<u64>().is_ok()), "{report}");
    assert_eq!(cluster.cli(["fs", "ls", "/scratch"]).await.text(), "");
    assert!(cluster.client().await.list_tables().await.unwrap().is_empty());
}

//! Restarting a cluster one node at a time, as the manual says to.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use basalt_client::{Scan, TableOptions};
use basalt_harness::{Cluster, eventually};
use futures::TryStreamExt;
use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use crate::attributes::pattern;

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_with_new_certificates_fails_no_call() {
    let mut cluster = Cluster::plan(3, &[]).secured();
    cluster.start_all().await;
    let (client, stop) = (cluster.client().await, CancellationToken::new());
    let options = TableOptions::new().split_at(["1", "2", "3", "4", "5"]);
    let (files, table) =
        (client.files(), client.create_table_with("t", ["f"], options).await.unwrap());
    let done = [(); 8].map(|()| AtomicU64::new(0));
    let turns = |lane: usize| {
        (0..).take_while(|_| !stop.is_cancelled()).inspect({
            let done = &done[lane];
            move |&turn: &u64| done.store(turn, SeqCst)
        })
    };
    let count = async |lane: usize| {
        for turn in turns(lane) {
            let row = lane.to_string();
            assert_eq!(table.increment(&row, "f", "n", 1).await.unwrap(), turn as i64 + 1);
            assert_eq!(
                table.get(&row).await.unwrap().unwrap().counter("f", "n"),
                Some(turn as i64 + 1)
            );
        }
    };
    let whole_files = async {
        for turn in turns(6) {
            let (path, bytes) = (format!("/files/{turn}"), pattern(50_000 + turn as usize));
            files.write(&path, bytes.clone()).await.unwrap();
            assert!(files.read(&path).await.unwrap() == bytes);
            table.scan(Scan::all()).try_collect::<Vec<_>>().await.unwrap();
        }
    };
    let one_stream = async {
        let (mut writer, mut expected) = (files.create("/stream").await.unwrap(), Vec::new());
        for turn in turns(7) {
            expected.extend([turn as u8; 1000]);
            writer.write_bytes(vec![turn as u8; 1000].into()).await.unwrap();
            writer.sync().await.unwrap();
        }
        writer.close().await.unwrap();
        assert!(files.read("/stream").await.unwrap() == expected);
    };
    let all_go_on = async || {
        let before = done.each_ref().map(|it| it.load(SeqCst));
        let have_moved =
            || done.iter().zip(before).all(|(now, before)| now.load(SeqCst) > before + 2);
        eventually("every lane goes on", async || have_moved().then_some(())).await;
    };
    let operate = async {
        let _stop = stop.clone().drop_guard();
        for place in 0..3 {
            all_go_on().await;
            cluster.nodes[place].terminate().await;
            all_go_on().await;
            cluster.authority().run(&format!("--renew --nodes {}", cluster.nodes[place].host));
            cluster.nodes[place].start();
            cluster.ok("status --healthy --wait 80").await;
        }
        all_go_on().await;
    };
    tokio::join!(join_all((0..6).map(count)), whole_files, one_stream, operate);
    println!("turns in each lane: {done:?}");
}

//! The consistent cut at which a backup takes all tables.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use basalt_client::{Client, ErrorKind, Scan, TableOptions};
use basalt_harness::{Cluster, eventually};
use basalt_proto::master::CreateSnapshot;
use basalt_proto::regionserver::{AdvanceCut, CutStep};
use futures::TryStreamExt;
use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use crate::backup::shelf;
use crate::quorum::assert_says;

const TABLES: [&str; 3] = ["a", "b", "c"];
const CHAINS: usize = 4;

async fn rows(client: &Client, table: &str) -> Vec<String> {
    let keys =
        client.table(table).scan(Scan::all()).map_ok(|row| row.key().escape_ascii().to_string());
    keys.try_collect().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_has_no_write_without_those_before_it_while_regions_and_masters_change_hands() {
    let (mut source, target) = tokio::join!(Cluster::start(3), Cluster::start(1));
    let (client, shelf) = (source.client().await, shelf(&source));
    let hosts = Vec::from_iter(source.nodes.iter().map(|node| node.host.clone()));
    for (place, name) in TABLES.into_iter().enumerate() {
        let options = TableOptions::new().split_at(["1"]);
        let table = client.create_table_with(name, ["f"], options).await.unwrap();
        table.move_region("0", &hosts[place]).await.unwrap();
        table.move_region("1", &hosts[(place + 1) % 3]).await.unwrap();
    }
    let (written, stop) = ([0; CHAINS].map(AtomicUsize::new), CancellationToken::new());
    // Each write begins when the one before it has been acknowledged, in another table and region.
    let chain = async |chain: usize| {
        for link in (0..).take_while(|_| !stop.is_cancelled()) {
            let row = format!("{} {chain} {link}", link % 2);
            client.table(TABLES[link % 3]).put(row, "f", "q", "").await.unwrap();
            written[chain].store(link + 1, SeqCst);
        }
    };
    let counts = || written.each_ref().map(|count| count.load(SeqCst));
    let go_on = async || {
        let before = counts();
        let have_grown = || counts().iter().zip(before).all(|(now, before)| *now > before + 3);
        eventually("the chains grow", async || have_grown().then_some(())).await;
    };
    let back_up = async {
        let (_stop, mut floors) = (stop.clone().drop_guard(), Vec::new());
        for round in 0..4 {
            go_on().await;
            floors.push(counts());
            let backup = source.command(["backup", &shelf]).spawn().unwrap();
            match round {
                0 => {}
                1 | 2 => {
                    let table = client.table(TABLES[round]);
                    table.split_at("0 2").await.unwrap();
                    table.move_region("1", &hosts[round]).await.unwrap();
                    table.merge_at("0 2").await.unwrap();
                }
                _ => {
                    let leader = client.status().await.unwrap().masters.leader.unwrap();
                    let leader = source.position(&leader).unwrap();
                    go_on().await;
                    source.nodes[leader].restart().await;
                }
            }
            let ended = backup.wait_with_output().await.unwrap();
            assert!(ended.status.success(), "{}", ended.stderr.escape_ascii());
        }
        floors
    };
    let (_, floors) = tokio::join!(join_all((0..CHAINS).map(chain)), back_up);
    assert_eq!(client.list_snapshots().await.unwrap(), []);

    let restored = target.client().await;
    for (number, floor) in (1..).zip(floors) {
        let mut links = [const { BTreeSet::new() }; CHAINS];
        for table in TABLES {
            let copy = format!("{table}{number}");
            target
                .ok(&format!("restore {shelf} --number {number} --table {table} --to {copy}"))
                .await;
            for row in rows(&restored, &copy).await {
                let parts = Vec::from_iter(row.split(' ').map(|it| it.parse::<usize>().unwrap()));
                links[parts[1]].insert(parts[2]);
            }
        }
        for (links, floor) in links.into_iter().zip(floor) {
            assert!(links.len() >= floor, "backup {number} has {} of {floor}", links.len());
            assert_eq!(links.last(), Some(&(links.len() - 1)), "backup {number} has a gap");
        }
    }
}

#[tokio::test]
async fn a_cut_holds_writes_for_a_bounded_time_and_its_files_have_only_what_came_before() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client().await;
    let table = client.create_table("t", ["f"]).await.unwrap();
    table.put("before", "f", "q", "").await.unwrap();
    let region = table.locations().await.unwrap().regions.remove(0);
    let ask = async |client: &Client, cut, step: CutStep, patience_ms| {
        let advance =
            AdvanceCut { cut, step: step.into(), epochs: vec![region.epoch], patience_ms };
        client.ask_at(&region.server, advance).await.map(|progress| progress.is_done)
    };
    let step = async |cut, step| ask(&client, cut, step, u32::MAX).await;
    let finish = async |cut, step_to_finish| {
        let is_done = async || step(cut, step_to_finish).await.unwrap().then_some(());
        eventually("the step is done", is_done).await
    };
    let refused = ask(&client.with_user("somebody").unwrap(), 1, CutStep::Pin, 100).await;
    assert_says(&refused.unwrap_err().to_string(), "superuser");

    // As when a backup is killed at the worst moment: the write can end only with the cut.
    let pin = async || ask(&client, 1, CutStep::Pin, 1000).await.unwrap().then_some(());
    eventually("the region is pinned", pin).await;
    assert_eq!(step(2, CutStep::Pin).await.unwrap_err().kind(), ErrorKind::Busy);
    step(1, CutStep::Hold).await.unwrap();
    table.put("held", "f", "q", "").await.unwrap();
    assert_eq!(step(1, CutStep::Freeze).await.unwrap_err().kind(), ErrorKind::Expired);
    assert!(!step(1, CutStep::End).await.unwrap());

    for step in [CutStep::Pin, CutStep::Hold, CutStep::Freeze] {
        finish(2, step).await;
    }
    table.put("later", "f", "q", "").await.unwrap();
    let snapshot = async {
        finish(2, CutStep::Wait).await;
        let create = CreateSnapshot { name: "cut".into(), table: "t".into(), is_flushed: true };
        client.change(create).await.unwrap();
        assert!(step(2, CutStep::End).await.unwrap());
    };
    let (split, ()) = tokio::join!(table.split_at("m"), snapshot);
    split.unwrap();
    client.clone_snapshot("cut", "copy").await.unwrap();
    assert_eq!(rows(&client, "copy").await, ["before", "held"]);
    assert_eq!(rows(&client, "t").await, ["before", "held", "later"]);
}

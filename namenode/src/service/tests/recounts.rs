//! The counts of blocks in a cluster so large that a pass looks at only some of them.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

const NODES: u64 = 150;
const FILES: usize = 100;
const BLOCKS_PER_FILE: usize = 24;

/// Each block by id, with the nodes that it was written to and those that have it now.
type Disks = BTreeMap<i64, (Block, Vec<u64>, BTreeSet<u64>)>;

impl Rig {
    async fn write_blocks(&self, path: String, count: usize) -> Disks {
        let holder = || "w".to_owned();
        let create = Create { path, holder: holder(), ..Create::default() };
        let (file, mut last, mut disks) = (self.call(create).await.unwrap().id, None, Disks::new());
        for _ in 0..count {
            let add = AddBlock { file, holder: holder(), previous: last, ..AddBlock::default() };
            let LocatedBlock { block, nodes, .. } = self.call(add).await.unwrap();
            let block = *last.insert(Block { length: 10, ..block.unwrap() });
            let pipeline = Vec::from_iter(nodes.iter().map(|node| node.id));
            disks.insert(block.id, (block, pipeline.clone(), pipeline.into_iter().collect()));
        }
        self.call(Complete { file, holder: holder(), last }).await.unwrap();
        disks
    }

    async fn report_disk(&mut self, node: u64, disks: &Disks) {
        let held = disks.values().filter(|(.., holders)| holders.contains(&node));
        self.report(node, &Vec::from_iter(held.map(|(block, ..)| *block))).await;
    }

    /// The first counts that are not called outdated: the total, the short and the missing.
    async fn counts(&self) -> [usize; 3] {
        let mut counts = None;
        until(async || {
            counts = self.call(GetHealth {}).await.unwrap().blocks.filter(|it| !it.is_outdated);
            counts.is_some()
        })
        .await;
        counts.map(|it| [it.total, it.short, it.missing].map(|count| count as usize)).unwrap()
    }
}

#[tokio::test]
async fn faults_are_counted_exactly_with_no_second_scan() {
    let (dead_after, repair_after) = (TIMEOUT * 10, TIMEOUT * 10);
    let mut rig = Rig::start(NODES, Config { dead_after, repair_after, ..Config::default() }).await;
    for node in 1..=NODES {
        rig.report(node, &[]).await;
    }
    rig.counts().await;
    let files = (0..FILES).map(|file| rig.write_blocks(format!("/{file}"), BLOCKS_PER_FILE));
    let mut disks: Disks = join_all(files).await.into_iter().flatten().collect();
    rig.report_disk(1, &disks).await;
    let total = disks.len();
    assert_eq!(rig.counts().await, [total, 0, 0]);

    // Only a scan would add this block to the total.
    disks.extend(rig.write_blocks("/late".into(), 1).await);
    let expected = |disks: &Disks| {
        let with =
            |counts: &[usize]| disks.values().filter(|it| counts.contains(&it.2.len())).count();
        [total, with(&[1, 2]), with(&[0])]
    };
    let (rng, ids) = (&mut StdRng::seed_from_u64(1), Vec::from_iter(disks.keys().copied().take(4)));
    for (round, kept) in [2, 0, 1, 2, 3, 1].into_iter().enumerate() {
        let (_, pipeline, holders) = disks.get_mut(&ids[round % ids.len()]).unwrap();
        pipeline.rotate_left(rng.random_range(0..3));
        let former = std::mem::replace(holders, pipeline[..kept].iter().copied().collect());
        for node in &former ^ &*holders {
            rig.report_disk(node, &disks).await;
            assert_eq!(rig.counts().await[0], total);
        }
        assert_eq!(rig.counts().await, expected(&disks));
    }

    // A node comes back wiped.
    rig.data_nodes[6].0.id = NODES + 1;
    rig.report(7, &[]).await;
    disks.values_mut().for_each(|(.., holders)| holders.retain(|&node| node != 7));
    assert_eq!(rig.counts().await, expected(&disks));
    rig.name_node.stop().await;
}

//! The SDK's calls for engines.

use basalt_client::{ErrorKind, Mutation, Scan, TableOptions};
use basalt_harness::Cluster;
use futures::TryStreamExt;
use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};

#[tokio::test]
async fn vectored_reads_give_just_the_ranges_asked_for() {
    let cluster = Cluster::start_with(1, &["namenode.block_size=1MiB"]).await;
    let (files, mut random) = (cluster.client().await.files(), StdRng::seed_from_u64(1));
    let mut bytes = vec![0; 3 << 20];
    random.fill_bytes(&mut bytes);
    files.write("/f", bytes.clone()).await.unwrap();
    let reader = files.open("/f").await.unwrap();
    for count in 0..20 {
        let range = |_| {
            let start = random.random_range(0..=bytes.len() as u64);
            let length = (1 << random.random_range(0..21)) - 1;
            start..(start + length).min(bytes.len() as u64)
        };
        let ranges: Vec<_> = (0..count).map(range).collect();
        let expected = ranges.iter().map(|range| &bytes[range.start as usize..range.end as usize]);
        assert!(reader.read_ranges(&ranges).await.unwrap().iter().eq(expected), "{ranges:?}");
    }
}

#[tokio::test]
async fn the_parts_of_a_scan_add_up_to_it_after_the_regions_have_changed() {
    let cluster = Cluster::start(1).await;
    let options = TableOptions::new().split_at(["c", "f", "x"]);
    let table = cluster.client().await.create_table_with("t", ["f"], options).await.unwrap();
    table.batch(('a'..='z').map(|row| Mutation::new([row as u8]).put("f", "", ""))).await.unwrap();
    let parts = table.plan(Scan::all().start("c").stop("h").reversed()).await.unwrap();
    assert_eq!(parts.len(), 2);
    assert_eq!(parts[0].region.host(), Some(&*cluster.nodes[0].host));
    assert!(table.plan(Scan::all().start("b").stop("a")).await.unwrap().is_empty());

    table.merge_at("f").await.unwrap();
    table.split_at("d").await.unwrap();
    let mut keys = Vec::new();
    for part in parts {
        let rows: Vec<_> = table.scan(part.scan).try_collect().await.unwrap();
        keys.extend(rows.iter().map(|row| row.key()[0]));
    }
    assert_eq!(keys, b"gfedc");
}

#[tokio::test]
async fn a_table_writer_keeps_order_pushes_back_and_stops_at_a_failure() {
    let cluster = Cluster::start(1).await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();
    let mut writer = table.writer();
    for number in 0..200_u8 {
        let append = Mutation::new([number % 2]).append("f", "order", [number]);
        writer.write(append.put("f", "padding", vec![0; 256 << 10])).await.unwrap();
        assert!(u64::from(number) < writer.written() + 64, "it holds over 16 MiB");
    }
    assert_eq!(
        writer.write(Mutation::new("")).await.unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
    writer.flush().await.unwrap();
    let evens = Vec::from_iter((0..200).step_by(2));
    assert_eq!(table.get([0]).await.unwrap().unwrap().value("f", "order"), Some(&*evens));

    writer.write(Mutation::new("r").put("absent", "q", "v")).await.unwrap();
    let failure = writer.flush().await.unwrap_err();
    assert_eq!((failure.kind(), writer.written()), (ErrorKind::FamilyNotFound, 200));
    assert_eq!(writer.write(Mutation::new("r").put("f", "q", "v")).await, Err(failure));
}

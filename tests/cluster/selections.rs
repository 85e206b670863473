//! The SDK's ways to choose cells that the filter language has no words for.

use basalt_client::{Filter, Mutation, Scan, Select};
use basalt_harness::Cluster;

use crate::tables::{keys, show};

#[tokio::test]
async fn fuzzy_and_random_rows_column_pages_and_family_times_choose_what_they_say() {
    let cluster = Cluster::start(1).await;
    let table = cluster.client().await.create_table("t", ["f", "g"]).await.unwrap();
    for row in ["a1", "a2", "b1"] {
        let old = Mutation::new(row).at(1).put("f", "x", "1").put("g", "x", "1");
        table.mutate(old.at(2).put("f", "y", "2").put("f", "z", "2")).await.unwrap();
    }

    let rows = async |filter| keys(&table, Scan::all().select(Select::all().filter(filter))).await;
    assert_eq!(rows(Filter::fuzzy_rows([[None, Some(b'1')]])).await, ["a1", "b1"]);
    assert_eq!(rows(Filter::random_rows(1.0)).await, ["a1", "a2", "b1"]);
    assert_eq!(rows(Filter::random_rows(0.0)).await, [""; 0]);

    let page = Select::all().family("f").filter(Filter::column_page_from(1, "xx"));
    assert_eq!(show(&table, "a1", page).await, "f:y=2");
    let recent = Select::all().family_time_range("f", 2..);
    assert_eq!(show(&table, "a1", recent).await, "f:y=2 f:z=2 g:x=1");
}

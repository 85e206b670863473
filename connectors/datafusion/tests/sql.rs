//! SQL over a real table gives what it gives over the same rows in memory, and reads no more than it must.

use std::sync::Arc;

use basalt_client::{Mutation, Table, TableOptions};
use basalt_datafusion::{BasaltTable, Encoding, Layout};
use basalt_harness::Cluster;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};

const KEYS: [&str; 12] = ["a", "a\0", "a%", "ab", "b", "g", "h", "ha", "p", "q", "z", "é"];

fn layout() -> Layout {
    let key = Layout::new().key("k", Encoding::Text);
    key.column("n", "f", "n", Encoding::Int64Text).column("s", "g", "s", Encoding::Text)
}

/// Three regions. Of the rows, some lack `n`, some `s`, and some both.
async fn start() -> (Cluster, Table, SessionContext) {
    let cluster = Cluster::start(1).await;
    let regions = TableOptions::new().split_at(["h", "p"]);
    let table = cluster.client().await.create_table_with("t", ["f", "g"], regions).await.unwrap();
    let mut values = Vec::new();
    for (number, key) in KEYS.into_iter().enumerate() {
        let n = (number % 2 == 0).then(|| number.to_string());
        let s = (number % 3 == 0).then_some("text");
        let row = Mutation::new(key).put("f", "a", "other").put("g", "n", "other");
        let row = n.iter().fold(row, |row, n| row.put("f", "n", n));
        table.mutate(s.iter().fold(row, |row, s| row.put("g", "s", s))).await.unwrap();
        let s = s.map_or("NULL".into(), |s| format!("'{s}'"));
        values.push(format!("('{key}', {}, {s})", n.as_deref().unwrap_or("NULL")));
    }
    let config = SessionConfig::new().with_target_partitions(2).with_batch_size(3);
    let sql = SessionContext::new_with_config(config);
    let provider = BasaltTable::open(table.clone(), layout()).await.unwrap();
    sql.register_table("t", Arc::new(provider)).unwrap();
    let model =
        format!("CREATE TABLE model (k TEXT, n BIGINT, s TEXT) AS VALUES {}", values.join(","));
    run(&sql, &model).await.unwrap();
    (cluster, table, sql)
}

async fn run(sql: &SessionContext, query: &str) -> Result<String> {
    Ok(pretty_format_batches(&sql.sql(query).await?.collect().await?)?.to_string())
}

#[tokio::test]
async fn conditions_on_the_key_are_exact_and_leave_nothing_to_filter() {
    let (_cluster, _, sql) = start().await;
    let pushed = [
        "k = 'a'",
        "k <> 'h'",
        "k > 'a'",
        "k >= 'h' AND k < 'p'",
        "'ha' >= k",
        "k < ''",
        "k >= ''",
        "k > 'q' AND k < 'b'",
        "k BETWEEN 'ab' AND 'p'",
        "k NOT BETWEEN 'ab' AND 'p'",
        "k IN ('a', 'b', 'p', 'é', 'absent', '')",
        "k NOT IN ('a', 'b', 'p', 'é', 'absent')",
        "k < 'ab' OR k = 'ha' OR k > 'q'",
        "k LIKE 'a%'",
        "k NOT LIKE 'é%'",
    ];
    let kept = [
        "k LIKE '_%a'",
        r"k LIKE 'a\%'",
        "k = 'a' OR n = 6",
        "k > 'b' AND s IS NULL",
        "k ILIKE 'A%'",
    ];
    for condition in pushed.iter().chain(&kept).chain(&["k NOT IN ('a', 'b', 'g', 'h', NULL)"]) {
        for columns in ["*", "s, k", "count(*)"] {
            let order = if columns == "count(*)" { "" } else { "ORDER BY k" };
            let query = |table| format!("SELECT {columns} FROM {table} WHERE {condition} {order}");
            let (ours, model) = (run(&sql, &query("t")).await, run(&sql, &query("model")).await);
            assert_eq!(ours.unwrap(), model.unwrap(), "{}", query("t"));
        }
    }
    for condition in pushed {
        let plan = run(&sql, &format!("EXPLAIN SELECT * FROM t WHERE {condition}")).await.unwrap();
        assert!(!plan.contains("FilterExec"), "{plan}");
    }
}

#[tokio::test]
async fn only_the_regions_rows_and_columns_that_a_query_needs_are_read() {
    let (_cluster, table, sql) = start().await;
    for (condition, workers) in [("true", 2), ("k IN ('a', 'ab', 'b', 'g')", 1)] {
        let query = sql.sql(&format!("SELECT * FROM t WHERE {condition}")).await.unwrap();
        let plan = query.create_physical_plan().await.unwrap();
        assert_eq!(plan.properties().partitioning.partition_count(), workers, "{condition}");
    }

    table.put("ab", "f", "n", "many").await.unwrap();
    let error = run(&sql, "SELECT n FROM t").await.unwrap_err().to_string();
    assert!(error.contains("n of row ab is not a whole number"), "{error}");
    for query in
        ["s FROM t", "n FROM t WHERE k <> 'ab'", "n FROM t WHERE k > 'a%' OR k = 'a' LIMIT 1"]
    {
        run(&sql, &format!("SELECT {query}")).await.unwrap();
    }

    let misspelt = layout().column("x", "nope", "x", Encoding::Text);
    assert!(BasaltTable::open(table, misspelt).await.unwrap_err().to_string().contains("nope"));
}

#[tokio::test]
async fn a_numeric_key_is_looked_up_and_compared_as_a_number() {
    let cluster = Cluster::start(1).await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();
    for key in [-2_i64, 1, 300] {
        table.put(key.to_be_bytes(), "f", "q", "").await.unwrap();
    }
    let provider = BasaltTable::open(table, Layout::new().key("k", Encoding::Int64)).await.unwrap();
    let sql = SessionContext::new();
    sql.register_table("t", Arc::new(provider)).unwrap();
    for (condition, sum) in [("k = -2", -2), ("k < 2", -1), ("k <> 1", 298)] {
        let query = format!("SELECT sum(k) AS total FROM t WHERE {condition}");
        let wanted = run(&sql, &format!("SELECT {sum} AS total")).await.unwrap();
        assert_eq!(run(&sql, &query).await.unwrap(), wanted, "{condition}");
    }
}

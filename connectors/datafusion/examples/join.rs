//! Joins a Parquet file in Basalt with a Basalt table, in SQL. It makes both, and removes them.
//!
//!     cargo run -p basalt-datafusion --example join [HOST]

use std::error::Error;
use std::sync::Arc;

use basalt_client::{Client, Mutation};
use basalt_datafusion::{BasaltTable, Encoding, Layout};
use basalt_object_store::BasaltStore;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::prelude::SessionContext;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let hosts = std::env::args().nth(1).unwrap_or("127.0.0.1".into());
    println!("{}", spending(&Client::connect(&hosts).await?).await?);
    Ok(())
}

async fn spending(client: &Client) -> Result<String, Box<dyn Error>> {
    let name = format!("join-example-{}", std::process::id());
    let directory = format!("{}/{name}", client.files().home());
    let customers = client.create_table(&name, ["info"]).await?;
    for (id, city) in [("c1", "Lisbon"), ("c2", "Oslo"), ("c3", "Lisbon")] {
        customers.mutate(Mutation::new(id).put("info", "city", city)).await?;
    }

    let sql = SessionContext::new();
    let store = BasaltStore::new(client.files(), &directory);
    sql.register_object_store(ObjectStoreUrl::parse("basalt://lake")?.as_ref(), Arc::new(store));
    let layout =
        Layout::new().key("id", Encoding::Text).column("city", "info", "city", Encoding::Text);
    sql.register_table("customers", Arc::new(BasaltTable::open(customers, layout).await?))?;

    let write = "COPY (SELECT * FROM (VALUES ('c1', 30), ('c2', 5), ('c3', 12), ('c2', 2))
                 AS orders (customer, total)) TO 'basalt://lake/orders.parquet'";
    sql.sql(write).await?.collect().await?;
    sql.register_parquet("orders", "basalt://lake/orders.parquet", Default::default()).await?;

    let join = "SELECT city, sum(total) AS spent FROM orders JOIN customers ON customer = id
                GROUP BY city ORDER BY spent DESC";
    let result = sql.sql(join).await?.collect().await?;

    client.drop_table(&name).await?;
    client.files().remove_all(&directory).await?;
    Ok(pretty_format_batches(&result)?.to_string())
}

#[tokio::test]
async fn the_join_adds_up() {
    let cluster = basalt_harness::Cluster::start(1).await;
    let table = spending(&cluster.client().await).await.unwrap();
    let rows: Vec<_> = table.lines().filter(|line| line.starts_with('|')).collect();
    assert_eq!(rows, ["| city   | spent |", "| Lisbon | 42    |", "| Oslo   | 7     |"]);
}

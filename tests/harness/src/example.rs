//! Running the examples in the SDK's documentation.

use basalt_client::{Client, Result};
use tokio::runtime::Runtime;

use crate::Cluster;

/// Runs `example` with a client of a new cluster.
pub fn example(example: impl AsyncFnOnce(Client) -> Result<()>) {
    let runtime = Runtime::new().expect("threads can be started");
    let run = async {
        let cluster = Cluster::start(1).await;
        example(cluster.client().await).await
    };
    runtime.block_on(run).expect("the example works");
}

/// Runs `example` outside any runtime, with the address of a new cluster.
pub fn blocking_example(example: impl FnOnce(&str) -> Result<(), Box<dyn std::error::Error>>) {
    let runtime = Runtime::new().expect("threads can be started");
    let cluster = runtime.block_on(Cluster::start(1));
    example(&cluster.hosts()).expect("the example works");
}

//! A node that runs inside the test's own process.

use std::time::Duration;

use basalt_client::Client;
use basalt_node::StartArgs;
use clap::Parser;
use tokio::sync::oneshot;

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    start: StartArgs,
}

#[tokio::test(flavor = "multi_thread")]
async fn it_serves_files_and_tables_until_it_is_told_to_stop() {
    let dir = tempfile::tempdir().unwrap();
    let host = format!("127.{}.{}.1", rand::random_range(1..255), rand::random::<u8>());
    let line = ["start", "--host", &host, "--dir", dir.path().to_str().unwrap()];
    let (stop, stopped) = oneshot::channel::<()>();
    let node =
        basalt_node::serve(Line::parse_from(line).start, None, async { drop(stopped.await) });
    let work = async {
        let builder = Client::builder().connect_timeout(Duration::from_secs(60));
        let client = builder.connect(&host).await.unwrap();
        client.files().write("/file", "text").await.unwrap();
        assert_eq!(client.files().read("/file").await.unwrap(), "text");
        let table = client.create_table("t", ["f"]).await.unwrap();
        assert_eq!(table.increment("r", "f", "n", 2).await.unwrap(), 2);
        drop(stop);
    };
    tokio::join!(node, work).0.unwrap();
}

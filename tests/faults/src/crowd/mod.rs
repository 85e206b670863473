//! Too many peers, too large requests, stalled ones and forgotten scanners, on every port of one node.

mod peers;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use basalt_client::{Client, Scan};
use basalt_harness::{Cluster, raise_open_files_limit};
use basalt_proto::rpc::STALL;
use basalt_rpc::net::MAX_CONNECTIONS;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

pub use self::peers::PORTS;
use self::peers::{Peer, Port, Size};

/// The peers offer five times as much.
const MOST_MEBIBYTES: u64 = 4096;
const QUICKLY: Duration = Duration::from_secs(8);
const EXTRA_CONNECTIONS: usize = 32;
const STALLED_PEERS: usize = 300;
/// WebHDFS lets uploads pause while they take no more than half of its places.
const UPLOADS_THAT_MAY_PAUSE: usize = 128;
const SCANNERS: usize = 600;

pub async fn run() -> Result<()> {
    raise_open_files_limit();
    let cluster = Cluster::start(1).await;
    let (client, node) = (cluster.client().await.with_timeout(QUICKLY)?, &cluster.nodes[0]);
    client.create_table("t", ["f"]).await?;
    let peer = |port| Peer { host: &node.host, cluster: client.cluster(), port };

    let crowds = async {
        for port in PORTS {
            let checks = async { too_many(peer(port)).await.and(too_large(peer(port)).await) };
            checks.await.with_context(|| format!("{port:?}"))?;
            println!("{port:?} turns away too many connections, and too large a request");
        }
        let stalls = try_join_all(PORTS.map(|port| stalled(peer(port))));
        tokio::try_join!(stalls, idle(peer(Port::Grpc)))?;
        forgotten_scanners(&client, &node.host).await
    };
    let bystander = async {
        for expected in 1.. {
            let count = client.table("t").increment("bystander", "f", "n", 1).await?;
            ensure!(count == expected, "the bystander's count is {count}, and not {expected}");
            ensure!(
                node.memory("VmHWM") < MOST_MEBIBYTES,
                "the node took over {MOST_MEBIBYTES} MiB"
            );
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = crowds => outcome,
        outcome = bystander => outcome,
    };
    outcome.inspect_err(|_| eprintln!("{}", node.stderr()))?;
    client.files().write("/afterwards", vec![0; 32 << 20]).await?;
    println!("A bystander was served throughout, and the node took {} MiB", node.memory("VmHWM"));
    Ok(())
}

async fn too_many(peer: Peer<'_>) -> Result<()> {
    let mut open = FuturesUnordered::new();
    for _ in 0..MAX_CONNECTIONS + EXTRA_CONNECTIONS {
        open.push(peers::until_closed(peer.connect().await?));
    }
    let turned_away = open.by_ref().take(EXTRA_CONNECTIONS).count();
    timeout(QUICKLY, turned_away).await.context("it takes too many connections").map(drop)
}

async fn too_large(peer: Peer<'_>) -> Result<()> {
    // The crowd's places must come free, or this would be turned away unread.
    let admitted = async {
        while timeout(QUICKLY / 40, peers::until_closed(peer.connect().await?)).await.is_ok() {}
        peer.send(0, Size::OverTheLimit).await
    };
    timeout(QUICKLY, admitted).await.context("it waits for a request that is over its limit")?
}

async fn stalled(peer: Peer<'_>) -> Result<()> {
    let (start, port) = (Instant::now(), peer.port);
    let peers = (1..=STALLED_PEERS).map(|number| peer.send(number, Size::Unfinished));
    let mut peers: FuturesUnordered<_> = peers.collect();
    let may_stay = if port == Port::WebHdfs { UPLOADS_THAT_MAY_PAUSE } else { 0 };
    let dropped = peers.by_ref().take(STALLED_PEERS - may_stay).try_collect::<()>();
    // In HBase RPC a peer may wait that long for its room, and then stall as long again.
    timeout(2 * STALL + QUICKLY, dropped)
        .await
        .with_context(|| format!("{port:?} keeps stalled peers"))??;
    println!("{port:?} is rid of stalled peers in {:.0?}", start.elapsed());
    Ok(())
}

async fn idle(peer: Peer<'_>) -> Result<()> {
    let mut peers = FuturesUnordered::new();
    for _ in 0..MAX_CONNECTIONS / 2 + EXTRA_CONNECTIONS {
        peers.push(tokio::spawn(peers::only_answer_pings(peer.connect().await?)));
    }
    let dropped = peers.by_ref().take(EXTRA_CONNECTIONS).count();
    timeout(2 * STALL, dropped).await.context("idle peers keep over half of gRPC's places")?;
    println!("Grpc is rid of idle peers that crowd it");
    Ok(())
}

async fn forgotten_scanners(client: &Client, host: &str) -> Result<()> {
    let table = client.table("t");
    for row in 0..16 {
        table.put(format!("large{row}"), "f", "q", vec![0; 256 << 10]).await?;
    }
    let mut first = table.scan(Scan::all().prefix("large"));
    first.try_next().await?;
    for _ in 0..2 * SCANNERS {
        table.scan(Scan::all().prefix("large")).try_next().await?;
    }
    let rest: Vec<_> = first.try_collect().await?;
    ensure!(rest.len() == 15, "a scan that was crowded out went on with {} rows", rest.len());

    let mut refused = 0;
    for _ in 0..SCANNERS {
        let (mut socket, mut reply) = (TcpStream::connect((host, 8080)).await?, String::new());
        let head =
            "PUT /t/scanner HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/json\r\n";
        socket.write_all(format!("{head}Content-Length: 2\r\n\r\n{{}}").as_bytes()).await?;
        socket.read_to_string(&mut reply).await?;
        refused += usize::from(reply.contains("scanners are open"));
    }
    ensure!((1..SCANNERS).contains(&refused), "REST refused {refused} of {SCANNERS} scanners");
    println!("Forgotten scanners crowd out no scan, and REST refuses {refused} of {SCANNERS}");
    Ok(())
}

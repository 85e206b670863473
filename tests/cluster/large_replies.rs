//! The node's budget for replies, and replies that are streamed.

use std::time::Duration;

use basalt_client::{Scan, Table};
use basalt_harness::{Cluster, TIMEOUT};
use basalt_rpc::security::Dialer;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::http::{self, Answer};

const MIB: usize = 1 << 20;
/// The lengths of a row's values. It takes several pages, and more room than a gateway first offers.
const WIDE: [usize; 5] = [1, MIB + 1, 0, MIB + 2, 100_000];

type Cells = Vec<(Vec<u8>, Vec<u8>)>;

fn wide_cells() -> Cells {
    let cell =
        |(column, length)| (vec![b'f', b':', column], [column, 1, 2, 3, 4].repeat(length / 5));
    (b'a'..).zip(WIDE).map(cell).collect()
}

async fn put_wide(table: &Table, row: &str) {
    for (column, value) in wide_cells() {
        table.put(row, "f", &column[2..], value).await.unwrap();
    }
}

async fn rest(host: &str, line: &str, body: &str) -> Answer {
    let json = [("Content-Type", "application/json"), ("Accept", "application/json")];
    http::request(&Dialer::default(), &format!("{host}:8080"), line, &json, body).await
}

fn cells_of(answer: &Answer) -> Cells {
    let json: Value = serde_json::from_str(&answer.has(200, "").text).unwrap();
    let decode = |text: &Value| STANDARD.decode(text.as_str().unwrap()).unwrap();
    let cells =
        json["Row"].as_array().unwrap().iter().flat_map(|row| row["Cell"].as_array().unwrap());
    cells.map(|cell| (decode(&cell["column"]), decode(&cell["$"]))).collect()
}

/// Asks for 24 values of 10 MiB, and reads no more than the status.
async fn stalled_multiget(host: &str) -> TcpStream {
    let mut socket = TcpStream::connect((host, 8080)).await.unwrap();
    let rows = ["row=large"; 24].join("&");
    let request = format!("GET /t/multiget?{rows} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    socket
}

#[tokio::test]
async fn large_replies_take_turns_and_those_that_are_not_read_give_way() {
    let cluster = Cluster::start(1).await;
    let (client, node) = (cluster.client().await, &cluster.nodes[0]);
    let (table, host) = (client.create_table("t", ["f"]).await.unwrap(), &node.host);
    table.put("large", "f", "q", vec![7; 10 * MIB]).await.unwrap();
    for row in ["wide1", "wide2"] {
        put_wide(&table, row).await;
    }
    let asked = format!(r#"{{"startRow":"{}","batch":1}}"#, STANDARD.encode("wide"));
    let opened = rest(host, "PUT /t/scanner", &asked).await;
    let location = opened.has(201, "").headers["Location"].to_str().unwrap();
    let next = format!("GET {}", location.split_once(":8080").unwrap().1);
    let mut scanned = cells_of(&rest(host, &next, "").await);

    let bystander = async {
        for count in 1.. {
            assert_eq!(table.increment("bystander", "f", "n", 1).await.unwrap(), count);
            rest(host, "GET /t/bystander", "").await.has(200, "Cell");
            assert!(node.memory("VmHWM") < 1200, "the node took {} MiB", node.memory("VmHWM"));
            sleep(Duration::from_millis(100)).await;
        }
    };
    // The time that all the turns take depends on the machine's load, so each is awaited by itself.
    let multigets = async {
        let mut waiting = FuturesUnordered::from_iter([(); 8].map(|()| stalled_multiget(host)));
        let mut stalled = Vec::new();
        while let Some(socket) = timeout(TIMEOUT, waiting.next()).await.expect("no turn came") {
            stalled.push(socket);
        }
        stalled
    };
    tokio::select! {
        stalled = multigets => assert_eq!(stalled.len(), 8),
        () = bystander => {}
    }

    // The scanner was idle in mid-row while its user waited, and so had to let go of its cells.
    scanned.extend(cells_of(&rest(host, &format!("{next}?c=100"), "").await));
    assert!(scanned == [wide_cells(), wide_cells()].concat());
    rest(host, &next, "").await.has(204, "");
}

#[tokio::test]
async fn gateways_stream_wide_rows_whole() {
    let cluster = Cluster::start(1).await;
    let (client, host) = (cluster.client().await, &cluster.nodes[0].host);
    let table = client.create_table("t", ["f"]).await.unwrap();
    put_wide(&table, "r").await;
    for target in ["r", "multiget?row=none&row=r", "*", "*?reversed=true&batchsize=2"] {
        assert!(cells_of(&rest(host, &format!("GET /t/{target}"), "").await) == wide_cells());
    }
    let binary = [("Accept", "application/octet-stream")];
    let address = format!("{host}:8080");
    let bare = http::request(&Dialer::default(), &address, "GET /t/r/f:b", &binary, "").await;
    assert!(bare.text.as_bytes() == wide_cells()[1].1);

    // Thrift's framed transport, with the binary protocol.
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let start = |kind| [&[0x80, 1, 0, kind][..], &sized(b"getRow"), &[0; 4]].concat();
    let call = [&start(1)[..], &[11, 0, 1], &sized(b"t"), &[11, 0, 2], &sized(b"r"), &[0]].concat();
    let result = [15, 0, 0, 12, 0, 0, 0, 1, 11, 0, 1];
    let map = [13, 0, 2, 11, 12, 0, 0, 0, WIDE.len() as u8];
    let mut expected = [&start(2)[..], &result, &sized(b"r"), &map].concat();
    let row = table.get("r").await.unwrap().unwrap();
    for (cell, (column, value)) in row.cells().zip(wide_cells()) {
        let time = cell.timestamp().to_be_bytes();
        let fields = [&[11, 0, 1][..], &sized(&value), &[10, 0, 2], &time, &[0]].concat();
        expected.extend([sized(&column), fields].concat());
    }
    expected.extend([0, 0]);
    let mut socket = TcpStream::connect((&**host, 9090)).await.unwrap();
    socket.write_all(&sized(&call)).await.unwrap();
    let mut reply = vec![0; socket.read_u32().await.unwrap() as usize];
    socket.read_exact(&mut reply).await.unwrap();
    assert!(reply == expected);
}

#[tokio::test]
async fn a_scanner_that_lets_go_of_large_blocks_keeps_its_place_and_its_read_point() {
    // Scanners get a twentieth of that, which is less than one value.
    let cluster = Cluster::start_with(1, &["regionserver.memory=20MiB"]).await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();
    for column in 0..8 {
        table.put("r", "f", [column], vec![column; 3 * MIB / 2]).await.unwrap();
        if column == 5 {
            table.flush().await.unwrap();
        }
    }
    let (mut pieces, mut values) = (table.scan(Scan::all().in_pieces()), Vec::new());
    while let Some(piece) = pieces.try_next().await.unwrap() {
        values.extend(piece.cells().map(|cell| cell.value().to_vec()));
        table.put("r", "f", [7], "too late").await.unwrap();
    }
    assert!(values.into_iter().eq((0..8).map(|column| vec![column; 3 * MIB / 2])));
}

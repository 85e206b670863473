//! The console's pages, and what a stranger's page may ask of a node.

use basalt_client::TableOptions;
use basalt_harness::{Cluster, eventually};
use basalt_rpc::security::Dialer;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::http::{get, request};

const MARKUP: &str = r#"<img src=x onerror="alert(1)">&amp; 100%?#"#;
const ESCAPED: &str = "&lt;img src=x onerror=&quot;alert(1)&quot;&gt;&amp;amp; 100%?#";

#[tokio::test]
async fn names_and_contents_that_look_like_html_stay_text() {
    let cluster = Cluster::start(1).await;
    let (client, host) = (cluster.client().await, &cluster.hosts());
    let path = format!("/{MARKUP}/{MARKUP}");
    client.files().write(&path, MARKUP).await.unwrap();
    client.files().set_owner(&path, Some(MARKUP), Some(MARKUP)).await.unwrap();
    client.files().symlink(MARKUP, "/link").await.unwrap();
    let table =
        client.create_table_with("t", ["f"], TableOptions::new().split_at([MARKUP])).await.unwrap();
    table.put(MARKUP, "f", MARKUP, MARKUP).await.unwrap();

    let name = utf8_percent_encode(MARKUP, NON_ALPHANUMERIC).to_string();
    for (target, status) in [
        ("/files/".to_owned(), 200),
        ("/files/link".into(), 200),
        (format!("/files/{name}"), 200),
        (format!("/files/{name}/{name}"), 200),
        ("/tables/t".into(), 200),
        (format!("/files/{name}/absent"), 404),
        (format!("/tables/{name}"), 404),
        (format!("/{name}"), 404),
    ] {
        let page = get(host, &target).await;
        page.has(status, if status == 200 { ESCAPED } else { "&lt;img" });
        assert!(
            !page.text.contains("<img src=x") && !page.text.contains("://"),
            "{target}: {}",
            page.text
        );
        assert!(
            page.headers["Content-Security-Policy"]
                .to_str()
                .unwrap()
                .starts_with("default-src 'none'")
        );
    }
    get(host, "/files/").await.has(200, &format!(r#"href="/files/{name}""#));
    get(host, "/files/%ff").await.has(400, "not UTF-8");
}

#[tokio::test]
async fn a_long_listing_goes_on_over_pages() {
    let cluster = Cluster::start(1).await;
    let files = cluster.client().await.files();
    let paths = Vec::from_iter((0..1001).map(|number| format!("/many/{number:04} &")));
    futures::future::try_join_all(paths.iter().map(|path| files.mkdir_all(path))).await.unwrap();
    get(&cluster.hosts(), "/files/many").await.has(200, r#"href="?after=0999%20%26""#);
    let last = get(&cluster.hosts(), "/files/many?after=0999%20%26").await;
    assert!(!last.has(200, "1000 &amp;").text.contains("0999") && !last.text.contains("after="));
}

#[tokio::test]
async fn the_console_and_status_say_in_words_what_is_wrong() {
    let mut cluster = Cluster::start(3).await;
    let host = &cluster.nodes[0].host.clone();
    cluster.ok("status --healthy --wait 60").await;
    get(host, "/").await.has(200, "All is well.").has(200, "3 of 3");

    cluster.nodes[2].kill();
    let words = format!("{}:7420 does not answer.", cluster.nodes[2].host);
    assert!(cluster.ok("status --wait 60").await.contains(&words));
    get(host, "/").await.has(200, &words).has(200, "2 of 3");
    cluster.fails("status --healthy", &words).await;

    cluster.nodes[1].kill();
    eventually("the node is not ready", async || {
        (get(host, "/readyz").await.status == 503).then_some(())
    })
    .await;
    get(host, "/healthz").await.has(200, "alive");
    get(host, "/").await.has(200, "Some data cannot be served.").has(200, "no name node leads");
    get(host, "/metrics").await.has(200, "basalt_cluster_files_ready 0");
}

#[tokio::test]
async fn a_page_of_another_site_cannot_drive_a_node() {
    let cluster = Cluster::start_with(1, &["node.http_hosts=basalt.example"]).await;
    let (client, host) = (cluster.client().await, cluster.hosts());
    client.create_table("t", ["f"]).await.unwrap();
    let mkdir = format!("PUT /webhdfs/v1/made?op=MKDIRS&user.name={}", client.user());
    let send = async |port, line: &str, headers: &[(&str, &str)]| {
        request(&Dialer::default(), &format!("{host}:{port}"), line, headers, "").await
    };
    for (port, line) in
        [(9870, &*mkdir), (9870, "GET /files/"), (9870, "GET /metrics"), (8080, "DELETE /t/schema")]
    {
        send(port, line, &[("Origin", "https://evil.example")]).await.has(403, "other sites");
        send(port, line, &[("Origin", "null")]).await.has(403, "other sites");
        send(port, line, &[("Sec-Fetch-Site", "same-site"), ("Sec-Fetch-Dest", "script")])
            .await
            .has(403, "other sites");
        // Its name has been made to resolve to the node.
        let rebound = [("Host", "evil.example:9870"), ("Origin", "http://evil.example:9870")];
        send(port, line, &rebound).await.has(403, "node.http_hosts");
        send(port, line, &rebound[..1]).await.has(403, "node.http_hosts");
    }
    send(9870, "GET /", &[("Sec-Fetch-Site", "cross-site"), ("Sec-Fetch-Dest", "document")])
        .await
        .has(200, "Basalt");
    for name in ["localhost:9870", "Basalt.Example", "[::1]:80"] {
        send(9870, "GET /", &[("Host", name)]).await.has(200, "Basalt");
    }

    // A page can also post any bytes to the ports that do not speak HTTP.
    let calls = b"\x80\x01\0\x01\0\0\0\x0cdisableTable\0\0\0\x01\x0b\0\x01\0\0\0\x01t\0";
    for port in [7420, 8020, 9866, 9867, 16000, 16020, 2181, 9090] {
        let mut socket = tokio::net::TcpStream::connect((&*host, port)).await.unwrap();
        let head =
            format!("POST / HTTP/1.1\r\nHost: {host}\r\nContent-Length: {}\r\n\r\n", calls.len());
        socket.write_all(&[head.as_bytes(), calls].concat()).await.unwrap();
        let hung_up =
            tokio::time::timeout(basalt_harness::TIMEOUT / 3, socket.read_to_end(&mut Vec::new()))
                .await;
        assert!(hung_up.is_ok(), "{port}");
    }
    assert!(client.table("t").schema().await.unwrap().is_enabled());
    assert_eq!(cluster.ok("fs ls /").await, "");
}

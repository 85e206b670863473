//! WebHDFS, as an HTTP client sees it.

mod snapshots;

use axum::body::{Body, to_bytes};
use basalt_client::{CreateOptions, FileSystem};
use basalt_harness::{Cluster, eventually};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use hyper::client::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::attributes::pattern;

struct Web {
    cluster: Cluster,
    files: FileSystem,
    superuser: String,
}

impl Web {
    async fn start() -> Self {
        let cluster = Cluster::start(1).await;
        let client = cluster.client().await;
        Self { files: client.files(), superuser: client.user().to_owned(), cluster }
    }

    fn address(&self) -> String {
        format!("{}:9870", self.cluster.hosts())
    }

    /// `line` is a method, a path and a query. It is the superuser's unless it names a user.
    fn request(&self, line: &str) -> hyper::http::request::Builder {
        let (method, target) = line.split_once(' ').unwrap();
        let user = if line.contains("user.name=") {
            "".into()
        } else {
            format!("&user.name={}", self.superuser)
        };
        let request = Request::builder().method(method).uri(format!("/webhdfs/v1{target}{user}"));
        request.header("Host", self.address())
    }

    async fn exchange(&self, request: Request<Body>) -> Response<Body> {
        let socket = TcpStream::connect(self.address()).await.unwrap();
        let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await.unwrap();
        tokio::spawn(connection);
        sender.send_request(request).await.unwrap().map(Body::new)
    }

    /// Follows a redirect, and sends `body` only then.
    async fn send(&self, line: &str, body: impl Into<Body>) -> Response<Body> {
        let first = self.exchange(self.request(line).body(Body::empty()).unwrap()).await;
        if first.status() != 307 {
            return first;
        }
        let location = first.headers()["Location"].to_str().unwrap();
        let target = location.strip_prefix(&format!("http://{}", self.address())).unwrap();
        self.exchange(self.request(line).uri(target).body(body.into()).unwrap()).await
    }

    async fn bytes(&self, line: &str, body: impl Into<Body>, status: u16) -> Bytes {
        let (head, body) = self.send(line, body).await.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        assert_eq!(head.status, status, "{line}: {body:?}");
        body
    }

    /// The JSON of a success, or null for an empty one.
    async fn ok(&self, line: &str) -> Value {
        let body = self.bytes(line, (), 200).await;
        if body.is_empty() { Value::Null } else { serde_json::from_slice(&body).unwrap() }
    }

    async fn says(&self, line: &str, verdict: bool) {
        assert_eq!(self.ok(line).await, json!({ "boolean": verdict }), "{line}");
    }

    async fn fails(&self, line: &str, status: u16, exception: &str, words: &str) {
        let answer: Value = serde_json::from_slice(&self.bytes(line, (), status).await).unwrap();
        let [name, class, message] = ["exception", "javaClassName", "message"]
            .map(|field| answer["RemoteException"][field].as_str().unwrap());
        assert!(
            name == exception && class.ends_with(name) && message.contains(words),
            "{line}: {answer}"
        );
    }

    /// Sends the start of a body, and waits until the gateway has seen that no more will come.
    async fn break_off(&self, line: &str, sent: usize) {
        let request = self.request(line).body(()).unwrap();
        let (method, uri, promised) = (request.method(), request.uri(), sent + 1);
        let head = format!(
            "{method} {uri}&data=true HTTP/1.1\r\nHost: {}\r\nContent-Length: {promised}\r\n\r\n",
            self.address()
        );
        let mut socket = TcpStream::connect(self.address()).await.unwrap();
        socket.write_all(&[head.into_bytes(), pattern(sent)].concat()).await.unwrap();
        socket.shutdown().await.unwrap();
        let mut answer = String::new();
        let _ = socket.read_to_string(&mut answer).await;
        assert!(!answer.starts_with("HTTP/1.1 2"), "{answer}");
    }
}

fn suffixes(statuses: &Value) -> Vec<&str> {
    let all = statuses["FileStatuses"]["FileStatus"].as_array().unwrap();
    all.iter().map(|status| status["pathSuffix"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn bytes_go_in_and_out_in_two_steps() {
    let (web, bytes) = (Web::start().await, pattern(7 << 20));
    let create =
        "PUT /d/f?op=create&blockSize=1048576&replication=2&permission=600&overwrite=False";
    let pointed = web.ok(&format!("{create}&noredirect=true")).await;
    let location = pointed["Location"].as_str().unwrap();
    assert!(location.starts_with(&format!("http://{}/webhdfs/v1/d/f?", web.address())));
    assert!(!location.contains("noredirect") && web.files.stat("/d").await.is_err());

    web.bytes(create, bytes[..2_000_000].to_vec(), 201).await;
    let pieces: Vec<_> = bytes[2_000_000..].chunks(30_000).map(<[u8]>::to_vec).collect();
    let chunked = Body::from_stream(stream::iter(pieces).map(std::io::Result::Ok));
    web.bytes("POST /d/f?op=APPEND", chunked, 200).await;
    for (range, expected) in [
        ("", &bytes[..]),
        ("&offset=5&length=10", &bytes[5..15]),
        ("&offset=1000000&length=3000000", &bytes[1_000_000..4_000_000]),
        ("&offset=7340030&length=99", &bytes[7_340_030..]),
        ("&offset=7340032", &[]),
    ] {
        assert!(
            web.bytes(&format!("GET /d/f?op=OPEN{range}"), (), 200).await == expected,
            "{range}"
        );
    }
    web.fails("GET /d/f?op=OPEN&offset=7340033", 403, "EOFException", "7340032").await;

    let status = &web.ok("GET /d/f?op=GETFILESTATUS").await["FileStatus"];
    let fields = ["type", "length", "blockSize", "replication", "permission", "pathSuffix"];
    assert_eq!(
        json!(fields.map(|field| &status[field])),
        json!(["FILE", 7 << 20, 1 << 20, 2, "600", ""])
    );
    let sum = &web.ok("GET /d/f?op=GETFILECHECKSUM").await["FileChecksum"];
    let shown =
        format!("{} {}", sum["algorithm"].as_str().unwrap(), sum["bytes"].as_str().unwrap());
    let own = web.files.checksum("/d/f", Default::default()).await.unwrap();
    assert_eq!(shown, format!("{own}00000000"));

    let found = web.ok("GET /d/f?op=GETFILEBLOCKLOCATIONS&offset=1048576&length=1048577").await;
    let found = found["BlockLocations"]["BlockLocation"].as_array().unwrap();
    assert_eq!((found.len(), &found[1]["offset"]), (2, &json!(2 << 20)));
    assert_eq!(found[0]["hosts"], json!([web.cluster.hosts()]));
    let found = &web.ok("GET /d/f?op=GET_BLOCK_LOCATIONS&length=1").await["LocatedBlocks"];
    assert_eq!(found["locatedBlocks"][0]["locations"][0]["xferPort"], 9866);
    assert_eq!(
        json!([found["fileLength"], found["lastLocatedBlock"]["startOffset"]]),
        json!([7 << 20, 6 << 20])
    );

    // The refusal reaches a client that sends all it has before it listens.
    web.bytes(create, bytes, 403).await;
    web.bytes("PUT /d/f?op=CREATE&createflag=CREATE%2COVERWRITE", "new", 201).await;
    assert_eq!(web.files.read("/d/f").await.unwrap(), "new");
}

#[tokio::test]
async fn an_upload_that_breaks_off_leaves_the_file_as_it_was() {
    let web = Web::start().await;
    web.files.write("/old", "old").await.unwrap();
    web.break_off("PUT /new?op=CREATE", 3 << 20).await;
    web.break_off("PUT /old?op=CREATE&overwrite=true", 3 << 20).await;
    web.break_off("POST /old?op=APPEND", 3 << 20).await;
    let once_closed = async || {
        let is_closed = async || web.files.stat("/old").await.ok().filter(|old| !old.is_open());
        eventually("the file is closed", is_closed).await;
        web.files.read("/old").await.unwrap()
    };
    assert_eq!(once_closed().await, "old");
    assert_eq!(suffixes(&web.ok("GET /?op=LISTSTATUS").await), ["old"]);

    // This one has reached the data nodes.
    web.break_off("POST /old?op=APPEND", 12 << 20).await;
    assert_eq!(once_closed().await.len(), 3);
}

#[tokio::test]
async fn a_download_that_breaks_off_is_an_error() {
    let web = Web::start().await;
    let mut writer =
        web.files.create_with("/f", CreateOptions::new().block_size(1 << 20)).await.unwrap();
    writer.write_bytes(pattern(48 << 20).into()).await.unwrap();
    writer.close().await.unwrap();
    let download = web.send("GET /f?op=OPEN", ()).await;
    web.files.remove("/f").await.unwrap();
    let emptied =
        async || web.files.data_nodes().await.ok().filter(|nodes| nodes[0].used < 1 << 20);
    eventually("the replicas are deleted", emptied).await;
    assert_eq!(download.status(), 200);
    assert!(to_bytes(download.into_body(), usize::MAX).await.is_err());
}

#[tokio::test]
async fn every_name_round_trips() {
    let web = Web::start().await;
    for name in ["100%", "%41", "%2F", "a+b", "a b", "a;b=c", "?#&", "Zoë 日本", "\"\\\n", "null"]
    {
        let (encoded, path) =
            (utf8_percent_encode(name, NON_ALPHANUMERIC).to_string(), format!("/to/{name}"));
        // In a path, Java leaves these as they are.
        let in_path = encoded.replace("%2B", "+").replace("%3B", ";").replace("%3D", "=");
        web.bytes(&format!("PUT /from/{in_path}?op=CREATE"), name, 201).await;
        assert_eq!(suffixes(&web.ok("GET /from?op=LISTSTATUS").await), [name]);
        web.says("PUT /to?op=MKDIRS", true).await;
        let in_query = encoded.replace("%20", "+");
        web.says(&format!("PUT /from/{in_path}?op=RENAME&destination=/to/{in_query}"), true).await;
        assert_eq!(web.files.read(&path).await.unwrap(), name);
        assert_eq!(web.bytes(&format!("GET /to/{in_path}?op=OPEN"), (), 200).await, name);
    }
}

#[tokio::test]
async fn a_long_listing_comes_whole_or_in_batches() {
    let web = Web::start().await;
    let names: Vec<_> = (0..2001).map(|number| format!("{number:04}")).collect();
    let make = async |name| web.files.mkdir_all(&format!("/d/{name}")).await;
    stream::iter(&names).map(Ok).try_for_each_concurrent(64, make).await.unwrap();
    assert_eq!(suffixes(&web.ok("GET /d?op=LISTSTATUS").await), names);
    for (after, expected, remaining) in [("", &names[..1000], 1), ("1499", &names[1500..], 0)] {
        let batch = &web.ok(&format!("GET /d?op=LISTSTATUS_BATCH&startAfter={after}")).await["DirectoryListing"];
        assert_eq!(suffixes(&batch["partialListing"]), expected);
        assert_eq!(batch["remainingEntries"], remaining);
    }
    web.files.write("/file", "").await.unwrap();
    assert_eq!(suffixes(&web.ok("GET /file?op=LISTSTATUS").await), [""]);
    assert_eq!(suffixes(&web.ok("GET /d/0000?op=LISTSTATUS").await), [""; 0]);
}

#[tokio::test]
async fn the_tree_changes_by_the_rules_of_hdfs() {
    let web = Web::start().await;
    for (path, text) in [("/d/a", "12345"), ("/d/b", "67"), ("/c", "89"), ("/e", "")] {
        web.files.write(path, text).await.unwrap();
    }
    web.says("PUT /c?op=RENAME&destination=/d", true).await;
    web.says("PUT /c?op=RENAME&destination=/d", false).await;
    web.says("PUT /d/a?op=RENAME&destination=/e", false).await;
    let exact = "PUT /d/a?op=RENAME&destination=/e&renameoptions";
    web.fails(&format!("{exact}=NONE"), 403, "FileAlreadyExistsException", "/e").await;
    web.says("POST /d/a?op=TRUNCATE&newlength=3", true).await;
    web.ok("POST /d/a?op=CONCAT&sources=/d/b,/d/c").await;
    assert_eq!(web.ok(&format!("{exact}=OVERWRITE")).await, Value::Null);
    assert_eq!(web.files.read("/e").await.unwrap(), "1236789");

    web.says("PUT /d/x/y?op=MKDIRS", true).await;
    web.fails("DELETE /d?op=DELETE", 403, "PathIsNotEmptyDirectoryException", "/d").await;
    web.says("DELETE /d?op=DELETE&recursive=True", true).await;
    web.says("DELETE /d?op=DELETE", false).await;
    web.says("DELETE /?op=DELETE&recursive=true", false).await;
    assert_eq!(suffixes(&web.ok("GET ?op=LISTSTATUS").await), ["e"]);
}

#[tokio::test]
async fn attributes_quotas_and_totals_are_set_and_read() {
    let web = Web::start().await;
    web.files.write("/d/f", "12345").await.unwrap();
    for line in [
        "/d/f?op=SETOWNER&owner=ann&group=staff",
        "/d/f?op=SETPERMISSION&permission=640",
        "/d/f?op=SETTIMES&modificationtime=1000&accesstime=2000",
        "/d/f?op=SETTIMES&modificationtime=3000&accesstime=-1",
        "/d/f?op=SETREPLICATION&replication=2",
        "/d/f?op=SETACL&aclspec=user::rw-,group::r--,other::---,user:cy:r--",
        "/d/f?op=MODIFYACLENTRIES&aclspec=user:bob:r--",
        "/d/f?op=REMOVEACLENTRIES&aclspec=user:cy:",
        "/d/f?op=SETXATTR&xattr.name=user.a&xattr.value=0x00ff&flag=CREATE",
        "/d/f?op=SETXATTR&xattr.name=user.b&flag=CREATE",
        "/d/f?op=REMOVEXATTR&xattr.name=user.b",
        "/d?op=SETQUOTA&namespacequota=9&storagespacequota=99",
        "/d?op=SETQUOTA&storagespacequota=-1",
        "/d?op=MODIFYACLENTRIES&aclspec=default:user:bob:r--",
        "/d?op=REMOVEDEFAULTACL",
    ] {
        web.ok(&format!("PUT {line}")).await;
    }
    web.says("PUT /d?op=SETREPLICATION&replication=2", false).await;
    web.ok("GET /d/f?op=CHECKACCESS&fsaction=r--&user.name=bob").await;
    web.fails(
        "GET /d/f?op=CHECKACCESS&fsaction=rw-&user.name=bob",
        403,
        "AccessControlException",
        "bob",
    )
    .await;
    for (line, at, expected) in [
        ("/d/f?op=GETFILESTATUS", "/FileStatus/modificationTime", json!(3000)),
        ("/d/f?op=GETFILESTATUS", "/FileStatus/accessTime", json!(2000)),
        ("/d/f?op=GETFILESTATUS", "/FileStatus/aclBit", json!(true)),
        ("/d/f?op=GETACLSTATUS", "/AclStatus/entries", json!(["user:bob:r--", "group::r--"])),
        ("/d/f?op=GETACLSTATUS", "/AclStatus/owner", json!("ann")),
        ("/d?op=GETACLSTATUS", "/AclStatus/entries", json!([])),
        (
            "/d/f?op=GETXATTRS&encoding=HEX",
            "/XAttrs",
            json!([{ "name": "user.a", "value": "0x00ff" }]),
        ),
        ("/d/f?op=GETXATTRS&xattr.name=user.a", "/XAttrs/0/value", json!("0sAP8=")),
        ("/d/f?op=LISTXATTRS", "/XAttrNames", json!(r#"["user.a"]"#)),
        ("/d?op=GETCONTENTSUMMARY", "/ContentSummary/spaceConsumed", json!(10)),
        ("/d?op=GETCONTENTSUMMARY", "/ContentSummary/spaceQuota", json!(-1)),
        ("/d?op=GETQUOTAUSAGE", "/QuotaUsage/quota", json!(9)),
        ("/d?op=GETQUOTAUSAGE", "/QuotaUsage/fileAndDirectoryCount", json!(2)),
        ("/?op=GETSERVERDEFAULTS", "/FsServerDefaults/checksumType", json!(2)),
        ("/?op=GETSTATUS", "/FsStatus/capacity", json!(web.files.space().await.unwrap().capacity)),
        ("/?op=GETHOMEDIRECTORY&user.name=", "/Path", json!("/user/dr.who")),
        ("/?op=GETTRASHROOT&doas=ann", "/Path", json!("/user/ann/.Trash")),
        ("/?op=GETDELEGATIONTOKEN", "/Token", json!(null)),
    ] {
        assert_eq!(web.ok(&format!("GET {line}")).await.pointer(at), Some(&expected), "{line}");
    }
    web.ok("PUT /d/f?op=REMOVEACL").await;
    web.fails("GET /d/f?op=OPEN&user.name=bob", 403, "AccessControlException", "bob").await;
}

#[tokio::test]
async fn failures_have_the_classes_and_statuses_of_hdfs() {
    let web = Web::start().await;
    web.files.write("/f", "x").await.unwrap();
    let (missing, illegal) = ((404, "FileNotFoundException"), (400, "IllegalArgumentException"));
    let (refused, denied) =
        ((400, "UnsupportedOperationException"), (403, "AccessControlException"));
    for (line, (status, exception), words) in [
        ("GET /no?op=LISTSTATUS", missing, "File does not exist: /no"),
        ("GET /no?op=OPEN&noredirect=true", missing, "/no"),
        ("POST /no?op=APPEND&noredirect=true", missing, "/no"),
        ("GET /f/x?op=GETFILESTATUS", missing, "/f"),
        ("PUT /no/x?op=CREATE&createparent=false", missing, "/no"),
        ("PUT /no?op=CREATE&createflag=OVERWRITE", missing, "/no"),
        ("PUT /f?op=CREATE", (403, "FileAlreadyExistsException"), "/f"),
        ("PUT /f/x?op=MKDIRS", (403, "ParentNotDirectoryException"), "/f"),
        ("PUT /a:b?op=MKDIRS", (400, "InvalidPathException"), "colon"),
        ("PUT /x?op=MKDIRS&user.name=", denied, "dr.who"),
        ("DELETE /f?op=DELETE&user.name=basalt:system", denied, "reserved"),
        ("GET /f?op=OPEN&user.name=ann&doas=bob", (403, "AuthorizationException"), "ann"),
        ("GET /f?offset=1", refused, "op is missing"),
        ("GET /f?op=OPEN&offset=-1", illegal, "offset"),
        ("GET /f?op=OPEN&offset=0&offset=1", illegal, "more than one"),
        ("GET /%ff?op=OPEN", illegal, "UTF-8"),
        ("DELETE /f?op=DELETE&recursive=yes", illegal, "recursive"),
        ("PUT /f?op=SETACL&aclspec=user", illegal, "aclspec"),
        ("GET /f?op=DELETE", illegal, "DELETE in a GET"),
        ("PUT /f?op=SETECPOLICY", refused, "SETECPOLICY"),
        ("PUT /x?op=CREATE&createflag=CREATE,APPEND", refused, "createflag=APPEND"),
        ("GET /f?op=OPEN&delegation=abc", refused, "delegation"),
    ] {
        web.fails(line, status, exception, words).await;
    }
    let foreign =
        web.request("POST /f?op=TRUNCATE&newlength=0").header("Origin", "http://elsewhere");
    assert_eq!(web.exchange(foreign.body(Body::empty()).unwrap()).await.status(), 403);
    assert_eq!(web.files.read("/f").await.unwrap(), "x");
}

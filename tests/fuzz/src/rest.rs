//! The REST gateway. An input is a line with a method, a media type and a target, and then the body.

use std::net::SocketAddr;
use std::sync::LazyLock;

use basalt_http::HttpAuth;

use crate::protobuf::{bytes, message, number};
use crate::{servers, split_line};

static SERVER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let client = servers::client();
    let http_auth = HttpAuth { authenticator: Default::default(), hosts: [].into() };
    servers::start(|listener| basalt_hbase::serve_rest(listener, http_auth, client))
});

pub fn run(input: &[u8]) -> bool {
    let (line, body) = split_line(input);
    let line = String::from_utf8_lossy(line);
    // A carriage return could end the head early, and keep the connection open.
    let line = line.replace('\r', "");
    let [method, media, target] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { return false };
    let (length, encoding) =
        (body.len(), if body.starts_with(&[0x1F]) { "gzip" } else { "identity" });
    let head = format!(
        "{method} {target} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nAccept: {media}\r\n\
         Content-Type: {media}\r\nContent-Encoding: {encoding}\r\nContent-Length: {length}\r\n\r\n"
    );
    servers::is_understood_while_open(*SERVER, &[head.as_bytes(), body].concat())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |line: &str, body: &[u8]| [line.as_bytes(), b"\n", body].concat();
    let cell = message(2, &[bytes(2, "f:q"), number(3, 1), bytes(4, "v")]);
    let family = message(3, &[bytes(1, "f"), message(2, &[bytes(1, "TTL"), bytes(2, "9")])]);
    let filter = r#"{"type":"FilterList","op":"MUST_PASS_ONE","filters":[{"type":"RowFilter",
        "op":"LESS","comparator":{"type":"BinaryComparator","value":"cg=="}}]}"#;
    vec![
        seed("PUT application/json /t/r", br#"{"Row":[{"Cell":[{"column":"Zjpx","$":[1]}]}]}"#),
        seed(
            "PUT text/xml /t/r/f:q",
            br#"<CellSet><Row key="cg=="><Cell>d&#103;</Cell></Row></CellSet>"#,
        ),
        seed("PUT application/x-protobuf /t/r", &message(1, &[bytes(1, "r"), cell])),
        seed("POST application/protobuf /t/schema", &family),
        seed(
            "PUT text/xml /t/scanner",
            format!("<Scanner><filter>{filter}</filter></Scanner>").as_bytes(),
        ),
        seed("POST application/json /namespaces/n", br#"{"properties":{"a":1.5}}"#),
        seed("GET text/*;q=0.5,*/* /t/cg,cw/Zjpx/1,2?e=b64&v=2", b""),
        seed("GET */* /t/multiget/f?row=a%2Fg:q&filter_b64=S2V5T25seUZpbHRlcigp", b""),
    ]
}

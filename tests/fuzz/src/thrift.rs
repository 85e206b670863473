//! The Thrift gateway. An input is a whole connection.

use std::net::SocketAddr;
use std::sync::LazyLock;

use crate::{framed, servers};

static SERVER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let client = servers::client();
    servers::start(|listener| basalt_hbase::serve_thrift(listener, client, Default::default()))
});

pub fn run(input: &[u8]) -> bool {
    servers::is_understood(*SERVER, input)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let text = |id, text: &str| [&[11, 0, id], &framed(text.as_bytes())[..]].concat();
    let list_of_one = |id, fields: &[u8]| [&[15, 0, id, 12, 0, 0, 0, 1], fields, &[0]].concat();
    let call = |method: &str, rest: &[u8]| {
        [&[0x80, 1, 0, 1], &framed(method.as_bytes())[..], &[0; 4], &text(1, "t"), rest, &[0]]
            .concat()
    };
    let mutations = list_of_one(3, &[text(2, "f:q"), text(3, "v")].concat());
    let scan = [&[12, 0, 2], &text(1, "a")[..], &text(6, "KeyOnlyFilter()"), &[0]].concat();
    let cells = list_of_one(2, &[text(1, "f"), text(2, "q"), text(3, "v")].concat());
    let row = [&[12, 0, 2], &text(1, "row")[..], &cells, &[0]].concat();
    let binary = [
        call("getRow", &text(2, "row")),
        call("mutateRow", &[text(2, "row"), mutations].concat()),
        call("scannerOpenWithScan", &scan),
        call("put", &row),
        call(
            "get",
            &[&[12, 0, 2], &text(1, "row")[..], &text(6, "KeyOnlyFilter()"), &[0]].concat(),
        ),
        call("append", &row),
        call("createTable", &list_of_one(2, &text(1, "f:"))),
    ];
    let compact = b"\x82\x21\x01\x11getRowWithColumns\x18\x01t\x18\x01r\x19\x18\x03f:q\x1b\x01\x88\x01k\x01v\0";
    let calls = binary.into_iter().chain([compact.to_vec()]);
    calls.flat_map(|call| [framed(&call), call]).collect()
}

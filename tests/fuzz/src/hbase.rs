//! HBase RPC. An input is a whole connection, or a line and then its bytes. The line names a service and
//! a method, for its arguments; a filter's class, for its message; or `cells`, for a cell block.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use basalt_hbase::ipc::{Options, serve};
use basalt_proto::rights::Authorizer;

use crate::protobuf::*;
use crate::servers::{self, StandIn};
use crate::{framed, split_line};

const PACKAGE: &str = "org.apache.hadoop.hbase.filter.";
const ROWS: &str = "ClientService";
const REGION: &str = "t,,1000000000002.";
const META: &str = "hbase:meta,,1";

static SERVER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let options = Options {
        address: "127.0.0.1:16020".into(),
        client: servers::client(),
        region_server: Some(Arc::new(StandIn)),
        scanner_lease: Duration::from_millis(100),
        authenticator: Default::default(),
        authorizer: Authorizer { accounts: Arc::new(StandIn), enforces: false },
    };
    servers::start(|listener| serve(listener, options))
});

pub fn run(input: &[u8]) -> bool {
    let (line, rest) = split_line(input);
    let line = String::from_utf8_lossy(line);
    let request = match line.split_once(' ') {
        _ if input.starts_with(b"HBas") => input.to_vec(),
        Some(("cells", kind)) => {
            let mutation = [bytes(1, "row"), number(2, kind.parse().unwrap_or(0)), number(8, 2)];
            connection(ROWS, "Mutate", &[region(REGION), message(2, &mutation)].concat(), rest)
        }
        Some((service, method)) => connection(service, method, rest, &[]),
        None => connection(ROWS, "Get", &get(&[bytes(4, class(&line, rest))]), &[]),
    };
    servers::is_understood(*SERVER, &request)
}

fn connection(service: &str, method: &str, arguments: &[u8], cells: &[u8]) -> Vec<u8> {
    let greeting = [bytes(2, service), bytes(3, "org.apache.hadoop.hbase.codec.KeyValueCodec")];
    let block = message(5, &[number(1, cells.len() as u64)]);
    let header = [number(1, 1), bytes(3, method), number(4, 1), block].concat();
    let call = [&delimited(&header), &delimited(arguments), cells].concat();
    [&b"HBas\0\x50"[..], &framed(&greeting.concat()), &framed(&call)].concat()
}

fn region(name: &str) -> Vec<u8> {
    message(1, &[number(1, 1), bytes(2, name)])
}

fn get(fields: &[Vec<u8>]) -> Vec<u8> {
    [region(REGION), message(2, &[bytes(1, "row"), fields.concat()])].concat()
}

/// A filter or a comparator.
fn class(name: &str, body: &[u8]) -> Vec<u8> {
    [bytes(1, format!("{PACKAGE}{name}")), bytes(2, body)].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![connection(ROWS, "Get", &get(&[]), &[])];
    let mut add = |line: &str, rest: &[Vec<u8>]| {
        seeds.push([line.as_bytes(), b"\n", &rest.concat()].concat())
    };

    let cell = |kind| {
        let key = [&b"\0\x03row\x01fq"[..], &[0; 8], &[kind]].concat();
        framed(&[&(key.len() as u32).to_be_bytes()[..], &[0, 0, 0, 8], &key, &[1; 8]].concat())
    };
    for (kind, code) in [(0, 4), (1, 4), (2, 4), (3, 8), (3, 14)] {
        add(&format!("cells {kind}"), &[cell(code), cell(code)]);
    }

    let changes = message(3, &[bytes(1, "f"), message(2, &[bytes(1, "q"), bytes(2, [1; 8])])]);
    let mutation = message(2, &[bytes(1, "row"), number(2, 2), changes, number(9, 1)]);
    let equal = class("BinaryComparator", &message(1, &[bytes(1, "v")]));
    let condition = [bytes(1, "row"), bytes(2, "f"), bytes(3, "q"), number(4, 2), bytes(5, &equal)];
    add("ClientService Mutate", &[region(REGION), mutation.clone(), message(3, &condition)]);
    let actions =
        [message(3, &[number(1, 0), mutation]), message(3, &[message(3, &[bytes(1, "row")])])];
    add("ClientService Multi", &[message(1, &[region(REGION), number(2, 0), actions.concat()])]);
    add("ClientService Get", &[get(&[message(2, &[bytes(1, "f"), bytes(2, "q")])])]);
    for name in [REGION, META] {
        let scan = [bytes(3, "t,a,99999999999999"), bytes(4, "t,,0"), number(15, 1)];
        add("ClientService Scan", &[region(name), message(2, &scan), number(4, 5)]);
    }

    let source = include_str!("../../../gateway/hbase/src/ipc/filter.rs");
    let classes =
        |end| source.split('"').filter(move |it: &&str| it.ends_with(end) && !it.contains(' '));
    let prefix = class("PrefixFilter", &bytes(1, "r"));
    add("FilterList", &[number(1, 1), bytes(2, &prefix), bytes(2, &prefix)]);
    for filter in classes("Filter") {
        add(filter, &[bytes(1, "f"), bytes(2, "q"), number(3, 2), bytes(4, &equal)]);
        add(filter, &[message(1, &[bytes(1, "a"), bytes(2, [0])])]);
        add(filter, &[number(1, 1)]);
    }
    for comparator in classes("Comparator") {
        let body = class(comparator, &message(1, &[bytes(1, "12345678")]));
        add("RowFilter", &[message(1, &[number(1, 2), bytes(2, body)])]);
    }

    let table = message(1, &[bytes(1, "default"), bytes(2, "t")]);
    let family = message(3, &[bytes(1, "f"), message(2, &[bytes(1, "VERSIONS"), bytes(2, "3")])]);
    for method in methods(include_str!("../../../gateway/hbase/protos/hbase_admin.proto")) {
        add(&format!("AdminService {method}"), &[region(REGION)]);
        add(&format!("MasterService {method}"), &[message(1, &[table.clone(), family.clone()])]);
        add(&format!("MasterService {method}"), std::slice::from_ref(&table));
    }
    seeds
}

//! The ZooKeeper responder. An input is a whole connection.

use std::net::SocketAddr;
use std::sync::LazyLock;

use basalt_hbase::ipc::serve_zookeeper;

use crate::{contains, framed, servers};

static SERVER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let client = servers::client();
    servers::start(|listener| serve_zookeeper(listener, client, "127.0.0.1:16000".into()))
});

pub fn run(input: &[u8]) -> bool {
    contains(&servers::exchange(*SERVER, input), b"PBUF")
}

pub fn seeds() -> Vec<Vec<u8>> {
    let greeting = framed(&[&[0; 24][..], &framed(&[0; 16]), &[0]].concat());
    let request = |op: i32, rest: &[u8]| {
        [greeting.clone(), framed(&[&[0, 0, 0, 1], &op.to_be_bytes(), rest].concat())].concat()
    };
    let path = framed(b"/hbase/master");
    let mut seeds = Vec::from([4, 3, 8, 9, 11, 12, 1, -11].map(|op| request(op, &path)));
    seeds.push(request(101, &[&[0; 11][..], &[1], &path].concat()));
    seeds.extend(
        ["/hbase/table", "/hbase/table/t"].map(|path| request(4, &framed(path.as_bytes()))),
    );
    seeds
}

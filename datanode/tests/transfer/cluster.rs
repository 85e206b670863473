use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use basalt_client::{Client, CreateOptions, FileSystem, FileWriter};
use basalt_datanode::{Config, DataNode, Options};
use basalt_proto::block::{DataNodeInfo, LocatedBlock};
use basalt_proto::node::{self, Member};
use basalt_proto::rpc::Role;
use basalt_proto::{datanode, namenode};
use basalt_rpc::Router;
use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::name_node::{MockNameNode, State};

pub const CLUSTER: u64 = 77;
pub const PATH: &str = "/file";

/// Data nodes have ids from 1, and every pipeline is in that order.
pub struct Cluster {
    pub name_node: Arc<MockNameNode>,
    pub client: Client,
    pub files: FileSystem,
    pub config: Config,
    name_nodes: Vec<Member>,
    nodes: Vec<Node>,
}

struct Node {
    me: Member,
    router: Router,
    running: Option<Arc<DataNode>>,
    dir: TempDir,
}

impl Cluster {
    pub async fn start(size: u64) -> Self {
        let (name_node, (me, router)) = (Arc::new(MockNameNode::default()), listen(100).await);
        router.add::<namenode::NameNode>(name_node.clone());
        let name_nodes = vec![me];
        let founded =
            node::Cluster { id: CLUSTER, name_nodes: name_nodes.clone(), ..Default::default() };
        let client = basalt_client::internal::system_client(&founded, 0);
        let (files, config) = (client.files(), Config::default());
        let mut cluster = Self { name_node, client, files, config, name_nodes, nodes: Vec::new() };
        for id in 1..=size {
            let (me, router) = listen(id).await;
            cluster.nodes.push(Node { me, router, running: None, dir: TempDir::new().unwrap() });
            cluster.launch(id).await;
        }
        cluster
    }

    pub async fn launch(&mut self, id: u64) {
        let node = &mut self.nodes[id as usize - 1];
        let former =
            self.name_node.0.lock().nodes.get(&id).map(|node| node.transfer_address.clone());
        // Each node has an address of its own, so that no other test can take over its port.
        let fresh =
            || format!("127.{}.{}.{id}:0", rand::random_range(1..255), rand::random::<u8>());
        let transfer = TcpListener::bind(former.unwrap_or_else(fresh)).await.unwrap();
        let (me, dir, name_nodes) =
            (node.me.clone(), node.dir.path().into(), self.name_nodes.clone());
        self.name_node.0.lock().reported.remove(&id);
        let options = Options {
            cluster: CLUSTER,
            me,
            dir,
            name_nodes,
            authenticator: Default::default(),
            transfer,
            advertised: None,
            may_delete: tokio::sync::watch::channel(true).1,
            known: tokio::sync::watch::channel(node::Cluster::default()).1,
            rpc_port: 1,
            http_port: 2,
        };
        let running = DataNode::start(self.config.clone(), options).await.unwrap();
        node.router.add::<datanode::DataNode>(running.clone());
        node.running = Some(running);
        self.until(|state| state.reported.contains_key(&id)).await;
    }

    pub async fn stop(&mut self, id: u64) {
        let node = &mut self.nodes[id as usize - 1];
        node.router.remove(Role::DataNode);
        node.running.take().unwrap().stop().await;
    }

    pub async fn create(&self, block_size: u64) -> FileWriter {
        self.files.create_with(PATH, CreateOptions::new().block_size(block_size)).await.unwrap()
    }

    /// A writer that fails with its pipeline, as a region server's log does.
    pub async fn create_brittle(&self, block_size: u64) -> FileWriter {
        let options = CreateOptions::new().block_size(block_size).without_pipeline_recovery();
        self.files.create_with(PATH, options).await.unwrap()
    }

    pub async fn write(&self, block_size: u64, bytes: &Bytes) {
        let mut writer = self.create(block_size).await;
        writer.write_bytes(bytes.clone()).await.unwrap();
        writer.close().await.unwrap();
    }

    pub fn node(&self, id: u64) -> DataNodeInfo {
        self.name_node.0.lock().nodes[&id].clone()
    }

    pub fn blocks(&self) -> Vec<LocatedBlock> {
        self.name_node.0.lock().blocks.clone()
    }

    pub fn replica_files(&self, id: u64) -> Vec<PathBuf> {
        let dir = self.nodes[id as usize - 1].dir.path().join("00");
        dir.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
    }

    /// Flips a bit at `position` of each of the node's files.
    pub fn damage(&self, id: u64, position: u64) {
        for path in self.replica_files(id) {
            let (file, mut byte) =
                (std::fs::File::options().read(true).write(true).open(path).unwrap(), [0]);
            file.read_exact_at(&mut byte, position).unwrap();
            file.write_all_at(&[byte[0] ^ 1], position).unwrap();
        }
    }

    pub async fn until(&self, holds: impl Fn(&State) -> bool) {
        let started = Instant::now();
        while !holds(&self.name_node.0.lock()) {
            assert!(started.elapsed() < Duration::from_secs(30), "the name node never saw it");
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

async fn listen(id: u64) -> (Member, Router) {
    let (listener, router) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Router::default());
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(basalt_rpc::serve(
        listener,
        basalt_rpc::Routes::new(router.grpc_service()),
        Default::default(),
    ));
    (Member { id, address }, router)
}

pub fn noise(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    StdRng::seed_from_u64(length as u64).fill_bytes(&mut bytes);
    bytes.into()
}

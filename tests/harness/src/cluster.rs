//! Nodes that share a block of loopback addresses and a temporary directory.

use std::ffi::OsStr;
use std::net::TcpListener;
use std::path::Path;
use std::process::Stdio;

use basalt_client::{Client, ClientBuilder};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use crate::{Authority, Node, Output, TIMEOUT, binary, eventually};

/// Dropping a cluster kills its nodes and removes their data.
pub struct Cluster {
    /// The founders, then the workers. The first is at 127.x.y.1, on the default ports.
    pub nodes: Vec<Node>,
    /// In secure mode. Its clients and commands are then those of `admin`.
    authority: Option<Authority>,
    join: String,
    args: Vec<String>,
    dir: TempDir,
    block: AddressBlock,
}

impl Cluster {
    /// A cluster of `size` founders that serves files and tables.
    pub async fn start(size: usize) -> Self {
        Self::start_with(size, &[]).await
    }

    /// The same, with `--set` settings such as `"regionserver.split_size=1MiB"`.
    pub async fn start_with(size: usize, settings: &[&str]) -> Self {
        let mut cluster = Self::plan(size, settings);
        cluster.start_all().await;
        cluster
    }

    /// A cluster none of whose nodes has started.
    pub fn plan(size: usize, settings: &[&str]) -> Self {
        let block = AddressBlock::reserve();
        let join = (0..size).map(|position| block.host(position)).collect::<Vec<_>>().join(",");
        let args = settings.iter().map(|setting| format!("--set={setting}")).collect();
        let dir = TempDir::with_prefix("basalt-").expect("a temporary directory can be made");
        require_room(dir.path());
        let mut cluster = Self { nodes: Vec::new(), authority: None, join, args, dir, block };
        for _ in 0..size {
            cluster.plan_node();
        }
        cluster
    }

    /// Puts a cluster that has not started into secure mode.
    pub fn secured(mut self) -> Self {
        let authority = self.authority.insert(Authority::at(&self.dir.path().join("basalt-certs")));
        self.nodes.iter_mut().for_each(|node| node.cert = Some(authority.node(&node.host)));
        self
    }

    pub fn authority(&self) -> &Authority {
        self.authority.as_ref().expect("the cluster is secure")
    }

    /// Adds a node on the next address, and does not start it.
    pub fn plan_node(&mut self) -> &mut Node {
        self.plan_node_at(self.block.host(self.nodes.len()))
    }

    /// The same on an address of the caller's.
    pub fn plan_node_at(&mut self, host: String) -> &mut Node {
        let node = self.nodes.push_mut(Node::new(
            self.dir.path(),
            host,
            self.join.clone(),
            self.args.clone(),
        ));
        node.cert = self.authority.as_ref().map(|authority| authority.node(&node.host));
        node
    }

    /// Starts a worker, and waits until the cluster counts on it.
    pub async fn add_worker(&mut self) -> &mut Node {
        let position = self.nodes.len();
        let worker = self.plan_node();
        worker.start();
        worker.serving().await;
        self.registered(position..position + 1).await;
        &mut self.nodes[position]
    }

    /// Starts the nodes that are not running, and waits until the cluster serves with all of them.
    pub async fn start_all(&mut self) {
        for node in &mut self.nodes {
            if !node.is_running() {
                node.start();
            }
        }
        for node in &mut self.nodes {
            node.serving().await;
        }
        self.registered(0..self.nodes.len()).await;
    }

    pub fn kill_all(&mut self) {
        self.nodes.iter_mut().for_each(Node::kill);
    }

    /// Waits until files and tables can be served.
    pub async fn ready(&self) {
        self.registered(0..0).await;
    }

    /// Waits until the cluster serves, with the data nodes and region servers of these nodes.
    async fn registered(&self, positions: std::ops::Range<usize>) {
        let client = self.client().await;
        eventually("the cluster is ready", async || {
            let status = client.status().await.ok().filter(|status| status.is_ready())?;
            let is_registered = |node: &Node| {
                let (banner, host) = (node.stdout(), format!("{}:", node.host));
                let mut data_nodes = status.data_nodes.iter().filter(|data_node| data_node.alive);
                let mut servers = status.region_servers.iter();
                (!banner.contains("datanode") || data_nodes.any(|d| d.address.starts_with(&host)))
                    && (!banner.contains("regionserver")
                        || servers.any(|server| server.address.starts_with(&host)))
            };
            self.nodes[positions.clone()].iter().all(is_registered).then_some(())
        })
        .await;
    }

    /// The position of the node at a `HOST:PORT`.
    pub fn position(&self, address: &str) -> Option<usize> {
        let (host, _) = address.rsplit_once(':')?;
        self.nodes.iter().position(|node| node.host == host)
    }

    /// Every node's host, as `--cluster` takes them.
    pub fn hosts(&self) -> String {
        self.nodes.iter().map(|node| node.host.as_str()).collect::<Vec<_>>().join(",")
    }

    /// A new connection.
    pub async fn client(&self) -> Client {
        self.client_as("admin").await
    }

    /// The same with a user's certificate, if the cluster is secure.
    pub async fn client_as(&self, user: &str) -> Client {
        let credentials = self.authority.iter().map(|authority| authority.credentials(user));
        let builder = credentials
            .fold(Client::builder(), ClientBuilder::credentials)
            .connect_timeout(TIMEOUT);
        builder.connect(&self.hosts()).await.expect("the cluster answers")
    }

    /// A place for local files, which goes with the cluster. Commands run in it.
    pub fn scratch(&self) -> &Path {
        self.dir.path()
    }

    /// `basalt` with `args`, aimed at this cluster and not yet run.
    pub fn command(
        &self,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(binary());
        command.args(args).env("BASALT_CLUSTER", self.hosts()).current_dir(self.scratch());
        command.envs(self.authority.iter().map(|it| ("BASALT_CERT", it.user("admin"))));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.kill_on_drop(true);
        command
    }

    /// Runs `basalt` with `args` against this cluster.
    pub async fn cli(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Output {
        self.cli_with_input(args, b"").await
    }

    /// Runs a line that is cut at its spaces, and must succeed. Returns what it printed.
    pub async fn ok(&self, line: &str) -> String {
        self.cli(line.split(' ')).await.text()
    }

    /// Runs a line that must fail, in one line that names `cause`.
    pub async fn fails(&self, line: &str, cause: &str) {
        let error = self.cli(line.split(' ')).await.error();
        assert!(error.starts_with("basalt: ") && error.contains(cause), "{line}: {error}");
    }

    /// Runs a line with `--json`.
    pub async fn json(&self, line: &str) -> Vec<serde_json::Value> {
        let output = self.ok(&format!("{line} --json")).await;
        output.lines().map(|line| serde_json::from_str(line).expect("it is JSON")).collect()
    }

    pub async fn cli_with_input(
        &self,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
        input: &[u8],
    ) -> Output {
        let mut child = self.command(args).spawn().expect("basalt can be run");
        let mut stdin = child.stdin.take().expect("the input is piped");
        // A command that fails early leaves its input unread.
        let feed = async move { drop(stdin.write_all(input).await) };
        let ((), output) = tokio::join!(feed, child.wait_with_output());
        let std::process::Output { status, stdout, stderr } = output.expect("basalt ends");
        Output { status, stdout, stderr: String::from_utf8_lossy(&stderr).into_owned() }
    }
}

/// The addresses 127.x.y.*, held against all other processes by a socket bound within them.
struct AddressBlock {
    prefix: String,
    _claim: TcpListener,
}

impl AddressBlock {
    const ATTEMPTS: usize = 100;

    fn reserve() -> Self {
        let mut attempts = (0..Self::ATTEMPTS).filter_map(|_| {
            let prefix = format!("127.{}.{}", rand::random_range(16..255), rand::random::<u8>());
            let claim = TcpListener::bind(format!("{prefix}.254:7419")).ok()?;
            Some(Self { prefix, _claim: claim })
        });
        attempts.next().expect("a block of loopback addresses is free")
    }

    fn host(&self, position: usize) -> String {
        format!("{}.{}", self.prefix, position + 1)
    }
}

/// A cluster that is short of room empties its trash and drops its undo snapshots, which would fail
/// tests in ways that do not name the cause.
fn require_room(dir: &Path) {
    let disk = rustix::fs::statvfs(dir).expect("the temporary directory has a file system");
    let (free, capacity) = (disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize);
    let (free, wanted) = (free >> 20, ((capacity / 20).min(4 << 30) >> 20) + 1536);
    assert!(free >= wanted, "{dir:?} has {free} MiB free, and a test cluster needs {wanted} MiB");
}

//! The service over a real Raft group of one member, with stand-ins for the data nodes.

mod recounts;

use std::time::Duration;

use basalt_clock::Backoff;
use basalt_proto::block::{Block, DataNodeInfo, LocatedBlock, Replica, ReplicaState};
use basalt_proto::namenode::*;
use basalt_proto::rpc::{CallId, Method};
use basalt_proto::{ErrorKind, datanode};
use basalt_rpc::Router;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::net::TcpListener;

use super::NameNode;
use super::*;

const CLUSTER: u64 = 77;
const TIMEOUT: Duration = Duration::from_secs(30);

/// A data node that knows of one block.
struct StandIn {
    replica: Mutex<Option<Block>>,
    refuses: Mutex<fn(&datanode::Op) -> bool>,
    refusals: Mutex<usize>,
}

#[async_trait]
impl Service<datanode::DataNode> for StandIn {
    async fn serve(&self, _: Header, request: datanode::Request) -> Result<datanode::Reply> {
        let op = rpc::known(request.op)?;
        if self.refuses.lock()(&op) {
            *self.refusals.lock() += 1;
            bail!(Unavailable, "away");
        }
        let mut held = self.replica.lock();
        if let datanode::Op::SealReplica(seal) = op {
            *held = seal.block;
            return Ok(datanode::Reply::of(Empty {}));
        }
        let state = ReplicaState::UnderRecovery.into();
        let replica = held.map(|block| Replica { block: Some(block), state });
        Ok(datanode::Reply::of(datanode::Fenced { replica, doubtful: false }))
    }
}

struct Rig {
    dir: TempDir,
    config: Config,
    name_node: Arc<NameNode>,
    data_nodes: Vec<(DataNodeInfo, Arc<StandIn>)>,
    heartbeats: u64,
}

impl Rig {
    async fn start(data_nodes: u64, config: Config) -> Self {
        let mut nodes = Vec::new();
        for id in 1..=data_nodes {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap().to_string();
            let node = Arc::new(StandIn {
                replica: None.into(),
                refuses: Mutex::new(|_| false),
                refusals: 0.into(),
            });
            let router = Router::default();
            router.add::<datanode::DataNode>(node.clone());
            tokio::spawn(basalt_rpc::serve(
                listener,
                basalt_rpc::Routes::new(router.grpc_service()),
                Default::default(),
            ));
            nodes.push((DataNodeInfo { id, address, ..DataNodeInfo::default() }, node));
        }
        let dir = TempDir::new().unwrap();
        let name_node = Self::open(&dir, &config, &nodes).await;
        Self { dir, config, name_node, data_nodes: nodes, heartbeats: 0 }
    }

    async fn open(
        dir: &TempDir,
        config: &Config,
        nodes: &[(DataNodeInfo, Arc<StandIn>)],
    ) -> Arc<NameNode> {
        let me = Member { id: 9, address: "127.0.0.1:0".into() };
        let member_list = basalt_proto::node::MemberList::of_initial_members(vec![me.clone()]);
        let dir = dir.path().into();
        let options = MemberOptions {
            cluster: CLUSTER,
            me,
            member_list,
            version: basalt_proto::version::FIRST,
            dir,
            watermark_copies: Vec::new(),
            transport: <_>::default(),
            config: <_>::default(),
        };
        let initial_members =
            nodes.iter().map(|(node, _)| Member { id: node.id, address: node.address.clone() });
        NameNode::start_unchecked(config.clone(), options, initial_members.collect()).await.unwrap()
    }

    async fn reopen(&mut self) {
        self.name_node.stop().await;
        self.name_node = Self::open(&self.dir, &self.config, &self.data_nodes).await;
    }

    fn node(&self, id: u64) -> &StandIn {
        &self.data_nodes[id as usize - 1].1
    }

    async fn call<M: Method<Protocol = namenode::NameNode>>(&self, method: M) -> Result<M::Reply> {
        self.call_within(TIMEOUT, method).await
    }

    async fn call_within<M: Method<Protocol = namenode::NameNode>>(
        &self,
        timeout: Duration,
        method: M,
    ) -> Result<M::Reply> {
        rpc::call(&*self.name_node, Header::system(CLUSTER, timeout), method).await
    }

    fn full_report(&mut self, id: u64, replicas: &[Block]) -> Heartbeat {
        self.heartbeats += 1;
        Heartbeat {
            node: Some(self.data_nodes[id as usize - 1].0.clone()),
            usage: Some(Usage {
                available: 1 << 40,
                available_to_system: 1 << 40,
                ..Usage::default()
            }),
            number: self.heartbeats,
            report_starts: true,
            report_ends: true,
            replicas: replicas
                .iter()
                .map(|&block| Replica { block: Some(block), state: 0 })
                .collect(),
            ..Heartbeat::default()
        }
    }

    async fn report(&mut self, id: u64, replicas: &[Block]) -> DataNodeCommands {
        let report = self.full_report(id, replicas);
        self.call(report).await.unwrap()
    }

    /// A new file's id and its first block, as it will be with `length` bytes.
    async fn open_file(&self, path: &str, atomic: bool, length: u64) -> Result<(u64, Block)> {
        let create = Create {
            path: path.into(),
            holder: "w".into(),
            parents: true,
            atomic,
            ..Create::default()
        };
        let file = self.call(create).await?.id;
        let located =
            self.call(AddBlock { file, holder: "w".into(), ..AddBlock::default() }).await?;
        Ok((file, Block { length, ..located.block.unwrap() }))
    }

    async fn first_block(&self, path: &str) -> (Block, Vec<u64>) {
        let found = self.call(LocateBlocks { path: path.into(), ..LocateBlocks::default() }).await;
        let LocatedBlock { block, nodes, .. } = found.unwrap().blocks.remove(0);
        let mut ids: Vec<_> = nodes.iter().map(|node| node.id).collect();
        ids.sort();
        (block.unwrap(), ids)
    }
}

async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let (deadline, mut backoff) = (Instant::now() + TIMEOUT, Backoff::default());
    while !condition().await {
        assert!(Instant::now() < deadline, "the condition never held");
        backoff.pause().await;
    }
}

#[tokio::test]
async fn files_and_receipts_survive_a_reopening_and_locations_are_awaited() {
    let mut rig = Rig::start(1, Config::default()).await;
    let health = rig.call(GetHealth {}).await.unwrap();
    assert!(health.problem.contains("alive: 0 of 1"), "{health:?}");
    let report = rig.full_report(1, &[]);
    let late = async {
        until(async || rig.call(Stat { path: "/a/f".into() }).await.is_ok()).await;
        rig.call(report).await.unwrap()
    };
    let (opened, _) = tokio::join!(rig.open_file("/a/f", false, 10), late);
    let (file, block) = opened.unwrap();
    rig.call(Complete { file, holder: "w".into(), last: Some(block) }).await.unwrap();
    assert_eq!(rig.first_block("/a/f").await, (block, vec![1]));

    let id = Some(CallId { session: vec![1; 16].into(), serial: 1, ..CallId::default() });
    let once = Header { id, ..Header::system(CLUSTER, TIMEOUT) };
    let rename =
        Rename { from: "/a".into(), to: "/b".into(), overwrite: false, ..Default::default() };
    rpc::call(&*rig.name_node, once.clone(), rename.clone()).await.unwrap();
    rig.reopen().await;
    rpc::call(&*rig.name_node, once, rename.clone()).await.unwrap();
    assert_eq!(rig.call(rename).await.unwrap_err().kind(), ErrorKind::NotFound);

    let report = rig.full_report(1, &[block]);
    let late = async {
        rig.call(MakeDirectory { path: "/c".into(), parents: false, ..Default::default() })
            .await
            .unwrap();
        rig.call(report).await.unwrap()
    };
    let (found, orders) = tokio::join!(rig.first_block("/b/f"), late);
    assert_eq!((found, orders.delete), ((block, vec![1]), vec![]));
    assert_eq!(rig.call(GetHealth {}).await.unwrap().problem, "");
    rig.name_node.stop().await;
}

#[tokio::test]
async fn a_node_that_missed_a_delete_is_told_when_it_reports() {
    let mut rig = Rig::start(1, Config::default()).await;
    rig.report(1, &[]).await;
    let (_, block) = rig.open_file("/a/b/c/f", false, 10).await.unwrap();
    rig.call(Delete { path: "/a".into(), recursive: true, ..Delete::default() }).await.unwrap();
    until(async || {
        rig.name_node.journal.read(|namespace| namespace.has_garbage()).await == Ok(false)
    })
    .await;
    rig.reopen().await;
    // Only a member that a Raft quorum backs sends deletions.
    until(async || rig.name_node.journal.raft_group.is_backed()).await;
    let unheard_of = Block { id: block.id + 1, ..block };
    let orders = rig.report(1, &[block, unheard_of]).await;
    assert_eq!(orders.delete, [Block { id: block.id, gen_stamp: u64::MAX, length: 0 }]);
    rig.name_node.stop().await;
}

#[tokio::test]
async fn recovery_waits_for_a_witness_and_resumes_under_a_new_leader() {
    let mut rig = Rig::start(3, Config::default()).await;
    for id in 1..=3 {
        rig.report(id, &[]).await;
    }
    let (file, block) = rig.open_file("/log", false, 0).await.unwrap();
    for (id, length) in [(1, 70), (2, 90), (3, 90)] {
        *rig.node(id).replica.lock() = Some(Block { length, ..block });
        *rig.node(id).refuses.lock() = |_| true;
    }
    let recover = RecoverLease { path: "/log".into(), ..Default::default() };
    let unfinished = rig.call_within(Duration::from_millis(100), recover.clone()).await;
    assert!(!unfinished.is_ok_and(|recovery| recovery.closed));
    until(async || *rig.node(1).refusals.lock() > 1).await;
    let late = rig.call(Complete { file, holder: "w".into(), last: Some(block) }).await;
    assert_eq!(late.unwrap_err().kind(), ErrorKind::Fenced);

    rig.reopen().await;
    *rig.node(2).refuses.lock() = |_| false;
    *rig.node(1).refuses.lock() = |_| false;
    assert!(rig.call(recover).await.unwrap().closed);
    let sealed = rig.node(2).replica.lock().unwrap();
    assert!(sealed.length == 90 && sealed.gen_stamp > block.gen_stamp + 1, "{sealed:?}");

    let stale = Block { id: block.id, gen_stamp: sealed.gen_stamp - 1, length: 0 };
    assert_eq!(rig.report(2, &[sealed]).await.delete, []);
    assert_eq!(rig.report(3, &[Block { length: 90, ..block }]).await.delete, [stale]);
    assert_eq!(rig.first_block("/log").await, (sealed, vec![2]));
    rig.name_node.stop().await;
}

#[tokio::test]
async fn a_lapsed_lease_closes_a_file_and_discards_an_atomic_one() {
    let mut rig = Rig::start(1, Config::default()).await;
    rig.report(1, &[]).await;
    rig.open_file("/atomic", true, 0).await.unwrap();
    let (_, block) = rig.open_file("/plain", false, 33).await.unwrap();
    *rig.node(1).replica.lock() = Some(block);
    *rig.node(1).refuses.lock() = |op| matches!(op, datanode::Op::SealReplica(_));

    rig.config.lease = Duration::from_millis(400);
    rig.config.lease_limit = rig.config.lease;
    rig.reopen().await;
    until(async || *rig.node(1).refusals.lock() > 1).await;
    *rig.node(1).refuses.lock() = |_| false;
    until(async || {
        rig.name_node.journal.read(|namespace| namespace.open_files()).await == Ok(vec![])
    })
    .await;
    let entries = rig.call(List { path: "/".into(), ..List::default() }).await.unwrap().entries;
    assert_eq!(
        Vec::from_iter(entries.iter().map(|file| (&*file.name, file.length))),
        [("plain", 33)]
    );
    // The generation stamp of a failed round of sealing is not used again.
    assert!(rig.node(1).replica.lock().unwrap().gen_stamp > block.gen_stamp + 2);
    rig.name_node.stop().await;
}

#[tokio::test]
async fn a_file_whose_lease_has_lapsed_goes_to_the_next_appender() {
    let mut rig =
        Rig::start(1, Config { lease: Duration::from_millis(400), ..Config::default() }).await;
    rig.report(1, &[]).await;
    let (file, block) = rig.open_file("/f", false, 33).await.unwrap();
    *rig.node(1).replica.lock() = Some(block);
    until(async || rig.name_node.leases.lapsed_holder(file).is_some()).await;
    assert!(rig.call(Stat { path: "/f".into() }).await.unwrap().is_open);

    let append = Append { path: "/f".into(), holder: "next".into(), ..Append::default() };
    assert_eq!(rig.call(append).await.unwrap().status.unwrap().length, 33);
    let late = rig.call(Complete { file, holder: "w".into(), last: Some(block) }).await;
    assert_eq!(late.unwrap_err().kind(), ErrorKind::Fenced);
    rig.name_node.stop().await;
}

#[tokio::test]
async fn the_trash_keeps_what_it_is_given_for_its_time() {
    let rig = Rig::start(1, Config::default()).await;
    for path in ["/user/ada/.Trash/Current/a", "/user/ada/.Trash/other", "/user/bob"] {
        let make = MakeDirectory { path: path.into(), parents: true, ..Default::default() };
        rig.call(make).await.unwrap();
    }
    let (start, keep) = (jiff::Timestamp::now(), Duration::from_hours(5));
    let left_after = async |hours| {
        let now = start + Duration::from_hours(hours);
        crate::trash::sweep(&rig.name_node.journal, keep, now).await.unwrap();
        let listing = rig.call(List { path: "/user/ada/.Trash".into(), ..List::default() }).await;
        Vec::from_iter(listing.unwrap().entries.into_iter().map(|entry| entry.name))
    };
    let checkpointed = left_after(0).await;
    assert_eq!(checkpointed.iter().map(String::len).collect::<Vec<_>>(), [12, 5]);
    assert_eq!(left_after(4).await, checkpointed);
    assert_eq!(left_after(6).await, ["other"]);
    rig.name_node.stop().await;
}

#[tokio::test]
async fn one_node_of_three_is_given_no_block() {
    let mut rig = Rig::start(3, Config { dead_after: TIMEOUT * 10, ..Config::default() }).await;
    rig.report(2, &[]).await;
    let create = Create { path: "/f".into(), holder: "w".into(), ..Create::default() };
    let add = AddBlock {
        file: rig.call(create).await.unwrap().id,
        holder: "w".into(),
        ..AddBlock::default()
    };
    let error = rig.call_within(Duration::from_millis(50), add).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert_eq!(error.to_string(), rig.call(GetHealth {}).await.unwrap().problem);
    rig.name_node.stop().await;
}

#[tokio::test]
async fn bad_calls_are_refused_by_name() {
    let mut rig = Rig::start(1, Config::default()).await;
    let good = Create { path: "/f".into(), holder: "w".into(), ..Create::default() };
    let calls = [
        (Create { path: "f".into(), ..good.clone() }.into_request(), "start with /"),
        (Create { block_size: 5000, ..good.clone() }.into_request(), "block_size"),
        (Create { replication: 513, ..good.clone() }.into_request(), "replication"),
        (Create { holder: String::new(), ..good }.into_request(), "holder"),
        (
            RecoverLease { path: "/.basalt/logs/1".into(), ..Default::default() }.into_request(),
            "no execute access to /.basalt",
        ),
        (RecoverLease { path: "/".into(), ..Default::default() }.into_request(), "is a directory"),
        (rig.full_report(1, &[]).into_request(), "only a data node"),
        (Request::default(), "does not know that call"),
    ];
    for (request, cause) in calls {
        let header = Header { principal: "ada".into(), ..Header::default() };
        let error = rig.name_node.serve(header, request).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    rig.name_node.stop().await;
}

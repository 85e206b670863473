//! A rolling upgrade from the last release's program, as the manual says to do it, under load from
//! that release's SDK and from the Java clients.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Result, ensure};
use basalt_client::TableOptions;
use basalt_harness::{Cluster, eventually};
use basalt_proto::version::NEWEST;
use parking_lot::Mutex;

use crate::clients::Java;
use crate::note;

/// A program that prints a lane's name at each of its turns, and exits if a call fails.
struct Load {
    name: &'static str,
    child: Child,
    lanes: usize,
    turns: Arc<Mutex<BTreeMap<String, u64>>>,
    log: PathBuf,
}

impl Load {
    fn start(name: &'static str, lanes: usize, mut command: Command, dir: &Path) -> Result<Self> {
        let log = dir.join(format!("{name}.log"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        let mut child = basalt_harness::spawn(command);
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let turns = Arc::<Mutex<BTreeMap<_, _>>>::default();
        let counted = turns.clone();
        std::thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .for_each(|lane| *counted.lock().entry(lane).or_default() += 1)
        });
        Ok(Self { name, child, lanes, turns, log })
    }

    async fn goes_on(&mut self) {
        let before = self.turns.lock().clone();
        eventually(&format!("every lane of {} goes on", self.name), async || {
            assert!(matches!(self.child.try_wait(), Ok(None)), "{}", self.failure());
            let now = self.turns.lock();
            let moved =
                now.iter().filter(|(lane, turns)| **turns > before.get(*lane).unwrap_or(&0) + 5);
            (moved.count() == self.lanes).then_some(())
        })
        .await;
    }

    async fn finish(mut self) -> Result<()> {
        drop(self.child.stdin.take());
        ensure!(tokio::task::block_in_place(|| self.child.wait())?.success(), self.failure());
        println!("{} had no failed call in these turns: {:?}", self.name, self.turns.lock());
        Ok(())
    }

    fn failure(&self) -> String {
        format!(
            "a call of {} failed: {}",
            self.name,
            fs::read_to_string(&self.log).unwrap_or_default()
        )
    }
}

struct Upgrade {
    cluster: Cluster,
    loads: [Load; 2],
}

impl Upgrade {
    async fn load_goes_on(&mut self) {
        for load in &mut self.loads {
            load.goes_on().await;
        }
    }

    async fn stop(&mut self, node: usize) {
        self.load_goes_on().await;
        self.cluster.nodes[node].terminate().await;
        self.load_goes_on().await;
    }

    async fn start(&mut self, node: usize, program: &Path) {
        note!("node {} starts as {}", node + 1, program.display());
        self.cluster.nodes[node].binary = program.into();
        self.cluster.nodes[node].start();
        self.cluster.ok("status --healthy --wait 80").await;
    }

    async fn replace(&mut self, node: usize, program: &Path) {
        self.stop(node).await;
        self.start(node, program).await;
        // The first release lets no node back into a Java writer's pipeline, so on three nodes one
        // stream lasts through only one restart while that program is about.
        let [_, java] = &mut self.loads;
        writeln!(java.child.stdin.as_mut().expect("it is piped")).expect("the load listens");
    }
}

/// `release` holds the earlier `basalt`, and `steady_load` as built with its SDK.
pub async fn run(release: &Path) -> Result<()> {
    let (old, new, class_path) =
        (release.join("basalt"), basalt_harness::binary(), Java::class_path()?);
    let mut cluster = Cluster::plan(3, &[]);
    cluster.nodes.iter_mut().for_each(|node| node.binary.clone_from(&old));
    cluster.start_all().await;
    let splits = TableOptions::new().split_at(["2", "4", "6", "8"]);
    cluster.client().await.create_table_with("java", ["f"], splits).await?;
    let (mut sdk, mut java) = (Command::new(release.join("steady_load")), Command::new("java"));
    sdk.arg(cluster.hosts());
    Java::prepare(&mut java, &cluster, &class_path).await.args(["SteadyLoad", "java"]);
    let dir = cluster.scratch();
    let loads = [Load::start("the old SDK", 6, sdk, dir)?, Load::start("Java", 4, java, dir)?];
    let mut upgrade = Upgrade { cluster, loads };

    upgrade.cluster.ok("admin upgrade hold").await;
    for node in 0..3 {
        upgrade.cluster.fails("admin upgrade finish", "runs only version").await;
        upgrade.replace(node, &new).await;
    }
    upgrade.cluster.fails("admin quorum check", "finish the upgrade").await;

    // With each of the others stopped in turn, no quorum or pipeline can do without the old program.
    upgrade.replace(1, &old).await;
    upgrade.replace(0, &new).await;
    upgrade.replace(2, &new).await;
    upgrade.replace(1, &new).await;
    let status = upgrade.cluster.json("admin upgrade status").await.remove(0);
    ensure!(status["version"] == NEWEST - 1 && status["held"] == true, "{status}");

    upgrade.cluster.ok("admin upgrade finish").await;
    upgrade.stop(1).await;
    upgrade.cluster.nodes[1].binary = old;
    let refusal = upgrade.cluster.nodes[1].refusal().await;
    ensure!(refusal.contains(&format!("version {NEWEST} is newer")), "{refusal}");
    upgrade.start(1, &new).await;
    for node in [2, 0, 1] {
        upgrade.stop(node).await;
        upgrade.start(node, &new).await;
    }
    upgrade.load_goes_on().await;

    print!("{}", upgrade.cluster.ok("admin quorum check").await);
    for load in upgrade.loads {
        load.finish().await?;
    }
    print!("{}", upgrade.cluster.ok("fs fsck --verify /").await);
    Ok(())
}

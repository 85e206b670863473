//! HDFS's high-availability set-up: an active name node, a standby and three journal nodes.

use anyhow::Result;
use basalt_harness::eventually;

use super::NODES;
use super::hadoop::{ANY_PORT, LOOPBACK, NAME_NODE, free_port, listens};
use super::java::{Jvm, Site};

pub const NAME_SERVICE: &str = "peer";
const IDS: [&str; 2] = ["nn1", "nn2"];
const JOURNAL_NODE: &str = "org.apache.hadoop.hdfs.qjournal.server.JournalNode";
const HA_ADMIN: &str = "org.apache.hadoop.hdfs.tools.DFSHAAdmin";
const FAILOVER_PROVIDER: &str =
    "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider";

pub struct Pair {
    journal_nodes: Vec<String>,
    /// Each name node's addresses for RPC and for HTTP.
    name_nodes: Vec<(String, String)>,
}

impl Pair {
    pub fn plan() -> Result<Self> {
        let address = || anyhow::Ok(format!("{LOOPBACK}:{}", free_port()?));
        Ok(Self {
            journal_nodes: (0..NODES).map(|_| address()).collect::<Result<_>>()?,
            name_nodes: IDS.iter().map(|_| Ok((address()?, address()?))).collect::<Result<_>>()?,
        })
    }

    /// What `hdfs-site.xml` needs besides the settings of a single name node.
    pub fn settings(&self) -> Vec<(String, String)> {
        let journal = format!("qjournal://{}/{NAME_SERVICE}", self.journal_nodes.join(";"));
        let mut settings = vec![
            ("dfs.nameservices".into(), NAME_SERVICE.into()),
            (format!("dfs.ha.namenodes.{NAME_SERVICE}"), IDS.join(",")),
            (
                format!("dfs.client.failover.proxy.provider.{NAME_SERVICE}"),
                FAILOVER_PROVIDER.into(),
            ),
            ("dfs.ha.namenode.id".into(), "${node}".into()),
            ("dfs.namenode.name.dir".into(), "file://${user.dir}/name-${node}".into()),
            ("dfs.namenode.shared.edits.dir".into(), journal),
            ("dfs.journalnode.edits.dir".into(), "${user.dir}/journal${node}".into()),
            ("dfs.journalnode.rpc-address".into(), "${address}".into()),
            ("dfs.journalnode.http-address".into(), ANY_PORT.into()),
        ];
        for (id, (rpc, http)) in IDS.iter().zip(&self.name_nodes) {
            settings.push((format!("dfs.namenode.rpc-address.{NAME_SERVICE}.{id}"), rpc.clone()));
            settings.push((format!("dfs.namenode.http-address.{NAME_SERVICE}.{id}"), http.clone()));
        }
        settings
    }

    /// Formats the journal and both name nodes, starts them, and makes the first one active.
    pub async fn launch(&self, site: &Site) -> Result<Vec<Jvm>> {
        let mut jvms = Vec::new();
        for (node, address) in self.journal_nodes.iter().enumerate() {
            let words = [&format!("-Dnode={node}"), &format!("-Daddress={address}"), JOURNAL_NODE];
            jvms.push(site.launch(&format!("journalnode{node}"), &words)?);
        }
        for address in &self.journal_nodes {
            listens(address).await;
        }
        let steps = ["-format", "-bootstrapStandby"];
        for ((id, step), (rpc, _)) in IDS.iter().zip(steps).zip(&self.name_nodes) {
            let node = format!("-Dnode={id}");
            succeeds(site, &[&node, NAME_NODE, step, "-force"]).await;
            jvms.push(site.launch(id, &[&node, NAME_NODE])?);
            listens(rpc).await;
        }
        succeeds(site, &[HA_ADMIN, "-transitionToActive", IDS[0]]).await;
        Ok(jvms)
    }
}

/// Repeats a command, since a daemon listens a little before it serves.
async fn succeeds(site: &Site, words: &[&str]) {
    let attempt = async || {
        let outcome = site.launch("command", words).and_then(Jvm::finish);
        outcome.inspect_err(|cause| eprintln!("{cause}")).ok()
    };
    eventually(&words.join(" "), attempt).await;
}

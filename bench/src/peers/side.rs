//! A cluster of either kind, with its Java client.

use std::path::Path;
use std::thread::available_parallelism;
use std::time::{Duration, Instant};

use anyhow::Result;
use basalt_harness::Cluster;
use basalt_workload::Sizes;

use super::hadoop::Hadoop;
use super::java::{JavaClient, Site};
use super::kdc::Kdc;
use super::{FLUSH_MIB, NODES, TABLE_MEMORY_MIB};

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// One name node.
    Files,
    /// One name node and one master.
    Tables,
    /// Files that outlast the loss of any node.
    HighlyAvailable,
}

pub struct Side {
    pub java: JavaClient,
    pub servers: Servers,
    /// From launch until a file was stored, and until a row was, if there are tables.
    pub first_writes: [Duration; 2],
}

pub enum Servers {
    Peer(Hadoop),
    Basalt(Cluster),
}

impl Side {
    pub async fn peer(dir: &Path, sizes: Sizes, shape: Shape, kdc: Option<&Kdc>) -> Result<Self> {
        let mut hadoop = Hadoop::plan(dir, kdc, shape == Shape::HighlyAvailable)?;
        let mut java = JavaClient::start(&hadoop.site, sizes)?;
        let launched = Instant::now();
        hadoop.launch_hdfs().await?;
        java.ask("files first-write")?;
        let first_file = launched.elapsed();
        if shape == Shape::Tables {
            hadoop.launch_hbase()?;
            java.ask("tables first-write")?;
        }
        Ok(Self {
            java,
            servers: Servers::Peer(hadoop),
            first_writes: [first_file, launched.elapsed()],
        })
    }

    pub async fn basalt(dir: &Path, sizes: Sizes, shape: Shape, kdc: Option<&Kdc>) -> Result<Self> {
        let memory = format!("regionserver.memory={TABLE_MEMORY_MIB}MiB");
        let flush = format!("regionserver.flush_size={FLUSH_MIB}MiB");
        let threads = format!("node.threads={}", available_parallelism()?.get().div_ceil(NODES));
        let founders = if shape == Shape::HighlyAvailable { NODES } else { 1 };
        let mut cluster = Cluster::plan(founders, &[&memory, &flush, &threads]);
        (founders..NODES).for_each(|_| _ = cluster.plan_node());
        cluster.nodes.iter_mut().for_each(|node| node.dir = dir.join(&node.host));
        let site = Site::new(dir.join("basalt"), kdc)?;
        if let Some(kdc) = kdc {
            cluster = cluster.secured();
            start_with_kerberos(&mut cluster, kdc, &site).await?;
        } else if shape == Shape::HighlyAvailable {
            start_and_configure(&mut cluster, &site).await;
        } else {
            let host = &cluster.nodes[0].host;
            site.write("core-site.xml", &[("fs.defaultFS", &format!("hdfs://{host}:8020"))])?;
            site.write("hbase-site.xml", &[("hbase.zookeeper.quorum", host)])?;
        }

        let mut java = JavaClient::start(&site, sizes)?;
        let launched = Instant::now();
        cluster.start_all().await;
        java.ask("files first-write")?;
        let first_file = launched.elapsed();
        if shape == Shape::Tables {
            java.ask("tables first-write")?;
        }
        Ok(Self {
            java,
            servers: Servers::Basalt(cluster),
            first_writes: [first_file, launched.elapsed()],
        })
    }
}

/// It starts before its client, whose site files it writes. It accepts every level of protection.
async fn start_with_kerberos(cluster: &mut Cluster, kdc: &Kdc, site: &Site) -> Result<()> {
    for node in &mut cluster.nodes {
        let principals = ["nn", "hbase", "HTTP"].map(|service| format!("{service}/{}", node.host));
        let keytab = kdc.keytab(&node.host, &principals)?;
        node.args.push(format!("--set=security.kerberos_keytab={keytab}"));
        node.args.push("--set=security.protection=authentication".into());
        let replays = site.dir.join(format!("{}.replays", node.host));
        std::fs::create_dir(&replays)?;
        node.env = kdc.env();
        node.env.push(("KRB5RCACHEDIR", replays.into()));
    }
    start_and_configure(cluster, site).await;
    Ok(())
}

async fn start_and_configure(cluster: &mut Cluster, site: &Site) {
    cluster.start_all().await;
    cluster.cli(["config", "hadoop", "--out", &site.dir.to_string_lossy()]).await.text();
}

impl Servers {
    pub fn pids(&self) -> Vec<u32> {
        match self {
            Self::Peer(hadoop) => hadoop.pids(),
            Self::Basalt(cluster) => cluster.nodes.iter().map(|node| node.pid()).collect(),
        }
    }

    /// SIGKILL for a data node and a region server.
    pub fn kill(&mut self, node: usize) {
        match self {
            Self::Peer(hadoop) => hadoop.kill(node),
            Self::Basalt(cluster) => cluster.nodes[node].kill(),
        }
    }
}

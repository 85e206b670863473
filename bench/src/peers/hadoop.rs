//! Real HDFS, and real HBase on it: each daemon in a JVM of its own, on 127.0.0.1.

use std::net::TcpListener;
use std::path::Path;

use anyhow::Result;
use basalt_harness::eventually;

use super::java::{Jvm, Site};
use super::kdc::{Kdc, REALM, USER};
use super::standby::{NAME_SERVICE, Pair};
use super::{FLUSH_MIB, NODES, TABLE_MEMORY_MIB};

pub const LOOPBACK: &str = "127.0.0.1";
pub const ANY_PORT: &str = "127.0.0.1:0";
pub const NAME_NODE: &str = "org.apache.hadoop.hdfs.server.namenode.NameNode";
const DATA_NODE: &str = "org.apache.hadoop.hdfs.server.datanode.DataNode";
const ZOOKEEPER: &str = "org.apache.hadoop.hbase.zookeeper.HQuorumPeer";
const MASTER: &str = "org.apache.hadoop.hbase.master.HMaster";
const REGION_SERVER: &str = "org.apache.hadoop.hbase.regionserver.HRegionServer";
const EVERY_PROTECTION: &str = "authentication,integrity,privacy";
const HEAP_MIB: f64 = 1024.0;

pub struct Hadoop {
    pub site: Site,
    /// An address, or the name service of `pair`.
    name_node: String,
    pair: Option<Pair>,
    singles: Vec<Jvm>,
    /// A data node, and then a region server.
    nodes: Vec<Vec<Jvm>>,
}

impl Hadoop {
    /// Writes the site files, and formats the name node if there is only one.
    pub fn plan(dir: &Path, kdc: Option<&Kdc>, has_standby: bool) -> Result<Self> {
        let site = Site::new(dir.join("hadoop"), kdc)?;
        let (name_node, pair) = match has_standby {
            true => (NAME_SERVICE.to_owned(), Some(Pair::plan()?)),
            false => (format!("{LOOPBACK}:{}", free_port()?), None),
        };
        write_hdfs_site(&site, &name_node, kdc, pair.as_ref())?;
        write_hbase_site(&site, &name_node)?;
        if !has_standby {
            site.launch("format", &[NAME_NODE, "-format"])?.finish()?;
        }
        Ok(Self {
            site,
            name_node,
            pair,
            singles: Vec::new(),
            nodes: (0..NODES).map(|_| Vec::new()).collect(),
        })
    }

    pub async fn launch_hdfs(&mut self) -> Result<()> {
        match &self.pair {
            Some(pair) => self.singles.extend(pair.launch(&self.site).await?),
            None => self.singles.push(self.site.launch("namenode", &[NAME_NODE])?),
        }
        (0..NODES).try_for_each(|node| self.launch_data_node(node))?;
        if self.pair.is_none() {
            listens(&self.name_node).await;
        }
        Ok(())
    }

    pub fn launch_hbase(&mut self) -> Result<()> {
        self.singles.push(self.site.launch("zookeeper", &[ZOOKEEPER])?);
        self.singles.push(self.site.launch("master", &[MASTER, "start"])?);
        (0..NODES).try_for_each(|node| self.launch_region_server(node))
    }

    pub fn kill(&mut self, node: usize) {
        self.nodes[node].clear();
    }

    pub fn pids(&self) -> Vec<u32> {
        self.singles.iter().chain(self.nodes.iter().flatten()).map(Jvm::pid).collect()
    }

    fn launch_data_node(&mut self, node: usize) -> Result<()> {
        let jvm = self
            .site
            .launch(&format!("datanode{node}"), &[&format!("-Dnode={node}"), DATA_NODE])?;
        self.nodes[node].push(jvm);
        Ok(())
    }

    fn launch_region_server(&mut self, node: usize) -> Result<()> {
        let jvm = self.site.launch(&format!("regionserver{node}"), &[REGION_SERVER, "start"])?;
        self.nodes[node].push(jvm);
        Ok(())
    }
}

pub async fn listens(address: &str) {
    let connects = async || tokio::net::TcpStream::connect(address).await.ok();
    eventually(&format!("HDFS listens at {address}"), connects).await;
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind(ANY_PORT)?.local_addr()?.port())
}

fn kerberos_settings(kdc: &Kdc) -> Result<Vec<(&'static str, String)>> {
    let principals = ["nn", "dn", "HTTP"].map(|service| format!("{service}/localhost@{REALM}"));
    let keytab = kdc.keytab("hdfs", &principals)?;
    let [name_node, data_node, http] = principals;
    Ok(vec![
        ("hadoop.security.authentication", "kerberos".into()),
        ("hadoop.rpc.protection", EVERY_PROTECTION.into()),
        ("hadoop.user.group.static.mapping.overrides", format!("{USER}=supergroup;nn=;dn=")),
        ("dfs.namenode.kerberos.principal", name_node),
        ("dfs.namenode.keytab.file", keytab.clone()),
        ("dfs.datanode.kerberos.principal", data_node),
        ("dfs.datanode.keytab.file", keytab.clone()),
        ("dfs.web.authentication.kerberos.principal", http),
        ("dfs.web.authentication.kerberos.keytab", keytab),
        ("dfs.block.access.token.enable", "true".into()),
        ("dfs.data.transfer.protection", EVERY_PROTECTION.into()),
        ("dfs.data.transfer.saslproperties.resolver.class", "CurrentProtection".into()),
        ("dfs.encrypt.data.transfer.cipher.suites", "AES/CTR/NoPadding".into()),
        // This spares the idle web servers a key store. Block transfer still uses SASL.
        ("ignore.secure.ports.for.testing", "true".into()),
    ])
}

fn write_hdfs_site(
    site: &Site,
    name_node: &str,
    kdc: Option<&Kdc>,
    pair: Option<&Pair>,
) -> Result<()> {
    let kerberos = kdc.map(kerberos_settings).transpose()?.unwrap_or_default();
    let (core, hdfs): (Vec<_>, Vec<_>) = kerberos
        .iter()
        .map(|(name, value)| (*name, value.as_str()))
        .partition(|(name, _)| name.starts_with("hadoop."));
    let address = format!("hdfs://{name_node}");
    site.write(
        "core-site.xml",
        &[&[("fs.defaultFS", &*address), ("hadoop.tmp.dir", "${user.dir}/tmp")], &core[..]]
            .concat(),
    )?;
    let usual = [
        ("dfs.namenode.name.dir", "file://${user.dir}/name"),
        ("dfs.datanode.data.dir", "file://${user.dir}/data${node}"),
        ("dfs.namenode.http-address", ANY_PORT),
        ("dfs.datanode.address", ANY_PORT),
        ("dfs.datanode.http.address", ANY_PORT),
        ("dfs.datanode.ipc.address", ANY_PORT),
        ("dfs.datanode.hostname", LOOPBACK),
        ("dfs.namenode.handler.count", "32"),
        // So that a deletion is over before the next run.
        ("dfs.heartbeat.interval", "1"),
        ("dfs.namenode.redundancy.interval.seconds", "1"),
        ("dfs.namenode.safemode.extension", "0"),
        ("dfs.namenode.safemode.min.datanodes", "3"),
        ("dfs.namenode.redundancy.considerLoad", "false"),
        ("dfs.namenode.avoid.read.stale.datanode", "true"),
        ("dfs.namenode.avoid.write.stale.datanode", "true"),
        ("dfs.client.block.write.replace-datanode-on-failure.best-effort", "true"),
        // The default of 400 ms is what a small file waits if its replicas are reported late.
        ("dfs.client.block.write.locateFollowingBlock.initial.delay.ms", "5"),
        ("dfs.client.block.write.locateFollowingBlock.retries", "12"),
    ];
    // A later setting replaces an earlier one of the same name.
    let of_pair = pair.map(Pair::settings).unwrap_or_default();
    let of_pair = Vec::from_iter(of_pair.iter().map(|(name, value)| (&**name, &**value)));
    site.write("hdfs-site.xml", &[&usual, &hdfs[..], &of_pair].concat())
}

fn write_hbase_site(site: &Site, name_node: &str) -> Result<()> {
    // Basalt gives 40% of its budget to each.
    let share = (0.4 * TABLE_MEMORY_MIB as f64 / HEAP_MIB).to_string();
    site.write(
        "hbase-site.xml",
        &[
            ("hbase.rootdir", &format!("hdfs://{name_node}/hbase")),
            ("hbase.cluster.distributed", "true"),
            ("hbase.tmp.dir", "${user.dir}/tmp"),
            ("hbase.zookeeper.quorum", LOOPBACK),
            ("hbase.zookeeper.property.clientPortAddress", LOOPBACK),
            ("hbase.zookeeper.property.clientPort", &free_port()?.to_string()),
            ("hbase.zookeeper.property.admin.enableServer", "false"),
            ("hbase.zookeeper.property.tickTime", "1000"),
            ("zookeeper.session.timeout", "10000"),
            ("hbase.master.hostname", LOOPBACK),
            ("hbase.master.ipc.address", LOOPBACK),
            ("hbase.master.port", "0"),
            ("hbase.master.info.port", "-1"),
            ("hbase.master.wait.on.regionservers.mintostart", "3"),
            ("hbase.unsafe.regionserver.hostname", LOOPBACK),
            ("hbase.regionserver.ipc.address", LOOPBACK),
            ("hbase.regionserver.port", "0"),
            ("hbase.regionserver.info.port", "-1"),
            ("hfile.block.cache.size", &share),
            ("hbase.regionserver.global.memstore.size", &share),
            ("hbase.hregion.memstore.flush.size", &(FLUSH_MIB << 20).to_string()),
            (
                "hbase.regionserver.region.split.policy",
                "org.apache.hadoop.hbase.regionserver.ConstantSizeRegionSplitPolicy",
            ),
        ],
    )
}

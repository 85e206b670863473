//! The beans and their attributes, under HDFS's names.

use std::time::Duration;

use basalt_client::Client;
use basalt_proto::namenode::{DataNodeHealth, GetHealth, Health, Summarize};
use basalt_proto::transfer::pool_id;
use serde_json::{Map, Value, json};

use super::pattern::NamePattern;
use super::{DataNodeRole, NameNodeRole, Roles};
use crate::reports::{AdminState, live_total, missing_blocks, rack_path};

const TIMEOUT: Duration = Duration::from_secs(3);
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The beans that take a call to the leader.
const OF_THE_CLUSTER: [&str; 3] = ["FSNamesystem", "FSNamesystemState", "NameNodeInfo"];

type Attributes = Vec<(&'static str, Value)>;

pub struct Bean {
    pub name: String,
    pub attributes: Attributes,
}

macro_rules! attributes {
    ($($name:literal: $value:expr),* $(,)?) => { vec![$(($name, Value::from($value))),*] };
}

pub async fn matching(node: &Client, roles: &Roles, pattern: &NamePattern) -> Vec<Bean> {
    let mut beans = Vec::new();
    if let Some(role) = &roles.name_node {
        let is_wanted = OF_THE_CLUSTER.iter().any(|it| pattern.matches(&name("NameNode", it)));
        let cluster = if is_wanted { ask_leader(node).await } else { None };
        beans.extend(of_name_node(node.cluster(), roles, role, cluster));
    }
    if let Some(role) = &roles.data_node {
        beans.extend(of_data_node(node.cluster(), roles, role));
    }
    beans.retain(|bean| pattern.matches(&bean.name));
    beans
}

fn name(service: &str, bean: &str) -> String {
    format!("Hadoop:service={service},name={bean}")
}

/// The cluster's health, and how many files and directories it has.
async fn ask_leader(node: &Client) -> Option<(Health, u64)> {
    let node = node.with_timeout(TIMEOUT).ok()?;
    let asked = tokio::try_join!(node.ask(GetHealth {}), node.ask(Summarize { path: "/".into() }));
    asked.ok().map(|(health, root)| (health, root.files + root.directories))
}

fn of_name_node(
    id: u64,
    roles: &Roles,
    role: &NameNodeRole,
    cluster: Option<(Health, u64)>,
) -> Vec<Bean> {
    let state = if role.is_active { "active" } else { "standby" };
    let status = attributes! {
        "State": state,
        "NNRole": "NameNode",
        "HostAndPort": format!("{}:{}", roles.host, role.rpc_port),
    };
    let mut metrics =
        attributes! { "tag.Context": "dfs", "tag.HAState": state, "tag.Hostname": &*roles.host };
    let mut info = attributes! {
        "Version": VERSION,
        "SoftwareVersion": VERSION,
        "ClusterId": format!("{id:016x}"),
        "BlockPoolId": pool_id(id),
        "NNStartedTimeInMillis": roles.started_ms,
    };
    let mut figures = Vec::new();
    if let Some((health, names)) = cluster {
        figures = namesystem(&health, names);
        metrics.extend(figures.clone());
        figures.extend(attributes! { "FSState": "Operational" });
        info.extend(overview(&health));
    }
    let beans = OF_THE_CLUSTER
        .into_iter()
        .zip([metrics, figures, info])
        .chain([("NameNodeStatus", status)]);
    beans.map(|(bean, attributes)| Bean { name: name("NameNode", bean), attributes }).collect()
}

fn namesystem(health: &Health, names: u64) -> Attributes {
    let nodes = &health.data_nodes;
    let count = |is_counted: fn(bool, AdminState) -> bool| {
        nodes.iter().filter(|node| is_counted(node.alive, AdminState::of(node))).count()
    };
    let [capacity, used, remaining] = space(nodes);
    let mut figures = attributes! {
        "CapacityTotal": capacity,
        "CapacityUsed": used,
        "CapacityRemaining": remaining,
        "CapacityUsedNonDFS": other_use(capacity, used, remaining),
        "FilesTotal": names,
        "NumLiveDataNodes": count(|alive, _| alive),
        "NumDeadDataNodes": count(|alive, _| !alive),
        "NumInServiceLiveDataNodes": count(|alive, state| alive && state == AdminState::InService),
        "NumDecommissioningDataNodes": count(|_, state| state == AdminState::Decommissioning),
        "NumDecomLiveDataNodes": count(|alive, state| alive && state == AdminState::Decommissioned),
        "NumDecomDeadDataNodes": count(|alive, state| !alive && state == AdminState::Decommissioned),
        "VolumeFailuresTotal": live_total(nodes, |usage| usage.failed_disks.into()),
    };
    if let Some(blocks) = health.blocks {
        figures.extend(attributes! {
            "BlocksTotal": blocks.total,
            "MissingBlocks": missing_blocks(blocks),
            "CorruptBlocks": blocks.damaged,
            "UnderReplicatedBlocks": blocks.short,
            "LowRedundancyBlocks": blocks.short,
        });
    }
    figures
}

fn overview(health: &Health) -> Attributes {
    let nodes = &health.data_nodes;
    // Each list is a string of JSON.
    let list = |is_listed: fn(&DataNodeHealth) -> bool| {
        let listed = nodes.iter().filter(|node| is_listed(node)).filter_map(describe);
        Value::Object(listed.collect::<Map<_, _>>()).to_string()
    };
    let [capacity, used, remaining] = space(nodes);
    let percent = |part: u64| part as f64 * 100.0 / capacity.max(1) as f64;
    let mut figures = attributes! {
        "Safemode": "",
        "Total": capacity,
        "Used": used,
        "Free": remaining,
        "NonDfsUsedSpace": other_use(capacity, used, remaining),
        "BlockPoolUsedSpace": used,
        "PercentUsed": percent(used),
        "PercentRemaining": percent(remaining),
        "LiveNodes": list(|node| node.alive),
        "DeadNodes": list(|node| !node.alive),
        "DecomNodes": list(|node| AdminState::of(node) == AdminState::Decommissioning),
    };
    if let Some(blocks) = health.blocks {
        figures.extend(attributes! { "TotalBlocks": blocks.total, "NumberOfMissingBlocks": missing_blocks(blocks) });
    }
    figures
}

fn describe(health: &DataNodeHealth) -> Option<(String, Value)> {
    let (node, state) = (health.node.as_ref()?, AdminState::of(health));
    let mut facts = attributes! {
        "xferaddr": &*node.transfer_address,
        "location": rack_path(&node.rack),
        "decommissioned": state == AdminState::Decommissioned,
        "adminState": match state {
            AdminState::InService => "In Service",
            AdminState::Decommissioning => "Decommission In Progress",
            AdminState::Decommissioned => "Decommissioned",
        },
    };
    if health.last_heard_ms != 0 {
        facts.push((
            "lastContact",
            json!((basalt_clock::now_ms() - health.last_heard_ms).max(0) / 1000),
        ));
    }
    if let Some(usage) = health.usage.filter(|_| health.alive) {
        facts.extend(attributes! {
            "capacity": usage.capacity,
            "used": usage.used,
            "usedSpace": usage.used,
            "blockPoolUsed": usage.used,
            "remaining": usage.available,
            "nonDfsUsedSpace": other_use(usage.capacity, usage.used, usage.available),
            "numBlocks": usage.replicas,
            "volfails": usage.failed_disks,
        });
    }
    // An initial member that has never been heard from has no block transfer address.
    let name = match (node.address.rsplit_once(':'), node.transfer_address.rsplit_once(':')) {
        (Some((host, _)), Some((_, port))) => format!("{host}:{port}"),
        _ => node.address.clone(),
    };
    Some((name, facts.into_iter().collect()))
}

fn of_data_node(id: u64, roles: &Roles, role: &DataNodeRole) -> Vec<Bean> {
    let info = attributes! {
        "Version": VERSION,
        "SoftwareVersion": VERSION,
        "ClusterId": format!("{id:016x}"),
        "DatanodeHostname": &*roles.host,
        "DataPort": role.transfer_port.to_string(),
        "XceiverCount": role.connections,
        "DNStartedTimeInMillis": roles.started_ms,
    };
    let disks = role.usage.map_or_else(Vec::new, |usage| {
        attributes! {
            "Capacity": usage.capacity,
            "DfsUsed": usage.used,
            "Remaining": usage.available,
            "NumFailedVolumes": usage.failed_disks,
        }
    });
    let activity = attributes! { "BytesRead": role.read_bytes, "BytesWritten": role.written_bytes };
    let activity_name =
        format!("DataNodeActivity-{}-{}", roles.host.replace(':', "-"), role.transfer_port);
    let beans = [("DataNodeInfo", info), ("FSDatasetState", disks), (&*activity_name, activity)];
    beans.map(|(bean, attributes)| Bean { name: name("DataNode", bean), attributes }).into()
}

/// The capacity of the live data nodes, what their replicas use, and what remains.
fn space(nodes: &[DataNodeHealth]) -> [u64; 3] {
    [
        live_total(nodes, |it| it.capacity),
        live_total(nodes, |it| it.used),
        live_total(nodes, |it| it.available),
    ]
}

fn other_use(capacity: u64, used: u64, remaining: u64) -> u64 {
    capacity.saturating_sub(used).saturating_sub(remaining)
}

//! `basalt status`.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use basalt_client::{
    BlockCounts, Client, DataNodeStatus, Dependents, QuorumStatus, RegionServerStatus, Status,
};
use bytesize::ByteSize;
use clap::Args;
use serde_json::{Value, json};

use super::text::{counted, write_json};

const POLL_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Args)]
pub struct StatusArgs {
    /// One JSON object
    #[arg(long)]
    json: bool,
    /// Keep asking for this long, until the cluster is ready
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    wait: Option<Duration>,
}

fn seconds(typed: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(typed.parse()?)?)
}

pub async fn run(cluster: &str, StatusArgs { json, wait }: StatusArgs) -> Result<()> {
    let started = Instant::now();
    let builder = wait.into_iter().fold(Client::builder(), |b, wait| b.connect_timeout(wait));
    let client = builder.connect(cluster).await?;
    let mut status = client.status().await?;
    while !status.is_ready() && wait.is_some_and(|wait| started.elapsed() < wait) {
        tokio::time::sleep(POLL_INTERVAL).await;
        status = client.status().await?;
    }

    let out = &mut io::stdout().lock();
    let printed = if json { write_json(out, &to_json(&status)) } else { print(out, &status) };
    // The verdict stands even if nobody reads the report.
    match (status.files_problem, status.tables_problem) {
        (Some(problem), _) => bail!("files cannot be served: {problem}"),
        (None, Some(problem)) => bail!("tables cannot be served: {problem}"),
        (None, None) => Ok(printed?),
    }
}

fn print(out: &mut impl Write, status: &Status) -> io::Result<()> {
    let mut line = |label: &str, text: &str| writeln!(out, "{label:<15}{text}");
    line("cluster", &status.cluster)?;
    line("files", status.files_problem.as_deref().unwrap_or("ready"))?;
    let (tables, regions) = (counted(status.tables, "table"), counted(status.regions, "region"));
    let ready = format!("ready, {tables} in {regions}");
    line("tables", status.tables_problem.as_deref().unwrap_or(&ready))?;
    for (label, quorum) in [("name node", &status.name_nodes), ("master", &status.masters)] {
        for member in &quorum.members {
            let role = if quorum.leader.as_ref() == Some(member) { "  leader" } else { "" };
            line(label, &format!("{member}{role}"))?;
        }
    }
    for node in &status.data_nodes {
        let (used, free) = (ByteSize(node.used), ByteSize(node.available));
        let usage = format!("{used} in {}, {free} free", counted(node.replicas, "replica"));
        let state = if node.alive { &usage } else { "not answering" };
        let mut text = format!("{}  {state}", node.address);
        if node.failed_disks > 0 {
            text += &format!(", {}", counted(node.failed_disks.into(), "failed disk"));
        }
        if node.draining {
            text += if is_drained(node) { ", drained" } else { ", draining" };
        }
        line("data node", &text)?;
    }
    if let Some(BlockCounts { total, short, damaged, missing, .. }) = status.blocks {
        let faults = format!("{short} short of replicas, {damaged} damaged, {missing} missing");
        line("blocks", &format!("{faults}, of {total} when last counted"))?;
    }
    for server in &status.region_servers {
        let regions = counted(server.regions, "region");
        line("region server", &format!("{}  {regions}", server.address))?;
    }
    if status.balancer_paused {
        line("balancer", "off")?;
    }
    Ok(())
}

fn is_drained(node: &DataNodeStatus) -> bool {
    node.dependents.as_ref().is_some_and(Dependents::is_empty)
}

fn to_json(status: &Status) -> Value {
    let quorum =
        |quorum: &QuorumStatus| json!({ "leader": quorum.leader, "members": quorum.members });
    let data_node = |node: &DataNodeStatus| {
        json!({
            "address": node.address,
            "alive": node.alive,
            "capacity": node.capacity,
            "available": node.available,
            "used": node.used,
            "replicas": node.replicas,
            "rack": node.rack,
            "failed_disks": node.failed_disks,
            "draining": node.draining,
            "drained": is_drained(node),
        })
    };
    let region_server = |server: &RegionServerStatus| json!({ "address": server.address, "regions": server.regions });
    json!({
        "ready": status.is_ready(),
        "cluster": status.cluster,
        "files_problem": status.files_problem,
        "tables_problem": status.tables_problem,
        "name_nodes": quorum(&status.name_nodes),
        "masters": quorum(&status.masters),
        "data_nodes": Value::from_iter(status.data_nodes.iter().map(data_node)),
        "blocks": status.blocks.map(|BlockCounts { total, short, damaged, missing, .. }| {
            json!({ "total": total, "short": short, "damaged": damaged, "missing": missing })
        }),
        "region_servers": Value::from_iter(status.region_servers.iter().map(region_server)),
        "tables": status.tables,
        "regions": status.regions,
        "balancer_paused": status.balancer_paused,
    })
}

//! `basalt status`.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use basalt_client::internal::{Activity, Calls, NodeView, Overview, Verdict};
use basalt_client::{
    BlockCounts, DataNodeStatus, Dependents, Evictions, QuorumStatus, RegionServerStatus,
};
use basalt_proto::text::{age, latency};
use bytesize::ByteSize;
use clap::Args;
use serde_json::{Value, json};

use super::Target;
use super::undo::to_the_second;
use basalt_local::text::{counted, write_json};

const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// The rates are those of the last ten seconds.
const SAMPLES: usize = 5;

#[derive(Args)]
pub struct StatusArgs {
    /// One JSON object
    #[arg(long)]
    json: bool,
    /// Keep asking for this long, until the cluster is ready
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    wait: Option<Duration>,
    /// Fail, or keep asking, while anything needs attention, as a stopped node does
    #[arg(long)]
    healthy: bool,
}

fn seconds(typed: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(typed.parse()?)?)
}

pub async fn run(target: &Target, StatusArgs { json, wait, healthy }: StatusArgs) -> Result<()> {
    let started = Instant::now();
    let builder = wait.into_iter().fold(target.builder()?, |b, wait| b.connect_timeout(wait));
    let client = builder.connect(&target.cluster).await?;
    let is_good = |it: &Overview| {
        if healthy { it.verdict() == Verdict::Healthy } else { it.is_ready() }
    };
    let mut overview = Overview::gather(&client, SAMPLES).await?;
    while !is_good(&overview) && wait.is_some_and(|wait| started.elapsed() < wait) {
        tokio::time::sleep(POLL_INTERVAL).await;
        overview = Overview::gather(&client, SAMPLES).await?;
    }

    let out = &mut io::stdout().lock();
    let printed = if json { write_json(out, &to_json(&overview)) } else { print(out, &overview) };
    // The verdict stands even if nobody reads the report.
    match (&overview.status.files_problem, &overview.status.tables_problem) {
        _ if is_good(&overview) => Ok(printed?),
        (Some(problem), _) => bail!("files cannot be served: {problem}"),
        (None, Some(problem)) if !healthy => bail!("tables cannot be served: {problem}"),
        _ => bail!("{}", overview.concerns().join(" ")),
    }
}

fn print(out: &mut impl Write, overview: &Overview) -> io::Result<()> {
    let status = &overview.status;
    let mut line = |label: &str, text: &str| writeln!(out, "{label:<15}{text}");
    line("health", overview.verdict().words())?;
    overview.concerns().iter().try_for_each(|concern| line("", concern))?;
    overview.warnings().iter().try_for_each(|warning| line("warning", warning))?;
    line("cluster", &status.cluster)?;
    line("version", &overview.version().map_or("unknown".into(), |it| it.to_string()))?;
    line("files", status.files_problem.as_deref().unwrap_or("ready"))?;
    let (tables, regions) = (counted(status.tables, "table"), counted(status.regions, "region"));
    let ready = format!("ready, {tables} in {regions}");
    line("tables", status.tables_problem.as_deref().unwrap_or(&ready))?;
    for NodeView { address, report } in &overview.nodes {
        let state = report.as_ref().map_or("not answering".into(), |it| {
            format!("up {}, version {}", age(Duration::from_millis(it.uptime_ms)), it.version)
        });
        line("node", &format!("{address}  {state}"))?;
    }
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
    } else {
        line("blocks", "unknown")?;
    }
    for server in &status.region_servers {
        let regions = counted(server.regions, "region");
        let state = if server.is_decommissioned { "  decommissioned" } else { "" };
        line("region server", &format!("{}  {regions}{state}", server.address))?;
    }
    if status.undo_snapshots > 0 {
        line("undo", &counted(status.undo_snapshots, "snapshot"))?;
    }
    for (noun, evictions) in
        [("undo snapshot", status.undo_evictions), ("trash checkpoint", status.trash_evictions)]
    {
        if let Some(Evictions { count, last, .. }) = evictions {
            let (gone, last) = (counted(count, noun), to_the_second(last));
            line("deleted early", &format!("{gone}, for lack of room; the last at {last}"))?;
        }
    }
    if status.balancer_paused {
        line("balancer", "off")?;
    }
    if !status.switches_off.is_empty() {
        line("switched off", &status.switches_off.join(", "))?;
    }
    let Some(Activity { read_rate, write_rate, files, rows }) = overview.activity(0..SAMPLES)
    else {
        return line("throughput", "not measured yet");
    };
    let [read, written] = [read_rate, write_rate].map(|rate| ByteSize(rate as u64));
    line("throughput", &format!("{read}/s read, {written}/s written to replicas"))?;
    for (label, Calls { rate, median, tail }) in [("file calls", files), ("row calls", rows)] {
        let times = median.zip(tail).map(|(median, tail)| {
            format!(", median {}, 99% within {}", latency(median), latency(tail))
        });
        line(label, &format!("{rate:.1}/s{}", times.unwrap_or_default()))?;
    }
    Ok(())
}

fn is_drained(node: &DataNodeStatus) -> bool {
    node.dependents.as_ref().is_some_and(Dependents::is_empty)
}

fn to_json(overview: &Overview) -> Value {
    let (status, activity) = (&overview.status, overview.activity(0..SAMPLES));
    let [knows_files, knows_tables] =
        [&status.name_nodes, &status.masters].map(|quorum| quorum.leader.is_some());
    // A cluster that was bootstrapped without a master is known to have no tables.
    let knows_tables = knows_tables || !overview.has_tables;
    let calls = |calls: Option<Calls>| {
        let [median, tail] = [calls.and_then(|it| it.median), calls.and_then(|it| it.tail)]
            .map(|time| time.map(|time| time.as_secs_f64()));
        json!({ "per_second": calls.map(|it| it.rate), "median_seconds": median, "p99_seconds": tail })
    };
    let node = |NodeView { address, report }: &NodeView| {
        json!({
            "address": address,
            "answers": report.is_some(),
            "roles": report.as_ref().map(|it| &it.roles),
            "version": report.as_ref().map(|it| &it.version),
            "uptime_seconds": report.as_ref().map(|it| it.uptime_ms / 1000),
            "wall_clock_ahead_seconds":
                report.as_ref().and_then(|it| Some(it.clock?.wall_ahead_us()? as f64 / 1e6)),
        })
    };
    let quorum = |quorum: &QuorumStatus, is_known: bool| json!({ "leader": quorum.leader, "members": is_known.then_some(&quorum.members) });
    let data_node = |node: &DataNodeStatus| {
        let known = |figure: u64| node.alive.then_some(figure);
        json!({
            "address": node.address,
            "alive": node.alive,
            "capacity": known(node.capacity),
            "available": known(node.available),
            "full": node.alive.then_some(node.is_full),
            "used": known(node.used),
            "replicas": known(node.replicas),
            "rack": node.rack,
            "failed_disks": known(node.failed_disks.into()),
            "draining": node.draining,
            "drained": is_drained(node),
        })
    };
    let region_server = |server: &RegionServerStatus| json!({ "address": server.address, "regions": server.regions, "decommissioned": server.is_decommissioned });
    json!({
        "ready": overview.is_ready(),
        "healthy": overview.verdict() == Verdict::Healthy,
        "concerns": overview.concerns(),
        "warnings": overview.warnings(),
        "cluster": status.cluster,
        "cluster_version": overview.version(),
        "nodes": Value::from_iter(overview.nodes.iter().map(node)),
        "read_bytes_per_second": activity.map(|it| it.read_rate),
        "written_bytes_per_second": activity.map(|it| it.write_rate),
        "file_calls": calls(activity.map(|it| it.files)),
        "row_calls": calls(activity.map(|it| it.rows)),
        "files_problem": status.files_problem,
        "tables_problem": status.tables_problem,
        "name_nodes": quorum(&status.name_nodes, knows_files),
        "masters": quorum(&status.masters, knows_tables),
        "data_nodes": knows_files.then(|| Value::from_iter(status.data_nodes.iter().map(data_node))),
        "blocks": status.blocks.map(|BlockCounts { total, short, damaged, missing, .. }| {
            json!({ "total": total, "short": short, "damaged": damaged, "missing": missing })
        }),
        "region_servers": knows_tables.then(|| Value::from_iter(status.region_servers.iter().map(region_server))),
        "tables": knows_tables.then_some(status.tables),
        "regions": knows_tables.then_some(status.regions),
        "undo_snapshots": knows_tables.then_some(status.undo_snapshots),
        "short_of_room": knows_files.then_some(status.is_short_of_room),
        "undo_snapshots_deleted_early": knows_tables.then_some(status.undo_evictions.map_or(0, |it| it.count)),
        "trash_deleted_early": knows_files.then_some(status.trash_evictions.map_or(0, |it| it.count)),
        "balancer_paused": knows_tables.then_some(status.balancer_paused),
        "switches_off": knows_tables.then_some(&status.switches_off),
    })
}

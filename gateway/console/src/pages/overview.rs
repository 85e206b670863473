//! The first page: health, capacity, activity and nodes.

use std::time::Duration;

use basalt_client::internal::{Activity, NodeView, Overview, Verdict};
use basalt_client::{Client, QuorumStatus, Status};
use basalt_proto::Result;
use basalt_proto::activity::KEPT_SAMPLES;
use basalt_proto::text::{age, counted, latency};
use bytesize::ByteSize;
use maud::{Markup, html};

use super::chart::{Line, chart};
use super::layout::{Page, Section, fact, table, unknown};

pub async fn page(client: &Client) -> Result<Page> {
    let overview = Overview::gather(client, KEPT_SAMPLES).await?;
    let (verdict, concerns) =
        (overview.verdict(), [overview.concerns(), overview.warnings()].concat());
    let mood = match verdict {
        Verdict::Healthy => "good",
        Verdict::Degraded => "fair",
        Verdict::Impaired => "bad",
    };
    let headings =
        ["Node", "State", "Name nodes", "Masters", "Disks", ">Replicas", ">Regions", "Version"];
    let body = html! {
        section class={ "card health " (mood) } {
            h1 { (verdict.words()) }
            @if !concerns.is_empty() { ul { @for concern in concerns { li { (concern) } } } }
        }
        section.grid { (facts(&overview)) }
        section.grid { (charts(&overview)) }
        (table(&headings, html! { @for node in &overview.nodes { (row(&overview.status, node)) } }))
    };
    Ok(Page { section: Some(Section::Overview), title: "Overview".into(), body })
}

fn facts(overview: &Overview) -> Markup {
    let status = &overview.status;
    let answering = overview.nodes.iter().filter(|node| node.report.is_some()).count();
    let live = || status.data_nodes.iter().filter(|node| node.alive);
    let (used, free) = (live().map(|it| it.used).sum(), live().map(|it| it.available).sum());
    let quorums = [(&status.name_nodes, "name node"), (&status.masters, "master")];
    let known = quorums.iter().filter(|(quorum, _)| quorum.leader.is_some());
    let quorums = Vec::from_iter(known.map(|(it, name)| counted(it.members.len() as u64, name)));
    let balancer = if status.balancer_paused { ", balancer off" } else { "" };
    html! {
        (fact("Nodes up", format_args!("{answering} of {}", overview.nodes.len()), quorums.join(", ")))
        @if status.name_nodes.leader.is_none() { (unknown("Stored", "no name node leads")) }
        @else if live().next().is_none() { (unknown("Stored", "no data node answers")) }
        @else { (fact("Stored", ByteSize(used), format_args!("on live nodes, with {} free", ByteSize(free)))) }
        @match status.blocks {
            Some(it) => (fact("Blocks short of replicas", it.short,
                format_args!("{} damaged, {} missing", it.damaged, it.missing))),
            None => (unknown("Blocks short of replicas", "not counted yet")),
        }
        @if status.masters.leader.is_none() && overview.has_tables { (unknown("Tables", "no master leads")) }
        @else { (fact("Tables", status.tables, format_args!("in {}{balancer}", counted(status.regions, "region")))) }
    }
}

fn charts(overview: &Overview) -> Markup {
    let reports = overview.nodes.iter().filter_map(|node| node.report.as_ref());
    let samples = reports.map(|report| report.samples.len()).max().unwrap_or(0);
    let history: Vec<_> = (0..samples).map(|age| overview.activity(age..age + 1)).collect();
    let line = |name, of: fn(&Activity) -> Option<f64>| Line {
        name,
        values: history.iter().map(|it| it.as_ref().and_then(of)).collect(),
    };
    let time = |seconds| latency(Duration::from_secs_f64(seconds));
    html! {
        (chart("Block throughput",
            [line("read", |it| Some(it.read_rate)), line("written", |it| Some(it.write_rate))],
            |rate| format!("{}/s", ByteSize(rate as u64))))
        (chart("Calls",
            [line("files", |it| Some(it.files.rate)), line("rows", |it| Some(it.rows.rate))],
            |rate| format!("{rate:.0}/s")))
        (chart("File latency",
            [line("median", |it| seconds(it.files.median)), line("99%", |it| seconds(it.files.tail))], time))
        (chart("Row latency",
            [line("median", |it| seconds(it.rows.median)), line("99%", |it| seconds(it.rows.tail))], time))
    }
}

fn seconds(time: Option<Duration>) -> Option<f64> {
    time.map(|time| time.as_secs_f64())
}

fn row(status: &Status, NodeView { address, report }: &NodeView) -> Markup {
    let disks =
        status.data_nodes.iter().filter(|it| it.address == *address).max_by_key(|it| it.alive);
    let server = status.region_servers.iter().find(|server| server.address == *address);
    let member = |quorum: &QuorumStatus| {
        html! {
            @if quorum.leader.as_ref() == Some(address) { span.tag { "leader" } }
            @else if quorum.members.contains(address) { "follower" }
        }
    };
    html! {
        tr {
            td { code { (address) } @if let Some(disks) = disks { " " span.quiet { (disks.rack) } } }
            td {
                @match report {
                    Some(report) => span.key.good { "up " (age(Duration::from_millis(report.uptime_ms))) },
                    None => span.key.bad { "not answering" },
                }
                @if disks.is_some_and(|disks| disks.draining) { ", draining" }
            }
            td { (member(&status.name_nodes)) }
            td { (member(&status.masters)) }
            td {
                @if let Some(it) = disks.filter(|disks| disks.alive) {
                    progress value=(it.used) max=((it.used + it.available).max(1)) {}
                    (ByteSize(it.used)) span.quiet { " used, " (ByteSize(it.available)) " free" }
                    @if it.is_full { " " span.tag { "full" } }
                }
            }
            td.number {
                @if let Some(disks) = disks { @if disks.alive { (disks.replicas) } @else { "unknown" } }
            }
            td.number { @if let Some(server) = server { (server.regions) } }
            td { @if let Some(report) = report { (report.version) } }
        }
    }
}

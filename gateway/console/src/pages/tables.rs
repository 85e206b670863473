//! Tables, and maps of their regions.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use basalt_client::{Client, Scan, Schema, Select, Table};
use basalt_proto::master::{GetHealth, Location};
use basalt_proto::regionserver::{ListRegions, RegionReport};
use basalt_proto::text::{Plain, age, counted};
use basalt_proto::{ErrorKind, Result};
use bytesize::ByteSize;
use futures::{StreamExt, TryStreamExt, stream};
use maud::{Markup, html};

use super::layout::{Page, Section, bytes, encoded, fact, table, unknown};

const TIMEOUT: Duration = Duration::from_secs(2);
const SERVERS_AT_ONCE: usize = 64;
const COLOURS: usize = 8;
const SHOWN_ROWS: u64 = 10;
const SHOWN_CELLS_OF_A_FAMILY: u32 = 4;

/// Region reports by region id.
type Reports = HashMap<u64, RegionReport>;

pub async fn list(client: &Client) -> Result<Page> {
    let (schemas, (reports, is_complete)) = (client.list_tables().await?, reports(client).await?);
    let mut totals = HashMap::<&str, (u64, u64)>::new();
    for report in reports.values() {
        let (regions, bytes) = totals.entry(&report.table).or_default();
        (*regions, *bytes) = (*regions + 1, *bytes + size(report));
    }
    let rows = html! {
        @for schema in &schemas {
            @let (regions, bytes) = totals.get(schema.name()).copied().unwrap_or_default();
            tr {
                td.name {
                    a href={ "/tables/" (encoded(schema.name())) } { (schema.name()) }
                    @if !schema.is_enabled() { " " span.tag { "disabled" } }
                }
                td { (families(schema)) }
                // An enabled table always has regions, so none means that the user may not list
                // them.
                @if is_complete && (regions > 0 || !schema.is_enabled()) {
                    td.number { (regions) }
                    td.number { @if regions > 0 { (ByteSize(bytes)) } }
                } @else {
                    td.number { "unknown" }
                    td.number { "unknown" }
                }
            }
        }
    };
    let body = html! {
        h1 { "Tables" }
        @if schemas.is_empty() { p.quiet { "There are none yet. " code { "basalt table create" } " makes one." } }
        @else { (table(&["Table", "Families", ">Open regions", ">Size"], rows)) }
    };
    Ok(Page { section: Some(Section::Tables), title: "Tables".into(), body })
}

pub async fn page(client: &Client, name: &str) -> Result<Page> {
    let handle = client.table(name);
    let schema = handle.schema().await?;
    let regions = match handle.locations().await {
        Err(denied) if denied.kind() == ErrorKind::PermissionDenied => {
            let body = html! {
                h1.path { a href="/tables/" { "Tables" } span.quiet { " / " } (schema.name()) }
                section.grid { (fact("Families", schema.families().len(), families(&schema))) }
                p.quiet { "No regions or rows are shown: " (denied) }
            };
            return Ok(Page { section: Some(Section::Tables), title: schema.name().into(), body });
        }
        found => found?.regions,
    };
    let (reports, _) = &reports(client).await?;
    let open = || regions.iter().filter_map(|location| reports.get(&location.region));
    let (in_files, in_memory) =
        (open().map(|it| it.file_bytes).sum(), open().map(|it| it.memstore_bytes).sum());
    let servers =
        BTreeSet::from_iter(regions.iter().map(|it| &*it.server).filter(|it| !it.is_empty()));
    let servers = &Vec::from_iter(servers);
    let grants = schema.grants().into_iter().map(|it| format!("{} ({})", it.grantee, it.rights));
    let grants = grants.collect::<Vec<_>>();
    let body = html! {
        h1.path { a href="/tables/" { "Tables" } span.quiet { " / " } (schema.name()) }
        section.grid {
            (fact("Regions", regions.len(), format_args!("on {}", counted(servers.len() as u64, "server"))))
            @if open().count() < regions.len() { (unknown("Size", "not every region is open and answers")) }
            @else { (fact("Size", ByteSize(in_files), format_args!("in files, and {} in memory", ByteSize(in_memory)))) }
            (fact("Families", schema.families().len(), families(&schema)))
            (fact("State", if schema.is_enabled() { "Enabled" } else { "Disabled" },
                if grants.is_empty() { "no rights granted".into() } else { grants.join(", ") }))
        }
        (map(&regions, reports, servers))
        (table(&["First row", "Before", "Server", ">Files", ">In files", ">In memory"],
            html! { @for location in &regions { (region(location, reports, servers)) } }))
        @match first_rows(&handle).await {
            Ok(rows) => (table(&["The first rows", "Their first cells"], rows)),
            Err(failure) => p.quiet { "No rows are shown: " (failure) },
        }
    };
    Ok(Page { section: Some(Section::Tables), title: schema.name().to_owned(), body })
}

/// Collects reports from the servers that answer, and says whether they cover every region.
async fn reports(client: &Client) -> Result<(Reports, bool)> {
    let (health, brief) = (client.ask(GetHealth {}).await?, &client.with_timeout(TIMEOUT)?);
    let ask = |address: String| async move { brief.ask_at(&address, ListRegions {}).await };
    let addresses = Vec::from_iter(health.servers.into_iter().map(|server| server.address));
    let answers: Vec<_> =
        stream::iter(addresses).map(ask).buffer_unordered(SERVERS_AT_ONCE).collect().await;
    let is_complete = health.problem.is_empty() && answers.iter().all(Result::is_ok);
    let regions = answers.into_iter().flatten().flat_map(|it| it.regions);
    Ok((regions.map(|it| (it.region, it)).collect(), is_complete))
}

fn size(report: &RegionReport) -> u64 {
    report.file_bytes + report.memstore_bytes
}

fn families(schema: &Schema) -> String {
    let describe = |family: basalt_client::Family| {
        let ttl = family.ttl().map(|ttl| format!(", for {}", age(ttl))).unwrap_or_default();
        format!("{} ({}{ttl})", family.name(), counted(family.max_versions().into(), "version"))
    };
    schema.families().into_iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn colour(servers: &[&str], server: &str) -> String {
    servers.binary_search(&server).map_or("bad".into(), |place| format!("c{}", place % COLOURS))
}

/// The regions in row order, each in its server's colour and wider the more it holds.
fn map(regions: &[Location], reports: &Reports, servers: &[&str]) -> Markup {
    let sizes: Vec<_> = regions.iter().map(|it| reports.get(&it.region).map_or(0, size)).collect();
    let least = (sizes.iter().sum::<u64>() / sizes.len().max(1) as u64 / 8).max(1);
    let whole = sizes.iter().map(|&size| size.max(least)).sum::<u64>() as f64;
    let widths = sizes.iter().map(|&size| 100.0 * size.max(least) as f64 / whole);
    let places = widths.scan(0.0, |x, width| Some((std::mem::replace(x, *x + width), width)));
    html! {
        figure.card {
            h2 { "Regions in row order, by size and server" }
            svg.map role="img" aria-label="Regions" {
                @for ((location, &size), (x, width)) in regions.iter().zip(&sizes).zip(places) {
                    rect class=(colour(servers, &location.server)) x=(format!("{x:.3}%")) width=(format!("{width:.3}%")) height="100%" {
                        title { "from \"" (Plain(&location.range.clone().unwrap_or_default().start)) "\": " @if reports.contains_key(&location.region) { (ByteSize(size)) " " } (location.server) }
                    }
                }
            }
            p.legend { @for server in servers { span class={ "key " (colour(servers, server)) } { (server) } } }
        }
    }
}

fn region(location: &Location, reports: &Reports, servers: &[&str]) -> Markup {
    let (range, report) =
        (location.range.clone().unwrap_or_default(), reports.get(&location.region));
    let edge = |row: &[u8], name| html! { @if row.is_empty() { span.quiet { (name) } } @else { (bytes(row)) } };
    html! {
        tr {
            td { (edge(&range.start, "the start")) }
            td { (edge(&range.end, "the end")) }
            td {
                span class={ "key " (colour(servers, &location.server)) } {
                    @if location.server.is_empty() { "none" } @else { (location.server) }
                }
                @if report.is_some_and(|it| it.is_compacting) { span.tag { "compacting" } }
            }
            td.number { @if let Some(it) = report { (it.files) } }
            td.number { @if let Some(it) = report { (ByteSize(it.file_bytes)) } }
            td.number { @if let Some(it) = report { (ByteSize(it.memstore_bytes)) } }
        }
    }
}

async fn first_rows(table: &Table) -> Result<Markup> {
    let select = Select::all().cells_per_family(0, SHOWN_CELLS_OF_A_FAMILY);
    let shown = table.scan(Scan::all().select(select).limit(SHOWN_ROWS)).map_ok(|row| html! {
        tr {
            td { (bytes(row.key())) }
            td.cells { @for cell in row.cells() {
                span { span.quiet { (cell.family()) ":" (bytes(cell.qualifier())) " " } (bytes(cell.value())) }
            } }
        }
    });
    let shown: Vec<_> = shown.try_collect().await?;
    Ok(html! { @for row in shown { (row) } })
}

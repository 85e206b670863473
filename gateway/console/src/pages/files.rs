//! The file browser.

use basalt_client::{Access, BlockLocation, Client, FileStatus, FileSystem};
use basalt_hdfs::{names, webhdfs};
use basalt_proto::Result;
use basalt_proto::layout::SNAPSHOTS_DIR;
use basalt_proto::text::{Plain, counted};
use bytesize::ByteSize;
use maud::{Markup, html};

use super::layout::{Page, Section, encoded, fact, table, time};

const PREVIEW_BYTES: usize = 4 << 10;
const SHOWN_BLOCKS: usize = 100;

pub async fn page(client: &Client, path: &str, after: &str, has_webhdfs: bool) -> Result<Page> {
    let files = &client.files();
    let status = &files.stat(path).await?;
    let body = html! {
        h1.path { (trail(status.path())) }
        @match status.link_target() {
            Some(target) => p { "A symbolic link to " code { (target) } },
            None if status.is_dir() => (directory(files, status, after).await?),
            None => (file(files, status, has_webhdfs).await?),
        }
    };
    Ok(Page { section: Some(Section::Files), title: status.path().to_owned(), body })
}

/// Renders breadcrumbs: a link to each directory in `path`.
fn trail(path: &str) -> Markup {
    html! {
        a href="/files/" { "Files" }
        @for (start, _) in path.match_indices('/').filter(|_| path != "/") {
            @let name = path[start + 1..].split('/').next().unwrap_or_default();
            span.quiet { " / " }
            a href={ "/files" (encoded(&path[..=start + name.len()])) } { (name) }
        }
    }
}

async fn directory(files: &FileSystem, status: &FileStatus, after: &str) -> Result<Markup> {
    let listing = files.list_page(status.path(), after).await?;
    let rows = html! {
        @for entry in &listing.entries {
            tr {
                td.name {
                    a href={ "/files" (encoded(entry.path())) } { (entry.name()) @if entry.is_dir() { "/" } }
                    @if let Some(target) = entry.link_target() { span.quiet { " → " (target) } }
                    @if entry.is_open() { " " span.tag { "being written" } }
                }
                td.number { @if entry.is_file() { (ByteSize(entry.len())) } }
                td.number { @if entry.is_file() { (entry.replication()) } }
                td { (entry.owner()) span.quiet { " " (entry.group()) } }
                td { code { (mode(entry)) } }
                td { (time(entry.modified())) }
            }
        }
    };
    Ok(html! {
        @if status.is_snapshottable() && status.snapshot().is_none() {
            @let directory = encoded(status.path().trim_end_matches('/'));
            p { a.button href={ "/files" (directory) "/" (SNAPSHOTS_DIR) } { "Snapshots" } }
        }
        @if listing.entries.is_empty() { p.quiet { "There is nothing here." } } @else {
            (table(&["Name", ">Size", ">Replicas", "Owner", "Mode", "Modified (UTC)"], rows))
        }
        @if let Some(last) = listing.resume_after() {
            p { a.button rel="next" href={ "?after=" (encoded(last)) } { "Next page" } " of " (status.entries()) " entries" }
        }
    })
}

async fn file(files: &FileSystem, status: &FileStatus, has_webhdfs: bool) -> Result<Markup> {
    let path = status.path();
    let blocks = files.block_locations(path, 0..status.block_size() * SHOWN_BLOCKS as u64).await?;
    let start = async { files.open(path).await?.read_at(0, PREVIEW_BYTES).await }.await;
    let layout = format!("of blocks of {}", ByteSize(status.block_size()));
    Ok(html! {
        section.grid {
            (fact("Size", ByteSize(status.len()), counted(status.len(), "byte")))
            (fact("Replicas", status.replication(), layout))
            (fact("Owner", status.owner(), format_args!("{} {}", status.group(), mode(status))))
            (fact("State", if status.is_open() { "Being written" } else { "Closed" },
                format_args!("modified {}UTC", time(status.modified()))))
        }
        @match start {
            Ok(start) => {
                @if has_webhdfs {
                    p { a.button download=(status.name()) href={ (webhdfs::PREFIX) (encoded(&names::shown(path))) "?op=OPEN&data=true" } { "Download" } }
                }
                @if !start.is_empty() {
                    pre.card {
                        @for line in start.split(|&byte| byte == b'\n') { (Plain(line)) "\n" }
                        @if (start.len() as u64) < status.len() { "…" }
                    }
                }
            }
            Err(failure) => p.failure { (failure) },
        }
        @if !blocks.is_empty() {
            (table(&["Block", ">Offset", ">Size", "On"], html! { @for it in &blocks { (block(it)) } }))
            @if blocks.len() >= SHOWN_BLOCKS { p.quiet { "basalt fs stat --blocks lists them all." } }
        }
    })
}

fn block(block: &BlockLocation) -> Markup {
    html! {
        tr {
            td { (block.id) }
            td.number { (ByteSize(block.offset)) }
            td.number { (ByteSize(block.length)) }
            td {
                @for (place, holder) in block.holders.iter().enumerate() {
                    span.key.good[block.is_open || place < block.sound].bad[!block.is_open && place >= block.sound] { (holder.host) }
                }
                @if block.holders.is_empty() { span.key.bad { "no node" } }
            }
        }
    }
}

fn mode(status: &FileStatus) -> String {
    let [owner, group, others] =
        [6, 3, 0].map(|shift| Access::from_bits(status.mode() >> shift & 7));
    format!("{owner}{group}{others}{}", if status.has_acl() { "+" } else { "" })
}

//! `/fsck`, the page that `hdfs fsck` prints. It checks what its user may list, and changes nothing.
//!
//! The tool takes its exit code from the last line, and scripts read the others, so the wording is
//! HDFS's.

mod report;
mod walk;

use std::net::IpAddr;
use std::time::{Duration, Instant, SystemTime};

use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use basalt_budget::{Reservation, SMALL_BYTES, Sink, chunks};
use basalt_client::{Access, Client};
use basalt_http::Principal;
use basalt_http::replies::streamed;
use basalt_proto::layout::SYSTEM_DIR;
use basalt_proto::namenode::{GetDefaults, GetHealth, Stat};
use basalt_proto::text::Plain;
use basalt_proto::transfer::pool_id;
use basalt_proto::{ErrorKind, Result, bail};
use basalt_rpc::net::ConnectionPermit;
use futures::TryStreamExt;

use self::report::Report;
use crate::names;
use crate::webhdfs::callers::acting;
use crate::webhdfs::exception::Outcome;
use crate::webhdfs::query::Query;

pub const PATH: &str = "/fsck";
/// The tool gives up after a minute without a byte.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// The options that are refused, each with what to do instead.
const REFUSED: [(&str, &str); 6] = [
    ("move", "`basalt fs fsck` names the damaged files, and `basalt fs mv` moves them"),
    ("delete", "`basalt fs fsck` names the damaged files, and `basalt fs rm` deletes them"),
    ("replicate", "blocks are repaired in the background, as `basalt status` shows"),
    ("blockid", "`basalt fs stat --blocks FILE` shows a file's blocks"),
    ("storagepolicies", "every replica is on a disk, and `basalt fs df` shows the disks"),
    ("upgradedomains", "there are only racks, which `basalt status --json` shows"),
];

/// What is printed besides the faults and the totals.
#[derive(Clone, Copy)]
struct Options {
    files: bool,
    blocks: bool,
    locations: bool,
    racks: bool,
    replica_details: bool,
    open_files: bool,
    /// The files of snapshots are checked too.
    snapshots: bool,
    /// Only the blocks that cannot be read are printed, a line each.
    only_corrupt: bool,
}

struct Check {
    client: Client,
    origin: IpAddr,
    /// As it is stored.
    path: String,
    options: Options,
    refused: Option<(&'static str, &'static str)>,
    reservation: Reservation,
}

/// Streams the report. `place` is held until it ends.
pub async fn answer(
    node: &Client,
    principal: &Principal,
    uri: &Uri,
    place: ConnectionPermit,
) -> Response {
    let check = match Check::new(node, principal, uri).await {
        Ok(check) => check,
        Err(refusal) => return refusal.into_response(),
    };
    let reservation = check.reservation.clone();
    let text = chunks(move |sink| async move {
        let _place = place;
        check.print(Printer { sink, text: String::new(), flushed: Instant::now() }).await
    });
    let kind = [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (StatusCode::OK, kind, streamed(reservation, text)).into_response()
}

impl Check {
    async fn new(node: &Client, principal: &Principal, uri: &Uri) -> Outcome<Self> {
        let query = Query::parse(uri.query().unwrap_or_default())?;
        let has = |name: &str| query.has(name);
        // The tool always names its local user, who counts only if nobody has been authenticated.
        let local = query.text("ugi")?.filter(|_| !principal.authenticator.is_secure());
        let principal = acting(principal, query.text("user.name")?.or(local), &query).await?;
        Ok(Self {
            client: principal.client(node)?,
            origin: principal.address,
            path: names::stored(query.text("path")?.unwrap_or("/")).into_owned(),
            options: Options {
                files: has("files"),
                blocks: has("blocks"),
                locations: has("locations"),
                racks: has("racks"),
                replica_details: has("replicadetails"),
                open_files: has("openforwrite"),
                snapshots: has("includesnapshots"),
                only_corrupt: has("listcorruptfileblocks"),
            },
            refused: REFUSED.into_iter().find(|(option, _)| has(option)),
            reservation: principal.reserve(),
        })
    }

    async fn print(&self, mut out: Printer) -> Result<()> {
        let (user, origin) = (Plain(self.client.user().as_bytes()), self.origin);
        let (path, started) = (printable(&self.path), Instant::now());
        out.text = format!("FSCK started by {user} from /{origin} for path {path} at {}\n", now());
        let checked = self.check(&mut out).await;
        let ended =
            format!("FSCK ended at {} in {} milliseconds", now(), started.elapsed().as_millis());
        let subject = format!("The filesystem under path '{path}'");
        let end = match (checked, self.options.only_corrupt) {
            (Ok(None), _) => format!("\n\nPath '{path}' does not exist"),
            // The tool asks for further pages until it reads one of these two lines.
            (Ok(Some(report)), true) if report.is_healthy() => {
                format!("\n\n{subject} has no CORRUPT files\n")
            }
            (Ok(Some(_)), true) => format!("\n\n{subject} has no more CORRUPT files\n"),
            (Ok(Some(report)), false) => {
                format!("{}{ended}\n\n\n{subject} is {}", report.summary(), report.verdict())
            }
            (Err(cause), true) if cause.kind() == ErrorKind::PermissionDenied => {
                format!("\nAccess denied for user {user}: {cause}\n")
            }
            // It would count any other line as a block, so only a broken connection can tell it.
            (Err(cause), true) => return Err(cause),
            (Err(cause), false) => format!("\n{ended}\n{cause}\n\n\nFsck on path '{path}' FAILED"),
        };
        out.text += &end;
        out.flush().await;
        Ok(())
    }

    /// Returns `None` if the path does not exist.
    async fn check(&self, out: &mut Printer) -> Result<Option<Report>> {
        if let Some((option, instead)) = self.refused {
            bail!(Unsupported, "Basalt does not support the option {option}: {instead}");
        }
        let top = match self.client.ask(Stat { path: self.path.clone() }).await {
            Err(absent) if absent.kind() == ErrorKind::NotFound => return Ok(None),
            top => top?,
        };
        let mut tops = vec![(self.path.clone(), top)];
        // The root does not list the tables' files, which only a superuser may see.
        if self.path.trim_matches('/').is_empty() {
            match self.client.files().check_access(SYSTEM_DIR, Access::READ).await {
                Ok(()) => {
                    let system = self.client.ask(Stat { path: SYSTEM_DIR.into() }).await?;
                    tops.push((SYSTEM_DIR.to_owned(), system));
                }
                Err(denied) if denied.kind() == ErrorKind::PermissionDenied => {}
                Err(cause) => return Err(cause),
            }
        }
        let nodes = self.client.ask(GetHealth {}).await?.data_nodes;
        let replication = self.client.ask(GetDefaults {}).await?.replication;
        let mut report =
            Report::new(self.options, pool_id(self.client.cluster()), nodes, replication);
        for (path, status) in tops {
            let mut entries = walk::tree(self.client.clone(), path, status, self.options.snapshots);
            while let Some(mut entry) = entries.try_next().await? {
                if entry.locate_the_rest(&self.client, &self.reservation).await? {
                    report.add(&entry, &mut out.text);
                }
                out.send_if_due().await;
                self.reservation.settle(0);
            }
        }
        Ok(Some(report))
    }
}

struct Printer {
    sink: Sink,
    text: String,
    flushed: Instant,
}

impl Printer {
    async fn send_if_due(&mut self) {
        if self.flushed.elapsed() >= PROGRESS_INTERVAL || self.text.len() >= SMALL_BYTES {
            if self.text.is_empty() {
                self.text.push('\n');
            }
            self.flush().await;
        }
    }

    async fn flush(&mut self) {
        let (text, mut buffer) = (std::mem::take(&mut self.text), Vec::new());
        self.sink.append(&mut buffer, text.as_bytes()).await;
        self.sink.flush(&mut buffer).await;
        self.flushed = Instant::now();
    }
}

/// A stored path as Hadoop's clients name it. A line break in it cannot pass for a line of the report.
fn printable(path: &str) -> String {
    Plain(names::shown(path).as_bytes()).to_string()
}

fn now() -> humantime::Rfc3339Timestamp {
    let since_1970 = Duration::from_millis(basalt_clock::now_ms().try_into().unwrap_or(0));
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since_1970)
}

//! What `basalt start` tells the person who ran it.

use std::convert::Infallible;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use basalt_client::Client;
use basalt_client::internal::Overview;
use basalt_clock::Backoff;

use super::roles::Role;
use super::running::Launch;
use super::settings::Ports;

/// A wait shorter than this is not worth a line.
const QUIET: Duration = Duration::from_secs(2);
/// How long a serving node waits for the cluster to be healthy before it prints the banner.
const SETTLING: Duration = Duration::from_secs(10);
const SETTLING_POLL: Duration = Duration::from_millis(20);
/// That wait polls every node, so a node of a larger cluster does without it.
const MOST_NODES_POLLED: usize = 32;

/// Says what a long wait is for, whenever that changes.
pub struct Waiting {
    quiet_until: Instant,
    said: String,
}

impl Default for Waiting {
    fn default() -> Self {
        Self { quiet_until: Instant::now() + QUIET, said: String::new() }
    }
}

impl Waiting {
    pub fn because(&mut self, reason: String) {
        if reason != self.said && Instant::now() >= self.quiet_until {
            say(&format!("Waiting: {reason}\n"));
            *self = Self { said: reason, ..Self::default() };
        }
    }
}

/// Prints the banner once the cluster serves, after a short wait for it to become healthy.
pub async fn when_ready(launch: &Launch, dir: &Path) -> Infallible {
    let (client, has_tables) = (launch.client(), !launch.cluster().masters.is_empty());
    let (mut waiting, mut backoff) = (Waiting::default(), Backoff::default());
    while let Some(problem) = match client.status().await {
        Ok(status) => status.files_problem.or(status.tables_problem.filter(|_| has_tables)),
        Err(failure) => Some(failure.to_string()),
    } {
        waiting.because(problem);
        backoff.pause().await;
    }
    while !launch.http_auth.authenticator.is_informed() {
        tokio::time::sleep(SETTLING_POLL).await;
    }
    let _ = tokio::time::timeout(SETTLING, settle(launch, &client)).await;
    say(&banner(launch, dir));
    std::future::pending().await
}

async fn settle(launch: &Launch, client: &Client) {
    let is_listed = |it: &Overview| it.nodes.iter().any(|node| node.address == launch.me.address);
    let is_ever_listed = launch.roles != [Role::Gateway];
    while client.files().data_nodes().await.is_ok_and(|nodes| nodes.len() <= MOST_NODES_POLLED)
        && let Ok(overview) = Overview::gather(client, 0).await
        && (overview.is_settling() || is_ever_listed && !is_listed(&overview))
    {
        tokio::time::sleep(SETTLING_POLL).await;
    }
}

fn banner(launch: &Launch, dir: &Path) -> String {
    let (Launch { me, roles, settings, .. }, cluster) = (launch, launch.cluster());
    let has_tables = !cluster.masters.is_empty();
    let names: Vec<_> = roles.iter().map(|role| role.name()).collect();
    let mut lines = vec![
        format!("Basalt is serving {}.", if has_tables { "files and tables" } else { "files" }),
        format!("  cluster  {:016x}", cluster.id),
        format!("  roles    {}", names.join(", ")),
        format!("  data     {}", dir.display()),
        format!("  calls    {}", me.address),
    ];
    let (host, _) = me.address.rsplit_once(':').unwrap_or_default();
    let Ports { grpc, transfer, hadoop, datanode_rpc, http, .. } = settings.ports;
    let (binder, security) = (launch.binder, &settings.security);
    let [has_hadoop, has_zookeeper, has_thrift] =
        [&security.hadoop_networks, &security.hbase_networks, &security.thrift_networks]
            .map(|it| binder.opens_to(it));
    let web = format!("{}://{host}:{http}", if binder.is_secure { "https" } else { "http" });
    let rpc = if has_hadoop { format!(" (Hadoop RPC on {datanode_rpc})") } else { String::new() };
    let listeners = [
        (roles.contains(&Role::DataNode), format!("  blocks   {host}:{transfer}{rpc}")),
        (
            roles.contains(&Role::NameNode) && has_hadoop,
            format!("  hadoop   hdfs://{host}:{hadoop}"),
        ),
        (true, format!("  console  {web}")),
        (roles.contains(&Role::Gateway), format!("  webhdfs  {web}")),
    ];
    lines.extend(listeners.into_iter().filter(|(is_on, _)| *is_on).map(|(_, line)| line));
    let Ports { hbase_master, hbase_regionserver, zookeeper, thrift, rest, .. } = settings.ports;
    let for_tables = [
        (Role::Master, true, hbase_master, "master"),
        (Role::RegionServer, true, hbase_regionserver, "regions"),
        (Role::Master, has_zookeeper, zookeeper, "ZooKeeper"),
        (Role::Gateway, has_thrift, thrift, "Thrift"),
        (Role::Gateway, true, rest, "REST"),
    ];
    let served = (for_tables.iter()).filter(|(role, is_on, port, _)| {
        has_tables && roles.contains(role) && *is_on && *port != 0
    });
    let ports: Vec<_> = served.map(|(.., port, name)| format!("{port} ({name})")).collect();
    lines.extend((!ports.is_empty()).then(|| format!("  hbase    {host}:{}", ports.join(", "))));
    lines.push("Try, in another terminal:".into());
    let shortest = if grpc == Ports::default().grpc { host } else { &me.address };
    if shortest != "127.0.0.1" {
        lines.push(format!("  export BASALT_CLUSTER={shortest}"));
    }
    lines.extend(
        binder.is_secure.then(|| "  export BASALT_CERT=basalt-certs/users/admin.pem".into()),
    );
    lines.push("  basalt status".into());
    lines.push("  echo hello | basalt fs put - /hello.txt && basalt fs cat /hello.txt".into());
    if has_tables {
        lines.push("  basalt table create pets f && basalt put pets rex f:kind=dog".into());
        lines.push("  basalt scan pets".into());
    }
    lines.push("Ctrl-C stops it.\n".into());
    lines.join("\n")
}

/// Prints `text` and ignores failure, since a server may outlive the reader of its output.
fn say(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}

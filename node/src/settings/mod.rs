//! `--config` and `--set`.

pub mod reference;
mod sections;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use basalt_rpc::with_port;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

pub use self::sections::{Hbase, Log, LogFormat, Node, Ports, ProxyUser, Security};

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Settings {
    pub node: Node,
    pub ports: Ports,
    pub security: Security,
    pub log: Log,
    pub hbase: Hbase,
    pub consensus: basalt_consensus::Config,
    pub namenode: basalt_namenode::Config,
    pub datanode: basalt_datanode::Config,
    pub master: basalt_master::Config,
    pub regionserver: basalt_regionserver::Config,
}

impl Settings {
    pub fn load(file: Option<&Path>, assignments: &[String]) -> Result<Self> {
        let mut table = match file {
            Some(file) => read(file).with_context(|| file.display().to_string())?,
            None => Table::new(),
        };
        for assignment in assignments {
            assign(&mut table, assignment).with_context(|| format!("--set {assignment}"))?;
        }
        let settings = Self::from_table(table)?;
        settings.check()?;
        Ok(settings)
    }

    /// Where HBase's clients reach the master's port, and the region server's, of the node at `host`.
    pub fn hbase_addresses(&self, host: &str) -> Result<[String; 2]> {
        let address = |advertised: &Option<String>, port| {
            with_port(advertised.as_deref().unwrap_or(host), port)
        };
        Ok([
            address(&self.hbase.advertised_master, self.ports.hbase_master)
                .context("hbase.advertised_master")?,
            address(&self.hbase.advertised_regionserver, self.ports.hbase_regionserver)
                .context("hbase.advertised_regionserver")?,
        ])
    }

    fn from_table(table: Table) -> Result<Self> {
        for (section, keys) in &table {
            match keys.as_table() {
                Some(keys) => {
                    keys.keys().try_for_each(|key| reference::find(section, key).map(drop))?
                }
                None => drop(reference::find("", section)?),
            }
        }
        table.try_into().map_err(|error: toml::de::Error| {
            anyhow!("{}", error.to_string().trim().replace('\n', " "))
        })
    }

    fn check(&self) -> Result<()> {
        self.ports.check()?;
        let day = Duration::from_hours(24);
        for (key, time, least) in [
            ("node.clock_patience", self.node.clock_patience, Duration::from_secs(1)),
            ("hbase.scanner_lease", self.hbase.scanner_lease, Duration::from_millis(100)),
            (
                "security.block_token_lifetime",
                self.security.block_token_lifetime,
                Duration::from_secs(1),
            ),
        ] {
            if !(least..=day).contains(&time) {
                bail!("{key} must be from {least:?} to a day");
            }
        }
        ensure!(self.log.file_size >= ByteSize::kib(4), "log.file_size must be at least 4KiB");
        self.log.dir.as_deref().map_or(Ok(()), crate::urls::check_local).context("log.dir")?;
        self.consensus.check()?;
        self.namenode.check()?;
        self.datanode.check()?;
        self.master.check()?;
        Ok(self.regionserver.check()?)
    }
}

fn read(file: &Path) -> Result<Table> {
    let text = std::fs::read_to_string(file)?;
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        anyhow!("line {line}: {}", error.message().replace('\n', " "))
    })?;
    Settings::from_table(table.clone())?;
    Ok(table)
}

fn assign(table: &mut Table, assignment: &str) -> Result<()> {
    let parts = assignment.split_once('=').and_then(|(key, v)| Some((key.split_once('.')?, v)));
    let ((section, key), text) = parts.context("expected SECTION.KEY=VALUE")?;
    // Only a proxy user's lists lie deeper, and its name may have dots.
    let (is_list, parents, key) =
        match key.strip_prefix("proxy_users.").filter(|_| section == "security") {
            Some(rest) => {
                let (name, list) =
                    rest.rsplit_once('.').context("expected security.proxy_users.NAME.LIST")?;
                (true, vec![section, "proxy_users", name], list)
            }
            None => (
                matches!(reference::find(section, key)?.default, Some(Value::Array(_))),
                vec![section],
                key,
            ),
        };
    // Sizes, times and lists need no quotes.
    let value = match is_list && !text.starts_with('[') {
        true => {
            Vec::from_iter(text.split(',').map(str::trim).filter(|item| !item.is_empty())).into()
        }
        false => text.parse().unwrap_or_else(|_| Value::from(text)),
    };
    let parent = parents.into_iter().try_fold(&mut *table, |table, name| {
        let inner = table.entry(name).or_insert_with(|| Table::new().into());
        inner.as_table_mut().context("that is not a section")
    });
    parent?.insert(key.to_owned(), value);
    Settings::from_table(table.clone()).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str, assignments: &[&str]) -> Result<Settings, String> {
        let config = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&config, file).unwrap();
        let assignments: Vec<_> = assignments.iter().map(ToString::to_string).collect();
        Settings::load(Some(config.path()), &assignments).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn assignments_override_the_file() {
        let sets = ["ports.grpc=3", "consensus.election_timeout=2s", "consensus.cache_size=2MiB"];
        let settings = load("[ports]\ngrpc = 1\ntransfer = 2", &sets).unwrap();
        assert_eq!((settings.ports.grpc, settings.ports.transfer), (3, 2));
        assert_eq!(settings.consensus.election_timeout, Duration::from_secs(2));
        assert_eq!(settings.consensus.cache_size.as_u64(), 2 << 20);
    }

    #[test]
    fn a_list_needs_no_brackets() {
        for list in ["node.http_hosts=a, 1e5", r#"node.http_hosts=["a", "1e5"]"#] {
            assert_eq!(load("", &[list]).unwrap().node.http_hosts, ["a", "1e5"]);
        }
    }

    #[test]
    fn a_mistake_is_named_in_one_line() {
        for (file, assignment, named) in [
            ("", "ports.ftp=1", "unknown setting ports.ftp; the nearest is ports.http"),
            ("", "ports.http=8020", "ports.hadoop and ports.http"),
            ("", "gateway.port=1", "unknown setting gateway.port"),
            ("", "ports.grpc=many", "ports.grpc"),
            ("", "ports.grpc=0", "ports.grpc"),
            ("", "grpc", "SECTION.KEY=VALUE"),
            ("", "consensus.heartbeat_interval=1ms", "heartbeat_interval"),
            ("[master]\ncolour = 1", "ports.grpc=1", "unknown setting master.colour"),
            ("[master]\nreplication = 1", "ports.grpc=1", "the nearest is namenode.replication"),
            ("replicaton = 1", "ports.grpc=1", "the nearest is namenode.replication"),
            ("[regoinserver]\nmemory = 1", "ports.grpc=1", "the nearest is regionserver.memory"),
            ("", "security.hbase_networks=10.0.0.1/40", "security.hbase_networks"),
            ("[ports]\ngrpc", "ports.grpc=1", "line 2"),
        ] {
            let error = load(file, &[assignment]).err().unwrap();
            assert!(error.contains(named) && !error.contains('\n'), "{error}");
        }
    }
}

//! A private network of namespaces: one for each node, and a hub with a bridge and the client.

use std::process::Command;

use anyhow::{Context, Result, ensure};

const NODES: usize = 3;

/// The hub's name.
pub struct Network(pub String);

impl Network {
    /// Makes the network, runs this program in its hub with `arguments`, and removes the network.
    pub fn run_inside(arguments: &[&std::ffi::OsStr]) -> Result<()> {
        let network = Self(format!("basalt-{}", std::process::id()));
        let outcome = network
            .build()
            .context("cannot make network namespaces, which needs root")
            .and_then(|()| {
                let mut inside = Command::new("ip");
                inside.args(["netns", "exec", &network.0]).arg(std::env::current_exe()?);
                ensure!(
                    inside.args(arguments).args(["--network", &network.0]).status()?.success(),
                    "the run failed"
                );
                Ok(())
            });
        for namespace in (0..NODES).map(|node| network.namespace(node)).chain([network.0.clone()]) {
            let _ = ip(&format!("netns delete {namespace}"));
        }
        outcome
    }

    pub fn namespace(&self, node: usize) -> String {
        format!("{}-{node}", self.0)
    }

    pub fn host(node: usize) -> String {
        format!("10.0.0.{}", node + 1)
    }

    /// A node that is not connected keeps its link, and its packets vanish.
    pub fn connect(&self, node: usize, connected: bool) -> Result<()> {
        let master = if connected { "master hub" } else { "nomaster" };
        ip(&format!("-n {} link set dev port{node} {master} up", self.0))
    }

    fn build(&self) -> Result<()> {
        let hub = &self.0;
        ip(&format!("netns add {hub}"))?;
        for step in [
            "link add name hub type bridge",
            "address add 10.0.0.254/24 dev hub",
            "link set dev hub up",
            "link set dev lo up",
        ] {
            ip(&format!("-n {hub} {step}"))?;
        }
        for node in 0..NODES {
            let (namespace, address) =
                (self.namespace(node), format!("address add {}/24 dev eth0", Self::host(node)));
            ip(&format!("netns add {namespace}"))?;
            ip(&format!(
                "-n {hub} link add name port{node} type veth peer name eth0 netns {namespace}"
            ))?;
            for step in [&address, "link set dev eth0 up", "link set dev lo up"] {
                ip(&format!("-n {namespace} {step}"))?;
            }
            self.connect(node, true)?;
        }
        Ok(())
    }
}

fn ip(line: &str) -> Result<()> {
    let output = Command::new("ip").args(line.split(' ')).output().context("cannot run ip")?;
    ensure!(
        output.status.success(),
        "ip {line}: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

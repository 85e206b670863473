//! Calls through `tests/faults/java/Driver.java`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Result, ensure};
use basalt_harness::Cluster;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Call, Outcome, TABLE};
use crate::network;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// One JVM, with a thread for each lane of calls.
pub struct Java {
    child: Mutex<Child>,
    waiting: Mutex<HashMap<u32, oneshot::Sender<Outcome>>>,
}

impl Java {
    /// Fetches and compiles what is missing, so it needs the real network.
    pub fn class_path() -> Result<String> {
        let mut script = Command::new(Path::new(ROOT).join("scripts/java-classes.sh"));
        let output = script.arg("tests/faults").stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "cannot fetch Hadoop's and HBase's clients");
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }

    /// Gives `java` the cluster's site files, and all its arguments up to the name of a class.
    pub async fn prepare<'a>(
        java: &'a mut Command,
        cluster: &Cluster,
        class_path: &str,
    ) -> &'a mut Command {
        for kind in ["hadoop", "hbase"] {
            cluster.cli(["config", kind, "--out", "."]).await.bytes();
        }
        java.args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp"]);
        java.arg(format!(".:{ROOT}/tests/faults/java:{class_path}")).current_dir(cluster.scratch())
    }

    /// Starts it beside `node`, and waits until it is connected.
    pub async fn start(cluster: &Cluster, class_path: &str, node: usize) -> Result<Arc<Self>> {
        let mut command = basalt_harness::in_network(&network::namespace(node), "java");
        Self::prepare(&mut command, cluster, class_path).await.args(["Driver", TABLE]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(File::create(cluster.scratch().join("java.log"))?);
        let mut child = basalt_harness::spawn(command);
        let answers = BufReader::new(child.stdout.take().expect("it is piped"));
        let java = Arc::new(Self { child: Mutex::new(child), waiting: Mutex::default() });
        let listener = java.clone();
        std::thread::spawn(move || {
            answers.lines().for_each(|line| listener.hear(&line.expect("it writes text")));
            panic!("the Java client has ended");
        });
        for call in [Call::List("/".into()), Call::Get("none".into())] {
            let outcome = java.call(0, &call).await;
            ensure!(outcome.is_done(), "the Java client cannot {call}: {outcome:?}");
        }
        Ok(java)
    }

    pub async fn call(&self, lane: u32, call: &Call) -> Outcome {
        let (sender, outcome) = oneshot::channel();
        self.waiting.lock().insert(lane, sender);
        let line = format!("{lane} {call}\n");
        let sent = self.child.lock().stdin.as_mut().expect("it is piped").write_all(line.as_ref());
        sent.expect("the Java client listens");
        outcome.await.expect("a lane makes one call at a time")
    }

    fn hear(&self, line: &str) {
        let words: Vec<_> = line.split_whitespace().map(str::to_owned).collect();
        let outcome = match words[1].as_str() {
            "done" => Outcome::Done(words[2..].to_vec()),
            "clash" => Outcome::Clash,
            _ => Outcome::Unknown(words[2..].join(" ")),
        };
        let caller = words[0].parse().ok().and_then(|lane| self.waiting.lock().remove(&lane));
        let _ = caller.expect("it answers only when asked").send(outcome);
    }
}

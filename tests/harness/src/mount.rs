//! A running `basalt mount`.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::{Cluster, binary, spawn};

/// Dropping it unmounts.
pub struct Mount {
    process: Child,
    /// Not a `TempDir`, which would delete through a mount that had failed to end.
    dir: PathBuf,
}

impl Mount {
    /// Returns once the cluster's files are there.
    pub fn start(cluster: &Cluster, options: &[&str]) -> Self {
        Self::start_as(cluster, "", options)
    }

    /// With no `user`, it is this process's.
    pub fn start_as(cluster: &Cluster, user: &str, options: &[&str]) -> Self {
        let dir = TempDir::with_prefix("basalt-mount-").expect("a directory can be made").keep();
        let mut command = Command::new(binary());
        command.arg("mount").arg(&dir).args(options).env("BASALT_CLUSTER", cluster.hosts());
        command.env("BASALT_USER", user).stdout(Stdio::piped());
        let (mut process, mut line) = (spawn(command), String::new());
        let mut output = BufReader::new(process.stdout.take().expect("the output is piped"));
        output.read_line(&mut line).expect("the output can be read");
        assert!(line.contains("is mounted"), "the mount did not start; it needs /dev/fuse");
        Self { process, dir }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.join(name)
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process(Pid::from_child(&self.process), signal);
    }

    /// As a crash does. The dead mount is then cleared away.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.process.wait().expect("the mount ends");
        let (program, lazily) =
            if geteuid().is_root() { ("umount", "-l") } else { ("fusermount3", "-uz") };
        let status = Command::new(program).arg(lazily).arg(&self.dir).status();
        assert!(status.is_ok_and(|status| status.success()), "cannot unmount {:?}", self.dir);
    }

    /// As Ctrl-C does.
    pub fn interrupt(&mut self) -> ExitStatus {
        if self.process.try_wait().is_ok_and(|status| status.is_none()) {
            [Signal::CONT, Signal::INT].into_iter().for_each(|signal| self.signal(signal));
        }
        self.process.wait().expect("the mount ends")
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        self.interrupt();
        let _ = std::fs::remove_dir(&self.dir);
    }
}

//! A directory of `basalt certs`.

use std::path::{Path, PathBuf};
use std::process::Command;

use basalt_client::Credentials;

use crate::binary;

pub struct Authority(PathBuf);

impl Authority {
    /// It is made when its first node is.
    pub fn at(dir: &Path) -> Self {
        Self(dir.to_owned())
    }

    /// Gives what it printed.
    pub fn run(&self, line: &str) -> String {
        let mut command = Command::new(binary());
        let output = command.arg("certs").args(line.split(' ')).arg("--dir").arg(&self.0).output();
        let output = output.expect("basalt can be run");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// The node's file, which is issued if need be.
    pub fn node(&self, host: &str) -> PathBuf {
        self.file("nodes", host)
    }

    /// The user's, likewise.
    pub fn user(&self, name: &str) -> PathBuf {
        self.file("users", name)
    }

    pub fn credentials(&self, user: &str) -> Credentials {
        Credentials::from_file(self.user(user)).expect("the file is well formed")
    }

    fn file(&self, kind: &str, name: &str) -> PathBuf {
        let file = self.0.join(format!("{kind}/{name}.pem"));
        if !file.exists() {
            self.run(&format!("--{kind} {name}"));
        }
        file
    }
}

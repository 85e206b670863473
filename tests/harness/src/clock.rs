//! A node's wall clock, set through libfaketime. Its monotonic clock is left alone.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Node;

/// The wall clock of the nodes that it is [given to](Self::attach).
pub struct WallClock(PathBuf);

impl WallClock {
    /// One that is right, and is kept in `file`.
    pub fn new(file: &Path) -> Self {
        let clock = Self(file.to_owned());
        clock.set(0);
        clock
    }

    /// It takes effect at the node's next start.
    pub fn attach(&self, node: &mut Node) {
        node.env.extend([
            ("LD_PRELOAD", library().into()),
            ("FAKETIME_TIMESTAMP_FILE", self.0.clone().into()),
            ("FAKETIME_CACHE_DURATION", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]);
    }

    /// Puts it this far ahead of the true time. A running node sees that within two seconds.
    pub fn set(&self, seconds: i64) {
        let next = self.0.with_extension("next");
        let written = fs::write(&next, format!("{seconds:+}"));
        written.and_then(|()| fs::rename(next, &self.0)).expect("the clock's file can be written");
    }
}

fn library() -> PathBuf {
    let debian = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let places = [&debian, "/usr/lib64", "/usr/lib"];
    let libraries = places.map(|place| PathBuf::from(place).join("faketime/libfaketimeMT.so.1"));
    let found = libraries.into_iter().find(|library| library.exists());
    found.expect("run `scripts/install-packages.sh faketime`")
}

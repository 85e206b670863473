//! Taking a node's file descriptors.

use std::process::Command;

use anyhow::{Result, ensure};
use basalt_harness::Node;
use futures::{StreamExt, stream};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

use crate::crowd::PORTS;

/// Each node's limit.
pub const OPEN_FILES: u64 = 1024;

/// Keeps more idle connections than the node has descriptors, on all its ports, until dropped.
pub fn flood(node: &Node) -> AbortOnDropHandle<()> {
    let host = node.host.clone();
    AbortOnDropHandle::new(tokio::spawn(async move {
        let ports = PORTS.into_iter().cycle().take(OPEN_FILES as usize * 3 / 2);
        let connect = |port| TcpStream::connect((host.clone(), port as u16));
        let _idle: Vec<_> = stream::iter(ports).map(connect).buffer_unordered(64).collect().await;
        std::future::pending().await
    }))
}

/// Has every attempt of the node's to open anything fail, as when the whole machine has run out.
pub fn withhold(node: &Node) -> Result<()> {
    let arguments = [&format!("--pid={}", node.pid()), "--nofile=3:"];
    ensure!(Command::new("prlimit").args(arguments).status()?.success(), "prlimit failed");
    Ok(())
}

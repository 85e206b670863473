//! A data node that stores nothing, and reports what it is told that it has.
//!
//! It has a connection of its own, and follows a real node's rules for heartbeats, retries and full
//! block reports. But new replicas wait for its next heartbeat, where a real node would hurry.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use basalt_proto::block::{Block, DataNodeInfo, Replica};
use basalt_proto::namenode::{DataNodeCommands, Heartbeat, Usage};
use basalt_proto::rpc::{self, Header};
use basalt_rpc::Connection;
use tokio::net::TcpSocket;
use tokio::time::sleep;

use super::LENGTH;

const CHUNK: usize = 10_000;
pub const INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
const NODES_PER_RACK: u64 = 40;

pub struct StandIn {
    info: DataNodeInfo,
    /// This holds the node's port without listening, so a call to it reaches no other program.
    _port: TcpSocket,
    /// The generation stamp of each replica.
    replicas: Mutex<BTreeMap<i64, u64>>,
    unreported: Mutex<Vec<Block>>,
    pub full_reports: AtomicU64,
}

impl StandIn {
    /// Ids count from 1.
    pub fn new(host: &str, id: u64) -> Result<Self> {
        let port = TcpSocket::new_v4()?;
        port.bind(format!("{host}:0").parse()?)?;
        let (address, rack) = (port.local_addr()?.to_string(), (id - 1) / NODES_PER_RACK);
        let (transfer_address, rack) = (address.clone(), format!("rack-{rack}"));
        let info = DataNodeInfo { id, address, transfer_address, rack, ..Default::default() };
        let (replicas, unreported, full_reports) = Default::default();
        Ok(Self { info, _port: port, replicas, unreported, full_reports })
    }

    pub fn store(&self, block: Block) {
        self.replicas.lock().unwrap().insert(block.id, block.gen_stamp);
        self.unreported.lock().unwrap().push(block);
    }

    pub fn replicas(&self) -> u64 {
        self.replicas.lock().unwrap().len() as u64
    }

    pub async fn report(&self, name_node: Connection, cluster: u64) {
        sleep(INTERVAL.mul_f64(rand::random())).await;
        let (run, mut next, mut removed) = (rand::random(), Some(i64::MIN), Vec::new());
        for number in 1.. {
            let beat = Heartbeat { run, number, removed, ..self.heartbeat(next) };
            let (ends, following) = (beat.report_ends, beat.report_next);
            let orders = self.deliver(&name_node, cluster, beat).await;
            self.full_reports.fetch_add((ends && !orders.send_full_report).into(), Relaxed);
            next = if orders.send_full_report { Some(i64::MIN) } else { following };
            removed = orders.delete.iter().map(|block| block.id).collect();
            removed.retain(|id| self.replicas.lock().unwrap().remove(id).is_some());
            if next.is_none() {
                sleep(if orders.delete.is_empty() { INTERVAL } else { INTERVAL / 10 }).await;
            }
        }
    }

    /// The new replicas, and the part of a full block report that starts at `first`.
    fn heartbeat(&self, first: Option<i64>) -> Heartbeat {
        let (replicas, available) = (self.replicas(), 1 << 49);
        let used = replicas * LENGTH;
        let usage = Usage { capacity: 1 << 50, available, used, replicas, ..Usage::default() };
        let mut beat =
            Heartbeat { node: Some(self.info.clone()), usage: Some(usage), ..Default::default() };
        let mut blocks = std::mem::take(&mut *self.unreported.lock().unwrap());
        if let Some(first) = first {
            beat.report_starts = first == i64::MIN;
            beat.highest_id = self.highest_id().filter(|_| beat.report_starts);
            let held = self.replicas.lock().unwrap();
            let mut page = held.range(first..).map(|(&id, &gen_stamp)| Block {
                id,
                gen_stamp,
                length: LENGTH,
            });
            blocks.extend(page.by_ref().take(CHUNK));
            beat.report_next = page.next().map(|block| block.id);
            beat.report_ends = beat.report_next.is_none();
        }
        beat.replicas =
            blocks.into_iter().map(|block| Replica { block: Some(block), state: 0 }).collect();
        beat
    }

    fn highest_id(&self) -> Option<i64> {
        self.replicas.lock().unwrap().last_key_value().map(|(&id, _)| id)
    }

    async fn deliver(
        &self,
        to: &Connection,
        cluster: u64,
        mut beat: Heartbeat,
    ) -> DataNodeCommands {
        let started = Instant::now();
        loop {
            match rpc::call(to, Header::system(cluster, TIMEOUT), beat.clone()).await {
                Ok(orders) => return orders,
                Err(failure) => assert!(failure.is_transient(), "a heartbeat fails: {failure}"),
            }
            sleep((started.elapsed() / 16).clamp(INTERVAL / 10, INTERVAL / 4)).await;
            beat.highest_id = self.highest_id();
        }
    }
}

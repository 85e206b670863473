//! A data node that stores nothing, and reports what it is told that it has.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use basalt_client::Client;
use basalt_proto::block::{Block, DataNodeInfo, Replica};
use basalt_proto::namenode::{Heartbeat, Usage};

const CHUNK: usize = 10_000;
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct StandIn {
    replicas: Mutex<BTreeMap<i64, Block>>,
    unreported: Mutex<Vec<Block>>,
    pub full_reports: AtomicU64,
}

impl StandIn {
    pub fn store(&self, block: Block) {
        self.replicas.lock().unwrap().insert(block.id, block);
        self.unreported.lock().unwrap().push(block);
    }

    pub fn replicas(&self) -> u64 {
        self.replicas.lock().unwrap().len() as u64
    }

    /// Runs until a name node refuses it.
    pub async fn report(&self, system: &Client, id: u64) -> basalt_client::Result<()> {
        // Nothing dials these, since no block needs repair.
        let address = format!("127.0.0.1:{id}");
        let node =
            DataNodeInfo { id, transfer_address: address.clone(), address, ..Default::default() };
        let usage = Usage { capacity: 1 << 50, available: 1 << 49, ..Usage::default() };
        let (mut next, mut removed) = (Some(i64::MIN), Vec::new());
        for number in 1.. {
            let mut blocks = std::mem::take(&mut *self.unreported.lock().unwrap());
            let mut beat = Heartbeat {
                node: Some(node.clone()),
                usage: Some(usage),
                number,
                removed,
                ..Default::default()
            };
            if let Some(first) = next {
                let replicas = self.replicas.lock().unwrap();
                let mut page = replicas.range(first..).map(|(_, block)| *block);
                blocks.extend(page.by_ref().take(CHUNK));
                next = page.next().map(|block| block.id);
                (beat.report_starts, beat.report_next, beat.report_ends) =
                    (first == i64::MIN, next, next.is_none());
            }
            beat.replicas =
                blocks.into_iter().map(|block| Replica { block: Some(block), state: 0 }).collect();
            let ends = beat.report_ends;
            let orders = system.ask(beat).await?;
            self.full_reports.fetch_add((ends && !orders.send_full_report).into(), Relaxed);
            next = if orders.send_full_report { Some(i64::MIN) } else { next };
            removed = orders.delete.iter().map(|block| block.id).collect();
            removed.retain(|id| self.replicas.lock().unwrap().remove(id).is_some());
            if next.is_none() {
                tokio::time::sleep(INTERVAL).await;
            }
        }
        Ok(())
    }
}

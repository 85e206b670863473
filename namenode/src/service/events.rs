//! Reads the events that edits have recorded.

use std::ops::ControlFlow;

use basalt_clock::now_ms;
use basalt_proto::Result;
use basalt_proto::namenode::{EventBatch, Events, GetEvents};
use basalt_proto::version::{self, SECOND};
use prost::Message;

use super::NameNode;
use crate::commands::KeepEvents;
use crate::journal::Call;
use crate::state::{Namespace, keys};

const DAY_MS: i64 = 24 * 60 * 60 * 1000;
/// Events are recorded for at least this long after a call. One call a day logs an edit for that.
const RECORDED_MS: i64 = 7 * DAY_MS;
const BATCHES_PER_PAGE: usize = 1000;
const PAGE_BYTES: usize = 1 << 20;

impl NameNode {
    pub(super) async fn events(&self, call: &Call, op: GetEvents) -> Result<Events> {
        call.caller.require_superuser("read the namespace's events")?;
        version::require(self.journal.raft_group.version(), SECOND, "inotify")?;
        let until_ms = self.journal.read(|at| Ok(at.superblock()?.events_until_ms)).await?;
        if until_ms < now_ms().saturating_add(RECORDED_MS) {
            self.journal.edit_as_leader(KeepEvents { lifetime_ms: RECORDED_MS + DAY_MS }).await?;
        }
        self.journal.read(move |namespace| page(namespace, op.after)).await
    }
}

fn page(namespace: Namespace, after: Option<u64>) -> Result<Events> {
    let counters = namespace.superblock()?;
    let (mut batches, mut bytes) = (Vec::new(), 0);
    if let Some(after) = after.filter(|&after| after < counters.last_event) {
        let range = keys::events_from(counters.first_event.max(after + 1));
        namespace.0.scan(&range.start, &range.end, &mut |_, value| {
            let batch = EventBatch::decode(value)?;
            // A gap shows only at the start of a page.
            if batches.last().is_some_and(|last: &EventBatch| last.id + 1 != batch.id) {
                return Ok(ControlFlow::Break(()));
            }
            batches.push(batch);
            bytes += value.len();
            let has_room = batches.len() < BATCHES_PER_PAGE && bytes < PAGE_BYTES;
            Ok(if has_room { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
    }
    Ok(Events { batches, latest: counters.last_event })
}

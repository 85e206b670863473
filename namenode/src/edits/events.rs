//! Records what each change did, for HDFS's inotify. Nothing is recorded unless someone has asked.

use basalt_proto::Result;
use basalt_proto::layout::SYSTEM_DIR;
use basalt_proto::namenode::{Event, EventBatch, EventKind};
use prost::Message;

use super::Change;
use crate::commands::KeepEvents;
use crate::path::Path;
use crate::records::Inode;
use crate::state::keys;

/// The `events_until_ms` of a namespace that has had changes since it stopped recording them.
const LAPSED: i64 = -1;
const MAX_BATCHES: u64 = 1_000_000;
const MAX_BYTES: u64 = 256 << 20;
/// Spreads the work of making room for a large batch over the changes that follow it.
const REMOVALS_PER_BATCH: usize = 64;

pub fn keep(change: &mut Change, op: KeepEvents) -> Result<()> {
    if change.counters.events_until_ms == LAPSED {
        // A skipped id and an empty batch after it tell a reader that changes went unrecorded.
        change.counters.last_event += 1;
        change.add_batch(Vec::new())?;
    }
    change.counters.events_until_ms = change.now_ms.saturating_add(op.lifetime_ms);
    Ok(())
}

impl Change<'_> {
    pub(super) fn note(&mut self, event: impl FnOnce() -> Event) {
        let is_users = |event: &Event| {
            let rest = event.path.strip_prefix(SYSTEM_DIR);
            !rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        if self.counters.events_until_ms > 0 {
            self.events.extend(Some(event()).filter(is_users));
        }
    }

    pub(super) fn log_events(&mut self) -> Result<()> {
        let events = std::mem::take(&mut self.events);
        if events.is_empty() {
            Ok(())
        } else if self.now_ms < self.counters.events_until_ms {
            self.add_batch(events)
        } else {
            // The gap lasts until the next reader asks, even if the clock goes back.
            self.counters.events_until_ms = LAPSED;
            Ok(())
        }
    }

    fn add_batch(&mut self, events: Vec<Event>) -> Result<()> {
        self.counters.last_event += 1;
        let batch = EventBatch { id: self.counters.last_event, time_ms: self.now_ms, events };
        self.counters.event_bytes += batch.encoded_len() as u64;
        self.put(keys::events(batch.id), &batch);
        for _ in 0..REMOVALS_PER_BATCH {
            let (first, bytes) = (self.counters.first_event, self.counters.event_bytes);
            if batch.id - first < MAX_BATCHES && (bytes <= MAX_BYTES || first == batch.id) {
                break;
            }
            let oldest = self.state.get(&keys::events(first))?;
            self.counters.event_bytes -= oldest.map_or(0, |oldest| oldest.len() as u64);
            self.counters.first_event += 1;
            self.delete(keys::events(first));
        }
        Ok(())
    }
}

pub fn of(kind: EventKind, path: &Path) -> Event {
    Event { kind: kind.into(), path: path.clone().into(), ..Event::default() }
}

/// An event that carries the inode's attributes.
pub fn describing(kind: EventKind, path: &Path, inode: &Inode) -> Event {
    let file = inode.file().copied().unwrap_or_default();
    Event {
        is_directory: inode.is_directory(),
        target: inode.link.clone(),
        length: file.length,
        owner: inode.owner.clone(),
        group: inode.group.clone(),
        mode: inode.mode,
        replication: file.replication,
        block_size: file.block_size,
        modified_ms: inode.modified_ms,
        accessed_ms: inode.accessed_ms,
        ..of(kind, path)
    }
}

pub fn created(path: &Path, inode: &Inode) -> Event {
    describing(EventKind::Create, path, inode)
}

pub fn closed(path: &Path, inode: &Inode) -> Event {
    describing(EventKind::Close, path, inode)
}

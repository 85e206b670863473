//! HDFS's inotify. A batch of events stands for a transaction of the edit log.

use basalt_budget::Reservation;
use basalt_proto::namenode::{AclEntry, AclKind, Event, EventBatch, EventKind, GetEvents};
use basalt_proto::{Result, error};
use prost::Message;

use super::NameNodeCall;
use super::attributes::{acl_entry, xattr};
use crate::ipc::exception::Outcome;
use crate::ipc::wire::{self, CreatedKind, MetadataKind, MetadataUpdateEventProto};

/// Stands for both ends of a range that has no transactions.
const NO_TXID: i64 = -1;

impl NameNodeCall<'_> {
    pub async fn get_current_edit_log_txid(&self, _: wire::Empty) -> Outcome<wire::Txid> {
        Ok(wire::Txid { txid: self.ask(GetEvents { after: None }).await?.latest.cast_signed() })
    }

    /// A client throws `MissingEventsException` unless the first id is the one that it asked for.
    pub async fn get_edits_from_txid(
        &self,
        wire::Txid { txid }: wire::Txid,
    ) -> Outcome<wire::GetEditsFromTxidResponseProto> {
        let after = txid.max(1).cast_unsigned() - 1;
        let found = self.ask(GetEvents { after: Some(after) }).await?;
        Reservation::current().grow(2 * found.encoded_len()).await?;
        let latest_txid = found.latest.cast_signed();
        let (first_txid, last_txid) = match (found.batches.first(), found.batches.last()) {
            (Some(first), Some(last)) => (first.id.cast_signed(), last.id.cast_signed()),
            _ => (NO_TXID, NO_TXID),
        };
        let batches = found.batches.into_iter().map(batch).collect::<Result<_>>()?;
        let events_list = wire::EventsListProto { first_txid, last_txid, latest_txid, batches };
        Ok(wire::GetEditsFromTxidResponseProto { events_list })
    }
}

fn batch(EventBatch { id, time_ms, events }: EventBatch) -> Result<wire::EventBatchProto> {
    let events = events.into_iter().map(|it| event(it, time_ms)).collect::<Result<_>>()?;
    Ok(wire::EventBatchProto { txid: id.cast_signed(), events })
}

fn event(event: Event, time_ms: i64) -> Result<wire::EventProto> {
    use wire::EventKind as Theirs;
    let kind = EventKind::try_from(event.kind)
        .map_err(|_| error!(Unsupported, "this node knows no event of kind {}", event.kind))?;
    let (path, length) = (event.path.clone(), event.length.cast_signed());
    let updated = |kind: MetadataKind, changes: MetadataUpdateEventProto| {
        let (path, kind) = (event.path.clone(), kind.into());
        wrapped(Theirs::Metadata, MetadataUpdateEventProto { path, kind, ..changes })
    };
    let rest = MetadataUpdateEventProto::default();
    Ok(match kind {
        EventKind::Create => wrapped(Theirs::Create, creation(event, time_ms)),
        EventKind::Close => wrapped(Theirs::Close, wire::LengthEvent { path, length, time_ms }),
        EventKind::Truncate => {
            wrapped(Theirs::Truncate, wire::LengthEvent { path, length, time_ms })
        }
        EventKind::Append => {
            wrapped(Theirs::Append, wire::AppendEventProto { path, new_block: Some(event.flag) })
        }
        EventKind::Rename => wrapped(
            Theirs::Rename,
            wire::RenameEventProto { from: path, to: event.target, time_ms },
        ),
        EventKind::Unlink => wrapped(Theirs::Unlink, wire::UnlinkEventProto { path, time_ms }),
        EventKind::Times => {
            let (modified_ms, accessed_ms) = (Some(event.modified_ms), Some(event.accessed_ms));
            updated(
                MetadataKind::Times,
                MetadataUpdateEventProto { modified_ms, accessed_ms, ..rest },
            )
        }
        EventKind::Replication => {
            let replication = Some(event.replication.cast_signed());
            updated(MetadataKind::Replication, MetadataUpdateEventProto { replication, ..rest })
        }
        EventKind::Owner => {
            let (owner, group) = (Some(event.owner), Some(event.group));
            updated(MetadataKind::Owner, MetadataUpdateEventProto { owner, group, ..rest })
        }
        EventKind::Mode => {
            let mode = Some(wire::FsPermissionProto { bits: event.mode });
            updated(MetadataKind::Mode, MetadataUpdateEventProto { mode, ..rest })
        }
        EventKind::Acl => {
            let acl = whole_acl(event.acl, event.mode)
                .into_iter()
                .map(acl_entry)
                .collect::<Result<_>>()?;
            updated(MetadataKind::Acl, MetadataUpdateEventProto { acl, ..rest })
        }
        EventKind::Xattr => {
            let xattrs = event.xattr.into_iter().map(xattr).collect::<Result<_>>()?;
            let xattrs_removed = Some(event.flag);
            updated(
                MetadataKind::Xattrs,
                MetadataUpdateEventProto { xattrs, xattrs_removed, ..rest },
            )
        }
    })
}

fn creation(event: Event, time_ms: i64) -> wire::CreateEventProto {
    let link = Some(event.target).filter(|target| !target.is_empty());
    let kind = match link {
        Some(_) => CreatedKind::Link,
        None if event.is_directory => CreatedKind::Directory,
        None => CreatedKind::File,
    };
    wire::CreateEventProto {
        kind: kind.into(),
        path: event.path,
        time_ms,
        owner: event.owner,
        group: event.group,
        mode: wire::FsPermissionProto { bits: event.mode },
        replication: Some(event.replication.cast_signed()),
        link,
        overwrite: Some(event.flag),
        block_size: Some(event.block_size.cast_signed()),
        erasure_coded: (kind == CreatedKind::File).then_some(false),
    }
}

/// Adds the entries that the mode holds, since HDFS's event has them all.
fn whole_acl(mut entries: Vec<AclEntry>, mode: u32) -> Vec<AclEntry> {
    let has_mask = entries.iter().any(|entry| !entry.is_default);
    let middle = if has_mask { AclKind::Mask } else { AclKind::Group };
    entries.extend([(AclKind::User, 6), (middle, 3), (AclKind::Other, 0)].map(|(kind, shift)| {
        AclEntry { kind: kind.into(), access: mode >> shift & 7, ..AclEntry::default() }
    }));
    entries.sort_by_key(|entry| (entry.is_default, entry.kind, !entry.name.is_empty()));
    entries
}

fn wrapped(kind: wire::EventKind, contents: impl Message) -> wire::EventProto {
    wire::EventProto { kind: kind.into(), contents: contents.encode_to_vec().into() }
}

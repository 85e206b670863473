//! Converts the [`names`] in each call to the name node, and in its reply. The rest of the protocol
//! thus handles only the names that clients see.

use std::borrow::Cow;

use basalt_proto::Result;
use basalt_proto::namenode::{NameNode, Op, Reply, Request, Value};
use basalt_proto::rpc::Method;

use crate::names;

/// A call whose names, and those of its reply, are the ones that clients see.
pub struct Shown<M>(pub M);

impl<M: Method<Protocol = NameNode>> Method for Shown<M> {
    type Protocol = NameNode;
    type Reply = M::Reply;

    fn into_request(self) -> Request {
        let mut request = self.0.into_request();
        to_stored(&mut request);
        request
    }

    fn from_reply(reply: Reply) -> Result<M::Reply> {
        M::from_reply(to_shown(reply))
    }
}

pub fn to_stored(request: &mut Request) {
    let store = |path: &mut String| convert(path, names::stored);
    match &mut request.op {
        Some(Op::Stat(op)) => store(&mut op.path),
        Some(Op::List(op)) => [&mut op.path, &mut op.after].into_iter().for_each(store),
        Some(Op::LocateBlocks(op)) => store(&mut op.path),
        Some(Op::Summarize(op)) => store(&mut op.path),
        Some(Op::MakeDirectory(op)) => store(&mut op.path),
        Some(Op::Create(op)) => store(&mut op.path),
        Some(Op::Append(op)) => store(&mut op.path),
        Some(Op::RecoverLease(op)) => store(&mut op.path),
        Some(Op::Truncate(op)) => store(&mut op.path),
        Some(Op::Concat(op)) => op.sources.iter_mut().chain([&mut op.target]).for_each(store),
        Some(Op::Rename(op)) => [&mut op.from, &mut op.to].into_iter().for_each(store),
        Some(Op::Delete(op)) => store(&mut op.path),
        Some(Op::SetAttributes(op)) => store(&mut op.path),
        Some(Op::SetQuota(op)) => store(&mut op.path),
        Some(Op::CheckAccess(op)) => store(&mut op.path),
        Some(Op::GetAcl(op)) => store(&mut op.path),
        Some(Op::ChangeAcl(op)) => store(&mut op.path),
        Some(Op::GetXattrs(op)) => store(&mut op.path),
        Some(Op::SetXattr(op)) => store(&mut op.path),
        Some(Op::RemoveXattr(op)) => store(&mut op.path),
        Some(Op::AllowSnapshots(op)) => store(&mut op.path),
        Some(Op::CreateSnapshot(op)) => [&mut op.path, &mut op.name].into_iter().for_each(store),
        Some(Op::DropSnapshot(op)) => [&mut op.path, &mut op.name].into_iter().for_each(store),
        Some(Op::RenameSnapshot(op)) => {
            [&mut op.path, &mut op.from, &mut op.to].into_iter().for_each(store)
        }
        Some(Op::ListSnapshots(op)) => store(&mut op.path),
        Some(Op::DiffSnapshots(op)) => {
            [&mut op.path, &mut op.from, &mut op.to].into_iter().for_each(store)
        }
        _ => {}
    }
}

/// Converts those of a reply's names that reach a client.
pub fn to_shown(mut reply: Reply) -> Reply {
    let show = |path: &mut String| convert(path, names::shown);
    match &mut reply.value {
        Some(Value::Listing(page)) => page.entries.iter_mut().for_each(|it| show(&mut it.name)),
        Some(Value::Snapshot(snapshot)) => show(&mut snapshot.name),
        Some(Value::Snapshots(page)) => page.snapshots.iter_mut().for_each(|it| show(&mut it.name)),
        Some(Value::SnapshotRoots(page)) => page.roots.iter_mut().for_each(|it| show(&mut it.path)),
        Some(Value::SnapshotDiff(page)) => {
            page.differences.iter_mut().flat_map(|it| [&mut it.path, &mut it.target]).for_each(show)
        }
        Some(Value::Events(page)) => {
            let events = page.batches.iter_mut().flat_map(|batch| &mut batch.events);
            events.flat_map(|it| [&mut it.path, &mut it.target]).for_each(show)
        }
        _ => {}
    }
    reply
}

fn convert(text: &mut String, change: fn(&str) -> Cow<'_, str>) {
    if let Cow::Owned(changed) = change(text) {
        *text = changed;
    }
}

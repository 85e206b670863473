//! Converts the [`names`] in each call to the name node, and in its reply. The rest of the protocol
//! thus handles only the names that clients see.

use std::borrow::Cow;

use basalt_proto::namenode::{Op, Reply, Request, Value};

use crate::names;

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
        _ => {}
    }
}

/// Only a listing's names reach a client.
pub fn to_shown(mut reply: Reply) -> Reply {
    if let Some(Value::Listing(listing)) = &mut reply.value {
        listing.entries.iter_mut().for_each(|entry| convert(&mut entry.name, names::shown));
    }
    reply
}

fn convert(text: &mut String, change: fn(&str) -> Cow<'_, str>) {
    if let Cow::Owned(changed) = change(text) {
        *text = changed;
    }
}

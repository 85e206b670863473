//! Edits to the list of data nodes.

use basalt_proto::{Result, bail};

use super::{Change, Effect};
use crate::commands::{Forget, Register, SetDrain};
use crate::state::keys;

pub fn register(change: &mut Change, op: Register) -> Result<()> {
    let mut nodes = change.read().data_nodes()?;
    for node in op.nodes {
        for former in nodes.extract_if(.., |old| old.id != node.id && old.address == node.address) {
            strike(change, former.id);
        }
        change.put(keys::data_node(node.id), &node);
        nodes.retain(|old| old.id != node.id);
        nodes.push(node);
    }
    announce(change)
}

pub fn set_drain(change: &mut Change, SetDrain { node, drain }: SetDrain) -> Result<()> {
    if change.read().data_nodes()?.iter().all(|registered| registered.id != node) {
        bail!(NotFound, "there is no data node {node:016x}");
    }
    match drain {
        Some(drain) => change.put(keys::drain(node), &drain),
        None => change.delete(keys::drain(node)),
    }
    announce(change)
}

pub fn forget(change: &mut Change, op: Forget) -> Result<()> {
    strike(change, op.node);
    if change.read().data_nodes()?.is_empty() {
        bail!(InvalidArgument, "the last data node cannot be forgotten");
    }
    announce(change)
}

fn strike(change: &mut Change, node: u64) {
    change.delete(keys::data_node(node));
    change.delete(keys::drain(node));
}

fn announce(change: &mut Change) -> Result<()> {
    let effect = Effect::Registered(change.read().data_nodes()?, change.read().drains()?);
    change.effects.push(effect);
    Ok(())
}

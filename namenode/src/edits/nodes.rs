//! Edits to the list of data nodes.

use std::collections::HashMap;

use basalt_proto::{Result, bail};

use super::{Change, Effect};
use crate::commands::{Forget, Register, SetDrain};
use crate::state::keys;

pub fn register(change: &mut Change, op: Register) -> Result<()> {
    let known = change.read().data_nodes()?;
    let mut ids: HashMap<_, _> = known.into_iter().map(|node| (node.address, node.id)).collect();
    let mut addresses: HashMap<_, _> = ids.iter().map(|(at, &id)| (id, at.clone())).collect();
    for node in op.nodes {
        if let Some(vacated) = addresses.insert(node.id, node.address.clone()) {
            ids.remove(&vacated);
        }
        if let Some(former) = ids.insert(node.address.clone(), node.id) {
            addresses.remove(&former);
            strike(change, former);
        }
        change.put(keys::data_node(node.id), &node);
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

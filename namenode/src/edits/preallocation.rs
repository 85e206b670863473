//! Blocks that are issued before a file has them, so that they can be written first.
//!
//! Their replicas are spared until a file takes them or their preallocation ends. The one entry that
//! does either also rules the other out, so a file never gets a block whose replicas may be gone.

use basalt_proto::block::{Block, DataNodeInfo, LocatedBlock};
use basalt_proto::namenode::{FileStatus, Preallocated};
use basalt_proto::{Result, bail, error};

use super::{Change, Writing, blocks, files};
use crate::commands::{AdoptBlock, Create, EndPreallocations, Preallocate, WriteFile};
use crate::records::inode::Kind;
use crate::records::{Drain, File, Inode, Preallocation};
use crate::state::keys;

/// The most preallocations that one edit ends.
const ENDS_AT_ONCE: usize = 64;

pub fn preallocate(change: &mut Change, op: Preallocate) -> Preallocated {
    let Preallocate { holder, count, pipeline } = op;
    let (first, gen_stamp) = (change.counters.next_block, change.new_stamp());
    let end = first + i64::from(count);
    change.counters.next_block = end;
    let record = Preallocation {
        user: change.caller.name.clone(),
        holder,
        first,
        gen_stamp,
        pipeline,
        issued_ms: change.now_ms,
        taken: vec![0; count.div_ceil(u8::BITS) as usize],
    };
    change.put(keys::preallocation(end), &record);
    let locate =
        |id| LocatedBlock { block: Some(Block { id, gen_stamp, length: 0 }), ..Default::default() };
    Preallocated { blocks: (first..end).map(locate).collect(), ..Preallocated::default() }
}

pub fn end(change: &mut Change, _: EndPreallocations) -> Result<()> {
    for (end, record) in change.read().expired_preallocations(change.now_ms, ENDS_AT_ONCE)? {
        change.delete(keys::preallocation(end));
        for id in (record.first..end).filter(|id| record.is_unused(*id)) {
            blocks::retire(change, id, u64::MAX, Vec::new());
        }
    }
    Ok(())
}

pub fn write_file(change: &mut Change, op: WriteFile) -> Result<FileStatus> {
    let Create { destination, holder, replication, block_size, .. } = op.file.unwrap_or_default();
    let destination = destination.unwrap_or_default();
    let mut file = File { replication, block_size, version: 1, ..File::default() };
    let inode = change.new_inode(Kind::File(file));
    if let Some(block) = op.block {
        if !(1..=block_size).contains(&block.length) {
            bail!(InvalidArgument, "a block has 1 to {block_size} bytes, not {}", block.length);
        }
        // Quotas count the block as full, as they would if a writer had opened it.
        files::walk_to_free(change, &destination, File { open_length: Some(0), ..file }.totals())?;
        let holders = take(change, &holder, block, op.fewest)?.iter().map(|it| it.id).collect();
        blocks::finish(change, inode.id, &mut file, block, holders)?;
    }
    let inode = Inode { kind: Some(Kind::File(file)), ..inode };
    files::put_in_place(change, &destination, inode).map(Inode::into_status)
}

pub fn adopt_block(change: &mut Change, op: AdoptBlock) -> Result<()> {
    let writing = Writing::held(change.read(), op.file, &op.holder, change.caller)?;
    let block = op.block.unwrap_or_default();
    let pipeline = take(change, &op.holder, block, op.fewest)?;
    let open = blocks::open_as(change, op.file, block, pipeline);
    files::follow_with(change, writing, op.previous, open).map(drop)
}

/// Uses up a block that is preallocated to the caller, and returns its pipeline. That must still
/// have `fewest` nodes, all of which are staying.
fn take(change: &mut Change, holder: &str, block: Block, fewest: u32) -> Result<Vec<DataNodeInfo>> {
    let (id, namespace) = (block.id, change.read());
    let is_callers = |(_, record): &(i64, Preallocation)| {
        (&*record.user, &*record.holder, record.gen_stamp)
            == (&*change.caller.name, holder, block.gen_stamp)
    };
    let Some((end, mut record)) = namespace.preallocation_of(id)?.filter(is_callers) else {
        bail!(Fenced, "block {id} is not preallocated to this writer, or is used");
    };
    let outdated = || error!(Fenced, "the data nodes have changed since block {id} was placed");
    let staying = |&node: &u64| match namespace.get::<Drain>(&keys::drain(node))? {
        Some(_) => Err(outdated()),
        None => namespace.get(&keys::data_node(node))?.ok_or_else(outdated),
    };
    let pipeline = record.pipeline.iter().map(staying).collect::<Result<Vec<_>>>()?;
    if pipeline.len() < fewest as usize {
        return Err(outdated());
    }
    record.mark_taken(id);
    match (record.first..end).rev().any(|id| record.is_unused(id)) {
        true => change.put(keys::preallocation(end), &record),
        false => change.delete(keys::preallocation(end)),
    }
    Ok(pipeline)
}

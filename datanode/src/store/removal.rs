//! Deleting obsolete replicas, and excess ones (which the code calls trimming).

use basalt_proto::block::Block;
use basalt_proto::{Result, bail};

use super::Store;
use super::index::Entry;

impl Store {
    /// Deletes the block's replica unless it has a later generation stamp. If `block` has a length,
    /// only a finalized replica that matches it exactly is deleted.
    pub fn delete(&self, block: Block) -> Result<()> {
        self.delete_if(block.id, |held| match block.length {
            0 => held.gen_stamp() <= block.gen_stamp,
            _ => held.finalized_as(block.id) == Some(block),
        })
    }

    /// Fences off trims with lower tickets, and returns those of `blocks` that are healthy here.
    pub fn hold(&self, ticket: u64, blocks: &[Block]) -> Result<Vec<i64>> {
        let mut latest = self.ticket.lock();
        if let Some(later) = latest.filter(|latest| *latest > ticket) {
            bail!(Fenced, "ticket {ticket} has been overtaken by {later}");
        }
        *latest = Some(ticket);
        Ok(blocks.iter().filter(|block| self.holds(**block)).map(|block| block.id).collect())
    }

    pub fn trim(&self, ticket: u64, blocks: &[Block]) -> Result<()> {
        let latest = self.ticket.lock();
        if *latest != Some(ticket) {
            bail!(Fenced, "ticket {ticket} is not the latest that this node has seen");
        }
        let trim = |&Block { id, gen_stamp, length }: &Block| {
            self.delete_if(id, |held| {
                let is_whole = held.open().is_none() && held.length() == length;
                // A longer replica may hold an append that this round does not know of.
                let is_flawed =
                    (held.is_damaged() || held.is_abandoned()) && held.length() <= length;
                held.gen_stamp() == gen_stamp && (is_whole || is_flawed)
            })
        };
        // The remaining replicas are deleted even if one deletion fails.
        blocks.iter().map(trim).reduce(Result::and).unwrap_or(Ok(()))
    }

    /// Deletes the replica and its fence if `is_doomed`. A fence with no replica stays until it
    /// expires, because the writer that it bars has yet to arrive.
    fn delete_if(&self, id: i64, is_doomed: impl FnOnce(&Entry) -> bool) -> Result<()> {
        let _turn = self.turn(id);
        let Some(entry) = self.find(id).0.filter(is_doomed) else { return Ok(()) };
        entry.stop_writer();
        entry.erase(id, false)?;
        self.index.lock().set(id, None);
        self.remove_fence(id)
    }
}

//! The catalog: the replicated state machine behind META.
//!
//! Every change is one command, so a table's regions have no gap or overlap at any instant. What a
//! region server commits is conditional on its epoch.

mod files;
mod grants;
mod imports;
mod keys;
mod merges;
mod names;
pub mod queries;
mod regions;
mod schemas;
mod servers;
mod snapshots;
mod tables;
#[cfg(test)]
mod tests;
mod undo;

use basalt_consensus::{Edit, ID_GAP, StateMachine};
use basalt_proto::master::{Intent, RegionEpoch, RegionImage, Switches};
use basalt_proto::{Result, bail};
use bytes::Bytes;
pub use command::Op;
pub use names::stored_name;
use prost::Message;

include!(concat!(env!("OUT_DIR"), "/basalt.catalog.rs"));

pub struct Catalog;

impl StateMachine for Catalog {
    fn apply(&mut self, state: &mut dyn Edit, now_ms: i64, command: &[u8]) -> Result<Bytes> {
        let Command { op: Some(op), actor, undo_ms } = Command::decode(command)? else {
            bail!(NewerFormat, "the catalog's log has a command from a newer version of Basalt");
        };
        actor.iter().try_for_each(|actor| actor.check(state, &op))?;
        let before = queries::root(state)?;
        let mut change =
            Change { root: before, state, now_ms, undo_ms, freed_bytes: 0, spared_epoch: None };
        let reply = change.apply(op)?;
        if change.root != before {
            keys::root().put(change.state, &change.root);
        }
        Ok(reply.into())
    }

    fn after_loss(&mut self, state: &mut dyn Edit, spare_until_ms: i64) -> Result<()> {
        let mut root = queries::root(state)?;
        let Root { last_table, last_region, last_epoch, last_server, revision, .. } = &mut root;
        for counter in [last_table, last_region, last_epoch, last_server, revision] {
            *counter += ID_GAP;
        }
        (root.last_lost_epoch, root.last_lost_server) = (root.last_epoch, root.last_server);
        keys::root().put(state, &Root { spare_until_ms, ..root });
        Ok(())
    }
}

/// One command's access to the catalog.
struct Change<'a> {
    state: &'a mut dyn Edit,
    root: Root,
    now_ms: i64,
    undo_ms: u64,
    /// The total length of the files that this command has condemned.
    freed_bytes: u64,
    /// Files of this epoch are not condemned, and are found as orphans once it has ended.
    spared_epoch: Option<u64>,
}

impl Change<'_> {
    fn apply(&mut self, op: Op) -> Result<Vec<u8>> {
        match op {
            Op::CreateTable(create) => return Ok(self.create_table(create)?.encode_to_vec()),
            Op::AlterTable(alter) => return Ok(self.alter_table(alter)?.encode_to_vec()),
            Op::DropTable(drop) => return Ok(self.drop_table(drop)?.encode_to_vec()),
            Op::SetEnabled(set) => return Ok(self.set_enabled(set)?.encode_to_vec()),
            Op::TruncateTable(truncate) => return Ok(self.truncate(truncate)?.encode_to_vec()),
            Op::CreateSnapshot(create) => return Ok(self.create_snapshot(create)?.encode_to_vec()),
            Op::CloneSnapshot(clone) => return Ok(self.clone_snapshot(clone)?.encode_to_vec()),
            Op::RestoreSnapshot(restore) => {
                return Ok(self.restore(restore)?.encode_to_vec());
            }
            Op::ChangeGrant(change) => return Ok(self.change_grant(change)?.encode_to_vec()),
            Op::BeginImport(begin) => return Ok(self.begin_import(begin)?.encode_to_vec()),
            Op::ImportSnapshot(import) => self.import(import.export.unwrap_or_default())?,
            Op::EndImport(_) => self.root.import_epoch = 0,
            Op::Register(register) => return Ok(self.register(register)?.encode_to_vec()),
            Op::Found(Found { id }) if self.root.id == 0 => self.root.id = id,
            Op::Found(_) => {}
            Op::Confirm(_) => self.root.confirmed = true,
            Op::RemoveTable(remove) => self.remove_table(remove.table)?,
            Op::Retire(retire) => self.end_server(retire.server, ServerState::Retired)?,
            Op::Expire(expire) => self.end_server(expire.server, ServerState::Expired)?,
            Op::Fenced(fenced) => self.free_regions_of(fenced.server)?,
            Op::Forget(forget) => self.forget_server(forget.server)?,
            Op::Assign(assign) => self.assign(assign)?,
            Op::Move(request) => self.start_move(request)?,
            Op::Release(release) => self.release(release.claim)?,
            Op::CommitFiles(commit) => self.commit_files(commit)?,
            Op::CommitSplit(split) => self.split(split)?,
            Op::MergeRegions(merge) => self.start_merge(merge)?,
            Op::CancelMerge(cancel) => self.cancel_merge(cancel.region)?,
            Op::DropSnapshot(drop) => self.drop_snapshot(&drop.name)?,
            Op::ExpireUndo(expire) => self.expire_undo(expire)?,
            Op::CreateNamespace(create) => self.create_namespace(create)?,
            Op::AlterNamespace(alter) => self.set_attributes(alter.name, alter.attributes)?,
            Op::DropNamespace(drop) => self.drop_namespace(&drop.name)?,
            Op::SetBalancer(set) => {
                self.root.balancer_paused = !set.enabled;
                self.root.revision += 1;
            }
            Op::SetSwitch(set) => {
                let before = self.root.switches();
                self.root.switches_off = before.with(set.switch(), set.is_on).off;
                self.root.revision += 1;
                return Ok(before.encode_to_vec());
            }
            Op::SetDecommission(set) => self.set_decommission(set)?,
            Op::TruncateRegion(truncate) => {
                return Ok(self.truncate_region(truncate)?.encode_to_vec());
            }
            Op::Condemn(condemn) => self.condemn_orphans(&condemn.files)?,
            Op::Deleted(deleted) => self.forget_files(&deleted.files),
        }
        Ok(Vec::new())
    }

    /// Stores a table, region or server record, and tells the leader to look again.
    fn revise<T: Message + Default>(&mut self, key: keys::Key<T>, record: &T) {
        key.put(self.state, record);
        self.root.revision += 1;
    }
}

fn next(counter: &mut u64) -> u64 {
    *counter += 1;
    *counter
}

impl Root {
    pub fn switches(&self) -> Switches {
        Switches { off: self.switches_off }
    }

    /// The last epoch and the last server whose leftover files must still be kept at `now_ms`.
    pub fn spared(&self, now_ms: i64) -> (u64, u64) {
        match now_ms < self.spare_until_ms {
            true => (self.last_lost_epoch, self.last_lost_server),
            false => (0, 0),
        }
    }
}

impl TableRecord {
    pub fn id(&self) -> u64 {
        self.schema.as_ref().map_or(0, |schema| schema.id)
    }

    pub fn name(&self) -> &str {
        self.schema.as_ref().map_or("", |schema| &schema.name)
    }

    pub fn is_disabled(&self) -> bool {
        self.schema.as_ref().is_some_and(|schema| schema.disabled)
    }

    /// Whether the table is being dropped, and no undo snapshot waits for its regions.
    pub fn is_ready_to_go(&self) -> bool {
        self.dropping && self.saving.is_empty()
    }

    fn check_disabled(&self) -> Result<()> {
        if !self.is_disabled() {
            bail!(TableEnabled, "table {} is not disabled", self.name());
        }
        Ok(())
    }

    /// Whether the table would lose cells by becoming `new`.
    fn keeps_more_than(&self, new: &Self) -> bool {
        let new = || new.schema.iter().flat_map(|schema| &schema.families);
        self.schema.iter().flat_map(|schema| &schema.families).any(|old| {
            new().find(|new| new.id == old.id).is_none_or(|new| old.keeps_more_than(new))
        })
    }

    /// What the next owner of `region` is to do, or `None` if the region needs no owner.
    pub fn wants(&self, region: &RegionRecord) -> Option<Intent> {
        if (region.saving_as.is_some() || region.is_truncating) && !region.pending_logs.is_empty() {
            Some(Intent::Settle)
        } else if self.dropping || self.waiting {
            None
        } else if self.is_disabled() {
            (!region.pending_logs.is_empty()).then_some(Intent::Settle)
        } else {
            Some(Intent::Serve)
        }
    }
}

impl RegionRecord {
    pub fn rows(&self) -> basalt_proto::table::KeyRange {
        self.range.clone().unwrap_or_default()
    }

    pub fn is_owned_by(&self, server: u64) -> bool {
        self.owner.is_some_and(|owner| owner.server == server)
    }

    pub fn claim(&self) -> Option<RegionEpoch> {
        Some(RegionEpoch { region: self.id, epoch: self.owner?.epoch })
    }

    /// Whether the region has no owner, and store files hold all its rows.
    pub fn is_at_rest(&self) -> bool {
        self.owner.is_none() && self.pending_logs.is_empty()
    }
}

impl ServerRecord {
    pub fn node_id(&self) -> u64 {
        self.node.as_ref().map_or(0, |node| node.id)
    }

    pub fn address(&self) -> &str {
        self.node.as_ref().map_or("", |node| &node.address)
    }
}

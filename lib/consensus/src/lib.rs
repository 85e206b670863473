//! A replicated state machine: openraft, with its state in RocksDB and its transport on tonic.
//!
//! A role writes a [`StateMachine`] over a key-value [`Edit`], and opens a [`RaftGroup`] with it.
//! Commands and replies are bytes, so that openraft is compiled once for all roles.

mod codec;
mod config;
mod database;
mod force_new_cluster;
mod group;
mod log;
mod machine;
mod state;
#[cfg(test)]
mod storage_tests;
mod transport;
mod watermark;

pub use config::Config;
pub use force_new_cluster::ForceNewCluster;
pub use group::{Defect, MemberOptions, RaftGroup};
pub use machine::{Edit, ID_GAP, MemoryState, StateMachine, View, Visitor};
use openraft::BasicNode;
pub use state::Frozen;
pub use transport::Transport;

mod wire {
    tonic::include_proto!("basalt.raft");
}

openraft::declare_raft_types!(Types: D = wire::Command, R = basalt_proto::Result<bytes::Bytes>);

type Raft = openraft::Raft<Types, state::Applier>;
type LeaderId = openraft::impls::leader_id_adv::LeaderId<u64, u64>;
type LogId = openraft::LogId<LeaderId>;
type Vote = openraft::Vote<LeaderId>;
type Entry = openraft::Entry<LeaderId, openraft::EntryPayload<wire::Command, Membership>>;
type Membership = openraft::Membership<u64, BasicNode>;
type Snapshot = openraft::type_config::alias::SnapshotOf<Types, state::Image>;
type SnapshotMeta = openraft::type_config::alias::SnapshotMetaOf<Types>;

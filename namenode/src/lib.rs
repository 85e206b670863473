//! Basalt's name node: the namespace, leases and block placement.
//!
//! The namespace is a replicated state machine: `edits` change it and `queries` read it. Every
//! member also keeps, in memory, who holds which open file (`leases`) and which data node holds
//! which block (`data_nodes`), so that any of them can lead at once. The leader alone runs the
//! `duties`, block `recovery` and `repair`.

mod access;
mod blocks;
mod config;
mod data_nodes;
mod diff;
mod duties;
mod edits;
mod ids;
mod journal;
mod leases;
mod locks;
mod machine;
mod open_lengths;
mod path;
mod placement;
mod queries;
mod racks;
mod recovery;
mod repair;
mod room;
mod service;
mod state;
mod trash;

pub use access::Users;
pub use config::Config;
pub use service::{NameNode, Writer};

mod commands {
    include!(concat!(env!("OUT_DIR"), "/basalt.commands.rs"));
}

mod records {
    include!(concat!(env!("OUT_DIR"), "/basalt.records.rs"));
}

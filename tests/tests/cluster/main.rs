//! Tests of whole clusters of real processes.

mod append;
mod attributes;
mod bench;
mod disks;
mod engines;
mod exchange;
mod files;
mod fs_commands;
mod fs_copies;
mod mount;
mod node;
mod pipelines;
mod quorum;
mod repair;
mod shell;
mod table_admin;
mod table_model;
mod table_recovery;
mod table_regions;
mod tables;
mod terminal;
mod webhdfs;

//! Tests of whole clusters of real processes.

mod files;
mod node;
mod shell;
mod table_recovery;
mod tables;

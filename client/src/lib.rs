//! The Rust SDK for Basalt's files and tables.

//! A replicated state machine on openraft and RocksDB.

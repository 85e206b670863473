//! Basalt's region server: regions, the write-ahead log, flushes and recovery.

//! Basalt's table engine: memstores, store files and merging.

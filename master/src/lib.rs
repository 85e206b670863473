//! Basalt's master: the table catalog, region assignment and file collection.

//! Basalt's data node: replicas on disks and write pipelines.

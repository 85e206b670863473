//! The block-transfer protocol.

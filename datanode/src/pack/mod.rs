//! One pack: a file that holds many small replicas. `docs/formats/pack.md` gives the layout and the
//! reasoning.

mod format;
mod table;
mod tail;

pub use format::{DATA_AT, Extent, SLOT_BYTES, Slot, State};
pub use table::Table;
pub use tail::Tail;

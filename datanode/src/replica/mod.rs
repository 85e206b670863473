//! One replica's file: writing it, reading it, and finding what it holds after a crash.
//! `docs/formats/replica.md` gives the layout and the reasoning.

mod appender;
mod contents;
mod format;
mod reader;
mod recovery;

pub use appender::{Appender, known_bytes};
pub use contents::Contents;
pub use format::{Commit, Span, field, guarded, is_intact};
pub use reader::Reader;
pub use recovery::{Remains, recover, settle, shorten, trim, verify};

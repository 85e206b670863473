//! One replica's file: writing it, reading it, and finding what it holds after a crash.
//! `docs/formats/replica.md` gives the layout and the reasoning.

mod appender;
mod format;
mod reader;
mod recovery;

pub use appender::Appender;
pub use format::{Commit, Span};
pub use reader::Reader;
pub use recovery::{Remains, recover, settle, shorten, trim, verify};

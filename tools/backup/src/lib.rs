//! Backups of a whole cluster, restores from them, and images of the namespace.
//! `docs/backup.md` describes them, and `docs/formats/backup.md` has the layout.

mod chunks;
mod cut;
mod files;
pub mod image;
mod manifest;
mod records;
mod repository;
mod restore;
mod run;
mod store;
mod tables;
mod temporary;

pub use self::manifest::Totals;
pub use self::repository::{Backup, Repository};
pub use self::restore::{Part, restore, restore_path, restore_table};
pub use self::run::{Options, back_up};
pub use self::store::{Access, Address};

const FILES_AT_ONCE: usize = 16;
/// The most passes over a cluster at version 1. What is deleted or truncated before it is read may
/// live on under an unlisted name, as when a job rewrites a directory or a log is rotated. So the
/// listing is then made again.
const ROUNDS: usize = 3;

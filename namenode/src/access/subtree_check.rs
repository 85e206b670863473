//! Checks a caller's permissions throughout a tree, in steps, so that a huge tree blocks nothing.

use basalt_proto::Result;

use super::{ALL, EXECUTE, READ};
use crate::commands::Caller;
use crate::path::Path;
use crate::records::{Entry, Inode};
use crate::state::{Moment, Namespace, Walk, keys};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Count,
    Delete,
}

#[derive(Clone)]
pub struct SubtreeCheck {
    caller: Caller,
    purpose: Purpose,
    moment: Option<Moment>,
    unfinished: Vec<Directory>,
}

#[derive(Clone)]
struct Directory {
    id: u64,
    path: Path,
    /// Every entry must be the caller's own.
    is_sticky: bool,
    /// The last name that has been checked.
    after: String,
}

impl SubtreeCheck {
    pub fn start(caller: &Caller, purpose: Purpose, walk: &Walk) -> Result<Self> {
        let moment = walk.place.moment();
        let mut subtree_check =
            Self { caller: caller.clone(), purpose, moment, unfinished: Vec::new() };
        if let Some(top) = walk.target.as_ref().filter(|_| !caller.is_superuser) {
            subtree_check.enter(top, walk.path.clone())?;
        }
        Ok(subtree_check)
    }

    pub fn is_done(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// Looks at up to `budget` more entries.
    pub fn advance(self, live: Namespace, budget: usize) -> Result<Self> {
        live.at(self.moment, |namespace| self.advance_in(namespace, budget))
    }

    fn advance_in(mut self, namespace: Namespace, mut budget: usize) -> Result<Self> {
        while budget > 0
            && let Some(directory) = self.unfinished.pop()
        {
            let range = keys::entries_after(directory.id, &directory.after);
            let entries = namespace.page::<Entry>(range, budget)?;
            if let Some((last, _)) = entries.get(budget - 1) {
                let after = keys::entry_name(last)?.to_owned();
                self.unfinished.push(Directory { after, ..directory.clone() });
            }
            budget = budget.saturating_sub(entries.len() + 1);
            for (key, entry) in entries {
                if entry.is_directory || directory.is_sticky {
                    let child = namespace.inode_of(entry, directory.id, keys::entry_name(&key)?)?;
                    let path = Path::of(directory.path.names().chain([&*child.name]));
                    if directory.is_sticky {
                        self.caller.require_own_entry(&child, || path.clone())?;
                    }
                    self.enter(&child, path)?;
                }
            }
        }
        Ok(self)
    }

    fn enter(&mut self, inode: &Inode, path: Path) -> Result<()> {
        let wanted = match self.purpose {
            Purpose::Count if inode.is_directory() => READ | EXECUTE,
            Purpose::Delete if inode.has_entries() => ALL,
            _ => return Ok(()),
        };
        self.caller.require(wanted, inode, || path.clone())?;
        let is_sticky =
            self.purpose == Purpose::Delete && self.caller.is_kept_to_own_entries(inode);
        if is_sticky || inode.totals().directories > 1 {
            self.unfinished.push(Directory { id: inode.id, path, is_sticky, after: String::new() });
        }
        Ok(())
    }
}

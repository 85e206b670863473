//! Changing and inheriting ACLs.
//!
//! An inode keeps three of its access entries in its mode: the owner, the mask (or, without one,
//! the group) and others. Here the two halves are joined, changed, and parted again.

use std::collections::BTreeMap;

use AclKind::{Group, Mask, Other, User};
use basalt_proto::namenode::{AclChange, AclEntry, AclKind};
use basalt_proto::{Result, bail, error};

use super::{ALL, STICKY};
use crate::records::{Inode, Modes};

/// The limit on access entries, and separately on default entries.
pub const MAX_ENTRIES: usize = 32;
const REQUIRED: [AclKind; 3] = [User, Group, Other];

type Who = (AclKind, String);

/// The access entries or the default entries.
#[derive(Clone, Default)]
struct Scope(BTreeMap<Who, u32>);

fn unnamed(kind: AclKind) -> Who {
    (kind, String::new())
}

pub fn change(inode: &mut Inode, change: AclChange, given: &[AclEntry]) -> Result<()> {
    let (mut access, mut default) = (Scope::access_of(inode), Scope::stored(inode, true));
    match change {
        AclChange::RemoveDefault => default = Scope::default(),
        _ if change == AclChange::RemoveAll || (change == AclChange::Set && given.is_empty()) => {
            access.0.retain(|(kind, name), _| *kind != Mask && name.is_empty());
            default = Scope::default();
        }
        _ => {
            access.change(change, given.iter().filter(|entry| !entry.is_default), None)?;
            default.change(change, given.iter().filter(|entry| entry.is_default), Some(&access))?;
        }
    }
    if !default.0.is_empty() && !inode.is_directory() {
        bail!(InvalidAcl, "only a directory may have a default ACL");
    }
    store(inode, access, &default);
    Ok(())
}

/// Gives a new inode its mode, and an ACL if its parent has a default one.
pub fn inherit(child: &mut Inode, parent: &Inode, modes: Modes) {
    let default = Scope::stored(parent, true);
    if default.0.is_empty() {
        child.mode = modes.masked;
        return;
    }
    child.mode = modes.unmasked.unwrap_or(modes.masked);
    let mut access = default.clone();
    for (kind, shift) in access.places_in_mode() {
        access.0.entry(unnamed(kind)).and_modify(|bits| *bits &= child.mode >> shift);
    }
    store(child, access, &if child.is_directory() { default } else { Scope::default() });
}

fn store(inode: &mut Inode, mut access: Scope, default: &Scope) {
    inode.mode &= STICKY;
    for (kind, shift) in access.places_in_mode() {
        inode.mode |= access.0.remove(&unnamed(kind)).unwrap_or(0) << shift;
    }
    inode.acl = access.entries(false).chain(default.entries(true)).collect();
}

impl Scope {
    fn stored(inode: &Inode, is_default: bool) -> Self {
        let entries = inode.acl.iter().filter(|entry| entry.is_default == is_default);
        Self(entries.map(|entry| ((entry.kind(), entry.name.clone()), entry.access)).collect())
    }

    fn access_of(inode: &Inode) -> Self {
        let mut scope = Self::stored(inode, false);
        let middle = if scope.0.is_empty() { Group } else { Mask };
        for (kind, shift) in [(User, 6), (middle, 3), (Other, 0)] {
            scope.0.insert(unnamed(kind), inode.mode >> shift & ALL);
        }
        scope
    }

    fn places_in_mode(&self) -> [(AclKind, u32); 3] {
        [(User, 6), (if self.has(Mask) { Mask } else { Group }, 3), (Other, 0)]
    }

    fn has(&self, kind: AclKind) -> bool {
        self.0.contains_key(&unnamed(kind))
    }

    fn entries(&self, is_default: bool) -> impl Iterator<Item = AclEntry> {
        self.0.iter().map(move |((kind, name), &access)| AclEntry {
            kind: (*kind).into(),
            name: name.clone(),
            access,
            is_default,
        })
    }

    /// A default scope takes the required entries that it lacks from `access`.
    fn change<'a>(
        &mut self,
        change: AclChange,
        entries: impl Iterator<Item = &'a AclEntry>,
        access: Option<&Self>,
    ) -> Result<()> {
        let removing = change == AclChange::RemoveEntries;
        let mut given = Self::default();
        for entry in entries {
            let who = (entry.kind(), entry.name.clone());
            if matches!(who.0, Mask | Other) && !who.1.is_empty() {
                bail!(InvalidAcl, "the mask and other entries take no name");
            }
            let applies = !removing || self.0.contains_key(&who);
            if applies && given.0.insert(who, entry.access).is_some() && !removing {
                bail!(InvalidAcl, "an entry is given twice");
            }
        }
        if given.0.is_empty() {
            return Ok(());
        }
        let sets_mask = given.has(Mask);
        match change {
            AclChange::Set => *self = given,
            AclChange::Modify => self.0.extend(given.0),
            _ => self.0.retain(|who, _| !given.0.contains_key(who)),
        }

        if access.is_some() && self.0.keys().all(|(kind, _)| *kind == Mask) {
            self.0.clear();
            return Ok(());
        }
        for who in REQUIRED.map(unnamed) {
            let bits = self.0.get(&who).or_else(|| access?.0.get(&who)).copied();
            let lacking = || error!(InvalidAcl, "the user, group and other entries are required");
            self.0.insert(who, bits.ok_or_else(lacking)?);
        }
        self.settle_mask(sets_mask)?;
        if self.0.len() > MAX_ENTRIES {
            bail!(
                InvalidAcl,
                "an ACL may have {MAX_ENTRIES} access entries, and as many default ones"
            );
        }
        Ok(())
    }

    /// Recomputes the mask as the union of the entries that it limits, unless the caller gave one.
    fn settle_mask(&mut self, was_given: bool) -> Result<()> {
        let is_needed = self.0.keys().any(|(_, name)| !name.is_empty());
        if was_given && is_needed && !self.has(Mask) {
            bail!(InvalidAcl, "the mask cannot be removed while there are named entries");
        }
        if !was_given && (is_needed || self.has(Mask)) {
            let masked =
                self.0.iter().filter(|((kind, name), _)| *kind == Group || !name.is_empty());
            let all = masked.fold(0, |all, (_, bits)| all | bits);
            self.0.insert(unnamed(Mask), all);
        }
        Ok(())
    }
}

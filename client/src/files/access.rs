//! The permissions to read, write and execute.

use std::fmt::{self, Write};
use std::ops::{BitAnd, BitOr};
use std::str::FromStr;

use basalt_proto::{Error, Result, bail, error};

const LETTERS: [(Access, char); 3] =
    [(Access::READ, 'r'), (Access::WRITE, 'w'), (Access::EXECUTE, 'x')];

/// A set of permissions, written as in `r-x`. Join them with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Access(u32);

impl Access {
    /// No permissions.
    pub const NONE: Self = Self(0);
    /// Permission to read a file or list a directory.
    pub const READ: Self = Self(4);
    /// Permission to change a file, or the entries of a directory.
    pub const WRITE: Self = Self(2);
    /// Permission to reach what is in a directory.
    pub const EXECUTE: Self = Self(1);
    /// All three permissions.
    pub const ALL: Self = Self(7);

    /// The permissions in the lowest three bits of a mode.
    pub fn from_bits(bits: u32) -> Self {
        Self(bits) & Self::ALL
    }

    /// The permissions as one octal digit of a mode.
    pub fn bits(self) -> u32 {
        self.0
    }

    /// Whether this has every permission that `other` has.
    pub fn contains(self, other: Self) -> bool {
        self & other == other
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Access {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut letters = LETTERS.into_iter();
        letters.try_for_each(|(right, letter)| {
            f.write_char(if self.contains(right) { letter } else { '-' })
        })
    }
}

impl FromStr for Access {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = (0..=Self::ALL.0).map(Self).find(|access| access.to_string() == text);
        found.ok_or_else(|| error!(InvalidArgument, "{text:?} is not a set of rights such as r-x"))
    }
}

pub(super) fn check_mode(mode: u32) -> Result<u32> {
    if mode > 0o1777 {
        bail!(InvalidArgument, "{mode:o} is not a mode: the highest is 1777");
    }
    Ok(mode)
}

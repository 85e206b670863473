//! Paths: their syntax and their limits.

use std::fmt::{self, Write};
use std::num::NonZeroU64;

use basalt_proto::layout::{BY_ID, MAX_NAME_BYTES, SNAPSHOTS_DIR, SYSTEM_DIR};
use basalt_proto::{Result, bail};

use crate::records::PathExtent;

const RESERVED: &str = "/.reserved";
/// The furthest that a path may extend.
pub const LIMIT: PathExtent = PathExtent { depth: 1000, bytes: 8000 };
/// How much of a refused path an error repeats.
const QUOTED_CHARS: usize = 100;

/// An absolute path within the limits. It displays on one line, whatever its names hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    /// Each name with a slash before it, so the root is empty.
    text: String,
}

impl Path {
    pub fn parse(given: &str) -> Result<Self> {
        Self::tidy(given).map_err(|error| {
            let start: String = given.chars().take(QUOTED_CHARS).collect();
            let rest = if start.len() < given.len() { "..." } else { "" };
            error.context(format_args!("invalid path {start:?}{rest}"))
        })
    }

    fn tidy(given: &str) -> Result<Self> {
        if !given.starts_with('/') {
            bail!(InvalidPath, "it must start with /");
        }
        let mut text = String::with_capacity(given.len().min(LIMIT.bytes as usize));
        let (mut reach, mut snapshot_names) = (PathExtent::default(), 0);
        for name in given.split('/').filter(|name| !name.is_empty()) {
            if name == "." || name == ".." {
                bail!(InvalidPath, "{name:?} is not allowed as a name");
            }
            if name.contains('\0') {
                bail!(InvalidPath, "a name may not hold a NUL");
            }
            // `.snapshot/NAME` is not counted, so that the longest path can be read in a snapshot.
            match snapshot_names {
                0 if name == SNAPSHOTS_DIR => snapshot_names = 1,
                1 if name.len() <= MAX_NAME_BYTES => snapshot_names = 2,
                _ => reach = reach.plus(PathExtent::of(name)),
            }
            reach.check()?;
            text.extend(["/", name]);
        }
        Ok(Self { text })
    }

    /// Builds a path from stored names, which have already been checked. Empty names are skipped.
    pub fn of<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self { text: names.filter(|name| !name.is_empty()).flat_map(|name| ["/", name]).collect() }
    }

    pub fn join(&self, rest: &str) -> Result<Self> {
        Self::parse(&format!("{}/{rest}", self.text))
    }

    /// The inode and the snapshot (or 0) that the path starts from, if any, and what follows.
    pub fn by_id(&self) -> Option<(u64, u64, &str)> {
        let rest = self.text.strip_prefix(BY_ID)?;
        let (id, rest) = rest.split_once('/').unwrap_or((rest, ""));
        // The first release takes `ID@0` for an ordinary name, and members must agree.
        let (id, snapshot) = match id.split_once('@') {
            Some((id, snapshot)) => (id, snapshot.parse::<NonZeroU64>().ok()?.get()),
            None => (id, 0),
        };
        Some((id.parse().ok()?, snapshot, rest))
    }

    /// Whether the path leads into a snapshot, if anywhere.
    pub fn is_in_snapshot(&self) -> bool {
        self.by_id().is_some_and(|(_, snapshot, _)| snapshot != 0)
            || self.names().any(|name| name == SNAPSHOTS_DIR)
    }

    /// Refuses a path that may be looked up but not created.
    pub fn check_new(&self) -> Result<()> {
        if self.starts_with(RESERVED) || self.names().any(|name| name == SNAPSHOTS_DIR) {
            bail!(InvalidPath, "{self}: {RESERVED} and the name {SNAPSHOTS_DIR} are reserved");
        }
        match self.names().find(|name| name.len() > MAX_NAME_BYTES) {
            Some(name) => {
                let (start, bytes) = (&name[..name.floor_char_boundary(QUOTED_CHARS)], name.len());
                bail!(
                    NameTooLong,
                    "{start:?}... has {bytes} bytes; a name may have at most {MAX_NAME_BYTES} bytes"
                )
            }
            None => Ok(()),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.text.split('/').skip(1)
    }

    /// The last name, which is empty for the root.
    pub fn name(&self) -> &str {
        self.text.rsplit_once('/').map_or("", |(_, name)| name)
    }

    /// The path of the first `depth` names.
    pub fn prefix(&self, depth: usize) -> Self {
        Self::of(self.names().take(depth))
    }

    /// Whether this is `other` or lies under it.
    pub fn is_within(&self, other: &Self) -> bool {
        self.starts_with(&other.text)
    }

    pub fn is_system(&self) -> bool {
        self.starts_with(SYSTEM_DIR)
    }

    pub fn reach(&self) -> PathExtent {
        self.names().map(PathExtent::of).fold(PathExtent::default(), PathExtent::plus)
    }

    fn starts_with(&self, directory: &str) -> bool {
        self.text
            .strip_prefix(directory)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl From<Path> for String {
    fn from(path: Path) -> Self {
        if path.text.is_empty() { "/".to_owned() } else { path.text }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.text.is_empty() {
            return f.write_char('/');
        }
        self.text.chars().try_for_each(|c| match c.is_control() {
            true => write!(f, "{}", c.escape_default()),
            false => f.write_char(c),
        })
    }
}

impl PathExtent {
    /// What one name adds to a path.
    pub fn of(name: &str) -> Self {
        Self { depth: 1, bytes: 1 + name.len() as u32 }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { depth: self.depth + other.depth, bytes: self.bytes + other.bytes }
    }

    /// The smallest extent that covers both.
    pub fn covering(self, other: Self) -> Self {
        Self { depth: self.depth.max(other.depth), bytes: self.bytes.max(other.bytes) }
    }

    pub fn check(self) -> Result<()> {
        if self.depth > LIMIT.depth {
            bail!(InvalidPath, "a path may be at most {} names deep", LIMIT.depth);
        }
        if self.bytes > LIMIT.bytes {
            bail!(InvalidPath, "a path may have at most {} bytes", LIMIT.bytes);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> Path {
        Path::parse(text).unwrap()
    }

    #[test]
    fn spare_slashes_are_dropped() {
        assert_eq!(String::from(path("//a///b/")), "/a/b");
        assert_eq!(String::from(path("///")), "/");
        assert_eq!(path("/").names().count(), 0);
        assert_eq!(path("/a\nb/é").to_string(), "/a\\nb/é");
    }

    #[test]
    fn only_whole_names_make_a_prefix() {
        assert!(path("/a/b").is_within(&path("/a")) && path("/a").is_within(&path("/")));
        let ids =
            ["7", "7@2", "7@0"].map(|ids| path(&format!("{BY_ID}{ids}")).by_id().map(|it| it.1));
        assert_eq!(ids, [Some(0), Some(2), None]);
        assert!(!path("/ab").is_within(&path("/a")));
        assert!(path("//.basalt/").is_system() && !path("/.basalt2").is_system());
    }

    #[test]
    fn limits_are_exact_and_named() {
        let name = |bytes: usize| format!("/{}", "n".repeat(bytes));
        for fits in [name(255), "/d".repeat(1000), name(99).repeat(80)] {
            assert_eq!(String::from(path(&fits)), fits);
            assert!(path(&format!("/.snapshot{}{fits}", name(255))).is_in_snapshot());
        }
        for (bad, cause) in [
            (String::new(), "start with /"),
            ("a/b".into(), "start with /"),
            ("/a/./b".into(), "not allowed"),
            ("/a/..".into(), "not allowed"),
            ("/a\0".into(), "NUL"),
            (name(256), "255 bytes"),
            ("/.reserved/a".into(), "reserved"),
            ("/a/.snapshot".into(), "reserved"),
            ("/d".repeat(1001), "1000 names"),
            (name(99).repeat(80) + "n", "8000 bytes"),
        ] {
            let message =
                Path::parse(&bad).and_then(|path| path.check_new()).unwrap_err().to_string();
            assert!(message.contains(cause) && message.len() < 200, "{message}");
        }
    }
}

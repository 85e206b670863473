//! Names as Hadoop's clients see them.
//!
//! Basalt allows a colon in a name, but Hadoop's `Path` takes it for the end of a scheme, and one
//! such name would fail the listing of its whole directory. So a colon is shown as U+F03A, as in
//! Cygwin and WSL. `%3A` would not do, since Hive's partitions have that in their stored names.
//!
//! Every name has exactly one shown form, and the reverse. A stored U+F03A is shown after an escape
//! character, and the escape characters just before either kind of colon are doubled.

use std::borrow::Cow;
use std::iter::repeat_n;

use basalt_proto::{Result, bail};

const STAND_IN: char = '\u{f03a}';
const ESCAPE: char = '\u{f05c}';

/// A stored name or path as clients are shown it.
pub fn shown(stored: &str) -> Cow<'_, str> {
    if !stored.contains(':') && !stored.contains(STAND_IN) {
        return stored.into();
    }
    let (mut shown, mut escapes) = (String::new(), 0);
    for character in stored.chars() {
        if matches!(character, ':' | STAND_IN) {
            shown.extend(repeat_n(ESCAPE, escapes + usize::from(character == STAND_IN)));
        }
        shown.push(if character == ':' { STAND_IN } else { character });
        escapes = if character == ESCAPE { escapes + 1 } else { 0 };
    }
    shown.into()
}

/// The stored name or path that a client means. One that can send a colon may use that too.
pub fn stored(shown: &str) -> Cow<'_, str> {
    if !shown.contains(STAND_IN) {
        return shown.into();
    }
    let (mut stored, mut escapes) = (String::new(), 0_usize);
    for character in shown.chars() {
        if character == STAND_IN {
            stored.truncate(stored.len() - escapes.div_ceil(2) * ESCAPE.len_utf8());
        }
        stored.push(if character == STAND_IN && escapes.is_multiple_of(2) {
            ':'
        } else {
            character
        });
        escapes = if character == ESCAPE { escapes + 1 } else { 0 };
    }
    stored.into()
}

/// A link's target as clients are shown it. To `Path`, a second slash at the start begins a host.
pub fn shown_target(target: &str) -> Cow<'_, str> {
    let slashes = target.len() - target.trim_start_matches('/').len();
    shown(&target[slashes.saturating_sub(1)..])
}

/// Refuses a colon in a new name, as HDFS does. The client would not find that name in a listing.
pub(crate) fn check_new_path(path: &str) -> Result<()> {
    if path.contains(':') {
        bail!(InvalidPath, "invalid path {path:?}: Hadoop allows no colon in a name");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_and_shown_names_pair_off() {
        let mut names = vec![String::new()];
        for _ in 0..7 {
            let longer = |name| [':', STAND_IN, ESCAPE, 'a'].map(|next| format!("{name}{next}"));
            names = names.iter().flat_map(longer).collect();
            for name in &names {
                assert!(!shown(name).contains(':'), "{name:?}");
                assert_eq!(stored(&shown(name)), *name);
                assert!(name.contains(':') || shown(&stored(name)) == *name, "{name:?}");
            }
        }
    }
}

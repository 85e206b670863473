//! The names in a keytab file. Only MIT's library reads its keys.

use basalt_proto::{Result, bail, error};
use bytes::Buf;

use crate::Principal;

const MAGIC: [u8; 2] = [5, 2];

/// Lists the principals that `keytab` has keys for, sorted.
pub fn principals(keytab: &[u8]) -> Result<Vec<Principal>> {
    let Some(mut entries) = keytab.strip_prefix(&MAGIC) else {
        bail!(InvalidArgument, "it is not a keytab");
    };
    let damaged = || error!(InvalidArgument, "the keytab is damaged or cut short");
    let mut all = Vec::new();
    while !entries.is_empty() {
        let length = entries.try_get_i32().map_err(|_| damaged())?;
        let entry = entries.split_off(..length.unsigned_abs() as usize).ok_or_else(damaged)?;
        match length {
            0 => break,
            1.. => all.push(principal(entry).ok_or_else(damaged)?),
            // This is the hole that a removed key left.
            _ => {}
        }
    }
    all.sort();
    all.dedup();
    Ok(all)
}

fn principal(mut entry: &[u8]) -> Option<Principal> {
    let count = entry.try_get_u16().ok()?;
    let mut text = || {
        let length = entry.try_get_u16().ok()?;
        Some(String::from_utf8_lossy(entry.split_off(..length.into())?).into_owned())
    };
    let realm = text()?;
    Some(Principal { realm, components: (0..count).map(|_| text()).collect::<Option<_>>()? })
}

//! A trash for a user who has no home directory, or may not write in it.

use basalt_proto::{ErrorKind, Result};

use super::{HOMES, TRASH, holds};
use crate::commands::{Caller, MakeDirectory};
use crate::journal::{Call, Journal};
use crate::path::Path;
use crate::records::Modes;

/// Creates the caller's trash, if that is missing and `path` lies in it. Hadoop's clients create it
/// as an implicit parent, with a mode that would close `/user` to everyone else.
pub async fn provide(journal: &Journal, call: &Call, superuser: &str, path: &str) -> Result<()> {
    let (path, user) = (Path::parse(path)?, call.caller.name.as_str());
    if !holds(&path) || path.names().nth(1) != Some(user) {
        return Ok(());
    }
    let home = format!("{HOMES}/{user}");
    let trash = format!("{home}/{TRASH}");
    let look = journal.look(call, &trash, |_, caller, walk| {
        Ok(walk.target.is_none().then(|| caller.require_to_link(&walk).is_ok()))
    });
    let may_make = match look.await {
        Ok(Some(may_make)) => may_make,
        Err(passing) if passing.is_transient() => return Err(passing),
        // The trash exists, or the caller's own edit will report what is in the way.
        _ => return Ok(()),
    };
    // The user owns the new home directory only if they could have created it themselves.
    let landlord = if may_make { user } else { superuser };
    for (path, owner, masked) in
        [(HOMES, superuser, 0o755), (&home, landlord, 0o755), (&trash, user, 0o700)]
    {
        let caller = Caller { name: owner.into(), is_superuser: true, ..Caller::default() };
        let modes = Some(Modes { masked, ..Modes::default() });
        let make = MakeDirectory { path: path.into(), parents: true, modes };
        match journal.edit(&Call { id: None, caller, deadline: call.deadline }, make).await {
            Err(taken) if taken.kind() == ErrorKind::AlreadyExists => break,
            made => made?,
        };
    }
    Ok(())
}

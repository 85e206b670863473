//! Issues, renews and cancels delegation tokens, and revokes certificates.

use basalt_proto::namenode::DelegationToken;
use basalt_proto::rpc::Empty;
use basalt_proto::{Result, bail, error};

use super::{Change, attributes};
use crate::commands::{CancelToken, ChangeXattr, IssueToken, RenewToken, Revoke};
use crate::records::TokenCount;
use crate::state::credentials::REVOKED;
use crate::state::keys;

const MAX_TOKENS: u64 = 1_000_000;
const MAX_TOKENS_PER_USER: u64 = MAX_TOKENS / 4;
/// Each new token sweeps away up to this many that have expired.
const SWEPT_AT_ONCE: usize = 16;
/// A node that has missed more cancellations than this looks up each of its connections' tokens.
const REMEMBERED_CANCELLATIONS: usize = 256;
/// As many as fit in one extended attribute.
const MAX_REVOKED: usize = 960;

pub fn issue(change: &mut Change, op: IssueToken) -> Result<DelegationToken> {
    sweep(change)?;
    let mut ledger = change.read().token_ledger()?;
    ledger.last_id += 1;
    let token = DelegationToken {
        id: ledger.last_id,
        kind: op.kind,
        owner: change.caller.name.clone(),
        real_user: op.real_user,
        renewer: op.renewer,
        issued_ms: change.now_ms,
        max_ms: change.now_ms.saturating_add(op.lifetime_ms),
        expires_ms: change.now_ms.saturating_add(op.renewal_ms.min(op.lifetime_ms)),
        password: op.key.into(),
    };
    change.put(keys::token_ledger(), &ledger);
    insert(change, &token).map(|()| token)
}

pub fn renew(change: &mut Change, op: RenewToken) -> Result<DelegationToken> {
    let mut token = change.read().live_token(op.id, change.now_ms)?;
    let (caller, renewer) = (&change.caller.name, &token.renewer);
    if renewer.is_empty() {
        bail!(PermissionDenied, "delegation token {} has no renewer", op.id);
    }
    if caller != renewer {
        bail!(
            PermissionDenied,
            "only {renewer:?} may renew delegation token {}, not {caller:?}",
            op.id
        );
    }
    remove(change, &token)?;
    token.expires_ms = change.now_ms.saturating_add(op.renewal_ms).min(token.max_ms);
    insert(change, &token)?;
    Ok(DelegationToken { password: Default::default(), ..token })
}

pub fn cancel(change: &mut Change, CancelToken { id }: CancelToken) -> Result<()> {
    let (token, caller) = (change.read().live_token(id, change.now_ms)?, change.caller);
    if !caller.is_superuser && caller.name != token.owner && caller.name != token.renewer {
        bail!(
            PermissionDenied,
            "{:?} is neither the owner nor the renewer of delegation token {id}",
            caller.name
        );
    }
    let mut ledger = change.read().token_ledger()?;
    ledger.cancellations += 1;
    ledger.latest_cancelled.push(id);
    ledger
        .latest_cancelled
        .drain(..ledger.latest_cancelled.len().saturating_sub(REMEMBERED_CANCELLATIONS));
    change.put(keys::token_ledger(), &ledger);
    remove(change, &token)
}

pub fn revoke(change: &mut Change, Revoke { serial, undoes }: Revoke) -> Result<()> {
    change.caller.require_superuser("revoke a credential")?;
    let mut serials = change.read().revoked_serials()?;
    match (serials.binary_search(&serial), undoes) {
        (Ok(_), false) => return Ok(()),
        (Ok(_), true) => serials.retain(|listed| *listed != serial),
        (Err(at), false) => serials.insert(at, serial),
        (Err(_), true) => bail!(NotFound, "{serial:016x} is not revoked"),
    }
    if serials.len() > MAX_REVOKED {
        bail!(
            InvalidArgument,
            "at most {MAX_REVOKED} credentials can be revoked: take those that have expired off the list"
        );
    }
    let list = Vec::from_iter(serials.iter().map(|serial| format!("{serial:016x}"))).join(",");
    let (path, name, value) = ("/".into(), REVOKED.into(), (!list.is_empty()).then(|| list.into()));
    attributes::change_xattr(
        change,
        ChangeXattr { path, name, value, may_create: true, may_replace: true },
    )
}

fn sweep(change: &mut Change) -> Result<()> {
    let expired =
        change.read().page::<Empty>(keys::tokens_expired_by(change.now_ms), SWEPT_AT_ONCE)?;
    expired.into_iter().try_for_each(|(key, _)| {
        let id = keys::second_number(&key)?;
        let token = change.read().get(&keys::token(id))?;
        remove(change, &token.ok_or_else(|| error!(Corrupt, "the namespace has lost token {id}"))?)
    })
}

fn insert(change: &mut Change, token: &DelegationToken) -> Result<()> {
    let owner = &token.owner;
    if count(change, None, 1)? > MAX_TOKENS || count(change, Some(owner), 1)? > MAX_TOKENS_PER_USER
    {
        bail!(
            NoSpace,
            "a cluster has at most {MAX_TOKENS} delegation tokens, and {owner:?} at most {MAX_TOKENS_PER_USER}"
        );
    }
    change.put(keys::token(token.id), token);
    change.put(keys::token_expiry(token.expires_ms, token.id), &Empty {});
    Ok(())
}

fn remove(change: &mut Change, token: &DelegationToken) -> Result<()> {
    change.delete(keys::token(token.id));
    change.delete(keys::token_expiry(token.expires_ms, token.id));
    count(change, None, -1).and(count(change, Some(&token.owner), -1)).map(drop)
}

fn count(change: &mut Change, user: Option<&str>, more: i64) -> Result<u64> {
    let key = keys::token_count(user);
    let before: TokenCount = change.read().get(&key)?.unwrap_or_default();
    let tokens = before.tokens.saturating_add_signed(more);
    match tokens {
        0 => change.delete(key),
        _ => change.put(key, &TokenCount { tokens }),
    }
    Ok(tokens)
}

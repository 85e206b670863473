//! Delegation tokens and revocations.

use basalt_proto::namenode::DelegationToken;

use super::*;
use crate::records::TokenCount;

fn named(name: &str) -> Caller {
    Caller { name: name.into(), ..Caller::default() }
}

impl Sandbox {
    /// A token of alice's that lasts 100 ms, and that yarn may renew for up to 250.
    fn issue(&mut self) -> Result<DelegationToken> {
        let renewer = "yarn".into();
        let issue = IssueToken { renewer, renewal_ms: 100, lifetime_ms: 250, ..<_>::default() };
        self.edit_as(&named("alice"), issue).map(|token| token.try_into().unwrap())
    }

    fn renew(&mut self, caller: &str, id: u64) -> Result<i64, ErrorKind> {
        let renewed = self.edit_as(&named(caller), RenewToken { id, renewal_ms: 100 });
        renewed.map(|it| DelegationToken::try_from(it).unwrap().expires_ms).map_err(|it| it.kind())
    }

    fn tokens_of(&self, user: Option<&str>) -> Option<u64> {
        self.read().get::<TokenCount>(&keys::token_count(user)).unwrap().map(|it| it.tokens)
    }
}

#[test]
fn only_the_renewer_prolongs_a_token_and_only_up_to_its_limit() {
    let mut sandbox = Sandbox::default();
    let DelegationToken { id, expires_ms, .. } = sandbox.issue().unwrap();
    assert_eq!((expires_ms, sandbox.renew("alice", id)), (101, Err(ErrorKind::PermissionDenied)));
    for (now_ms, renewed) in [(90, Ok(191)), (180, Ok(251)), (250, Err(ErrorKind::Expired))] {
        sandbox.now_ms = now_ms;
        assert_eq!(sandbox.renew("yarn", id), renewed);
    }
}

#[test]
fn a_token_is_cancelled_by_its_owner_its_renewer_or_a_superuser() {
    let mut sandbox = Sandbox::default();
    for caller in [named("alice"), named("yarn"), superuser()] {
        let id = sandbox.issue().unwrap().id;
        let refusal = sandbox.edit_as(&named("bob"), CancelToken { id }).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::PermissionDenied);
        sandbox.edit_as(&caller, CancelToken { id }).unwrap();
        assert_eq!(sandbox.renew("yarn", id), Err(ErrorKind::Expired));
    }
    let news = sandbox.read().revocations().unwrap();
    assert_eq!((news.cancellations, news.latest_cancelled), (3, vec![1, 2, 3]));
    assert_eq!([sandbox.tokens_of(None), sandbox.tokens_of(Some("alice"))], [None, None]);
}

#[test]
fn expired_tokens_are_swept_away_and_live_ones_are_limited() {
    let mut sandbox = Sandbox::default();
    let ids: Vec<_> = (0..10).map(|_| sandbox.issue().unwrap().id).collect();
    sandbox.now_ms = 90;
    sandbox.renew("yarn", ids[0]).unwrap();
    sandbox.now_ms = 150;
    sandbox.issue().unwrap();
    assert_eq!([sandbox.tokens_of(None), sandbox.tokens_of(Some("alice"))], [Some(2); 2]);
    assert!(sandbox.read().live_token(ids[0], 151).is_ok());

    let full = TokenCount { tokens: 250_000 }.encode_to_vec();
    sandbox.state.put(keys::token_count(Some("alice")), full);
    assert_eq!(sandbox.issue().unwrap_err().kind(), ErrorKind::NoSpace);
    assert!(sandbox.renew("yarn", ids[0]).is_ok());
}

#[test]
fn the_revoked_serial_numbers_fit_in_one_attribute() {
    let mut sandbox = Sandbox::default();
    let revoke = |serial, undoes| Revoke { serial, undoes };
    assert!(sandbox.edit_as(&named("alice"), revoke(1, false)).is_err());
    let accepted = (1..1000).rev().filter(|n| sandbox.edit(revoke(*n, false)).is_ok()).count();
    sandbox.edit(revoke(999, false)).unwrap();
    assert_eq!(
        sandbox.read().revoked_serials().unwrap(),
        Vec::from_iter(1000 - accepted as u64..1000)
    );
    let [xattr] =
        &sandbox.read().xattrs(sandbox.walk("/").unwrap().existing().unwrap()).unwrap()[..]
    else {
        panic!("the root has one attribute");
    };
    assert!(accepted == 960 && xattr.name.len() + xattr.value.len() <= 16 << 10);
    sandbox.edit(revoke(999, true)).unwrap();
    assert_eq!(sandbox.edit(revoke(999, true)).unwrap_err().kind(), ErrorKind::NotFound);
}

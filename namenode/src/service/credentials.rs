//! The calls about delegation tokens and revocations.

use basalt_clock::now_ms;
use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::namenode::{DelegationToken, IssueToken, Reply, Revocations, Revoke, TokenKind};
use basalt_proto::rpc::{self, Authentication, Login};
use basalt_proto::{Result, bail, error, version};
use basalt_rpc::security::Policy;

use super::{NameNode, admit};
use crate::commands;
use crate::journal::Call;

impl NameNode {
    pub(super) async fn issue_token(
        &self,
        call: &Call,
        login: Login,
        op: IssueToken,
    ) -> Result<Reply> {
        let policy = self.policy_for("a delegation token")?;
        require_kerberos(&login, "issued")?;
        admit::identity("a renewer's name", &op.renewer)?;
        // HBase's clients never renew their tokens.
        let renewal = match rpc::known(TokenKind::try_from(op.kind).ok())? {
            TokenKind::Files => policy.token_renewal,
            TokenKind::Tables => policy.token_lifetime,
        };
        let issue = commands::IssueToken {
            kind: op.kind,
            real_user: String::from_utf8_lossy(&login.real_user).into_owned(),
            renewer: op.renewer,
            key: rand::random::<[u8; 32]>().into(),
            renewal_ms: renewal.as_millis() as i64,
            lifetime_ms: policy.token_lifetime.as_millis() as i64,
        };
        let token = self.journal.edit(call, issue).await?.value.and_then(|it| it.try_into().ok());
        self.with_password(token.ok_or_else(|| error!(Internal, "no token was issued"))?)
    }

    pub(super) async fn look_up_token(&self, call: &Call, id: u64) -> Result<Reply> {
        if call.caller.name != SYSTEM_PRINCIPAL {
            bail!(PermissionDenied, "only a node may look up a delegation token");
        }
        self.with_password(self.journal.read(move |at| at.live_token(id, now_ms())).await?)
    }

    pub(super) async fn renew_token(&self, call: &Call, login: Login, id: u64) -> Result<Reply> {
        let renewal_ms = self.policy_for("a delegation token")?.token_renewal.as_millis() as i64;
        require_kerberos(&login, "renewed")?;
        self.journal.edit(call, commands::RenewToken { id, renewal_ms }).await
    }

    pub(super) async fn cancel_token(&self, call: &Call, id: u64) -> Result<Reply> {
        self.policy_for("a delegation token")?;
        self.journal.edit(call, commands::CancelToken { id }).await
    }

    pub(super) async fn revoke(&self, call: &Call, login: Login, op: Revoke) -> Result<Reply> {
        let Revoke { serial, undoes } = op;
        self.policy_for("revoking a credential")?;
        if login.credential == format!("{serial:016x}") {
            bail!(
                InvalidArgument,
                "{serial:016x} is the credential of this very call: use another"
            );
        }
        self.journal.edit(call, commands::Revoke { serial, undoes }).await
    }

    pub(super) async fn revocations(&self, call: &Call) -> Result<Revocations> {
        call.caller.require_superuser("list the revoked credentials")?;
        self.journal.read(|namespace| namespace.revocations()).await
    }

    fn policy_for(&self, feature: &str) -> Result<&Policy> {
        version::require(self.journal.raft_group.version(), version::SECOND, feature)?;
        self.authenticator
            .policy()
            .ok_or_else(|| error!(Unsupported, "{feature} needs secure mode"))
    }

    fn with_password(&self, token: DelegationToken) -> Result<Reply> {
        let password = self.authenticator.sign("a delegation token", &token.password)?.into();
        Ok(Reply::of(DelegationToken { password, ..token }))
    }
}

/// A token that could beget or prolong tokens would never run out.
fn require_kerberos(login: &Login, verb: &str) -> Result<()> {
    match login.authentication() {
        Authentication::Kerberos => Ok(()),
        other => bail!(
            PermissionDenied,
            "a delegation token is {verb} only for a Kerberos ticket, and this caller's authentication is {}",
            other.name()
        ),
    }
}

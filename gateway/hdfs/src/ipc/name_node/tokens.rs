//! Delegation tokens, and what a client needs for block transfers in a secure cluster.

use basalt_proto::block::LocatedBlock;
use basalt_proto::namenode::{CancelToken, IssueToken, RenewToken, TokenKind};
use basalt_proto::rpc::Authentication;
use basalt_proto::transfer::{TokenProto, pool_id};
use basalt_proto::{Error, Result};
use basalt_rpc::security::{Authenticator, BlockRight, Protection, block_identifier};

use super::NameNodeCall;
use crate::ipc::convert;
use crate::ipc::exception::{Exception, Outcome};
use crate::ipc::wire::{self, Empty};
use crate::{delegation, java};

const DELEGATION_KIND: &str = "HDFS_DELEGATION_TOKEN";
/// A client looks for this kind when it asks a data node for the length of an open block.
const BLOCK_KIND: &str = "HDFS_BLOCK_TOKEN";

impl NameNodeCall<'_> {
    pub async fn get_delegation_token(
        &self,
        call: wire::GetDelegationTokenRequestProto,
    ) -> Outcome<wire::GetDelegationTokenResponseProto> {
        if delegation::is_left_without(self.request.caller.authentication()) {
            return Ok(wire::GetDelegationTokenResponseProto { token: None });
        }
        let renewer = self.authenticator().user_named(&call.renewer).await?.to_string();
        let token = self.change(IssueToken { kind: TokenKind::Files.into(), renewer }).await?;
        let token = Some(delegation::for_client(token, DELEGATION_KIND, ""));
        Ok(wire::GetDelegationTokenResponseProto { token })
    }

    pub async fn renew_delegation_token(
        &self,
        call: wire::TokenRequest,
    ) -> Outcome<wire::RenewDelegationTokenResponseProto> {
        let renewed = self.change(RenewToken { id: self.id_of(&call.token).await? }).await;
        let expires_ms = renewed.map_err(of_token)?.expires_ms as u64;
        Ok(wire::RenewDelegationTokenResponseProto { expires_ms })
    }

    pub async fn cancel_delegation_token(&self, call: wire::TokenRequest) -> Outcome<Empty> {
        self.change(CancelToken { id: self.id_of(&call.token).await? }).await.map_err(of_token)?;
        Ok(Empty {})
    }

    pub async fn get_data_encryption_key(
        &self,
        _: Empty,
    ) -> Outcome<wire::GetDataEncryptionKeyResponseProto> {
        let grant = || self.authenticator().grant_encryption_key(pool_id(self.cluster()));
        Ok(wire::GetDataEncryptionKeyResponseProto {
            key: self.encrypts_transfers().then(grant).transpose()?,
        })
    }

    /// Whether the client is told to encrypt its transfers, whatever its own settings. One that was
    /// only refused would already have sent its block token in the clear.
    pub(super) fn encrypts_transfers(&self) -> bool {
        self.uses_sasl() && self.authenticator().protection() == Protection::Privacy
    }

    /// Converts a block whose token grants `right`.
    pub(super) fn located(
        &self,
        block: LocatedBlock,
        right: BlockRight,
    ) -> Result<wire::LocatedBlockProto> {
        let mut located = convert::located_block(block, self.cluster())?;
        if self.uses_sasl() && !located.token.identifier.is_empty() {
            // The handshake sends the identifier in the clear, so the secret is the password.
            let password = located.token.identifier;
            let identifier = block_identifier(&password, right, located.block.id).into();
            located.token =
                TokenProto { identifier, password, kind: BLOCK_KIND.into(), ..located.token };
        }
        Ok(located)
    }

    fn uses_sasl(&self) -> bool {
        self.request.caller.authentication() != Authentication::None
    }

    async fn id_of(&self, token: &TokenProto) -> Outcome<u64> {
        self.authenticator().require_kerberos()?;
        Ok(delegation::verify(self.authenticator(), token).await.map_err(of_token)?.id)
    }

    fn authenticator(&self) -> &Authenticator {
        &self.protocol.options.authenticator
    }
}

fn of_token(error: Error) -> Exception {
    Exception::new(java::class_of_token(error.kind()), error)
}

//! HBase's delegation tokens, which its `AuthenticationService` issues.

use basalt_proto::Result;
use basalt_proto::namenode::{DelegationToken, IssueToken, TokenKind};
use basalt_proto::rpc::Authentication;
use basalt_rpc::security::Authenticator;
use prost::Message;

use super::exception::Outcome;
use super::wire::get_authentication_token_response::Token;
use super::{RowsCall, wire};
use crate::semantics::cluster_id;

impl RowsCall<'_> {
    pub(super) async fn issue_token(&self) -> Outcome<wire::GetAuthenticationTokenResponse> {
        let issue = IssueToken { kind: TokenKind::Tables.into(), renewer: String::new() };
        let token = self.client()?.change(issue).await?;
        let token = Token {
            identifier: Some(identifier(&token).into()),
            password: Some(token.password),
            service: Some(cluster_id(self.cluster()).into()),
        };
        Ok(wire::GetAuthenticationTokenResponse { token: Some(token) })
    }

    pub(super) fn who_am_i(&self) -> wire::WhoAmIResponse {
        let client = &self.request.client;
        let method = match client.authentication() {
            Authentication::None => "SIMPLE",
            Authentication::Certificate => "CERTIFICATE",
            Authentication::Kerberos => "KERBEROS",
            _ => "TOKEN",
        };
        wire::WhoAmIResponse {
            username: Some(client.user().into()),
            auth_method: Some(method.into()),
        }
    }
}

fn identifier(token: &DelegationToken) -> Vec<u8> {
    let message = wire::TokenIdentifier {
        username: token.owner.clone().into(),
        issue_date: Some(token.issued_ms),
        expiration_date: Some(token.max_ms),
        sequence_number: Some(token.id as i64),
        ..wire::TokenIdentifier::default()
    };
    [&(message.encoded_len() as u32).to_be_bytes()[..], &message.encode_to_vec()].concat()
}

/// Finds the live token that has this identifier. The caller must still check the password.
pub async fn find(authenticator: &Authenticator, sent: &[u8]) -> Result<DelegationToken> {
    let message = sent.get(4..).and_then(|message| wire::TokenIdentifier::decode(message).ok());
    let id = message.map(|message| message.sequence_number() as u64);
    authenticator.delegation_token(TokenKind::Tables, id, sent, identifier).await
}

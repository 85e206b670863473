//! Who a connection acts for, from its handshake and its context.

use std::net::IpAddr;

use basalt_proto::rpc::Authentication;
use basalt_proto::{Result, error};
use basalt_rpc::multiplex::short_name;
use basalt_rpc::security::{Authenticator, Subject};

use crate::ipc::wire::IpcConnectionContextProto;

/// `proven` is whom the handshake authenticated. Without one, the client's word is taken.
pub async fn caller_of(
    authenticator: &Authenticator,
    proven: Option<Subject>,
    context: IpcConnectionContextProto,
    from: IpAddr,
) -> Result<Subject> {
    let users = context.users.unwrap_or_default();
    let Some(proven) = proven else {
        let (user, real) = (short_name(users.effective()), short_name(users.real()));
        let named =
            |name| Subject::unproven(name).map_err(|cause| error!(PermissionDenied, "{cause}"));
        let user = named(user)?;
        return match real {
            "" => Ok(user),
            real => authenticator.act_as(&named(real)?, &user.user, from).await,
        };
    };
    // A client that logs in with a block token names itself after the block.
    if users.effective().is_empty() || proven.authentication() == Authentication::BlockToken {
        return Ok(proven);
    }
    authenticator.act_as(&proven, &authenticator.user_named(users.effective()).await?, from).await
}

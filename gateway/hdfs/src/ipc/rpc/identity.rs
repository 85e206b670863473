//! Who a connection acts for. As in Hadoop without Kerberos, the client's word is taken.

use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_rpc::multiplex::short_name;

use crate::ipc::exception::{Exception, Outcome, class};
use crate::ipc::wire::{Fault, IpcConnectionContextProto};

const MAX_USER_BYTES: usize = 512;

pub fn user_of(context: IpcConnectionContextProto, superuser: &str) -> Outcome<String> {
    let users = context.users.unwrap_or_default();
    let (user, real) = (short_name(users.effective()), short_name(users.real()));
    let refusal = if user.is_empty() || user.len().max(real.len()) > MAX_USER_BYTES {
        format!("a connection must name a user, in at most {MAX_USER_BYTES} bytes")
    } else if user == SYSTEM_PRINCIPAL || real == SYSTEM_PRINCIPAL {
        format!("the name {SYSTEM_PRINCIPAL} is reserved for Basalt's own servers")
    } else if !real.is_empty() && real != user && real != superuser {
        format!("{real:?} may not impersonate {user:?}: only the superuser may")
    } else {
        return Ok(user.to_owned());
    };
    Err(Exception::of_rpc(Fault::Unauthorized, class::AUTHORIZATION, refusal))
}

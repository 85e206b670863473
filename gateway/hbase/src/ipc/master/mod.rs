//! What `Admin` asks of the master.
//!
//! HBase answers a change with the id of a procedure, which the client then polls. Here the change
//! is over before it is answered, so the id only says how it went, and any node can be polled. A
//! call that is repeated, even after another master has taken over, is recognised by its nonce.

mod grants;
mod listing;
mod namespaces;
mod regions;
mod schema;
mod servers;
mod snapshots;
mod status;
mod switches;
mod tables;

use basalt_client::Client;
use basalt_proto::Result;

use super::exception::{Outcome, class};
use super::wire::get_procedure_result_response::{Cause, Failure, State};
use super::wire::{self, BoolResponse, Empty, ProcedureIdResponse};
use super::{MasterCall, Options, names};

const DONE: ProcedureIdResponse = ProcedureIdResponse { proc_id: 1 };
const TOO_SMALL_TO_SPLIT: ProcedureIdResponse = ProcedureIdResponse { proc_id: 2 };
/// How long clients may poll for an operation, which has in fact already finished.
const POLL_MS: i64 = 60_000;

impl MasterCall<'_> {
    pub async fn is_master_running(&self, _: Empty) -> Outcome<BoolResponse> {
        Ok(BoolResponse { is_set: true })
    }

    pub async fn is_master_in_maintenance_mode(&self, _: Empty) -> Outcome<BoolResponse> {
        Ok(BoolResponse { is_set: false })
    }

    pub async fn get_security_capabilities(
        &self,
        _: Empty,
    ) -> Outcome<wire::SecurityCapabilitiesResponse> {
        use wire::security_capabilities_response::Capability::*;
        let Options { authenticator, authorizer, .. } = &self.server.options;
        let login = authenticator.kerberos().map_or(SimpleAuthentication, |_| SecureAuthentication);
        let capabilities = [Some(login), authorizer.enforces.then_some(Authorization)];
        let capabilities = capabilities.into_iter().flatten().map(i32::from).collect();
        Ok(wire::SecurityCapabilitiesResponse { capabilities })
    }

    pub async fn get_procedure_result(
        &self,
        procedure: ProcedureIdResponse,
    ) -> Outcome<wire::GetProcedureResultResponse> {
        let is_known = [DONE, TOO_SMALL_TO_SPLIT].contains(&procedure);
        let cause = (procedure == TOO_SMALL_TO_SPLIT).then(|| Cause {
            class_name: Some(class::DO_NOT_RETRY.name()),
            message: Some("the region is too small to have a middle; name a row".to_owned()),
        });
        Ok(wire::GetProcedureResultResponse {
            state: if is_known { State::Finished } else { State::NotFound }.into(),
            exception: cause.map(|cause| Failure { generic_exception: Some(cause) }),
        })
    }

    /// No procedure outlasts its call, so there is none to list or abort, and none holds a lock.
    pub async fn get_procedures(&self, none: Empty) -> Outcome<Empty> {
        Ok(none)
    }

    pub async fn get_locks(&self, none: Empty) -> Outcome<Empty> {
        Ok(none)
    }

    pub async fn abort_procedure(&self, _: Empty) -> Outcome<BoolResponse> {
        Ok(BoolResponse { is_set: false })
    }

    /// Returns a client for one change, which takes effect once for this nonce.
    fn once(&self, nonce_group: Option<u64>, nonce: Option<u64>) -> Result<Client> {
        Ok(self.client()?.with_nonce(names::nonce(nonce_group, nonce)))
    }

    async fn done_once_served(&self, name: String) -> Outcome<ProcedureIdResponse> {
        crate::catalog::until_served(&self.client()?, name).await?;
        Ok(DONE)
    }
}

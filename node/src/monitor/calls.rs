//! Times each call, at the first node that it reaches, and logs those that are slow or audited.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use basalt_proto::layout::{SYSTEM_PRINCIPAL, path_by_id};
use basalt_proto::rpc::{Header, Role, Service};
use basalt_proto::{ErrorKind, Result};
use basalt_rpc::security::{AUDIT, audited};

use super::Monitor;
use super::audit::{AuditEvent, Audited, Subject};
use crate::logs::SLOW;

pub struct Observed<P> {
    pub monitor: Arc<Monitor>,
    pub service: Arc<dyn Service<P>>,
}

#[async_trait]
impl<P: Audited> Service<P> for Observed<P> {
    async fn serve(&self, header: Header, request: P::Request) -> Result<P::Reply> {
        let (Some(call), false) = (P::name(&request), header.forwarded) else {
            return self.service.serve(header, request).await;
        };
        let (monitor, started) = (&self.monitor, Instant::now());
        let by_user = (header.principal != SYSTEM_PRINCIPAL).then(|| {
            (
                header.principal.clone(),
                header.origin.clone(),
                header.login.clone(),
                P::event(&request),
            )
        });
        let outcome = self.service.serve(header, request).await;
        let (took, failure) = (started.elapsed(), outcome.as_ref().err());
        monitor.calls.count(P::LABEL, call, took, failure);

        let Some((user, origin, login, AuditEvent { subject, detail, is_audited, alias })) =
            by_user
        else {
            return outcome;
        };
        monitor.samples.count(P::ROLE, took);
        let is_audited =
            is_audited || failure.is_some_and(|it| it.kind() == ErrorKind::PermissionDenied);
        // Calls to the node service, such as the membership watch, wait by design.
        let is_slow = took >= monitor.slow_call && P::ROLE != Role::Node;
        if is_slow || is_audited && tracing::enabled!(target: AUDIT, tracing::Level::INFO) {
            let subject = outcome.as_ref().ok().and_then(P::subject_made).unwrap_or(subject);
            let (from, subject) = (origin.escape_ascii(), monitor.spell(subject));
            let result = failure.map_or("Ok".into(), |it| format!("{:?}", it.kind()));
            let (call, cause) = (alias.unwrap_or(call), failure.map(tracing::field::display));
            if is_audited {
                let login = login.unwrap_or_default();
                let (auth, credential, real_user) = audited(&login);
                tracing::info!(
                    target: AUDIT,
                    user, %from, auth, credential, real_user, call, subject, detail, outcome = result, cause
                );
            }
            if is_slow {
                let ms = took.as_millis() as u64;
                tracing::info!(target: SLOW, ms, user, %from, call, subject, outcome = result, cause);
            }
        }
        outcome
    }
}

impl Monitor {
    fn spell(&self, subject: Subject) -> String {
        match subject {
            Subject::Name(name) => name,
            Subject::File(id) => path_by_id(id),
            Subject::Region(id) => {
                self.region_server().and_then(|it| it.table_of(id)).unwrap_or_default()
            }
        }
    }
}

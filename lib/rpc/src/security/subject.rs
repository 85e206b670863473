//! Who a caller is, and how that was proved.

use std::sync::Arc;

use basalt_clock::{now_ms, wall_us};
use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::namenode::DelegationToken;
use basalt_proto::rpc::{Authentication, Login};
use basalt_proto::{Result, bail};
use x509_parser::prelude::GeneralName;

use super::credentials::parse;
use super::{NODE_NAME, unusable};

const MAX_USER_BYTES: usize = 512;

/// The user whose permissions a caller has.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    /// The user's name, or [`SYSTEM_PRINCIPAL`] for a node.
    pub user: Arc<str>,
    pub login: Login,
    /// The serial number of a certificate or a token, or the id of a delegation token.
    pub(super) serial: u64,
    pub(super) expires_ms: i64,
}

impl Subject {
    /// A caller whose word is taken.
    pub fn unproven(user: &str) -> Result<Self> {
        Self::new(user, Authentication::None, String::new())
    }

    /// A caller whose credential cannot be withdrawn once it has been checked.
    pub fn new(user: &str, authentication: Authentication, credential: String) -> Result<Self> {
        Ok(Self::unchecked(check_user(user)?, authentication, credential))
    }

    pub fn of_delegation(token: &DelegationToken) -> Result<Self> {
        let mut subject =
            Self::new(&token.owner, Authentication::DelegationToken, token.id.to_string())?;
        subject.login.real_user = token.real_user.clone().into();
        Ok(Self { serial: token.id, expires_ms: token.expires_ms, ..subject })
    }

    /// The holder of a certificate or a token from `basalt certs`.
    pub(super) fn issued(
        user: Arc<str>,
        kind: Authentication,
        serial: u64,
        expires_ms: i64,
    ) -> Self {
        Self { serial, expires_ms, ..Self::unchecked(user, kind, format!("{serial:016x}")) }
    }

    fn unchecked(user: Arc<str>, authentication: Authentication, credential: String) -> Self {
        let (authentication, credential) = (authentication.into(), credential.into());
        let login = Login { authentication, credential, ..Login::default() };
        Self { user, login, serial: 0, expires_ms: i64::MAX }
    }

    pub fn authentication(&self) -> Authentication {
        self.login.authentication()
    }

    pub fn is_node(&self) -> bool {
        &*self.user == SYSTEM_PRINCIPAL
    }

    /// Whether it is a certificate or a token from `basalt certs`.
    pub(super) fn is_revocable(&self) -> bool {
        matches!(self.authentication(), Authentication::Certificate | Authentication::Token)
    }

    pub(super) fn check_current(&self) -> Result<()> {
        // Nodes must be able to reach one whose time has gone ahead, to correct it.
        if now_ms() > self.expires_ms && !(self.is_node() && wall_us() / 1000 <= self.expires_ms) {
            let (user, serial) = (&self.user, self.serial);
            bail!(PermissionDenied, "the credential {serial:016x} of {user:?} has expired");
        }
        Ok(())
    }

    /// Reads the subject of a certificate, without verifying it.
    pub(super) fn of_certificate(der: &[u8]) -> Result<Self> {
        let certificate = parse(der)?;
        let names = certificate.subject_alternative_name().map_err(unusable)?;
        let is_node = names
            .is_some_and(|it| it.value.general_names.contains(&GeneralName::DNSName(NODE_NAME)));
        let name = certificate.subject().iter_common_name().next().and_then(|it| it.as_str().ok());
        let serial = certificate.raw_serial().iter();
        Ok(Self::issued(
            if is_node { SYSTEM_PRINCIPAL.into() } else { check_user(name.unwrap_or(""))? },
            Authentication::Certificate,
            serial.fold(0, |number, &byte| number << 8 | u64::from(byte)),
            certificate.validity().not_after.timestamp().saturating_mul(1000),
        ))
    }
}

pub fn check_user(user: &str) -> Result<Arc<str>> {
    if user.is_empty() || user.len() > MAX_USER_BYTES {
        bail!(InvalidArgument, "a user's name must have from 1 to {MAX_USER_BYTES} bytes");
    }
    // A user's name is also the name of a home directory.
    if user.contains(|c: char| c == '/' || c.is_control()) {
        bail!(
            InvalidArgument,
            "{user:?} is not a user's name: it has a slash or a control character"
        );
    }
    if user == SYSTEM_PRINCIPAL {
        bail!(PermissionDenied, "the name {SYSTEM_PRINCIPAL} is reserved for Basalt's own servers");
    }
    Ok(user.into())
}

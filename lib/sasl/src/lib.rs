//! Kerberos and DIGEST-MD5, as Hadoop's and HBase's clients speak them. This crate has the
//! mechanisms, and does no network I/O of its own. `basalt_rpc::security` decides who gets in.

mod aes_ctr;
pub mod auth_to_local;
pub mod digest;
pub mod gss;
pub mod keytab;
mod principal;

use basalt_proto::{Result, bail};
use serde::{Deserialize, Serialize};

pub use self::aes_ctr::AesCtr;
pub use self::principal::Principal;

/// SASL's quality of protection, under Hadoop's names, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protection {
    Authentication,
    Integrity,
    #[default]
    Privacy,
}

impl Protection {
    const ALL: [Self; 3] = [Self::Authentication, Self::Integrity, Self::Privacy];

    pub fn name(self) -> &'static str {
        ["authentication", "integrity", "privacy"][self as usize]
    }

    /// This level and those above it, the strongest first.
    fn and_stronger(self) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().rev().filter(move |level| *level >= self)
    }

    /// Refuses a client's choice that is weaker than this.
    fn admit(self, chosen: Self) -> Result<Self> {
        if chosen < self {
            let (least, chosen) = (self.name(), chosen.name());
            bail!(
                PermissionDenied,
                "security.protection is {least}, and the client chose {chosen}"
            );
        }
        Ok(chosen)
    }
}

/// The security layer of a connection whose protection is integrity or privacy. Messages are
/// numbered, so they must be sent in the order in which they are wrapped.
pub trait SecurityLayer: Send {
    fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>>;

    /// After a failure, the connection must close.
    fn unwrap(&mut self, token: Vec<u8>) -> Result<Vec<u8>>;
}

/// What a handshake agreed on.
pub struct Session {
    pub protection: Protection,
    /// It is absent if the protection is only authentication.
    pub layer: Option<Box<dyn SecurityLayer>>,
}

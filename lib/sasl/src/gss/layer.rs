//! The last two steps of SASL's GSSAPI mechanism (RFC 4752), which agree on a security layer.

use basalt_proto::{Result, bail, error};

use super::Context;
use crate::{Protection, SecurityLayer, Session};

/// The largest token that clients are asked to send. Java's send larger ones all the same.
const BUFFER_BYTES: u32 = 64 << 10;

struct Layer {
    context: Context,
    seals: bool,
}

fn bit(protection: Protection) -> u8 {
    1 << protection as u8
}

impl Context {
    /// The challenge that offers `least` and the levels above it.
    pub fn offer(&mut self, least: Protection) -> Result<Vec<u8>> {
        let mut offer = BUFFER_BYTES.to_be_bytes();
        offer[0] = least.and_stronger().map(bit).sum();
        self.wrap(&offer, false)
    }

    /// Takes the client's choice. It may come with a user whom the client wants to act as.
    pub fn agree(
        mut self,
        least: Protection,
        response: &[u8],
    ) -> Result<(Session, Option<String>)> {
        let malformed = || error!(PermissionDenied, "the choice of a protection is malformed");
        let response = self.unwrap(response, false)?;
        let ([mask, ..], name) = response.split_first_chunk::<4>().ok_or_else(malformed)?;
        let Some(chosen) = Protection::ALL.into_iter().find(|level| bit(*level) == *mask) else {
            let least = least.name();
            bail!(
                PermissionDenied,
                "security.protection is {least}, and the client cannot give that"
            );
        };
        let protection = least.admit(chosen)?;
        // Cyrus SASL ends the name with a NUL.
        let name = str::from_utf8(name).map_err(|_| malformed())?.trim_end_matches('\0');
        let layer = Layer { context: self, seals: protection == Protection::Privacy };
        let layer = (protection > Protection::Authentication).then(|| Box::new(layer) as _);
        Ok((Session { protection, layer }, (!name.is_empty()).then(|| name.to_owned())))
    }
}

impl SecurityLayer for Layer {
    fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        self.context.wrap(message, self.seals)
    }

    fn unwrap(&mut self, token: Vec<u8>) -> Result<Vec<u8>> {
        self.context.unwrap(&token, self.seals)
    }
}

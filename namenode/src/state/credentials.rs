//! Delegation tokens and revocations, read as records.

use basalt_proto::namenode::{DelegationToken, Revocations};
use basalt_proto::{Result, error};

use super::{Namespace, ROOT, keys};
use crate::records::TokenLedger;

/// The attribute of `/` that lists the revoked serial numbers, in hexadecimal and with commas
/// between them. As an attribute it is in every backup.
pub const REVOKED: &str = "trusted.basalt.revoked";

impl Namespace<'_> {
    pub fn live_token(self, id: u64, now_ms: i64) -> Result<DelegationToken> {
        let token = self.get::<DelegationToken>(&keys::token(id))?;
        (token.filter(|token| now_ms < token.expires_ms))
            .ok_or_else(|| error!(Expired, "delegation token {id} has expired or been cancelled"))
    }

    pub fn token_ledger(self) -> Result<TokenLedger> {
        self.get(&keys::token_ledger()).map(Option::unwrap_or_default)
    }

    /// In ascending order. A superuser can write anything in the attribute, and a failure here would
    /// lock out everyone who could mend it, so a word that is no number is passed over.
    pub fn revoked_serials(self) -> Result<Vec<u64>> {
        let xattrs = self.xattrs(&self.inode(ROOT)?)?;
        let list =
            xattrs.iter().find(|xattr| xattr.name == REVOKED).map_or(&[][..], |it| &it.value);
        let list = String::from_utf8_lossy(list);
        let mut serials = Vec::from_iter(
            list.split(',').filter_map(|it| u64::from_str_radix(it.trim(), 16).ok()),
        );
        serials.sort_unstable();
        Ok(serials)
    }

    pub fn revocations(self) -> Result<Revocations> {
        let TokenLedger { cancellations, latest_cancelled, .. } = self.token_ledger()?;
        Ok(Revocations { serials: self.revoked_serials()?, cancellations, latest_cancelled })
    }
}

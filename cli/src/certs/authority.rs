//! A cluster's certificate authority.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use basalt_rpc::security::token::Claims;
use basalt_rpc::security::{BLOCK_KEY_TAG, NODE_NAME};
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, SigningKey,
};
use ring::{digest, hmac};

const LIFETIME: Duration = Duration::from_hours(30 * 365 * 24);
/// Allows for clocks that are behind.
const BACKDATING: Duration = Duration::from_hours(24);
const KEY: &str = "PRIVATE KEY";
const CERTIFICATE: &str = "CERTIFICATE";

pub struct Authority {
    key: KeyPair,
    certificate: Vec<u8>,
}

/// The serial number and expiry of one certificate or token.
#[derive(Clone, Copy)]
pub struct Terms {
    pub serial: u64,
    pub expires: SystemTime,
}

impl Terms {
    pub fn lasting(lifetime: Duration) -> Self {
        Self { serial: rand::random_range(1 << 60..1 << 63), expires: SystemTime::now() + lifetime }
    }

    fn since_epoch(self) -> Duration {
        self.expires.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }

    fn apply(self, name: &str, params: &mut CertificateParams) {
        let epoch = rcgen::date_time_ymd(1970, 1, 1);
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        params.serial_number = Some(self.serial.into());
        params.not_before =
            epoch + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() - BACKDATING;
        params.not_after = epoch + self.since_epoch();
    }
}

impl Authority {
    pub fn create() -> Result<Self> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        Ok(Self { certificate: own_params(&key).self_signed(&key)?.der().to_vec(), key })
    }

    /// Loads an authority from the output of [`secret`](Self::secret).
    pub fn read(secret: &[u8]) -> Result<Self> {
        let blocks = pem::parse_many(secret)?;
        let find = |tag| {
            blocks
                .iter()
                .find(|block| block.tag() == tag)
                .with_context(|| format!("it has no {tag}"))
        };
        Ok(Self {
            key: find(KEY)?.contents().try_into()?,
            certificate: find(CERTIFICATE)?.contents().into(),
        })
    }

    pub fn secret(&self) -> String {
        spell(KEY, self.key.serialized_der()) + &self.public()
    }

    pub fn public(&self) -> String {
        spell(CERTIFICATE, &self.certificate)
    }

    /// `names` are those by which browsers and other HTTP clients reach the node.
    pub fn node(&self, host: &str, names: &[String], terms: Terms) -> Result<String> {
        let mut params =
            CertificateParams::new([names, &[host.into(), NODE_NAME.into()]].concat())?;
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        // The block key is derived from the authority's key, so that every node gets the same one.
        let block_key = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, self.key.serialized_der()),
            BLOCK_KEY_TAG.as_bytes(),
        );
        Ok(self.issue(host, params, terms)? + &spell(BLOCK_KEY_TAG, block_key.as_ref()))
    }

    pub fn user(&self, user: &str, terms: Terms) -> Result<String> {
        self.issue(user, CertificateParams::default(), terms)
    }

    pub fn token(&self, user: &str, terms: Terms) -> Result<String> {
        let (serial, expires_ms) = (terms.serial, terms.since_epoch().as_millis() as i64);
        let claims =
            Claims { user: user.into(), serial, expires_ms, authority: self.certificate.clone() };
        Ok(claims.sign(|text| self.key.sign(text))?)
    }

    fn issue(&self, name: &str, mut params: CertificateParams, terms: Terms) -> Result<String> {
        terms.apply(name, &mut params);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages.push(KeyUsagePurpose::DigitalSignature);
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let certificate = params.signed_by(&key, &Issuer::new(own_params(&self.key), &self.key))?;
        Ok(spell(KEY, key.serialized_der())
            + &spell(CERTIFICATE, certificate.der())
            + &self.public())
    }
}

/// The authority's name is derived from its key, so it is stable and unique.
fn own_params(key: &KeyPair) -> CertificateParams {
    let fingerprint = digest::digest(&digest::SHA256, key.public_key_raw());
    let number =
        fingerprint.as_ref()[..8].iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
    let mut params = CertificateParams::default();
    Terms::lasting(LIFETIME).apply(&format!("Basalt authority {number:016x}"), &mut params);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    params
}

fn spell(tag: &str, contents: &[u8]) -> String {
    pem::encode_config(
        &Pem::new(tag, contents),
        EncodeConfig::new().set_line_ending(LineEnding::LF),
    )
}

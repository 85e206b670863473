//! A secure node's authenticator, with a keytab. No KDC exists, so no ticket is ever good.

use std::sync::LazyLock;
use std::time::Duration;

use basalt_rpc::security::{
    Authenticator, BLOCK_KEY_TAG, Credentials, Kerberos, NODE_NAME, Policy, Protection, Service,
};
use basalt_sasl::auth_to_local::Rules;
use pem::Pem;
use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
use tempfile::NamedTempFile;

const SERVICES: [Service; 3] = [Service::Files, Service::Tables, Service::Http];

pub static AUTHENTICATOR: LazyLock<Authenticator> = LazyLock::new(|| {
    static KEYTAB: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());
    std::fs::write(KEYTAB.path(), keytab()).unwrap();
    let kerberos =
        Kerberos::new(KEYTAB.path(), &SERVICES, &["host"], Rules::parse("DEFAULT").unwrap());
    let day = Duration::from_hours(24);
    let policy = Policy {
        revoked: Vec::new(),
        block_token_lifetime: day,
        plain_transfer: Default::default(),
        kerberos: Some(kerberos.unwrap()),
        protection: Protection::Authentication,
        token_renewal: day,
        token_lifetime: day,
    };
    Authenticator::new(node_file(), policy).unwrap()
});

pub fn keytab() -> Vec<u8> {
    let text = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    let entry = |service: Service| {
        let name = [&b"REALM"[..], service.name().as_bytes(), b"host"].map(text).concat();
        // The name's type, a time, the key's version, and the number of AES-256.
        let about = [0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 18];
        crate::framed(&[&[0, 2][..], &name, &about, &text(&[7; 32])].concat())
    };
    [vec![5, 2], SERVICES.map(entry).concat()].concat()
}

fn node_file() -> Credentials {
    let [own_key, authority_key] = [(); 2].map(|()| KeyPair::generate().unwrap());
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let public = authority.self_signed(&authority_key).unwrap();
    let own = CertificateParams::new([NODE_NAME.to_owned()]).unwrap();
    let own = own.signed_by(&own_key, &Issuer::new(authority, authority_key)).unwrap();
    let blocks = [
        Pem::new("PRIVATE KEY", own_key.serialize_der()),
        Pem::new("CERTIFICATE", own.der().to_vec()),
        Pem::new("CERTIFICATE", public.der().to_vec()),
        Pem::new(BLOCK_KEY_TAG, [7; 32]),
    ];
    Credentials::from_pem(pem::encode_many(&blocks).as_bytes()).unwrap()
}

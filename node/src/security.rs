//! Secure mode, and the refusal to be open to a network by mistake.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use basalt_rpc::net::Networks;
use basalt_rpc::security::{Authenticator, Credentials, Policy, check_user};

use super::settings::{Security, Settings};

/// The superuser of a secure cluster, unless another is named.
pub const ADMIN: &str = "admin";

pub fn authenticator(certificate: Option<&Path>, settings: &mut Settings) -> Result<Authenticator> {
    let Settings { security, namenode, .. } = settings;
    let Some(file) = certificate else {
        ensure!(*security == Security::default(), "the security settings need --cert");
        return Ok(Authenticator::default());
    };
    ensure!(namenode.permissions, "namenode.permissions cannot be off in secure mode");
    check_user(&security.thrift_user).context("security.thrift_user")?;
    let serial = |hex: &String| {
        u64::from_str_radix(hex, 16).with_context(|| format!("security.revoked: {hex:?}"))
    };
    let policy = Policy {
        superuser: namenode.superuser.get_or_insert_with(|| ADMIN.into()).clone(),
        revoked: security.revoked.iter().map(serial).collect::<Result<_>>()?,
        block_token_lifetime: security.block_token_lifetime,
        plain_transfer: Networks::new(&security.hadoop_networks),
    };
    Authenticator::new(Credentials::from_file(file)?, policy)
        .with_context(|| file.display().to_string())
}

pub fn check_exposure(bound: IpAddr, authenticator: &Authenticator, insecure: bool) -> Result<()> {
    ensure!(
        !(insecure && authenticator.is_secure()),
        "--insecure and --cert contradict each other"
    );
    ensure!(
        insecure || authenticator.is_secure() || bound.to_canonical().is_loopback(),
        "on {bound}, anyone who can reach this node could read and delete everything: give it a \
         certificate from `basalt certs` with --cert, or --insecure if you trust the network"
    );
    Ok(())
}

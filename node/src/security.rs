//! Secure mode, from its settings, and the refusal to be open to a network by mistake.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use basalt_namenode::Users;
use basalt_proto::node::KerberosSettings;
use basalt_rpc::host_and_port;
use basalt_rpc::net::{IpNet, Networks};
use basalt_rpc::security::{
    Authenticator, Credentials, Kerberos, Policy, Proxies, ProxyGrant, Service, check_user,
};
use basalt_sasl::auth_to_local::Rules;

use super::roles::{Role, Wanted};
use super::settings::{ProxyUser, Security, Settings};

/// The superuser of a secure cluster, unless another is named.
pub const ADMIN: &str = "admin";
const LONGEST_TOKEN: Duration = Duration::from_hours(366 * 24);

pub fn authenticator(
    certificate: Option<&Path>,
    settings: &mut Settings,
    host: &str,
    wanted: &Wanted,
) -> Result<Authenticator> {
    let Some(file) = certificate else {
        let usual =
            Security { proxy_users: settings.security.proxy_users.clone(), ..Security::default() };
        ensure!(settings.security == usual, "the security settings need --cert");
        return Ok(Authenticator::default().with_proxies(proxies(settings)?));
    };
    settings.namenode.superuser.get_or_insert_with(|| ADMIN.into());
    let Settings { security, namenode, .. } = &*settings;
    ensure!(namenode.permissions, "namenode.permissions cannot be off in secure mode");
    check_user(&security.thrift_user).context("security.thrift_user")?;
    let Security { token_renewal, token_lifetime, protection, block_token_lifetime, .. } =
        *security;
    ensure!(token_lifetime <= LONGEST_TOKEN, "security.token_lifetime must be at most a year");
    ensure!(
        (Duration::from_secs(1)..=token_lifetime).contains(&token_renewal),
        "security.token_renewal must be from 1s to security.token_lifetime"
    );
    let serial = |hex: &String| {
        u64::from_str_radix(hex, 16).with_context(|| format!("security.revoked: {hex:?}"))
    };
    let policy = Policy {
        revoked: security.revoked.iter().map(serial).collect::<Result<_>>()?,
        block_token_lifetime,
        plain_transfer: Networks::new(&security.hadoop_networks),
        kerberos: kerberos(settings, host, wanted)?,
        protection,
        token_renewal,
        token_lifetime,
    };
    let authenticator = Authenticator::new(Credentials::from_file(file)?, policy);
    Ok(authenticator.with_context(|| file.display().to_string())?.with_proxies(proxies(settings)?))
}

fn kerberos(settings: &Settings, host: &str, wanted: &Wanted) -> Result<Option<Kerberos>> {
    let Security { kerberos_keytab, auth_to_local, protection, .. } = &settings.security;
    let Some(keytab) = kerberos_keytab else {
        let usual = Security::default();
        ensure!(
            (auth_to_local, protection) == (&usual.auth_to_local, &usual.protection),
            "security.auth_to_local and security.protection need security.kerberos_keytab"
        );
        return Ok(None);
    };
    let rules = Rules::parse(auth_to_local).context("security.auth_to_local")?;
    let has_tables =
        [Role::Master, Role::RegionServer, Role::Gateway].map(|it| wanted.includes(it));
    let mut services = vec![Service::Files, Service::Http];
    services.extend(has_tables.contains(&true).then_some(Service::Tables));
    let for_hbase = settings.hbase_addresses(host)?;
    let hosts =
        Vec::from_iter([host].into_iter().chain(for_hbase.iter().map(|it| host_and_port(it).0)));
    // The library opens its replay cache only at the first login, which is too late to find this.
    if let Some(directory) = std::env::var_os("KRB5RCACHEDIR") {
        tempfile::tempfile_in(&directory)
            .with_context(|| format!("KRB5RCACHEDIR: {}", directory.display()))?;
    }
    let kerberos = Kerberos::new(keytab, &services, &hosts, rules);
    kerberos.map(Some).with_context(|| format!("security.kerberos_keytab: {}", keytab.display()))
}

fn proxies(Settings { security, namenode, .. }: &Settings) -> Result<Proxies> {
    let grant = |(name, proxy): (&String, &ProxyUser)| {
        let (ProxyUser { users, groups, hosts }, key) =
            (proxy.clone(), format!("security.proxy_users.{name}"));
        check_user(name).context("security.proxy_users")?;
        ensure!(
            !users.is_empty() || !groups.is_empty(),
            "{key} needs users or groups; * stands for all"
        );
        ensure!(!hosts.is_empty(), "{key} needs hosts; * stands for all");
        for host in &hosts {
            let is_name = host.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it))
                && host.contains(char::is_alphabetic);
            ensure!(
                is_name
                    || host == "*"
                    || host.parse::<IpNet>().is_ok()
                    || host.parse::<IpAddr>().is_ok(),
                "{key}.hosts: {host:?} is not an address, a network, a host's name or *"
            );
        }
        Ok((name.clone(), ProxyGrant { users, groups, hosts }))
    };
    let grants = security.proxy_users.iter().map(grant).collect::<Result<_>>()?;
    Ok(Proxies::new(namenode.superuser()?, grants, Some(Arc::new(Users::new(namenode)?))))
}

/// What `basalt config` needs for the site files.
pub fn kerberos_settings(
    security: &Security,
    authenticator: &Authenticator,
) -> Option<KerberosSettings> {
    Some(KerberosSettings {
        realm: authenticator.kerberos()?.realm().to_owned(),
        protection: security.protection.name().to_owned(),
        auth_to_local: security.auth_to_local.clone(),
    })
}

/// Where a node that listens on `bound` takes callers' word for who they are.
pub fn openings(security: &Security, bound: IpAddr, authenticator: &Authenticator) -> Vec<String> {
    if !authenticator.is_secure() && !bound.to_canonical().is_loopback() {
        return vec!["every port, since nodes run with --insecure".to_owned()];
    }
    let Security { hadoop_networks, hbase_networks, thrift_networks, .. } = security;
    let all = [
        ("Hadoop RPC", hadoop_networks),
        ("HBase RPC", hbase_networks),
        ("Thrift", thrift_networks),
    ];
    let opening = |(protocol, networks): (&str, &Vec<IpNet>)| {
        format!(
            "{protocol} from {}",
            Vec::from_iter(networks.iter().map(IpNet::to_string)).join(", ")
        )
    };
    all.into_iter().filter(|(_, networks)| !networks.is_empty()).map(opening).collect()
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

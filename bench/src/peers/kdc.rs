//! MIT's KDC on loopback, with one user who has a ticket.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use basalt_harness::eventually;

use super::hadoop::{LOOPBACK, free_port};

pub const REALM: &str = "BENCH.TEST";
/// The superuser on both sides, as the client is without Kerberos.
pub const USER: &str = "admin";

pub type Env = Vec<(&'static str, OsString)>;

/// Dropping it kills it.
pub struct Kdc {
    dir: PathBuf,
    child: Option<Child>,
}

impl Kdc {
    pub async fn start(dir: PathBuf) -> Result<Self> {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/install-packages.sh");
        let installed = Command::new(script).arg("kerberos").stdout(std::io::stderr()).status()?;
        ensure!(installed.success(), "cannot install the KDC");
        fs::create_dir(&dir)?;
        let address = format!("{LOOPBACK}:{}", free_port()?);
        let mut kdc = Self { dir: dir.canonicalize()?, child: None };
        fs::write(kdc.conf(), configuration(&kdc.dir, &address))?;
        kdc.run("kdb5_util", &["create", "-s", "-P", "master"])?;

        let mut command = kdc.command("krb5kdc");
        command.arg("-n");
        kdc.child = Some(basalt_harness::spawn(command));
        let listens = async || tokio::net::TcpStream::connect(&address).await.ok();
        eventually("the KDC listens", listens).await;
        kdc.run("kinit", &["-kt", &kdc.keytab(USER, &[USER])?, USER])?;
        Ok(kdc)
    }

    /// Makes the principals, and gives the path of a file with their keys.
    pub fn keytab(&self, name: &str, principals: &[impl AsRef<str>]) -> Result<String> {
        let file = self.dir.join(format!("{name}.keytab")).display().to_string();
        for principal in principals.iter().map(AsRef::as_ref) {
            self.run("kadmin.local", &["addprinc", "-randkey", principal])?;
            self.run("kadmin.local", &["ktadd", "-k", &file, principal])?;
        }
        Ok(file)
    }

    /// What leads a program to the KDC, and to the user's ticket.
    pub fn env(&self) -> Env {
        let java = format!("'-Djava.security.krb5.conf={}'", self.conf().display());
        vec![
            ("KRB5_CONFIG", self.conf().into()),
            ("KRB5CCNAME", self.dir.join("ticket").into()),
            ("JAVA_TOOL_OPTIONS", java.into()),
        ]
    }

    fn conf(&self) -> PathBuf {
        self.dir.join("krb5.conf")
    }

    fn command(&self, program: &str) -> Command {
        // Debian has the KDC's programs where only root looks.
        let mut path = std::env::var_os("PATH").unwrap_or_default();
        path.push(":/usr/sbin");
        let mut command = Command::new(program);
        command.envs(self.env()).env("KRB5_KDC_PROFILE", self.conf()).env("PATH", path);
        command
    }

    fn run(&self, program: &str, args: &[&str]) -> Result<()> {
        let output = self.command(program).args(args).output();
        let output = output.with_context(|| format!("cannot run {program}"))?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }
}

impl Drop for Kdc {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

fn configuration(dir: &Path, address: &str) -> String {
    let dir = dir.display();
    format!(
        "[libdefaults]
default_realm = {REALM}
dns_canonicalize_hostname = false
dns_lookup_kdc = false
dns_lookup_realm = false
rdns = false
udp_preference_limit = 1
[kdcdefaults]
kdc_listen = {address}
kdc_tcp_listen = {address}
[logging]
default = FILE:{dir}/log
[realms]
{REALM} = {{
kdc = {address}
database_name = {dir}/database
key_stash_file = {dir}/stash
}}
"
    )
}

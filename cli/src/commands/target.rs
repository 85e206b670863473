//! Which cluster a command talks to, and as whom.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use basalt_client::{Client, ClientBuilder, Credentials};
use clap::builder::BoolishValueParser;

const DEFAULT_CLUSTER: &str = "127.0.0.1";

#[derive(clap::Args)]
pub struct Target {
    /// Any nodes of the cluster that a client command talks to
    #[arg(long, global = true, env = "BASALT_CLUSTER", default_value = DEFAULT_CLUSTER)]
    #[arg(value_name = "HOST[,HOST]", display_order = 100)]
    pub cluster: String,
    /// For a secure cluster: the user's or the node's file from `basalt certs`. Without it, a client
    /// uses the token in BASALT_TOKEN
    #[arg(long, global = true, env = "BASALT_CERT", value_name = "FILE", display_order = 101)]
    pub cert: Option<PathBuf>,
    /// Use the Kerberos ticket and nothing else. Without this, the ticket is used if there is no
    /// other credential and the cluster asks for one
    #[arg(long, global = true, env = "BASALT_KERBEROS", value_parser = BoolishValueParser::new())]
    #[arg(display_order = 102)]
    pub kerberos: bool,
}

impl Target {
    pub fn is_default(&self) -> bool {
        self.cluster == DEFAULT_CLUSTER
    }

    fn credentials(&self) -> Result<Option<Credentials>> {
        Ok(match (&self.cert, variable("BASALT_TOKEN")?) {
            _ if self.kerberos => Some(Credentials::from_kerberos()?),
            (Some(file), _) => Some(Credentials::from_file(file)?),
            (None, Some(token)) => Some(Credentials::from_token(&token).context("BASALT_TOKEN")?),
            (None, None) => None,
        })
    }

    pub fn builder(&self) -> Result<ClientBuilder> {
        let builder =
            self.credentials()?.into_iter().fold(Client::builder(), ClientBuilder::credentials);
        let user = variable("BASALT_USER")?.or(variable("HADOOP_USER_NAME")?);
        Ok(user.into_iter().fold(builder, ClientBuilder::user))
    }

    pub async fn connect(&self) -> Result<Client> {
        Ok(self.builder()?.connect(&self.cluster).await?)
    }
}

fn variable(name: &str) -> Result<Option<String>> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    value.map(|value| value.into_string().map_err(|_| anyhow!("{name} is not text"))).transpose()
}

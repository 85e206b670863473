//! A Kerberos name, such as `nn/a.example.com@EXAMPLE.COM`.

use std::fmt;

use basalt_proto::{Result, bail};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Principal {
    pub components: Vec<String>,
    pub realm: String,
}

impl Principal {
    /// Refuses a name with an escaped character, which the rules for user names could misread.
    pub fn parse(name: &str) -> Result<Self> {
        let (local, realm) = name.split_once('@').unwrap_or_default();
        let components: Vec<_> = local.split('/').map(str::to_owned).collect();
        if realm.is_empty()
            || realm.contains(['@', '/'])
            || name.contains(|it: char| it == '\\' || it.is_control())
            || components.iter().any(String::is_empty)
        {
            bail!(PermissionDenied, "{name:?} is not a principal of the form NAME[/HOST]@REALM");
        }
        Ok(Self { components, realm: realm.to_owned() })
    }

    /// The host, if this is a principal of `service`.
    pub fn host_of(&self, service: &str) -> Option<&str> {
        match &self.components[..] {
            [first, host] if first == service => Some(host),
            _ => None,
        }
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.components.join("/"), self.realm)
    }
}

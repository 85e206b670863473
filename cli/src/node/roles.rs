//! The roles of a process, and which of them it may play.

use anyhow::{Result, anyhow, bail};
use basalt_proto::node::{Cluster, Member};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    NameNode,
    DataNode,
    Master,
    RegionServer,
    Gateway,
}

impl Role {
    const ALL: [Self; 5] =
        [Self::NameNode, Self::DataNode, Self::Master, Self::RegionServer, Self::Gateway];

    pub fn name(self) -> &'static str {
        match self {
            Self::NameNode => "namenode",
            Self::DataNode => "datanode",
            Self::Master => "master",
            Self::RegionServer => "regionserver",
            Self::Gateway => "gateway",
        }
    }

    pub fn keeps_data(self) -> bool {
        matches!(self, Self::NameNode | Self::DataNode | Self::Master)
    }

    fn parse(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|role| role.name() == name).ok_or_else(|| {
            anyhow!("unknown role {name:?}: the roles are {}", Self::ALL.map(Self::name).join(", "))
        })
    }

    /// Why `me` cannot play this role in `cluster`.
    fn obstacle(self, cluster: &Cluster, me: &Member) -> Option<&'static str> {
        let seats = match self {
            Self::NameNode => &cluster.name_nodes,
            Self::Master => &cluster.masters,
            Self::DataNode | Self::Gateway => return None,
            Self::RegionServer => {
                return cluster.masters.is_empty().then_some("the cluster has no master");
            }
        };
        let seated = seats.iter().any(|seat| seat.address == me.address);
        (!seated).then_some("only the hosts that founded the cluster with that role have it")
    }
}

/// What `--roles` named. Naming none asks for all that the node can play.
pub struct Wanted(Vec<Role>);

impl Wanted {
    pub fn parse(names: &[String]) -> Result<Self> {
        names.iter().map(|name| Role::parse(name.trim())).collect::<Result<_>>().map(Self)
    }

    pub fn includes(&self, role: Role) -> bool {
        self.0.is_empty() || self.0.contains(&role)
    }

    pub fn names(&self) -> Vec<String> {
        self.all().map(|role| role.name().to_owned()).collect()
    }

    pub fn within(&self, cluster: &Cluster, me: &Member) -> Result<Vec<Role>> {
        for role in &self.0 {
            if let Some(obstacle) = role.obstacle(cluster, me) {
                bail!("{} cannot run a {}: {obstacle}", me.address, role.name());
            }
        }
        Ok(self.all().filter(|role| role.obstacle(cluster, me).is_none()).collect())
    }

    fn all(&self) -> impl Iterator<Item = Role> {
        Role::ALL.into_iter().filter(|&role| self.includes(role))
    }
}

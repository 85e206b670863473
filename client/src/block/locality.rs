//! Which data nodes are close to this client.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use basalt_proto::Result;
use basalt_proto::block::DataNodeInfo;
use basalt_proto::namenode::GetHealth;
use parking_lot::Mutex;

use crate::Client;

/// The search is repeated because a machine's data node may be started, or replaced, after its
/// clients.
const SURVEY_EVERY: Duration = Duration::from_mins(5);
const KEPT_ADDRESSES: usize = 4096;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Distance {
    SameProcess,
    SameMachine,
    SameRack,
    Far,
}

pub(crate) struct Locality {
    /// The node that the client is part of; 0 outside the cluster.
    own_node: u64,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    is_local: HashMap<IpAddr, bool>,
    /// This machine's data node, if it has just one.
    home: Option<DataNodeInfo>,
    surveyed: Option<Instant>,
}

impl Locality {
    pub fn new(own_node: u64) -> Self {
        Self { own_node, known: Mutex::default() }
    }

    /// The distance to `node`. Racks count only after a [`survey`](Self::survey).
    pub fn distance(&self, node: &DataNodeInfo) -> Distance {
        let mut known = self.known.lock();
        if node.id == self.own_node {
            Distance::SameProcess
        } else if known.is_local(node) {
            Distance::SameMachine
        } else if known.home.as_ref().is_some_and(|home| home.rack == node.rack) {
            Distance::SameRack
        } else {
            Distance::Far
        }
    }

    /// The node that should take the first replica of a new block; 0 if none.
    pub async fn local_node(&self, client: &Client) -> Result<u64> {
        if self.own_node != 0 {
            return Ok(self.own_node);
        }
        self.survey(client).await?;
        Ok(self.known.lock().home.as_ref().map_or(0, |home| home.id))
    }

    /// Looks for this machine among the data nodes, unless that was done lately.
    pub async fn survey(&self, client: &Client) -> Result<()> {
        if self.known.lock().surveyed.is_none_or(|at| at.elapsed() > SURVEY_EVERY) {
            let nodes = client.ask(GetHealth {}).await?.data_nodes;
            self.find_home(nodes.into_iter().filter_map(|health| health.node).collect());
        }
        Ok(())
    }

    fn find_home(&self, mut nodes: Vec<DataNodeInfo>) {
        let mut known = self.known.lock();
        nodes.retain(|node| match self.own_node {
            0 => known.is_local(node),
            own => node.id == own,
        });
        // If the machine has several data nodes, favouring one would fill it before the others.
        known.home = nodes.pop().filter(|_| nodes.is_empty());
        known.surveyed = Some(Instant::now());
    }
}

impl Known {
    /// An address is this machine's if a socket can be bound to it. Nothing is sent.
    fn is_local(&mut self, node: &DataNodeInfo) -> bool {
        let Ok(address) = node.transfer_address.parse::<SocketAddr>() else { return false };
        if self.is_local.len() >= KEPT_ADDRESSES {
            self.is_local.clear();
        }
        let ip = address.ip();
        *self.is_local.entry(ip).or_insert_with(|| UdpSocket::bind((ip, 0)).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::Distance::*;
    use super::*;

    #[test]
    fn this_machine_comes_first_and_then_its_rack() {
        let nodes = [(1, "a"), (2, "a"), (3, "b")].map(|(id, rack)| DataNodeInfo {
            id,
            transfer_address: format!("127.0.0.{id}:9866"),
            rack: rack.into(),
            ..Default::default()
        });
        let survey = |own_node, elsewhere: &[u8]| {
            let locality = Locality::new(own_node);
            let elsewhere = elsewhere.iter().map(|&host| (IpAddr::from([127, 0, 0, host]), false));
            locality.known.lock().is_local.extend(elsewhere);
            locality.find_home(nodes.to_vec());
            let home = locality.known.lock().home.as_ref().map(|home| home.id);
            (home, nodes.each_ref().map(|node| locality.distance(node)))
        };
        assert_eq!(survey(0, &[2, 3]), (Some(1), [SameMachine, SameRack, Far]));
        assert_eq!(survey(0, &[1, 2, 3]), (None, [Far, Far, Far]));
        assert_eq!(survey(0, &[]), (None, [SameMachine, SameMachine, SameMachine]));
        assert_eq!(survey(2, &[1]), (Some(2), [SameRack, SameProcess, SameMachine]));
    }
}

//! What is wrong with a cluster, in plain words.

use basalt_proto::node::Report;

use super::Overview;
use crate::DataNodeStatus;

impl Overview {
    /// The problems that affect users now.
    pub(super) fn outages(&self) -> Vec<String> {
        let (status, mut all) = (&self.status, Vec::new());
        all.extend(
            status.files_problem.iter().map(|why| format!("Files cannot be served: {why}.")),
        );
        let tables_problem = status.tables_problem.iter().filter(|_| self.has_tables);
        all.extend(tables_problem.map(|why| format!("Tables cannot be served: {why}.")));
        if let Some(blocks) = status.blocks {
            all.extend(of_blocks(blocks.missing, "no replica on any live node"));
            all.extend(of_blocks(blocks.damaged, "only damaged replicas"));
        }
        all
    }

    /// The problems that may affect users if nothing is done, or if a node is stopped.
    pub(super) fn risks(&self) -> Vec<String> {
        let mut all = self.machine_faults();
        all.extend(self.lost_history());
        for (address, report) in self.reports() {
            let troubles = self.troubles(address, report).into_iter();
            all.extend(troubles.map(|trouble| format!("{address} {trouble}.")));
        }
        if self.status.name_nodes.leader.is_some()
            && self.status.blocks.is_none_or(|blocks| blocks.is_outdated)
        {
            all.push("The blocks' replicas are still being counted.".into());
        }
        let short = self.status.blocks.map_or(0, |blocks| blocks.short);
        all.extend(of_blocks(short, "too few replicas"));
        all
    }

    fn troubles(&self, address: &str, report: &Report) -> Vec<String> {
        let mut all = Vec::new();
        let runs = |role: &str| report.roles.iter().any(|running| running == role);
        let (status, data_node) = (&self.status, self.data_node(address));
        if report.roles.is_empty() {
            all.push("is starting".into());
        }
        all.extend(self.member_troubles(address, report));
        if runs("datanode")
            && status.name_nodes.leader.is_some()
            && !data_node.is_some_and(|it| it.alive && it.id == report.data_node_id)
        {
            all.push("has not reported its replicas".into());
        }
        let is_registered = status.region_servers.iter().any(|server| server.address == address);
        if runs("regionserver") && status.masters.leader.is_some() && !is_registered {
            all.push("has not joined the region servers".into());
        }
        all
    }

    pub(super) fn data_node(&self, address: &str) -> Option<&DataNodeStatus> {
        self.status.data_nodes.iter().filter(|it| it.address == address).max_by_key(|it| it.alive)
    }
}

fn of_blocks(count: u64, what: &str) -> Option<String> {
    match count {
        0 => None,
        1 => Some(format!("One block has {what}.")),
        _ => Some(format!("{count} blocks have {what}.")),
    }
}

//! What is wrong with the Raft groups' members, and with the nodes' versions.

use basalt_proto::node::{QuorumKind, Report, Standing};
use basalt_proto::version;

use super::Overview;

/// A member that is further behind would hold up a quorum that came to depend on it.
const LAG_ENTRIES: u64 = 10_000;

impl Overview {
    /// The cluster version, if a node that has started reports it.
    pub fn version(&self) -> Option<u32> {
        let started = self.reports().filter(|(_, report)| !report.roles.is_empty());
        started.map(|(_, report)| version::stated(report.cluster_version)).max()
    }

    /// The problems of a node's Raft members, each worded to follow the node's address in a
    /// sentence.
    pub(super) fn member_troubles(&self, address: &str, report: &Report) -> Vec<String> {
        let mut all = Vec::new();
        let quorums = [&self.status.name_nodes, &self.status.masters];
        for (kind, quorum) in QuorumKind::ALL.into_iter().zip(quorums) {
            let is_counted_on = quorum.members.iter().any(|member| member == address);
            match report.standings.iter().find(|standing| standing.quorum() == kind) {
                Some(standing) => all.extend(self.trouble_of(standing)),
                None if is_counted_on && !report.roles.is_empty() => {
                    all.push(format!(
                        "is a member of the {0} quorum, and runs no {0}",
                        kind.name()
                    ));
                }
                None => {}
            }
        }
        if let Some(current) =
            self.version().filter(|&it| it > version::stated(report.newest_version))
        {
            all.push(format!("runs a program that is too old for cluster version {current}"));
        }
        all
    }

    pub(super) fn lost_history(&self) -> Option<String> {
        let blocks = self.status.unissued_blocks;
        (blocks > 0).then(|| {
            format!(
                "The namespace has lost changes, as when a name node is put back from an older copy: \
                 data nodes hold blocks that it never issued ({blocks}). They are kept until `basalt \
                 admin quorum accept-loss`."
            )
        })
    }

    fn trouble_of(&self, standing: &Standing) -> Option<String> {
        let (name, defect) = (standing.quorum().name(), &standing.defect);
        let lags = standing.applied + LAG_ENTRIES < self.furthest(standing.quorum());
        Some(if standing.is_stopped {
            format!(
                "has a stopped {name} ({defect}), which a sound majority of the others will rebuild; if \
                 there can be none, see `basalt admin quorum recover`"
            )
        } else if !defect.is_empty() {
            format!("has a {name} that cannot be trusted, since {defect}")
        } else if !standing.knows_leader {
            format!("knows no leader of the {name} quorum")
        } else if lags || standing.in_step == Some(false) {
            format!("has not caught up with the {name} quorum")
        } else {
            return None;
        })
    }

    fn furthest(&self, quorum: QuorumKind) -> u64 {
        let standings = self.reports().flat_map(|(_, report)| &report.standings);
        standings.filter(|it| it.quorum() == quorum).map(|it| it.applied).max().unwrap_or(0)
    }
}

//! The health of this node's Raft members, including those that corruption has stopped.

use std::collections::HashMap;

use basalt_consensus::Transport;
use basalt_proto::node::{QuorumKind, Standing};
use parking_lot::Mutex;

pub struct Members {
    transport: Transport,
    /// The members that have stopped, each with the cause.
    stopped: Mutex<HashMap<QuorumKind, String>>,
}

impl Members {
    pub fn new(transport: Transport) -> Self {
        Self { transport, stopped: Mutex::default() }
    }

    /// Records why a member stopped. A `cause` of `None` means that it is gone or was replaced.
    pub fn note_stopped(&self, quorum: QuorumKind, cause: Option<String>) {
        let mut stopped = self.stopped.lock();
        stopped.remove(&quorum);
        stopped.extend(cause.map(|cause| (quorum, cause)));
    }

    pub fn has_stopped(&self, quorum: QuorumKind) -> bool {
        self.stopped.lock().contains_key(&quorum)
    }

    pub fn standings(&self) -> Vec<Standing> {
        QuorumKind::ALL.into_iter().filter_map(|quorum| self.standing(quorum)).collect()
    }

    fn standing(&self, kind: QuorumKind) -> Option<Standing> {
        let blank = Standing { quorum: kind.into(), in_step: Some(false), ..Standing::default() };
        if let Some(defect) = self.stopped.lock().get(&kind).cloned() {
            return Some(Standing { defect, is_stopped: true, ..blank });
        }
        let member = self.transport.quorum(kind.name())?;
        let applied = *member.applied().borrow();
        Some(Standing {
            knows_leader: member.leader().is_some(),
            applied,
            in_step: Some(member.is_in_step()),
            defect: member.defect().map(|defect| defect.to_string()).unwrap_or_default(),
            ..blank
        })
    }
}

//! The power that all the disks share, which can fail at a chosen sync.

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::watch;

use crate::network::NODES;

#[derive(Default)]
pub struct Supply {
    planned: Mutex<Option<Cut>>,
    is_off: watch::Sender<bool>,
    syncs: Mutex<[usize; NODES]>,
}

pub struct Cut {
    /// How many syncs still succeed.
    pub after_syncs: usize,
    /// The disk whose syncs count, if not every one's do.
    pub counting: Option<usize>,
    pub victims: Vec<Pid>,
}

impl Supply {
    pub fn plan(&self, cut: Cut) {
        *self.planned.lock() = Some(cut);
    }

    /// Makes the planned cut at once, unless it has come.
    pub fn cut(&self) {
        self.carry_out(&mut self.planned.lock());
    }

    pub async fn is_cut(&self) {
        let _ = self.is_off.subscribe().wait_for(|&is_off| is_off).await;
    }

    pub fn restore(&self) {
        self.is_off.send_replace(false);
    }

    /// How many there have been on one disk, or on all.
    pub fn syncs(&self, disk: Option<usize>) -> usize {
        let syncs = self.syncs.lock();
        disk.map_or(syncs.iter().sum(), |disk| syncs[disk])
    }

    pub(super) fn lasts_through_sync(&self, disk: usize) -> bool {
        self.syncs.lock()[disk] += 1;
        let mut planned = self.planned.lock();
        match planned.as_mut().filter(|cut| cut.counting.is_none_or(|counted| counted == disk)) {
            Some(Cut { after_syncs: 0, .. }) => self.carry_out(&mut planned),
            Some(cut) => cut.after_syncs -= 1,
            None => {}
        }
        !*self.is_off.borrow()
    }

    /// Syncs wait for the lock, so no process lives to see one fail.
    fn carry_out(&self, planned: &mut Option<Cut>) {
        for victim in planned.take().into_iter().flat_map(|cut| cut.victims) {
            let _ = kill_process(victim, Signal::KILL);
        }
        self.is_off.send_replace(true);
    }
}

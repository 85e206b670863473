//! Replacing a leader that is known to be gone, without waiting out the election timer.
//!
//! Raft's election timer starts only once the followers' promise not to vote for another has run
//! out, which is right for a leader that may just be slow. This module asks for pre-votes, which
//! are refused until that promise has run out, so the read lease is as safe as with the timer.

use tokio::time::{Instant, sleep_until, timeout};

use super::RaftGroup;

impl RaftGroup {
    pub(crate) fn note_leader_heard(&self) {
        *self.0.leader_heard.lock() = Instant::now();
    }

    pub(super) async fn watch_leader(&self) {
        let (me, config) = (self.0.options.me.id, &self.0.options.config);
        let overdue = || *self.0.leader_heard.lock() + 2 * config.heartbeat_interval;
        while self.until(|now| now.current_leader.filter(|&id| id != me)).await.is_some() {
            sleep_until(overdue()).await;
            let silent = self.leader().filter(|_| overdue() <= Instant::now());
            let Some(leader) = silent else { continue };
            // A slow or frozen process still accepts connections, so only a refusal shows it gone.
            let ping = timeout(config.heartbeat_interval, self.0.peers.ping(&leader)).await;
            if matches!(ping, Ok(Err(_))) && self.leader() == Some(leader) {
                let _ = self.0.raft.trigger().elect(true).await;
            }
            self.pause_between_campaigns().await;
        }
    }
}

//! Reads that followers answer.

use std::cell::Cell;
use std::time::Duration;

use basalt_proto::version::FIRST;
use futures::future::join_all;

use crate::group::{Group, Host, TIMEOUT, eventually};

async fn reads_for_itself(host: &Host) {
    let is_own = |(member, _): &(u64, u64)| *member == host.options.me.id;
    eventually(async || host.read(TIMEOUT).await.ok().filter(is_own)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn no_member_shows_less_than_was_acknowledged_or_than_another_has_shown() {
    const CHANGES: u64 = 150;
    let group = Group::start(3).await;
    join_all(group.hosts.iter().map(reads_for_itself)).await;
    let known = Cell::new(0);
    let write = async {
        for count in 1..=CHANGES {
            group.increase("routed", 1).await;
            known.set(known.get().max(count));
        }
    };
    let read = async |host: &Host| {
        while known.get() < CHANGES {
            let before = known.get();
            let (_, count) = host.read(TIMEOUT).await.unwrap();
            assert!(count >= before, "{count} was read after {before}");
            known.set(known.get().max(count));
            tokio::task::yield_now().await;
        }
    };
    tokio::join!(write, join_all(group.hosts.iter().chain(&group.hosts).map(read)));
    group.stop().await;
}

#[tokio::test]
async fn a_follower_that_hears_no_entries_passes_reads_to_the_leader() {
    let group = Group::start(3).await;
    let deaf = &group.hosts[(group.leader().await + 1) % 3];
    reads_for_itself(deaf).await;
    deaf.deafen();
    for count in 1..=3 {
        group.increase("routed", 1).await;
        assert_eq!(deaf.read(TIMEOUT).await.unwrap().1, count);
    }
    assert_ne!(deaf.read(TIMEOUT).await.unwrap().0, deaf.options.me.id);
    group.stop().await;
}

#[tokio::test]
async fn a_follower_that_reaches_no_leader_answers_no_read() {
    let mut group = Group::start(3).await;
    let leader = group.leader().await;
    let alone = (leader + 1) % 3;
    reads_for_itself(&group.hosts[alone]).await;
    group.hosts[(leader + 2) % 3].stop().await;
    group.hosts[leader].deafen();
    group.hosts[leader].stop().await;
    let refusal = group.hosts[alone].read(Duration::from_secs(1)).await.unwrap_err();
    assert!(refusal.is_transient(), "{refusal}");
    group.stop().await;
}

#[tokio::test]
async fn only_the_leader_reads_while_it_may_be_of_the_first_version() {
    let mut group = Group::unstarted(3).await;
    for host in &mut group.hosts {
        host.options.version = FIRST;
        host.start().await;
    }
    group.increase("routed", 1).await;
    let follower = &group.hosts[(group.leader().await + 1) % 3];
    follower.catches_up("routed", 1).await;
    let (member, count) = follower.read(TIMEOUT).await.unwrap();
    assert!(member != follower.options.me.id && count == 1);
    group.stop().await;
}

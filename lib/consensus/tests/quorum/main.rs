//! Raft groups of one and of three members, over real sockets and disks.

mod follower_reads;
mod group;
mod histories;

use std::ops::ControlFlow;
use std::time::Duration;

use basalt_consensus::View;
use basalt_proto::rpc::{CallId, Header};
use basalt_proto::{ErrorKind, Result};
use futures::FutureExt;
use futures::future::join_all;
use group::{Group, SNAPSHOT_INTERVAL, count, eventually, header, new_id};
use tokio::sync::mpsc;

/// Enough entries for the log's first ones to be purged.
const PAST_PURGE: u64 = 16 * SNAPSHOT_INTERVAL;

fn keys(view: &dyn View) -> Result<usize> {
    let mut keys = 0;
    view.scan(b"", b"", &mut |_, _| {
        keys += 1;
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(keys)
}

#[tokio::test]
async fn concurrent_and_large_changes_reach_every_member() {
    let group = Group::start(3).await;
    let large = "x".repeat(5 << 20);
    let names = (0..100).map(|i| if i == 50 { &large } else { "n" });
    for reply in join_all(names.map(|name| group.propose(new_id(), name))).await {
        reply.unwrap();
    }
    assert_eq!(group.read(|view| Ok((count(view, b"n")?, keys(view)?))).await, (99, 2));
    for host in &group.hosts {
        host.catches_up("n", 99).await;
    }
    group.stop().await;
}

#[tokio::test]
async fn a_follower_neither_reads_nor_proposes() {
    let group = Group::start(3).await;
    let follower = group.hosts[(group.leader().await + 1) % 3].quorum();
    assert_eq!(follower.read(keys).await.unwrap_err().kind(), ErrorKind::NotLeader);
    assert_eq!(follower.propose(None, "n".into()).await.unwrap_err().kind(), ErrorKind::NotLeader);
    group.stop().await;
}

#[tokio::test]
async fn a_leader_without_a_quorum_stops_answering_reads() {
    let mut group = Group::start(3).await;
    let leader = group.leader().await;
    for follower in [(leader + 1) % 3, (leader + 2) % 3] {
        group.hosts[follower].stop().await;
    }
    let error = eventually(async || group.hosts[leader].quorum().read(keys).await.err()).await;
    assert_eq!(error.kind(), ErrorKind::NotLeader);
    group.stop().await;
}

#[tokio::test]
async fn a_retry_is_applied_once_across_a_change_of_leader() {
    let mut group = Group::start(3).await;
    let id = new_id();
    assert_eq!(group.propose(id.clone(), "n").await.unwrap(), "1");
    let leader = group.leader().await;
    group.hosts[leader].stop().await;

    assert_eq!(group.propose(id.clone(), "n").await.unwrap(), "1");
    assert_eq!(group.propose(CallId { serial: 2, ..id.clone() }, "n").await.unwrap(), "2");
    assert_eq!(group.propose(id, "n").await.unwrap_err().kind(), ErrorKind::Expired);
    assert_eq!(group.read(|view| count(view, b"n")).await, 2);
    group.stop().await;
}

#[tokio::test]
async fn a_refusal_is_final_and_changes_nothing_and_a_fault_stops_the_member() {
    let group = Group::start(1).await;
    let id = new_id();
    let refusal = group.propose(id.clone(), "refused").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::PermissionDenied);
    // An earlier attempt arrives late, and would now succeed.
    assert_eq!(group.propose(id, "n").await, Err(refusal));
    assert_eq!(group.read(keys).await, 0);

    let quorum = group.hosts[0].quorum();
    assert!(quorum.propose(None, "fatal".into()).await.is_err());
    assert_eq!(quorum.failure().await.kind(), ErrorKind::NewerFormat);
    group.stop().await;
}

#[tokio::test]
async fn a_caller_that_gives_up_while_the_member_stops_harms_no_other() {
    let group = Group::start(1).await;
    group.increase("n", 1).await;
    let quorum = group.hosts[0].quorum();
    assert_eq!(quorum.stop().now_or_never(), None);
    let error = eventually(async || quorum.propose(None, "n".into()).await.err()).await;
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    group.stop().await;
}

#[tokio::test]
async fn any_member_passes_a_call_to_the_leader_once() {
    let mut group = Group::start(3).await;
    let leader = group.leader().await;
    for host in &group.hosts {
        assert_eq!(host.call(header()).await.unwrap(), group.hosts[leader].options.me);
    }
    let follower = (leader + 1) % 3;
    let again = group.hosts[follower].call(Header { forwarded: true, ..header() }).await;
    assert_eq!(again.unwrap_err().kind(), ErrorKind::NotLeader);

    group.hosts[leader].stop().await;
    assert_ne!(group.hosts[follower].call(header()).await.unwrap(), group.hosts[leader].options.me);
    assert_eq!(group.read(|view| count(view, b"routed")).await, 4);
    group.stop().await;
}

#[tokio::test]
async fn a_call_is_held_until_there_is_a_leader() {
    let mut group = Group::unstarted(3).await;
    let [_, early, late] = &mut group.hosts[..] else { unreachable!() };
    early.start().await;
    let (reply, ()) = tokio::join!(early.call(header()), late.start());
    reply.unwrap();
    group.stop().await;
}

#[tokio::test]
async fn a_duty_moves_with_the_lead() {
    let mut group = Group::start(3).await;
    let (started, mut starts) = mpsc::channel(16);
    let mut duties = Vec::new();
    for (position, host) in group.hosts.iter().enumerate() {
        let (quorum, started) = (host.quorum().clone(), started.clone());
        duties.push(tokio::spawn(async move {
            let duty = || async {
                let seen = quorum.read_local(|view| count(view, b"n")).await;
                started.send((position, seen)).await.unwrap();
            };
            quorum.while_leading(duty).await;
        }));
    }
    group.increase("n", 3).await;
    let leader = group.leader().await;
    while starts.recv().await.unwrap().0 != leader {}

    group.hosts[leader].stop().await;
    duties.remove(leader).await.unwrap();
    let (successor, seen) = starts.recv().await.unwrap();
    assert_ne!(successor, leader);
    assert_eq!(seen, Ok(3));
    group.stop().await;
}

#[tokio::test]
async fn a_member_behind_the_purged_log_catches_up_by_snapshot() {
    let mut group = Group::start(3).await;
    let id = new_id();
    group.increase("n", 1).await;
    group.hosts[2].catches_up("n", 1).await;
    group.hosts[2].stop().await;
    let marker = group.hosts[2].options.dir.join("state/marker");
    std::fs::write(&marker, "").unwrap();
    group.propose(id.clone(), "once").await.unwrap();
    group.increase("n", PAST_PURGE).await;
    // The purge follows a flush in the background, and waits for the attempt to reach this member
    // that is under way. Until then the member would rightly be served from the log.
    eventually(async || {
        let members = group.hosts[group.leader().await].quorum().member_statuses().await.ok()?;
        members[2].needs_checkpoint.then_some(())
    })
    .await;

    group.hosts[2].start().await;
    group.hosts[2].catches_up("n", 1 + PAST_PURGE).await;
    assert!(!marker.exists(), "the state was not replaced");
    group.hosts[2].stop().await;
    group.hosts[2].start().await;
    group.hosts[0].stop().await;
    assert_eq!(group.propose(id, "once").await.unwrap(), "1");
    group.increase("n", 1).await;
    group.hosts[2].catches_up("n", 2 + PAST_PURGE).await;
    group.hosts[2].catches_up("once", 1).await;
    group.stop().await;
}

#[tokio::test]
async fn a_sole_member_reopens_after_a_purge_at_a_new_address() {
    let mut group = Group::start(1).await;
    // These are more keys than a read may visit without moving to the blocking pool.
    let names: Vec<_> = (0..3000).map(|i| format!("key {i}")).collect();
    join_all(names.iter().map(|name| group.increase(name, 1))).await;
    group.increase("n", PAST_PURGE).await;
    let host = &mut group.hosts[0];
    host.stop().await;
    host.options.me.address = "127.0.0.1:1".into();
    host.start().await;

    assert_eq!(group.read(|view| count(view, b"key 7")).await, 1);
    assert_eq!(group.read(|view| Ok((count(view, b"n")?, keys(view)?))).await, (PAST_PURGE, 3001));
    let host = &mut group.hosts[0];
    assert_eq!(host.quorum().members(), std::slice::from_ref(&host.options.me));

    host.stop().await;
    std::fs::remove_dir_all(host.options.dir.join("state")).unwrap();
    assert_eq!(host.try_start().await.unwrap_err().kind(), ErrorKind::Corrupt);
}

#[tokio::test]
async fn reads_wait_for_the_replay_of_what_the_state_lost() {
    let mut group = Group::start(1).await;
    group.increase("n", 20).await;
    let host = &mut group.hosts[0];
    host.stop().await;
    std::fs::remove_dir_all(host.options.dir.join("state")).unwrap();
    host.start().await;
    assert_eq!(group.read(|view| count(view, b"n")).await, 20);
    group.stop().await;
}

#[tokio::test]
async fn wiped_members_replace_their_former_selves() {
    let mut group = Group::start(3).await;
    group.increase("n", PAST_PURGE).await;
    for position in 0..3 {
        let host = &mut group.hosts[position];
        host.stop().await;
        host.wipe();
        host.start().await;
        host.call(header()).await.unwrap();
        let mut expected: Vec<_> = group.hosts.iter().map(|host| host.options.me.clone()).collect();
        expected.sort_by_key(|member| member.id);
        for host in &group.hosts {
            eventually(async || (host.quorum().members() == expected).then_some(())).await;
        }
    }
    let counts = group.read(|view| Ok((count(view, b"n")?, count(view, b"routed")?))).await;
    assert_eq!(counts, (PAST_PURGE, 3));
    group.stop().await;
}

#[tokio::test]
async fn a_wiped_sole_member_does_not_begin_again() {
    let mut group = Group::start(1).await;
    let host = &mut group.hosts[0];
    host.stop().await;
    host.wipe();
    assert!(host.try_start().await.unwrap_err().to_string().contains("has lost its data"));
}

#[tokio::test]
async fn a_member_of_another_cluster_gives_no_vote_and_takes_no_entry() {
    let mut group = Group::unstarted(3).await;
    group.hosts[1].options.cluster += 1;
    group.hosts[0].start().await;
    group.hosts[1].start().await;
    let alone = group.hosts[0].call(header().with_timeout(Duration::from_secs(1))).await;
    assert!(alone.unwrap_err().is_transient());

    group.hosts[2].start().await;
    group.increase("n", 3).await;
    group.hosts[2].catches_up("n", 3).await;
    let stranger = group.hosts[1].quorum();
    assert_eq!((stranger.leader(), stranger.read_local(keys).await), (None, Ok(0)));
    group.stop().await;
}

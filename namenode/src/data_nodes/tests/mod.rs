//! Heartbeats and edits, in the orders in which they can reach a member.

mod many_nodes;

use std::time::Duration;

use basalt_proto::block::{LocatedBlock, Replica, ReplicaState};
use basalt_proto::node::Member;

use super::orders::MAX_QUEUED;
use super::reports::Intake;
use super::*;

const DEAD_AFTER: Duration = Duration::from_secs(10);
const BLOCK: Block = Block { id: 7, gen_stamp: 5, length: 100 };
const GONE: Block = Block { id: 7, gen_stamp: u64::MAX, length: 0 };

struct Observer {
    registry: Registry,
    now: Instant,
    now_ms: i64,
}

fn info(id: u64) -> DataNodeInfo {
    // Nodes 1 and 11 share an address.
    DataNodeInfo { id, address: format!("host{}", id % 10), rack: "r".into(), ..Default::default() }
}

fn change(number: u64, replicas: &[Block]) -> Heartbeat {
    let replicas = replicas.iter().map(|&block| Replica { block: Some(block), state: 0 }).collect();
    Heartbeat { run: 1, number, replicas, ..Heartbeat::default() }
}

fn report(number: u64, replicas: &[Block]) -> Heartbeat {
    Heartbeat { report_starts: true, report_ends: true, ..change(number, replicas) }
}

fn unfinished(number: u64, block: Block) -> Heartbeat {
    let replica = Replica { block: Some(block), state: ReplicaState::BeingWritten.into() };
    Heartbeat { replicas: vec![replica], ..change(number, &[]) }
}

impl Observer {
    fn new() -> Self {
        let initial_members = (1..=3).map(|id| Member { id, address: info(id).address }).collect();
        Self {
            registry: Registry::new(initial_members, DEAD_AFTER),
            now: Instant::now(),
            now_ms: 1000,
        }
    }

    fn take_in<'a>(&mut self, node: &DataNodeInfo, beat: &'a Heartbeat) -> Intake<'a> {
        let heard = self.registry.hear(node, beat, self.now, self.now_ms).unwrap();
        let Some(mut intake) = heard else { return Intake::default() };
        while self.registry.record(&mut intake) {}
        intake
    }

    fn hear(&mut self, id: u64, beat: Heartbeat) -> DataNodeCommands {
        self.take_in(&info(id), &beat);
        self.registry.orders(id, self.now_ms)
    }

    fn locate(&self, block: Block) -> LocatedBlock {
        let mut located = LocatedBlock { block: Some(block), ..LocatedBlock::default() };
        self.registry.locate(&mut located, self.now);
        located
    }

    fn holders(&self) -> Vec<u64> {
        self.locate(BLOCK).nodes.iter().map(|node| node.id).collect()
    }
}

#[test]
fn sound_live_replicas_are_offered_first_and_those_of_other_versions_never() {
    let mut member = Observer::new();
    member.hear(1, report(1, &[BLOCK]));
    member.now += DEAD_AFTER;
    member.hear(2, report(1, &[Block { gen_stamp: 4, ..BLOCK }]));
    member.hear(3, report(1, &[Block { length: 99, ..BLOCK }]));
    member.hear(4, Heartbeat { report_starts: true, report_ends: true, ..unfinished(1, BLOCK) });
    assert_eq!((member.holders(), member.locate(BLOCK).sound), (vec![4, 1], 0));
    member.hear(4, change(2, &[BLOCK]));
    assert_eq!((member.holders(), member.locate(BLOCK).sound), (vec![4, 1], 1));

    let damaged = Replica { block: Some(BLOCK), state: ReplicaState::Damaged.into() };
    member.hear(4, Heartbeat { replicas: vec![damaged], ..change(3, &[]) });
    member.registry.presume(BLOCK, &[4], member.now_ms);
    assert_eq!((member.locate(BLOCK).sound, member.locate(BLOCK).damaged), (0, 1));
    member.hear(4, Heartbeat { removed: vec![BLOCK.id], ..change(4, &[]) });
    assert_eq!(member.holders(), [1]);
}

#[test]
fn a_report_in_parts_keeps_replicas_on_offer_until_it_has_passed_them() {
    let mut member = Observer::new();
    let blocks = [1, 300, 70_000, 70_001].map(|id| Block { id, ..BLOCK });
    let offered = |member: &Observer| blocks.map(|block| member.locate(block).sound);
    member.hear(1, report(1, &blocks));
    member.hear(
        1,
        Heartbeat { report_ends: false, report_next: Some(70_000), ..report(2, &blocks[1..2]) },
    );
    assert_eq!(offered(&member), [0, 1, 1, 1]);
    member.hear(1, Heartbeat { report_ends: true, ..change(3, &blocks[3..]) });
    assert_eq!(offered(&member), [0, 1, 0, 1]);
}

/// Nodes 1 and 2 take an append that node 3 misses, and a member hears of it all in every order.
#[test]
fn late_reports_across_an_append_cost_no_good_replica() {
    for new in [Block { gen_stamp: 6, length: 150, ..BLOCK }, Block { length: 150, ..BLOCK }] {
        for edit_at in 0..=3 {
            let mut member = Observer::new();
            let mut orders = vec![member.hear(3, report(1, &[BLOCK])).delete];
            let mut beats = vec![report(1, &[BLOCK]), unfinished(2, new), change(3, &[new])];
            beats.insert(edit_at, Heartbeat::default());
            for (step, beat) in beats.into_iter().enumerate() {
                if step == edit_at {
                    member.registry.presume(new, &[1, 2], member.now_ms);
                    member
                        .registry
                        .condemn(Obsolete::UpTo { id: new.id, gen_stamp: new.gen_stamp - 1 }, &[]);
                } else {
                    orders.extend([1, 2].map(|node| member.hear(node, beat.clone()).delete));
                }
            }
            let located = member.locate(new);
            assert_eq!((located.sound, located.damaged, located.nodes.len()), (2, 0, 2));
            let spares_new =
                |order: &Block| order.gen_stamp < new.gen_stamp || order.length == BLOCK.length;
            assert!(orders.iter().flatten().all(spares_new), "{orders:?}");
            let stale = member.hear(3, change(2, &[])).delete;
            assert!(matches!(&stale[..], [order] if spares_new(order)), "{stale:?}");
        }
    }
}

#[test]
fn a_repeat_is_ignored_and_a_gap_or_a_new_run_needs_a_full_report() {
    let mut member = Observer::new();
    assert!(member.hear(1, change(9, &[])).send_full_report);
    assert!(
        !member
            .hear(1, Heartbeat { report_ends: false, report_next: Some(8), ..report(10, &[BLOCK]) })
            .send_full_report
    );
    assert!(member.registry.awaits_reports(member.now));
    member.hear(1, Heartbeat { report_ends: true, ..change(11, &[]) });
    assert!(!member.registry.awaits_reports(member.now));

    assert!(!member.hear(1, report(10, &[])).send_full_report);
    assert_eq!(member.holders(), [1]);
    assert!(member.hear(1, change(13, &[])).send_full_report);
    assert!(member.hear(1, Heartbeat { report_ends: true, ..change(14, &[]) }).send_full_report);
    assert!(!member.hear(1, report(15, &[])).send_full_report);
    assert_eq!(member.holders(), []);
    assert!(member.hear(1, Heartbeat { run: 2, ..change(16, &[]) }).send_full_report);
}

#[test]
fn a_late_report_does_not_undo_what_the_log_vouches_for() {
    let mut member = Observer::new();
    member.hear(1, report(1, &[]));
    member.registry.presume(BLOCK, &[1], member.now_ms);
    member.hear(1, unfinished(2, BLOCK));
    member.hear(1, change(3, &[Block { gen_stamp: 4, ..BLOCK }]));
    member.registry.condemn(Obsolete::UpTo { id: BLOCK.id, gen_stamp: 4 }, &[]);
    assert_eq!(member.holders(), [1]);
    assert_eq!(member.hear(1, change(4, &[])).delete, []);
}

#[test]
fn a_replayed_edit_does_not_overrule_a_newer_report() {
    let mut member = Observer::new();
    member.hear(1, report(1, &[]));
    member.registry.presume(BLOCK, &[1], member.now_ms - 1);
    assert_eq!(member.holders(), []);
}

#[test]
fn deletions_reach_holders_and_suspects_and_survive_a_lost_answer() {
    let mut member = Observer::new();
    member.hear(1, report(1, &[BLOCK]));
    member.registry.condemn(Obsolete::UpTo { id: BLOCK.id, gen_stamp: u64::MAX }, &[2]);
    assert_eq!(member.holders(), []);
    assert_eq!(member.hear(1, change(2, &[])).delete, [GONE]);
    assert_eq!(member.hear(1, change(2, &[])).delete, [GONE]);
    assert_eq!(member.hear(1, change(3, &[])).delete, []);
    assert_eq!(member.hear(2, report(1, &[])).delete, [GONE]);
}

#[test]
fn deletions_past_the_bound_are_found_again_by_a_report() {
    let mut member = Observer::new();
    member.hear(1, report(1, &[]));
    for id in 0..=MAX_QUEUED as i64 {
        member.registry.condemn(Obsolete::UpTo { id, gen_stamp: u64::MAX }, &[1]);
    }
    let answers = (2..).map(|number| member.hear(1, change(number, &[])));
    let before_report = answers.take(100).take_while(|orders| !orders.send_full_report);
    assert_eq!(before_report.map(|orders| orders.delete.len()).sum::<usize>(), MAX_QUEUED);
    assert!(member.hear(1, change(13, &[])).send_full_report);
}

#[test]
fn founders_are_logged_first_and_a_wiped_node_displaces_its_former_self() {
    let mut member = Observer::new();
    let to_register = |member: &Observer| {
        member.registry.to_register(member.now).iter().map(|node| node.id).collect::<Vec<_>>()
    };
    assert_eq!((member.registry.registered().len(), to_register(&member)), (3, vec![]));
    member.hear(1, report(1, &[BLOCK]));
    assert_eq!(to_register(&member), [1, 2, 3, 1]);
    member.registry.set_registered((1..=3).map(info).collect(), <_>::default());
    assert_eq!(to_register(&member), []);

    member.hear(11, report(1, &[]));
    assert_eq!((to_register(&member), member.holders()), (vec![11], vec![]));
    member.registry.set_registered([2, 3, 11].map(info).into(), <_>::default());
    assert_eq!(to_register(&member), []);
}

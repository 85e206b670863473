//! What keeps a member's work small among many nodes, checked against plain models.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use basalt_proto::layout::fewest_replicas;
use basalt_proto::namenode::Usage;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::super::reports::{LEAST_REPORT_INTERVAL, STEP};
use super::super::schedule::LEASE;
use super::*;
use crate::placement::Candidates;
use crate::records::Drain;

fn blocks(ids: impl IntoIterator<Item = i64>) -> Vec<Block> {
    ids.into_iter().map(|id| Block { id, ..BLOCK }).collect()
}

fn apart(id: u64) -> DataNodeInfo {
    DataNodeInfo { address: format!("host{id}"), ..info(id) }
}

#[test]
fn full_reports_leave_just_what_the_disks_hold_and_name_every_correction() {
    let (mut member, rng) = (Observer::new(), &mut StdRng::seed_from_u64(1));
    let (mut disks, mut numbers) = (vec![BTreeSet::new(); 5], [0; 5]);
    for _ in 0..30 {
        let (node, share) = (rng.random_range(0..disks.len()), rng.random());
        let disk: BTreeSet<_> = (1..4 * STEP as i64).filter(|_| rng.random_bool(share)).collect();
        let (is_first, mut rest) = (numbers[node] == 0, &blocks(disk.iter().copied())[..]);
        let (mut rechecks, mut report_starts) = (BTreeSet::new(), true);
        while report_starts || !rest.is_empty() {
            let part;
            (part, rest) = rest.split_at(rng.random_range(1..3 * STEP).min(rest.len()));
            numbers[node] += 1;
            let beat = Heartbeat {
                report_starts: std::mem::take(&mut report_starts),
                report_ends: rest.is_empty(),
                report_next: rest.first().map(|block| block.id),
                ..change(numbers[node], part)
            };
            rechecks.extend(member.take_in(&info(node as u64 + 1), &beat).rechecks);
            assert_eq!(member.registry.awaits_reports(member.now), !rest.is_empty());
        }
        let differences = if is_first { BTreeSet::new() } else { &disk ^ &disks[node] };
        assert_eq!(rechecks, differences);
        disks[node] = disk;
        for block in blocks(1..4 * STEP as i64) {
            let found = BTreeSet::from_iter(member.locate(block).nodes.iter().map(|it| it.id));
            let holders = (1..).zip(&disks).filter(|(_, disk)| disk.contains(&block.id));
            assert_eq!(found, holders.map(|(id, _)| id).collect());
        }
    }
}

#[test]
fn a_report_takes_steps_for_its_own_replicas_alone() {
    let mut member = Observer::new();
    member.hear(1, report(1, &blocks((1..100 * STEP as i64).map(|id| id * 300))));
    let beat = report(1, &[BLOCK]);
    let mut intake = member.registry.hear(&info(2), &beat, member.now, 0).unwrap().unwrap();
    assert!(!member.registry.record(&mut intake));
    assert!(!member.registry.awaits_reports(member.now));
}

#[test]
fn a_heartbeat_that_the_next_overtakes_is_made_up_for_by_a_report() {
    let mut member = Observer::new();
    member.hear(1, report(1, &[]));
    let long = change(2, &blocks(1..=2 * STEP as i64));
    let mut intake = member.registry.hear(&info(1), &long, member.now, 0).unwrap().unwrap();
    assert!(member.registry.record(&mut intake));
    assert!(!member.hear(1, long.clone()).send_full_report);

    let last = Block { id: 2 * STEP as i64, ..BLOCK };
    let next = Heartbeat { removed: vec![last.id], ..change(3, &[]) };
    assert!(member.hear(1, next).send_full_report);
    assert!(!member.registry.record(&mut intake));
    assert_eq!(member.locate(last).nodes, []);
}

#[test]
fn one_of_several_like_replicas_is_checked_and_a_later_report_checks_each() {
    let mut member = Observer::new();
    let stale = Block { gen_stamp: 4, ..BLOCK };
    let mut unchecked = |id, beat: Heartbeat| member.take_in(&info(id), &beat).unchecked;
    assert_eq!(unchecked(1, report(1, &[BLOCK])), [BLOCK]);
    assert_eq!(unchecked(2, report(1, &[BLOCK])), []);
    assert_eq!(unchecked(3, report(1, &[stale])), [stale]);
    assert_eq!(unchecked(2, report(2, &[BLOCK])), [BLOCK]);

    member.registry.condemn(Obsolete::UpTo { id: BLOCK.id, gen_stamp: u64::MAX }, &[]);
    assert_eq!(member.hear(2, change(3, &[])).delete, [GONE]);
    assert_eq!(member.take_in(&info(4), &report(1, &[BLOCK])).unchecked, [BLOCK]);
}

#[test]
fn large_reports_are_asked_for_a_few_at_a_time_and_a_silent_node_loses_its_lease() {
    let mut member = Observer::new();
    let large =
        |beat| Heartbeat { usage: Some(Usage { replicas: 30_000, ..<_>::default() }), ..beat };
    let asked = |member: &mut Observer, ids: std::ops::RangeInclusive<u64>| {
        let is_asked = |&id: &u64| {
            member.take_in(&apart(id), &large(change(1, &[])));
            member.registry.orders(id, member.now_ms).send_full_report
        };
        Vec::from_iter(ids.filter(is_asked))
    };
    assert_eq!(asked(&mut member, 1..=1000), [1, 2, 3, 4]);

    let part = Heartbeat { report_ends: false, report_next: Some(9), ..report(2, &[]) };
    member.hear(1, large(part));
    member.hear(2, large(report(2, &[])));
    assert_eq!(asked(&mut member, 3..=1000), [3, 4, 5]);
    member.now += LEASE;
    assert_eq!(asked(&mut member, 6..=1000), [6, 7, 8, 9]);
}

#[test]
fn idle_heartbeats_and_periodic_reports_give_repair_nothing_to_do() {
    let mut member = Observer::new();
    member.hear(1, report(1, &[BLOCK]));
    let (news, changes) = (member.registry.news, member.registry.changes);
    member.now += Duration::from_secs(1);
    assert!(!member.hear(1, change(2, &[])).send_full_report);
    assert_eq!(member.registry.news, news);

    member.now_ms += 2 * LEAST_REPORT_INTERVAL.as_millis() as i64;
    assert!(member.hear(1, change(3, &[])).send_full_report);
    assert!(!member.registry.doubts_locations(member.now));
    assert!(!member.hear(1, report(4, &[BLOCK])).send_full_report);
    let reports = member.registry.node_states(member.now)[0].reports;
    assert_eq!((reports, member.registry.changes), (1, changes));

    member.hear(1, Heartbeat { run: 2, ..change(1, &[]) });
    assert!(member.registry.doubts_locations(member.now));
}

#[test]
fn the_roster_matches_plain_lists() {
    let (mut member, rng) = (Observer::new(), &mut StdRng::seed_from_u64(2));
    let mut heard = BTreeMap::<u64, (DataNodeInfo, Instant)>::new();
    let (mut logged, mut drains) = (Vec::from_iter((1..=3).map(apart)), HashMap::new());
    member.registry.set_registered(logged.clone(), drains.clone());
    for number in 1..3000 {
        member.now += Duration::from_millis(rng.random_range(0..1500));
        if rng.random_bool(0.1) {
            let kept = heard.values().filter(|_| rng.random_bool(0.8));
            logged = kept.map(|(node, _)| node.clone()).chain([apart(9)]).collect();
            logged.truncate(rng.random_range(1..9));
            drains = HashMap::from([(rng.random_range(1..9), Drain::default())]);
            member.registry.set_registered(logged.clone(), drains.clone());
        } else {
            let mut node = apart(rng.random_range(1..9));
            if rng.random_bool(0.2) {
                node.address = apart(rng.random_range(1..9)).address;
                node.rack = rng.random_range(0..2).to_string();
            }
            member.take_in(&node, &change(number, &[]));
            heard.retain(|_, (other, _)| other.address != node.address);
            heard.insert(node.id, (node, member.now));
        }

        let (registry, now) = (&member.registry, member.now);
        let live = || heard.values().filter(|(_, at)| now - *at < DEAD_AFTER).map(|(node, _)| node);
        let mut to_register = registry.to_register(now);
        to_register.sort_by_key(|node| node.id);
        assert!(to_register.iter().eq(live().filter(|&node| !logged.contains(node))));
        assert_eq!(registry.awaits_reports(now), live().count() > 0);
        let is_heard = |node: &DataNodeInfo| heard.contains_key(&node.id);
        assert_eq!(registry.has_heard_from_all(), logged.iter().all(is_heard));
        let staying = logged.iter().filter(|node| !drains.contains_key(&node.id)).count();
        assert_eq!(registry.fewest(3), fewest_replicas(staying, 3));

        let latest = logged.iter().map(|node| heard.get(&node.id).map_or(node, |(node, _)| node));
        let (latest, candidates) = (Vec::from_iter(latest), registry.candidates(now, false));
        for (place, &node) in latest.iter().enumerate() {
            assert_eq!(
                (candidates.place_of(node.id), candidates.at(place).node),
                (Some(place), node)
            );
            let shares_rack = place > 0 && node.rack == latest[0].rack;
            assert_eq!(candidates.racks().neighbours(place, &[0]), usize::from(shares_rack));
        }
    }
}

//! Tests of repair's decisions, on clusters written as text.

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::balance::Move;
use super::plan::{Holders, Step, Urgency};
use super::*;
use crate::data_nodes::{Condition, DataNodeState};
use crate::records::Drain;

const TIMEOUT: Duration = Duration::from_secs(60);
const LENGTH: u64 = 10;

/// Each node is its rack's letter and any of: `#` holds the block, `x` holds it corrupt, `?` away,
/// `!` lost, `-` decommissioning, `=` full, and a `+` for each 100 bytes in use. Ids are indexes.
fn cluster(text: &str) -> (DataNodeStates, Holders) {
    let start = Instant::now();
    let now = start + TIMEOUT;
    let nodes = || (0..).zip(text.split_whitespace());
    let site = |(slot, node): (u16, &str)| {
        let mut site = DataNodeState {
            slot,
            alive: !node.contains(['?', '!']),
            reports: 1,
            ..DataNodeState::default()
        };
        (site.info.id, site.info.rack) = (slot.into(), node[..1].into());
        site.last_heard = Some(if node.contains('!') { start } else { now });
        site.drain = node.contains('-').then(Drain::default);
        site.usage.available = if node.contains('=') { LENGTH - 1 } else { LENGTH };
        (site.usage.capacity, site.usage.used) = (1000, 100 * node.matches('+').count() as u64);
        site
    };
    let sites = DataNodeStates::new(nodes().map(site).collect(), now, start, TIMEOUT);
    let holders = sites.holders(nodes().filter_map(|(slot, node)| match node.contains('x') {
        true => Some((slot, Condition::Damaged)),
        false => node.contains('#').then_some((slot, Condition::Sound)),
    }));
    (sites, holders)
}

fn step(text: &str, replication: u32, seed: u64) -> String {
    let (sites, holders) = cluster(text);
    match sites.next_step(LENGTH, replication, &holders, None, &mut StdRng::seed_from_u64(seed)) {
        None => "nothing".into(),
        Some((urgency, Step::Copy { to, .. })) => format!("{urgency:?}: copy to {to}"),
        Some((_, Step::Trim { drop, .. })) => format!("trim {drop:?}"),
    }
}

#[test]
fn each_situation_has_its_step() {
    for (cluster, replication, expected) in [
        ("a# a# a# a", 3, "nothing"),
        ("a#", 3, "nothing"),
        ("a# a# a#? a", 3, "nothing"),
        ("a# a# a#! a= a- a", 3, "Short: copy to 5"),
        ("a# a#! a#! a", 3, "LastReplica: copy to 3"),
        ("a#! a", 1, "nothing"),
        ("a# b# a b c", 3, "Short: copy to 4"),
        ("a# a# ax a", 3, "Short: copy to 2"),
        ("a# a# a#? ax a", 3, "Short: copy to 3"),
        ("ax a=", 2, "LastReplica: copy to 0"),
        ("a# a# a#- a", 3, "Draining: copy to 3"),
        ("a#- a", 1, "Draining: copy to 1"),
        ("a# a# a#- a#", 3, "nothing"),
        ("a# a# a# a#?", 3, "nothing"),
        ("a# a#+ a# a# ax", 3, "trim [4, 1]"),
        ("a# a#+ b#++ c#++", 3, "trim [1]"),
        ("a# a# a# a b", 3, "Untidy: copy to 4"),
        ("a# a# b# c", 3, "nothing"),
    ] {
        for seed in 0..10 {
            assert_eq!(step(cluster, replication, seed), expected, "{cluster}");
        }
    }
}

#[test]
fn balancing_stops_at_the_shares_and_keeps_racks_apart() {
    let moves = |text, slack| {
        let (sites, holders) = cluster(text);
        let mut balancer = Balancer::new(&sites, slack)?;
        Some(Vec::from_iter(std::iter::from_fn(|| balancer.consider(&sites, LENGTH, &holders))))
    };
    assert_eq!(moves("a#++ a#+ a", 0), Some(vec![Move { from: 0, to: 2 }; 10]));
    assert_eq!(moves("a#++ a#+ a", 100), None);
    assert_eq!(moves("a#++ b#+ b", 0), Some(vec![]));
    assert_eq!(moves("a#++ a#++ a-", 0), None);
}

#[test]
fn the_queue_gives_the_most_urgent_block_to_one_job_at_a_time() {
    let mut queue = Queue::default();
    for (urgency, id) in
        [(Urgency::Untidy, 1), (Urgency::LastReplica, 2), (Urgency::Short, 2), (Urgency::Short, 3)]
    {
        queue.push(urgency, id, None);
    }
    let started = [3, 3, 2, 3, 9].map(|limit| queue.start(limit).map(|(id, _)| id));
    assert_eq!(started, [Some(2), Some(3), None, Some(1), None]);
    queue.finish(2);
    assert_eq!(queue.start(9), Some((2, None)));
}

//! Which server should have which region.
//!
//! Each table is spread evenly, since load falls on tables; then the totals are evened out.

use std::collections::{BTreeMap, BTreeSet};

use basalt_proto::master::Intent;

use crate::catalog::{Assign, Move, RegionRecord, ServerRecord};

/// How many regions each server has.
struct Loads {
    totals: BTreeMap<u64, usize>,
    by_table: BTreeMap<(u64, u64), usize>,
}

impl Loads {
    fn new(regions: &[&RegionRecord], servers: &[&ServerRecord]) -> Self {
        let totals = servers.iter().map(|server| (server.id, 0)).collect();
        let mut loads = Self { totals, by_table: BTreeMap::new() };
        for region in regions {
            region.owner.inspect(|owner| loads.add(owner.server, region.table));
        }
        loads
    }

    fn add(&mut self, server: u64, table: u64) {
        self.totals.entry(server).and_modify(|total| *total += 1);
        *self.by_table.entry((server, table)).or_default() += 1;
    }

    fn of_table(&self, server: u64, table: u64) -> usize {
        self.by_table.get(&(server, table)).copied().unwrap_or(0)
    }

    /// The servers with the least and the most by `load`, and then by their totals.
    fn extremes(&self, load: impl Fn(u64) -> usize) -> Option<(u64, u64)> {
        let ranked = || self.totals.iter().map(|(&server, &total)| (load(server), total, server));
        Some((ranked().min()?.2, ranked().max()?.2))
    }
}

/// Owners for the regions that have none. A region goes back to its last node if it can, because
/// that node holds a replica of its files.
pub fn assign(regions: &[&RegionRecord], servers: &[&ServerRecord]) -> Vec<Assign> {
    let mut loads = Loads::new(regions, servers);
    let place = |region: &&RegionRecord| {
        let server = match servers.iter().find(|server| server.node_id() == region.last_node) {
            Some(home) => home.id,
            None => loads.extremes(|server| loads.of_table(server, region.table))?.0,
        };
        loads.add(server, region.table);
        Some(Assign { region: region.id, server })
    };
    let is_free = |region: &&&RegionRecord| region.owner.is_none() && region.merging_with == 0;
    regions.iter().filter(is_free).filter_map(place).collect()
}

/// Moves a region off each server that is `leaving`, to the lightest of `servers`.
pub fn evacuate(
    regions: &[&RegionRecord],
    leaving: &[&ServerRecord],
    servers: &[&ServerRecord],
) -> Vec<Move> {
    let next_off = |from: &&ServerRecord| {
        let region = regions.iter().find(|region| region.is_owned_by(from.id))?;
        let loads = Loads::new(regions, servers);
        let (successor, _) = loads.extremes(|server| loads.of_table(server, region.table))?;
        (region.owner?.intent() == Intent::Serve).then(|| Move {
            claim: region.claim(),
            successor,
            pin: false,
        })
    };
    leaving.iter().filter_map(next_off).collect()
}

/// The next move towards balance, if no other is under way.
pub fn rebalance(
    regions: &[&RegionRecord],
    servers: &[&ServerRecord],
    is_served: impl Fn(&RegionRecord) -> bool,
) -> Option<Move> {
    let is_settled =
        |region: &&RegionRecord| region.owner.is_some_and(|o| o.intent() == Intent::Serve);
    if !regions.iter().all(is_settled) {
        return None;
    }
    let loads = Loads::new(regions, servers);
    let shift = |table: u64, from: u64, successor: u64| {
        let is_pinned = |region: &RegionRecord| {
            region.pinned_node != 0 && region.pinned_node == region.last_node
        };
        let mut candidates =
            regions.iter().filter(|region| region.table == table && !is_pinned(region));
        let region = candidates.find(|region| region.is_owned_by(from) && is_served(region))?;
        Some(Move { claim: region.claim(), successor, pin: false })
    };
    let even_out_table = |&table: &u64| {
        let load = |server| loads.of_table(server, table);
        let (least, most) = loads.extremes(load)?;
        (load(most) >= load(least) + 2).then(|| shift(table, most, least))?
    };
    let (least, most) = loads.extremes(|_| 0)?;
    let even_out_totals = |&table: &u64| {
        let helps = loads.totals[&most] >= loads.totals[&least] + 2;
        let keeps_table_even = loads.of_table(most, table) > loads.of_table(least, table);
        (helps && keeps_table_even).then(|| shift(table, most, least))?
    };
    let tables: BTreeSet<_> = regions.iter().map(|region| region.table).collect();
    tables.iter().find_map(even_out_table).or_else(|| tables.iter().find_map(even_out_totals))
}

#[cfg(test)]
mod tests {
    use basalt_proto::node::Member;
    use rand::prelude::*;

    use super::*;
    use crate::catalog::Owner;

    fn servers(count: u64) -> Vec<ServerRecord> {
        let node = |id| Some(Member { id: 100 + id, address: String::new() });
        (1..=count)
            .map(|id| ServerRecord { id, node: node(id), ..ServerRecord::default() })
            .collect()
    }

    fn region(id: u64, table: u64, server: Option<u64>) -> RegionRecord {
        let owner = server.map(|server| Owner { server, epoch: id, ..Owner::default() });
        RegionRecord { id, table, owner, ..RegionRecord::default() }
    }

    fn refs<T>(items: &[T]) -> Vec<&T> {
        items.iter().collect()
    }

    #[test]
    fn regions_go_home_or_to_the_lightest_server() {
        let returning = RegionRecord { last_node: 101, ..region(2, 1, None) };
        let regions = [region(1, 1, Some(1)), returning, region(3, 1, None), region(4, 1, None)];
        let placed = assign(&refs(&regions), &refs(&servers(3)));
        let placed: Vec<_> = placed.iter().map(|one| (one.region, one.server)).collect();
        assert_eq!(placed, [(2, 1), (3, 2), (4, 3)]);
        assert_eq!(assign(&refs(&regions), &[]), []);
    }

    #[test]
    fn moves_end_with_every_table_and_the_totals_even() {
        for seed in 0..200 {
            let mut random = StdRng::seed_from_u64(seed);
            let servers = servers(random.random_range(1..6));
            let mut scatter = |id| {
                let crowded = random.random_range(1..=servers.len() as u64).min(2);
                region(id, random.random_range(1..4), Some(crowded))
            };
            let mut regions: Vec<_> = (0..seed % 30).map(&mut scatter).collect();

            let mut moves = 0;
            while let Some(step) = rebalance(&refs(&regions), &refs(&servers), |_| true) {
                let moved = &mut regions[step.claim.unwrap().region as usize];
                moved.owner.as_mut().unwrap().server = step.successor;
                moves += 1;
                assert!(moves <= 2 * regions.len(), "seed {seed} does not settle");
            }
            for table in [None, Some(1), Some(2), Some(3)] {
                let counted = |region: &&RegionRecord| table.is_none_or(|id| region.table == id);
                let held = |server: &ServerRecord| {
                    regions.iter().filter(counted).filter(|one| one.is_owned_by(server.id)).count()
                };
                let counts: Vec<_> = servers.iter().map(held).collect();
                let spread = counts.iter().max().unwrap() - counts.iter().min().unwrap();
                assert!(spread <= 1, "seed {seed}, table {table:?}: {counts:?}");
            }
        }
    }
}

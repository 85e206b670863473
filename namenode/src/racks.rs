//! The data nodes grouped by rack, so that choosing one does not take a look at all of them.

use std::ops::Range;

use rand::seq::IteratorRandom;
use rand::{Rng, RngExt};
use smallvec::SmallVec;

/// How many nodes are tried at random before the rest are searched.
const DRAWS: usize = 16;

/// A node is known by its place in the list from which this was made.
#[derive(Default)]
pub struct Racks {
    /// The nodes, with those of each rack together.
    order: Vec<usize>,
    /// For each node, its rack's part of `order`.
    spans: Vec<Range<usize>>,
}

impl Racks {
    /// Takes the name of each node's rack.
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let names: Vec<_> = names.collect();
        let mut order: Vec<_> = (0..names.len()).collect();
        order.sort_by_key(|&place| names[place]);
        let (mut spans, mut start) = (vec![Range::default(); names.len()], 0);
        for rack in order.chunk_by(|&one, &other| names[one] == names[other]) {
            rack.iter().for_each(|&place| spans[place] = start..start + rack.len());
            start += rack.len();
        }
        Self { order, spans }
    }

    pub fn nodes(&self) -> usize {
        self.order.len()
    }

    pub fn are_several(&self) -> bool {
        self.spans.first().is_some_and(|span| span.len() < self.nodes())
    }

    /// How many of `others`, not counting the node itself, share its rack.
    pub fn neighbours(&self, place: usize, others: &[usize]) -> usize {
        let shares = |&&other: &&usize| other != place && self.spans[other] == self.spans[place];
        others.iter().filter(shares).count()
    }

    /// A node that `suits` and is not yet `chosen`, at random from those that have the fewest
    /// neighbours among the chosen.
    pub fn pick(
        &self,
        chosen: &[usize],
        suits: impl Fn(usize) -> bool,
        rng: &mut impl Rng,
    ) -> Option<usize> {
        let mut used: SmallVec<[_; 4]> = chosen.iter().map(|&place| &self.spans[place]).collect();
        used.sort_by_key(|span| span.start);
        // Each part of `order` is listed with the number of neighbours that its nodes would have.
        let (mut parts, mut end) = (SmallVec::<[(usize, &[usize]); 8]>::new(), 0);
        for rack in used.chunk_by(|one, other| one == other) {
            parts.push((0, &self.order[end..rack[0].start]));
            end = rack[0].end;
            parts.push((rack.len(), &self.order[rack[0].start..end]));
        }
        parts.push((0, &self.order[end..]));
        parts.sort_by_key(|(neighbours, _)| *neighbours);

        let suits = |place: &usize| !chosen.contains(place) && suits(*place);
        parts.chunk_by(|one, other| one.0 == other.0).find_map(|equals| {
            let equals = || equals.iter().map(|(_, nodes)| *nodes);
            let count: usize = equals().map(<[usize]>::len).sum();
            let draws = if count > DRAWS { DRAWS } else { 0 };
            let mut drawn = (0..draws).filter_map(|_| nth(equals(), rng.random_range(0..count)));
            let found = drawn.find(suits);
            found.or_else(|| equals().flatten().copied().filter(suits).choose(rng))
        })
    }
}

fn nth<'a>(parts: impl Iterator<Item = &'a [usize]>, mut index: usize) -> Option<usize> {
    for part in parts {
        match part.get(index) {
            Some(&found) => return Some(found),
            None => index -= part.len(),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::collections::BTreeSet;

    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    fn scattered(nodes: usize, racks: usize, rng: &mut StdRng) -> (Vec<String>, Racks) {
        let names: Vec<_> = (0..nodes).map(|_| rng.random_range(0..racks).to_string()).collect();
        let racks = Racks::new(names.iter().map(String::as_str));
        (names, racks)
    }

    #[test]
    fn it_picks_every_node_that_a_search_of_all_would_and_no_other() {
        let rng = &mut StdRng::seed_from_u64(1);
        for _ in 0..100 {
            let (nodes, share) = (rng.random_range(0..40), rng.random());
            let (names, racks) = scattered(nodes, rng.random_range(1..5), rng);
            assert_eq!(racks.are_several(), names.iter().any(|name| *name != names[0]));
            let suits: Vec<_> = (0..nodes).map(|_| rng.random_bool(share)).collect();
            let chosen: Vec<_> = (0..nodes).filter(|_| rng.random_bool(0.1)).collect();
            let rank = |&at: &usize| chosen.iter().filter(|&&it| names[it] == names[at]).count();
            let free = || (0..nodes).filter(|place| suits[*place] && !chosen.contains(place));
            let best = free().map(|place| rank(&place)).min();
            let expected: BTreeSet<_> = free().filter(|place| Some(rank(place)) == best).collect();
            let picks = (0..20 * expected.len().max(1))
                .filter_map(|_| racks.pick(&chosen, |place| suits[place], rng));
            assert_eq!(BTreeSet::from_iter(picks), expected);
        }
    }

    #[test]
    fn a_pick_looks_at_few_of_a_thousand_nodes() {
        let rng = &mut StdRng::seed_from_u64(2);
        for count in [1, 2, 25] {
            let ((_, racks), looks) = (scattered(1000, count, rng), Cell::new(0));
            let suits = |place: usize| {
                looks.set(looks.get() + 1);
                place >= 100
            };
            for _ in 0..100 {
                let mut chosen = Vec::new();
                while chosen.len() < 3 {
                    chosen.push(racks.pick(&chosen, suits, rng).unwrap());
                }
            }
            assert!(looks.get() < 400, "{}", looks.get());
        }
    }
}

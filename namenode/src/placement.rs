//! Choosing the data nodes for a new block.

use basalt_proto::block::DataNodeInfo;
use basalt_proto::layout::fewest_replicas;
use basalt_proto::{Error, Result, error};
use bytesize::ByteSize;
use rand::Rng;

use crate::racks::Racks;

/// A registered data node.
pub struct Candidate<'a> {
    pub node: &'a DataNodeInfo,
    pub alive: bool,
    /// The node has missed fewer than three heartbeats.
    pub prompt: bool,
    pub draining: bool,
    pub available: u64,
    pub short_of_inodes: bool,
}

/// The registered data nodes, each at its place in [`racks`](Self::racks).
pub trait Candidates {
    fn racks(&self) -> &Racks;
    /// How many are not being decommissioned.
    fn staying(&self) -> usize;
    fn place_of(&self, id: u64) -> Option<usize>;
    fn at(&self, place: usize) -> Candidate<'_>;
}

#[derive(Default)]
pub struct Demand<'a> {
    pub replication: u32,
    pub block_size: u64,
    /// The node that the writer runs on; 0 if none.
    pub local_node: u64,
    /// Nodes that the writer could not reach.
    pub excluded: &'a [u64],
    /// The block belongs to one of Basalt's own files.
    pub is_system: bool,
}

impl Demand<'_> {
    fn is_met_by(&self, candidate: &Candidate, only_prompt: bool) -> bool {
        candidate.alive
            && (candidate.prompt || !only_prompt)
            && !candidate.draining
            && candidate.available >= self.block_size
            && !self.excluded.contains(&candidate.node.id)
    }
}

/// A pipeline of as many nodes as the demand asks for and the cluster can give: the writer's own
/// first, then on racks not yet used, and otherwise at random.
pub fn place(
    registered: &impl Candidates,
    demand: &Demand,
    rng: &mut impl Rng,
) -> Result<Vec<DataNodeInfo>> {
    let least = fewest_replicas(registered.staying(), demand.replication);
    [true, false]
        .into_iter()
        .map(|only_prompt| grow(Vec::new(), registered, demand, only_prompt, rng))
        .find(|pipeline| pipeline.len() >= least)
        .ok_or_else(|| why_too_few(registered, demand, least))
}

/// `pipeline`, lengthened towards the demand by as many nodes as can be found.
pub fn extend(
    pipeline: Vec<DataNodeInfo>,
    registered: &impl Candidates,
    demand: &Demand,
    rng: &mut impl Rng,
) -> Vec<DataNodeInfo> {
    let is_prompt = |place| demand.is_met_by(&registered.at(place), true);
    let only_prompt = registered.racks().pick(&[], is_prompt, rng).is_some();
    grow(pipeline, registered, demand, only_prompt, rng)
}

fn grow(
    mut pipeline: Vec<DataNodeInfo>,
    registered: &impl Candidates,
    demand: &Demand,
    only_prompt: bool,
    rng: &mut impl Rng,
) -> Vec<DataNodeInfo> {
    let suits = |place| demand.is_met_by(&registered.at(place), only_prompt);
    let mut chosen: Vec<_> = pipeline.iter().filter_map(|it| registered.place_of(it.id)).collect();
    let local = registered.place_of(demand.local_node);
    let mut local = local.filter(|&place| !chosen.contains(&place) && suits(place));
    while pipeline.len() < demand.replication as usize
        && let Some(next) = local.take().or_else(|| registered.racks().pick(&chosen, suits, rng))
    {
        chosen.push(next);
        pipeline.push(registered.at(next).node.clone());
    }
    pipeline
}

/// Why fewer than `least` nodes can take the block.
fn why_too_few(registered: &impl Candidates, demand: &Demand, least: usize) -> Error {
    let total = registered.racks().nodes();
    if total == 0 {
        return error!(Unavailable, "no data node has joined the cluster");
    }
    let need = if least == 1 { "a block needs one" } else { "a block needs two" };
    let all = (0..total).map(|place| registered.at(place));
    let mut nodes: Vec<_> = all.filter(|it| it.alive && !it.draining).collect();
    if nodes.len() < least {
        let count = nodes.len();
        return error!(Unavailable, "too few data nodes are alive: {count} of {total}, and {need}");
    }
    let lacking = nodes.iter().filter(|it| it.short_of_inodes && it.available < demand.block_size);
    let why = match lacking.count() {
        0 => String::new(),
        1 => "; one is out of inodes".into(),
        count => format!("; {count} are out of inodes"),
    };
    nodes.retain(|candidate| candidate.available >= demand.block_size);
    if nodes.len() < least {
        let (count, size) = (nodes.len(), ByteSize(demand.block_size));
        return error!(
            NoSpace,
            "too few live data nodes have {size} free: {count} of {total}, and {need}{why}"
        );
    }
    let count = nodes.iter().filter(|candidate| demand.is_met_by(candidate, false)).count();
    error!(Unavailable, "too few data nodes can be reached: {count} of {total}, and {need}")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use basalt_proto::ErrorKind;
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    /// Each node is its rack's letter, then `!` if it is dead, `?` if late, `-` if draining or `=`
    /// if full. Ids count from 1.
    struct Written(Vec<(DataNodeInfo, &'static str)>, Racks);

    impl Written {
        fn new(cluster: &'static str) -> Self {
            let node =
                |(id, text): (u64, &'static str)| (DataNodeInfo { id, ..Default::default() }, text);
            let nodes = cluster.split_whitespace();
            Self((1..).zip(nodes.clone()).map(node).collect(), Racks::new(nodes.map(|it| &it[..1])))
        }
    }

    impl Candidates for Written {
        fn racks(&self) -> &Racks {
            &self.1
        }

        fn staying(&self) -> usize {
            self.0.iter().filter(|(_, text)| !text.ends_with('-')).count()
        }

        fn place_of(&self, id: u64) -> Option<usize> {
            self.0.iter().position(|(node, _)| node.id == id)
        }

        fn at(&self, place: usize) -> Candidate<'_> {
            let (node, text) = &self.0[place];
            Candidate {
                node,
                alive: !text.ends_with('!'),
                prompt: !text.ends_with('?'),
                draining: text.ends_with('-'),
                available: if text.ends_with('=') { 99 } else { 100 },
                short_of_inodes: false,
            }
        }
    }

    fn choose(cluster: &'static str, demand: &Demand, seed: u64) -> Result<Vec<u64>> {
        let pipeline = place(&Written::new(cluster), demand, &mut StdRng::seed_from_u64(seed))?;
        Ok(pipeline.iter().map(|node| node.id).collect())
    }

    fn copies(replication: u32) -> Demand<'static> {
        Demand { replication, block_size: 100, ..Demand::default() }
    }

    #[test]
    fn the_writers_node_leads_and_racks_differ() {
        for seed in 0..50 {
            let demand = Demand { local_node: 2, ..copies(3) };
            let pipeline = choose("a a a a b b! c c=", &demand, seed).unwrap();
            assert!(pipeline == [2, 5, 7] || pipeline == [2, 7, 5], "{pipeline:?}");
        }
    }

    #[test]
    fn a_pipeline_is_extended_to_a_new_rack_first_and_never_to_a_member() {
        let cluster = Written::new("a a a b b? c!");
        for seed in 0..20 {
            let members = cluster.0[..2].iter().map(|(node, _)| node.clone()).collect();
            let pipeline = extend(members, &cluster, &copies(9), &mut StdRng::seed_from_u64(seed));
            assert_eq!(Vec::from_iter(pipeline.iter().map(|node| node.id)), [1, 2, 4, 3]);
        }
    }

    #[test]
    fn blocks_spread_evenly_over_distinct_nodes() {
        let mut load = [0; 6];
        for seed in 0..1000 {
            let pipeline = BTreeSet::from_iter(choose("a a a a a a", &copies(3), seed).unwrap());
            assert_eq!(pipeline.len(), 3);
            pipeline.into_iter().for_each(|id| load[id as usize - 1] += 1);
        }
        assert!(load.iter().all(|blocks| (430..570).contains(blocks)), "{load:?}");
    }

    #[test]
    fn only_a_lone_node_or_a_file_that_asks_gets_one_copy() {
        assert_eq!(choose("a", &copies(3), 0), Ok(vec![1]));
        assert_eq!(choose("a- a", &copies(3), 0), Ok(vec![2]));
        assert_eq!(choose("a! a a!", &copies(1), 0), Ok(vec![2]));
        assert_eq!(choose("a! a a", &copies(3), 0).unwrap().len(), 2);
        assert_eq!(choose("a? a a- a", &copies(3), 0).unwrap().len(), 2);
        assert_eq!(choose("a? a a?", &copies(3), 0).unwrap().len(), 3);

        let cut_off = Demand { excluded: &[1, 3], ..copies(3) };
        for (cluster, demand, kind, cause) in [
            ("", copies(3), ErrorKind::Unavailable, "no data node"),
            ("a! a", copies(3), ErrorKind::Unavailable, "alive: 1 of 2"),
            ("a! a a!", copies(3), ErrorKind::Unavailable, "alive: 1 of 3"),
            ("a a a", cut_off, ErrorKind::Unavailable, "reached: 1 of 3"),
            ("a= a a=", copies(2), ErrorKind::NoSpace, "free: 1 of 3"),
        ] {
            let error = choose(cluster, &demand, 0).unwrap_err();
            assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
        }
    }
}

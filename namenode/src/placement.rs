//! Choosing the data nodes for a new block.

use basalt_proto::block::DataNodeInfo;
use basalt_proto::layout::fewest_replicas;
use basalt_proto::{Result, bail};
use bytesize::ByteSize;
use rand::Rng;
use rand::seq::SliceRandom;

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

/// A pipeline of as many nodes as the demand asks for and the cluster can give: the writer's own
/// first, then on racks not yet used, and otherwise at random.
pub fn place(
    registered: &[Candidate],
    demand: &Demand,
    rng: &mut impl Rng,
) -> Result<Vec<DataNodeInfo>> {
    Ok(grow(Vec::new(), usable(registered, demand)?, demand, rng))
}

/// `pipeline`, lengthened towards the demand by as many nodes as can be found.
pub fn extend(
    pipeline: Vec<DataNodeInfo>,
    registered: &[Candidate],
    demand: &Demand,
    rng: &mut impl Rng,
) -> Vec<DataNodeInfo> {
    let mut others = usable(registered, &Demand { replication: 1, ..*demand }).unwrap_or_default();
    others.retain(|node| pipeline.iter().all(|member| member.id != node.id));
    grow(pipeline, others, demand, rng)
}

fn grow(
    mut pipeline: Vec<DataNodeInfo>,
    mut usable: Vec<&DataNodeInfo>,
    demand: &Demand,
    rng: &mut impl Rng,
) -> Vec<DataNodeInfo> {
    usable.shuffle(rng);
    while pipeline.len() < demand.replication as usize {
        let rank = |node: &DataNodeInfo| {
            let neighbours = pipeline.iter().filter(|chosen| chosen.rack == node.rack).count();
            (node.id != demand.local_node, neighbours)
        };
        let Some(best) = (0..usable.len()).min_by_key(|&index| rank(usable[index])) else { break };
        pipeline.push(usable.swap_remove(best).clone());
    }
    pipeline
}

/// The nodes that could take the block, or why there are too few.
fn usable<'a>(registered: &[Candidate<'a>], demand: &Demand) -> Result<Vec<&'a DataNodeInfo>> {
    let total = registered.len();
    let staying = registered.iter().filter(|candidate| !candidate.draining).count();
    let least = fewest_replicas(staying, demand.replication);
    let need = if least == 1 { "a block needs one" } else { "a block needs two" };
    let mut nodes: Vec<_> =
        registered.iter().filter(|candidate| candidate.alive && !candidate.draining).collect();
    if total == 0 {
        bail!(Unavailable, "no data node has joined the cluster");
    }
    if nodes.len() < least {
        bail!(Unavailable, "too few data nodes are alive: {} of {total}, and {need}", nodes.len());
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
        bail!(
            NoSpace,
            "too few live data nodes have {size} free: {count} of {total}, and {need}{why}"
        );
    }
    nodes.retain(|candidate| !demand.excluded.contains(&candidate.node.id));
    if nodes.len() < least {
        let count = nodes.len();
        bail!(Unavailable, "too few data nodes can be reached: {count} of {total}, and {need}");
    }
    if nodes.iter().filter(|candidate| candidate.prompt).count() >= least {
        nodes.retain(|candidate| candidate.prompt);
    }
    Ok(nodes.into_iter().map(|candidate| candidate.node).collect())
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
    fn choose(cluster: &str, demand: &Demand, seed: u64) -> Result<Vec<u64>> {
        let info = |(id, node): (u64, &str)| DataNodeInfo {
            id,
            rack: node[..1].into(),
            ..Default::default()
        };
        let infos: Vec<_> = (1..).zip(cluster.split_whitespace()).map(info).collect();
        let candidates =
            infos.iter().zip(cluster.split_whitespace()).map(|(node, text)| Candidate {
                node,
                alive: !text.ends_with('!'),
                prompt: !text.ends_with('?'),
                draining: text.ends_with('-'),
                available: if text.ends_with('=') { 99 } else { 100 },
                short_of_inodes: false,
            });
        let candidates: Vec<_> = candidates.collect();
        let pipeline = place(&candidates, demand, &mut StdRng::seed_from_u64(seed))?;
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

//! A round of mixed faults: episodes of up to three at once, chosen by the seed.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use tokio::time::sleep;

use self::Fault::*;
use crate::disk::Condition;
use crate::lab::Lab;
use crate::load::Load;
use crate::network::{Link, NODES};
use crate::operator::{self, Operator};
use crate::{Round, audit, descriptors, note, record};

/// So that no step is as long as the half hour for which HBase's nonces last.
const MOST_CLOCK_SECONDS: i64 = 12 * 60;
/// Far longer than the TTL of the load's table.
const LEAP_SECONDS: RangeInclusive<i64> = 300 * 86_400..=400 * 86_400;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    /// The node starts again at once.
    Crash,
    PowerCut,
    Freeze,
    /// Every node is stopped together. It comes alone.
    FreezeOfAll,
    Isolation,
    /// The node and the next are cut off from the other three.
    Partition,
    /// Only the link between the node and the next is cut.
    BrokenLink,
    Deafness,
    Muteness,
    /// Only blocks reach the node, or leave it. That tells once its regions have been served elsewhere
    /// for a while, so it comes alone, and lasts.
    CallsCut,
    Delay,
    ClockStep,
    /// The node's wall clock is about a year out, either way, until the episode ends.
    ClockLeap,
    /// The same, of several nodes' clocks together, or of all.
    ClockLeapOfMany,
    NearlyFullDisk,
    FullDisk,
    /// Fewer are free than a data node leaves to the quorums. The node must bear it.
    FewInodes,
    /// None is free. The node may be made to start like that.
    NoInodes,
    /// More idle connections than the node has descriptors. It must bear them.
    Flood,
    NoDescriptors,
    IoErrors,
    Wipe,
    FlipsInReplicas,
    /// The node restarts on what is left, if it will. Afterwards its disk is replaced.
    FlipsAnywhere,
    /// The node restarts on the image of its disk that was taken as the episode began.
    EarlierImage,
    /// The node restarts with some of its quorum members' files cut short, and must mend them itself.
    CutMetadata,
    /// The same with flipped bits.
    FlipsInMetadata,
}

const PASSING: &[Fault] = &[
    Kill,
    Crash,
    PowerCut,
    Freeze,
    FreezeOfAll,
    Isolation,
    Partition,
    BrokenLink,
    Deafness,
    Muteness,
    CallsCut,
    Delay,
    ClockStep,
    ClockLeap,
    ClockLeapOfMany,
    NearlyFullDisk,
    FullDisk,
    FewInodes,
    NoInodes,
    Flood,
    NoDescriptors,
];
/// These destroy a copy, so they come one at a time, and the cluster may mend in between.
const DESTRUCTIVE: &[Fault] =
    &[IoErrors, Wipe, FlipsInReplicas, FlipsAnywhere, EarlierImage, CutMetadata, FlipsInMetadata];

struct Episode {
    faults: Vec<(Fault, usize)>,
    length: Duration,
}

pub async fn run(round: &Round) -> Result<()> {
    let mut random = StdRng::seed_from_u64(round.seed);
    let episodes = plan(round.faults, &mut random);
    let sizes = [("flush", [32, 128]), ("split", [128, 512]), ("log", [128, 1024])];
    let sizes = sizes.map(|(name, [least, most])| {
        format!("regionserver.{name}_size={}KiB", random.random_range(least..=most))
    });
    note!("{sizes:?}");
    let mut lab = Lab::start(random, &sizes.each_ref().map(String::as_str)).await?;
    let load = Load::start(&mut lab, &["b", "c", "e", "g"], round.class_path.as_deref()).await?;
    let operator = Operator::start(&lab.observer, &mut lab.random);
    for episode in episodes {
        load.progress(&mut lab).await?;
        episode.play(&mut lab).await?;
    }
    operator.stop().await?;
    audit::everything(&mut lab, load).await
}

fn plan(mut faults: usize, random: &mut StdRng) -> Vec<Episode> {
    let (mut episodes, mut deck) = (Vec::new(), Vec::new());
    while faults > 0 {
        let mut nodes: Vec<_> = (0..NODES).collect();
        nodes.shuffle(random);
        nodes.truncate(faults.min(*[1, 1, 2, 2, 3].choose(random).expect("there are some")));
        let mut chosen: Vec<(Fault, usize)> = Vec::new();
        for node in nodes {
            if deck.is_empty() {
                deck = [PASSING, DESTRUCTIVE].concat();
                deck.shuffle(random);
            }
            let fits = |fault: &mut Fault| chosen.iter().all(|&(other, _)| fault.goes_with(other));
            chosen.extend(deck.pop_if(fits).map(|fault| (fault, node)));
        }
        faults -= chosen.len();
        let least = if chosen.iter().any(|it| it.0 == CallsCut) { 7000 } else { 2000 };
        let length = Duration::from_millis(random.random_range(least..8000));
        episodes.push(Episode { faults: chosen, length });
    }
    episodes
}

impl Episode {
    async fn play(&self, lab: &mut Lab) -> Result<()> {
        operator::give_regions(&lab.observer, self.faults.iter().map(|it| it.1)).await?;
        for &(fault, node) in &self.faults {
            note!("{fault:?} of node {}", node + 1);
            record::count(format!("faults: {fault:?}"));
            fault.inject(node, lab)?;
            sleep(Duration::from_millis(lab.random.random_range(0..1000))).await;
        }
        sleep(self.length).await;
        note!("the faults end");
        lab.network.heal();
        for &(fault, node) in &self.faults {
            fault.end(node, lab)?;
        }
        if self.faults.iter().any(|(fault, _)| DESTRUCTIVE.contains(fault)) {
            audit::is_whole(lab).await?;
        }
        Ok(())
    }
}

impl Fault {
    fn goes_with(self, other: Self) -> bool {
        let both = [self, other];
        !both.contains(&CallsCut)
            && !both.contains(&FreezeOfAll)
            && !both.iter().all(|fault| DESTRUCTIVE.contains(fault))
    }

    fn inject(self, node: usize, lab: &mut Lab) -> Result<()> {
        let next = (node + 1) % NODES;
        let is_across = |from, to, side: &[usize]| side.contains(&from) != side.contains(&to);
        let around = |from, to| is_across(from, to, &[node]);
        match self {
            Kill | PowerCut | Wipe => lab.kill(node)?,
            Crash => {
                lab.kill(node)?;
                lab.node(node).start();
            }
            Freeze => lab.node(node).signal(Signal::STOP),
            FreezeOfAll => lab.cluster.nodes.iter().for_each(|node| node.signal(Signal::STOP)),
            Isolation => lab.network.set(Link::Cut, around),
            Partition => lab.network.set(Link::Cut, |from, to| is_across(from, to, &[node, next])),
            BrokenLink => lab
                .network
                .set(Link::Cut, |from, to| [(from, to), (to, from)].contains(&(node, next))),
            Deafness => lab.network.set(Link::Cut, |_, to| to == node),
            Muteness => lab.network.set(Link::Cut, |from, _| from == node),
            CallsCut => lab.network.set(Link::BlocksOnly, around),
            Delay => {
                let delay = Duration::from_millis(lab.random.random_range(10..400));
                lab.network.set(Link::Slow(delay), around);
            }
            ClockStep => {
                let seconds = lab.random.random_range(-MOST_CLOCK_SECONDS..=MOST_CLOCK_SECONDS);
                note!("its clock is {seconds} s ahead");
                lab.clocks[node].set(seconds);
            }
            ClockLeap | ClockLeapOfMany => {
                let count = if self == ClockLeap { 1 } else { lab.random.random_range(2..=NODES) };
                let sign = if lab.random.random_ratio(2, 3) { 1 } else { -1 };
                let seconds = sign * lab.random.random_range(LEAP_SECONDS);
                note!("{count} clocks are {seconds} s ahead");
                (node..node + count).for_each(|node| lab.clocks[node % NODES].set(seconds));
            }
            NearlyFullDisk => lab.disks[node].set_condition(Condition::NearlyFull),
            FullDisk => lab.disks[node].set_condition(Condition::Full),
            FewInodes => lab.disks[node].set_condition(Condition::Inodes(200)),
            NoInodes => {
                lab.disks[node].set_condition(Condition::Inodes(0));
                if lab.random.random() {
                    Crash.inject(node, lab)?;
                }
            }
            Flood => lab.floods.push(descriptors::flood(&lab.cluster.nodes[node])),
            NoDescriptors => descriptors::withhold(lab.node(node))?,
            IoErrors => {
                let odds = lab.random.random_range(5..200);
                lab.disks[node].set_condition(Condition::Failing(odds));
            }
            FlipsInReplicas => {
                note!("{:?}", lab.disks[node].flip_bits(20, audit::holds_replicas))
            }
            EarlierImage => lab.disks[node].take_image(),
            CutMetadata | FlipsInMetadata => {
                lab.kill(node)?;
                let disk = &lab.disks[node];
                let harmed = match self {
                    CutMetadata => disk.cut_files(3, is_metadata),
                    _ => disk.flip_bits(3, is_metadata),
                };
                note!("{harmed:?}");
                lab.node(node).start();
            }
            FlipsAnywhere => {
                lab.kill(node)?;
                note!("{:?}", lab.disks[node].flip_bits(2, is_read_at_a_start));
                lab.node(node).start();
            }
        }
        Ok(())
    }

    fn end(self, node: usize, lab: &mut Lab) -> Result<()> {
        lab.disks[node].set_condition(Condition::Healthy);
        match self {
            Freeze => lab.node(node).signal(Signal::CONT),
            Flood => lab.floods.clear(),
            FreezeOfAll => lab.cluster.nodes.iter().for_each(|node| node.signal(Signal::CONT)),
            ClockLeap => lab.clocks[node].set(0),
            ClockLeapOfMany => lab.clocks.iter().for_each(|clock| clock.set(0)),
            // A node may stop at a disk error, or give the disk up until its next start.
            Kill | PowerCut | FullDisk | NoInodes | NoDescriptors | IoErrors | Wipe
            | FlipsAnywhere | EarlierImage => {
                lab.kill(node)?;
                match self {
                    PowerCut => lab.disks[node].lose_power(),
                    IoErrors if lab.random.random() => lab.disks[node].lose_power(),
                    EarlierImage => lab.disks[node].restore_image(),
                    Wipe | FlipsAnywhere => lab.disks[node].wipe(),
                    _ => {}
                }
                lab.node(node).start();
            }
            _ => {}
        }
        Ok(())
    }
}

fn is_read_at_a_start(path: &Path) -> bool {
    let unread = [".left-", ".damaged/", "/OPTIONS-", "/LOCK", "/LOG", ".fence", "/spare-inodes/"];
    !audit::holds_replicas(path) && !unread.iter().any(|it| path.to_string_lossy().contains(it))
}

fn is_metadata(path: &Path) -> bool {
    is_read_at_a_start(path)
        && ["data/namenode", "data/master"].iter().any(|it| path.starts_with(it))
}

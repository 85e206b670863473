//! Judges each file's blocks, prints what is wrong, and keeps the totals.

use std::collections::{HashMap, HashSet};

use basalt_proto::block::{DataNodeInfo, LocatedBlock};
use basalt_proto::namenode::DataNodeHealth;

use super::walk::Entry;
use super::{Options, printable};
use crate::reports::{AdminState, rack_path, storage_id};

pub struct Report {
    options: Options,
    pool: String,
    live_nodes: HashMap<u64, AdminState>,
    live_racks: usize,
    /// How many nodes, alive or not, are registered and not being decommissioned.
    staying_nodes: usize,
    default_replication: u32,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    directories: u64,
    links: u64,
    files: Tally,
    /// Those that were not checked.
    open_files: Tally,
    open_files_blocks: u64,
    corrupt_files: u64,
    blocks: u64,
    missing: Tally,
    corrupt: Tally,
    over_replicated: u64,
    under_replicated: u64,
    mis_replicated: u64,
    replicas: u64,
    expected_replicas: u64,
    missing_replicas: u64,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    count: u64,
    bytes: u64,
}

impl Tally {
    fn add(&mut self, bytes: u64) {
        (self.count, self.bytes) = (self.count + 1, self.bytes + bytes);
    }
}

impl Report {
    pub fn new(
        options: Options,
        pool: String,
        nodes: Vec<DataNodeHealth>,
        replication: u32,
    ) -> Self {
        let live =
            nodes.iter().filter(|it| it.alive).filter_map(|it| Some((it.node.as_ref()?, it)));
        Self {
            options,
            pool,
            live_racks: racks(live.clone().filter(|(_, it)| !it.draining).map(|(node, _)| node)),
            live_nodes: live.map(|(node, health)| (node.id, AdminState::of(health))).collect(),
            staying_nodes: nodes.iter().filter(|node| !node.draining).count(),
            default_replication: replication,
            totals: Totals::default(),
        }
    }

    pub fn add(&mut self, entry: &Entry, out: &mut String) {
        let (status, path) = (&entry.status, printable(&entry.path));
        let blocks = entry.blocks.len() + usize::from(entry.open_block.is_some());
        let Options { files, open_files, only_corrupt, .. } = self.options;
        if only_corrupt {
            for located in entry.blocks.iter().filter(|located| located.sound == 0) {
                let block = located.block.unwrap_or_default();
                self.totals.missing.add(block.length);
                *out += &format!("blk_{}\t{}\t{path}\n", block.id, status.replication);
            }
        } else if status.is_directory || !status.link.is_empty() {
            let (count, kind) = match status.is_directory {
                true => (&mut self.totals.directories, "dir"),
                false => (&mut self.totals.links, "symlink"),
            };
            *count += 1;
            out.extend(files.then(|| format!("{path} <{kind}>\n")));
        } else if status.is_open && !open_files {
            self.totals.open_files.add(status.length);
            self.totals.open_files_blocks += blocks as u64;
        } else {
            self.totals.files.add(status.length);
            let (length, replication) = (status.length, status.replication);
            let mark = if status.is_open { ", OPENFORWRITE" } else { "" };
            let heading = format!(
                "{path} {length} bytes, replicated: replication={replication}, {blocks} block(s){mark}: "
            );
            let faults = self.check_blocks(entry, &path);
            if files || status.is_open {
                let faults = if faults.is_empty() { " OK\n".to_owned() } else { faults.concat() };
                *out += &(heading + &faults);
            } else {
                out.extend(faults.iter().map(|fault| match fault.starts_with('\n') {
                    true => fault.clone(),
                    false => format!("\n{path}:{fault}"),
                }));
            }
            if files && self.options.blocks {
                self.list_blocks(entry, out);
            }
        }
    }

    /// Counts the file's finished blocks, and returns a line for each fault.
    fn check_blocks(&mut self, entry: &Entry, path: &str) -> Vec<String> {
        let replication = entry.status.replication as usize;
        let expected = replication.min(self.staying_nodes).max(1);
        let (mut faults, mut missing, mut corrupt) =
            (Vec::new(), Tally::default(), Tally::default());
        for located in &entry.blocks {
            let (block, sound) = (located.block.unwrap_or_default(), sound(located));
            let [live, leaving, left] =
                [AdminState::InService, AdminState::Decommissioning, AdminState::Decommissioned]
                    .map(|state| sound.iter().filter(|node| self.state(node) == state).count());
            let name = self.block_name(located);
            let totals = &mut self.totals;
            totals.blocks += 1;
            totals.replicas += sound.len() as u64;
            totals.expected_replicas += expected as u64;
            totals.over_replicated += u64::from(live > replication);
            if sound.is_empty() && located.damaged == 0 {
                missing.add(block.length);
                totals.missing.add(block.length);
            } else if sound.is_empty() {
                corrupt.add(block.length);
                totals.corrupt.add(block.length);
                faults.push(format!(
                    "\n{path}: CORRUPT blockpool {} block blk_{}\n",
                    self.pool, block.id
                ));
            } else if sound.len() < expected {
                totals.under_replicated += 1;
                totals.missing_replicas += (expected - sound.len()) as u64;
                faults.push(format!(
                    "  Under replicated {name}. Target Replicas is {expected} but found {live} live replica(s), \
                     {left} decommissioned replica(s), {leaving} decommissioning replica(s).\n"
                ));
            }
            if expected > 1 && self.live_racks > 1 && racks(sound.iter()) == 1 {
                totals.mis_replicated += 1;
                faults.push(format!(
                    "  Replica placement policy is violated for {name}. \
                     Block should be additionally replicated on 1 more rack(s).\n"
                ));
            }
        }
        self.totals.corrupt_files += u64::from(missing.count + corrupt.count > 0);
        for (fault, Tally { count, bytes }) in [("MISSING", missing), ("CORRUPT", corrupt)] {
            faults.extend(
                (count > 0).then(|| format!(" {fault} {count} blocks of total size {bytes} B.\n")),
            );
        }
        faults
    }

    fn list_blocks(&self, entry: &Entry, out: &mut String) {
        for (number, located) in entry.blocks.iter().chain(&entry.open_block).enumerate() {
            let (name, length) =
                (self.block_name(located), located.block.unwrap_or_default().length);
            let live =
                sound(located).iter().filter(|node| self.state(node) == AdminState::InService);
            let state = if located.open {
                *out += "\nUnder Construction Block:\n";
                format!("Expected_repl={}{}", located.nodes.len(), self.replicas(located))
            } else if located.sound + located.damaged == 0 {
                "MISSING!".to_owned()
            } else {
                format!("Live_repl={}{}", live.count(), self.replicas(located))
            };
            *out += &format!("{number}. {name} len={length} {state}\n");
        }
        out.push('\n');
    }

    /// The block's replicas on live nodes, in as much detail as was asked for.
    fn replicas(&self, located: &LocatedBlock) -> String {
        let Options { locations, racks, replica_details, .. } = self.options;
        if !(locations || racks || replica_details) {
            return String::new();
        }
        let describe = |(place, node): (usize, &DataNodeInfo)| {
            let state = match self.state(node) {
                _ if !located.open && place >= located.sound as usize => {
                    let is_corrupt = located.damaged > 0 && self.live_nodes.contains_key(&node.id);
                    is_corrupt.then_some("(CORRUPT)")?
                }
                AdminState::InService => "(LIVE)",
                AdminState::Decommissioning => "(DECOMMISSIONING)",
                AdminState::Decommissioned => "(DECOMMISSIONED)",
            };
            let (address, state) =
                (&node.transfer_address, if replica_details { state } else { "" });
            Some(match racks {
                true => format!("{}/{address}{state}", rack_path(&node.rack)),
                false => format!(
                    "DatanodeInfoWithStorage[{address},{},DISK]{state}",
                    storage_id(node.id)
                ),
            })
        };
        let replicas: Vec<_> = located.nodes.iter().enumerate().filter_map(describe).collect();
        format!("  [{}]", replicas.join(", "))
    }

    fn state(&self, node: &DataNodeInfo) -> AdminState {
        self.live_nodes.get(&node.id).copied().unwrap_or(AdminState::InService)
    }

    fn block_name(&self, located: &LocatedBlock) -> String {
        let block = located.block.unwrap_or_default();
        format!("{}:blk_{}_{}", self.pool, block.id, block.gen_stamp)
    }

    pub fn is_healthy(&self) -> bool {
        self.totals.missing.count + self.totals.corrupt.count == 0
    }

    pub fn verdict(&self) -> &'static str {
        if self.is_healthy() { "HEALTHY" } else { "CORRUPT" }
    }

    pub fn summary(&self) -> String {
        let Totals { files, open_files, blocks, missing, corrupt, .. } = self.totals;
        let totals = &self.totals;
        let of_blocks = |count| share(count, blocks);
        let note = |applies: bool, text: String| {
            if applies { format!(" ({text})") } else { String::new() }
        };
        let has_open = open_files.count > 0;
        let mut lines = vec![
            format!("\nStatus: {}", self.verdict()),
            format!(" Number of data-nodes:\t{}", self.live_nodes.len()),
            format!(" Number of racks:\t\t{}", self.live_racks),
            format!(" Total dirs:\t\t\t{}", totals.directories),
            format!(" Total symlinks:\t\t{}", totals.links),
            "\nReplicated Blocks:".to_owned(),
            format!(" Total size:\t{} B", files.bytes)
                + &note(has_open, format!("Total open files size: {} B", open_files.bytes)),
            format!(" Total files:\t{}", files.count)
                + &note(has_open, format!("Files currently being written: {}", open_files.count)),
            format!(" Total blocks (validated):\t{blocks}")
                + &note(blocks > 0, format!("avg. block size {} B", files.bytes / blocks.max(1)))
                + &note(
                    has_open,
                    format!("Total open file blocks (not validated): {}", totals.open_files_blocks),
                ),
        ];
        if !self.is_healthy() {
            let rule = format!("  {}", "*".repeat(32));
            lines.extend([rule.clone(), format!("  CORRUPT FILES:\t{}", totals.corrupt_files)]);
            for (fault, Tally { count, bytes }) in [("MISSING", missing), ("CORRUPT", corrupt)] {
                lines.extend(
                    (count > 0).then(|| {
                        format!("  {fault} BLOCKS:\t{count}\n  {fault} SIZE:\t\t{bytes} B")
                    }),
                );
            }
            lines.push(rule);
        }
        lines.extend([
            format!(
                " Minimally replicated blocks:\t{}",
                of_blocks(blocks - missing.count - corrupt.count)
            ),
            format!(" Over-replicated blocks:\t{}", of_blocks(totals.over_replicated)),
            format!(" Under-replicated blocks:\t{}", of_blocks(totals.under_replicated)),
            format!(" Mis-replicated blocks:\t\t{}", of_blocks(totals.mis_replicated)),
            format!(" Default replication factor:\t{}", self.default_replication),
            format!(
                " Average block replication:\t{:?}",
                totals.replicas as f32 / blocks.max(1) as f32
            ),
            format!(" Missing blocks:\t\t{}", missing.count),
            format!(" Corrupt blocks:\t\t{}", corrupt.count),
            format!(
                " Missing replicas:\t\t{}",
                share(totals.missing_replicas, totals.expected_replicas)
            ),
        ]);
        lines.join("\n") + "\n"
    }
}

/// The live nodes that have a healthy replica.
fn sound(located: &LocatedBlock) -> &[DataNodeInfo] {
    located.nodes.get(..located.sound as usize).unwrap_or_default()
}

fn racks<'a>(nodes: impl Iterator<Item = &'a DataNodeInfo>) -> usize {
    nodes.map(|node| &node.rack).collect::<HashSet<_>>().len()
}

fn share(part: u64, whole: u64) -> String {
    match whole {
        0 => part.to_string(),
        _ => format!("{part} ({:?} %)", part as f32 * 100.0 / whole as f32),
    }
}

//! Several disks, and the loss of one.

use basalt_proto::ErrorKind::*;

use super::*;

/// A node's own directory, and disks named `a` and `b`.
#[derive(Default)]
struct Machine {
    home: FaultInjectionDisk,
    a: FaultInjectionDisk,
    b: FaultInjectionDisk,
}

impl Machine {
    fn start_as(&self, node: u64, disks: &[(&str, &FaultInjectionDisk)]) -> Result<Store> {
        let disks: Vec<_> = disks.iter().map(|(path, disk)| mount(path, disk)).collect();
        Store::open(node, mount("home", &self.home), &disks, Reserves::default())
    }

    fn start(&self, disks: &[(&str, &FaultInjectionDisk)]) -> Store {
        self.start_as(NODE, disks).unwrap()
    }

    fn start_both(&self) -> Store {
        self.start(&[("a", &self.a), ("b", &self.b)])
    }
}

/// Whether the node tells recovery and readers that it never had the block.
fn denies(store: &Store, id: i64) -> bool {
    let fenced =
        store.fence(id, 6, None).map(|fenced| fenced.replica).map_err(|cause| cause.kind());
    match (fenced, kind(store.visible_length(Block { id, ..BLOCK }))) {
        (Ok(None), Some(NotFound)) => true,
        (Err(Corrupt), Some(Corrupt)) => false,
        other => panic!("{other:?}"),
    }
}

#[test]
fn replicas_spread_over_the_disks_and_an_added_one() {
    let machine = Machine::default();
    finished(&machine.start(&[("a", &machine.a)]), 0, 10);
    let store = machine.start_both();
    (1..60).for_each(|id| _ = finished(&store, id, 10));
    // Neither has a whole GiB of room, so the one with more takes each.
    let held = [&machine.a, &machine.b, &machine.home].map(|disk| disk.list("00").unwrap().len());
    assert_eq!(held, [30, 30, 0]);
    let usage = machine.start_both().usage();
    assert_eq!((usage.replicas, usage.capacity, usage.failed_disks), (60, 2 << 30, 0));
}

#[test]
fn a_disk_that_fails_is_dropped_alone_and_is_never_forgotten() {
    let machine = Machine::default();
    written(&machine.start(&[("a", &machine.a)]), &[Then::Sync]);
    let store = machine.start_both();
    let kept = finished(&store, 1, 10);
    let mut writer = store.resume(BLOCK, 5, 1000..=1000, Checksum::default(), Owner::User).unwrap();
    let feed = store.subscribe();

    machine.a.plan(Some((0, Fault::Error)));
    assert!(store.volumes[0].remove(Name::Copy { id: 1, number: 1 }).is_err());
    store.examine(&store.volumes[0], false);
    assert_eq!(store.usage().failed_disks, 0, "one error is not a bad disk");

    machine.a.plan(Some((0, Fault::Death)));
    assert_eq!(kind(more(&mut writer, Then::Sync)), Some(Io));
    store.examine(&store.volumes[0], false);
    assert_eq!(kind(writer.replica().acknowledge(0)), Some(Io));
    assert_eq!((feed.take(9), store.describe(BLOCK.id)), (Some(vec![BLOCK.id]), None));
    assert!(store.usage().failed_disks == 1 && store.holds(kept));
    finished(&store, 2, 10);
    assert!(!denies(&store, BLOCK.id) && denies(&store, BLOCK.id + 1));

    machine.home.cut_power(&mut StdRng::seed_from_u64(0));
    for (store, failed) in [(machine.start_both(), 1), (machine.start(&[("b", &machine.b)]), 0)] {
        assert_eq!((store.usage().failed_disks, store.usage().replicas), (failed, 2));
        assert!(!denies(&store, BLOCK.id) && denies(&store, BLOCK.id + 1));
    }
}

#[test]
fn a_disk_that_goes_while_the_node_is_down_is_not_forgotten_either() {
    let empty = FaultInjectionDisk::default();
    for (is_listed, was_stopped) in [(true, false), (false, false), (true, true), (false, true)] {
        let machine = Machine::default();
        let store = machine.start(&[("a", &machine.a)]);
        written(&store, &[Then::Sync]);
        if was_stopped {
            store.close().unwrap();
        }
        machine.home.cut_power(&mut StdRng::seed_from_u64(0));
        for _ in 0..2 {
            let disks = [("b", &machine.b), ("a", &empty)];
            let store = machine.start(&disks[..1 + usize::from(is_listed)]);
            assert_eq!(store.usage().failed_disks, u32::from(is_listed));
            assert!(!denies(&store, BLOCK.id) && denies(&store, BLOCK.id + 1000));
            assert_eq!(denies(&store, BLOCK.id + 1), was_stopped);
        }
        assert_eq!(empty.list("").unwrap(), [""; 0], "a mount point is not filled");
        assert_eq!(contents(&machine.start_both()).len(), 1000, "the disk may come back");
    }
}

#[test]
fn a_fence_outlasts_any_disk() {
    let machine = Machine::default();
    machine.start(&[("a", &machine.a)]).fence(BLOCK.id, 6, None).unwrap();
    let store = machine.start(&[("b", &machine.b)]);
    assert_eq!(kind(store.create(BLOCK, Checksum::default(), Owner::User)), Some(Fenced));
}

#[test]
fn a_node_with_no_disk_left_takes_nothing() {
    let machine = Machine::default();
    machine.a.plan(Some((0, Fault::Death)));
    let store = machine.start(&[("a", &machine.a)]);
    let refusal = store.create(BLOCK, Checksum::default(), Owner::System).err().unwrap();
    assert_eq!(refusal.to_string(), "the data node has no working disk");
    assert_eq!((store.usage().capacity, store.usage().failed_disks), (0, 1));
}

#[test]
fn a_list_of_disks_that_would_lose_or_mix_up_replicas_is_refused() {
    let (machine, other) = (Machine::default(), Machine::default());
    finished(&machine.start(&[("home", &machine.home), ("a", &machine.a)]), 1, 10);
    finished(&machine.start(&[("home", &machine.home)]), 2, 10);
    for (refusal, words) in [
        (other.start_as(2, &[("a", &machine.a)]), "belongs to node 0000000000000001"),
        (machine.start_as(NODE, &[("a", &machine.a), ("b", &machine.a)]), "same disk as a"),
        (machine.start_as(NODE, &[("a", &machine.a)]), "datanode.disks must list it"),
    ] {
        let refusal = refusal.err().unwrap().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}

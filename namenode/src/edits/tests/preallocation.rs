//! Blocks that are written before a file has them.

use basalt_proto::ErrorKind::*;
use basalt_proto::namenode::{Preallocated, Quota};

use super::*;
use crate::ids;

fn start() -> Sandbox {
    let mut fs = Sandbox::default();
    let addressed = |node: DataNodeInfo| DataNodeInfo { address: node.id.to_string(), ..node };
    fs.edit(Register { nodes: nodes(&[1, 2, 3]).into_iter().map(addressed).collect() }).unwrap();
    fs
}

fn preallocate<const N: usize>(fs: &mut Sandbox) -> [Block; N] {
    let op = Preallocate { holder: HOLDER.into(), count: N as u32, pipeline: vec![1, 2, 3] };
    let blocks = Preallocated::try_from(fs.edit(op).unwrap()).unwrap().blocks;
    std::array::from_fn(|place| Block { length: 100, ..blocks[place].block.unwrap() })
}

fn write(path: &str, block: Block) -> WriteFile {
    WriteFile { file: Some(create(path)), block: Some(block), fewest: 2 }
}

fn are_obsolete<const N: usize>(fs: &Sandbox, blocks: [Block; N]) -> [bool; N] {
    blocks.map(|block| !queries::obsolete(fs.read(), &[block]).unwrap().is_empty())
}

#[test]
fn a_block_is_taken_once_by_its_holder_and_the_rest_are_deleted_at_the_end() {
    let mut fs = start();
    let blocks @ [first, second, unused] = preallocate(&mut fs);
    assert_eq!(are_obsolete(&fs, blocks), [false; 3]);
    let stranger = Caller { name: "bob".into(), ..superuser() };
    let other_holder = Some(Create { holder: "other".into(), ..create("/f") });
    for refused in [
        fs.edit_as(&stranger, write("/f", first)),
        fs.edit(WriteFile { file: other_holder, ..write("/f", first) }),
        fs.edit(write("/f", Block { gen_stamp: first.gen_stamp + 1, ..first })),
        fs.edit(write("/f", Block { id: unused.id + 1, ..first })),
        fs.edit(write("/f", Block { id: i64::MIN, ..first })),
    ] {
        assert_refused(refused, Fenced, "not preallocated");
    }
    for length in [0, BLOCK_SIZE + 1] {
        assert_refused(fs.edit(write("/f", Block { length, ..first })), InvalidArgument, "bytes");
    }

    fs.edit(write("/a/f", first)).unwrap();
    assert_eq!(fs.effects, [Effect::Finished { block: first, holders: vec![1, 2, 3] }]);
    let status = fs.stat("/a/f").unwrap();
    assert_eq!((status.length, status.is_open, fs.totals("/a").space), (100, false, 300));
    assert_eq!(fs.locate(status.id, 0).unwrap().blocks[0].block, Some(first));
    assert_refused(fs.edit(write("/a/f", second)), AlreadyExists, "/a/f");
    fs.edit(write("/g", second)).unwrap();
    fs.edit(delete("/g", false)).unwrap();
    assert_refused(fs.edit(write("/g", second)), Fenced, "is used");
    fs.edit(EndPreallocations {}).unwrap();
    assert_eq!(are_obsolete(&fs, blocks), [false, true, false]);

    fs.now_ms += 20_000;
    fs.edit(EndPreallocations {}).unwrap();
    assert!(matches!(fs.effects[..], [Effect::Retired { id, .. }] if id == unused.id));
    assert_eq!((are_obsolete(&fs, blocks), fs.count_keys(b'p')), ([false, true, true], 0));
    assert_refused(fs.edit(write("/g", unused)), Fenced, "not preallocated");
}

#[test]
fn the_edit_checks_permissions_quotas_and_the_pipeline() {
    let mut fs = start();
    fs.mkdirs("/q");
    fs.edit(SetQuota { path: "/q".into(), names: None, space: Some(Quota { limit: Some(299) }) })
        .unwrap();
    let [block] = preallocate(&mut fs);
    assert_refused(fs.edit(write("/q/f", block)), SpaceQuotaExceeded, "299");
    let mere = Caller { is_superuser: false, ..superuser() };
    assert_refused(fs.edit_as(&mere, write("/.basalt/f", block)), PermissionDenied, "");
    assert_refused(fs.edit(WriteFile { fewest: 4, ..write("/f", block) }), Fenced, "changed");
    fs.edit(SetDrain { node: 2, drain: Some(Drain::default()) }).unwrap();
    assert_refused(fs.edit(write("/f", block)), Fenced, "changed");
    fs.edit(SetDrain { node: 2, drain: None }).unwrap();
    fs.edit(write("/f", block)).unwrap();
    assert_eq!(fs.count_keys(b'p'), 0);

    let [block] = preallocate(&mut fs);
    fs.edit(Forget { node: 3 }).unwrap();
    assert_refused(fs.edit(write("/g", block)), Fenced, "changed");
}

#[test]
fn an_open_file_adopts_a_block_as_its_next() {
    let mut fs = start();
    let file = fs.open(create("/f")).unwrap();
    let previous = Some(fs.add_block(file, None, BLOCK_SIZE).unwrap());
    let [next, late] = preallocate(&mut fs);
    let adopt =
        |previous, block| AdoptBlock { file, holder: HOLDER.into(), previous, block, fewest: 2 };
    fs.edit(adopt(previous, Some(next))).unwrap();
    let open = fs.locate(file, 0).unwrap().open_block.unwrap();
    assert_eq!((open.block.unwrap().id, open.offset, open.nodes.len()), (next.id, BLOCK_SIZE, 3));
    fs.edit(StartRecovery { file, replaces: 0 }).unwrap();
    assert_refused(fs.edit(adopt(Some(next), Some(late))), Fenced, "recovered");
}

#[test]
fn a_preallocation_outlives_a_term_and_is_spared_after_a_loss() {
    let mut fs = start();
    let blocks @ [first, second] = preallocate(&mut fs);
    ids::open_term(&mut fs.state, 1000).unwrap();
    fs.edit(write("/f", first)).unwrap();
    assert!(preallocate::<1>(&mut fs)[0].id > second.id + 1000);

    ids::accept_loss(&mut fs.state, i64::MAX).unwrap();
    fs.now_ms += 20_000;
    fs.edit(EndPreallocations {}).unwrap();
    assert_eq!((are_obsolete(&fs, blocks), fs.effects.len()), ([false; 2], 0));
    assert_refused(fs.edit(write("/g", second)), Fenced, "not preallocated");
}

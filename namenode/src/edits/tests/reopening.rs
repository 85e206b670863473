//! Append, truncate and concat.

use ErrorKind::*;
use basalt_proto::namenode::{Appending, Recovery};

use super::*;

impl Sandbox {
    fn blocks(&self, file: u64) -> Vec<Block> {
        self.locate(file, 0).unwrap().blocks.iter().map(|found| found.block.unwrap()).collect()
    }

    fn append(&mut self, path: &str, last: Block, holders: &[u64]) -> Result<Appending> {
        let location_hint = Some(LocationHint { block: Some(last), holders: nodes(holders) });
        let append =
            Append { path: path.into(), holder: HOLDER.into(), location_hint, ..Append::default() };
        Ok(self.edit(append)?.try_into().unwrap())
    }

    fn truncate(&mut self, path: &str, length: u64, cut: Block) -> Result<bool> {
        let location_hint = Some(LocationHint { block: Some(cut), holders: nodes(&[1, 2]) });
        let reply = self.edit(Truncate { path: path.into(), length, location_hint })?;
        Ok(Recovery::try_from(reply).unwrap().closed)
    }

    fn recover(&mut self, file: u64, block: Block) -> Result<Value> {
        let gen_stamp = self.read().open_file(file).unwrap().unwrap().recovery_stamp;
        self.edit(FinishRecovery {
            file,
            block: Some(Block { gen_stamp, ..block }),
            sealed: vec![1],
        })
    }
}

#[test]
fn an_append_never_loses_what_the_block_had() {
    let mut fs = Sandbox::default();
    let file = fs.write("/f", &[BLOCK_SIZE, 100]);
    let last = fs.blocks(file)[1];
    assert_refused(fs.append("/f", Block { length: 99, ..last }, &[1]), Busy, "another call");
    let appending = fs.append("/f", last, &[1, 2]).unwrap();
    assert_eq!(appending.status.unwrap().length, BLOCK_SIZE + 100);
    assert_eq!(
        appending.reopened.map(|open| (open.offset, open.block)),
        Some((BLOCK_SIZE, Some(last)))
    );
    assert_refused(fs.append("/f", last, &[1]), FileBusy, "being written");

    let shorter = Block { length: 99, ..last };
    assert_refused(fs.complete(file, Some(shorter)), InvalidArgument, "cannot shrink");
    let abandon = AbandonBlock { file, holder: HOLDER.into(), block: last.id };
    assert_refused(fs.edit(abandon), InvalidArgument, "cannot shrink");
    fs.edit(StartRecovery { file, replaces: 0 }).unwrap();
    assert_refused(fs.append("/f", last, &[1]), RecoveryInProgress, "/f");
    assert_refused(fs.recover(file, shorter), InvalidArgument, "would lose bytes");
    fs.recover(file, Block { length: 150, ..last }).unwrap();
    assert_eq!(fs.totals("/").length, BLOCK_SIZE + 150);
}

#[test]
fn a_new_stamp_counts_once_the_pipeline_is_updated() {
    let mut fs = Sandbox::default();
    let file = fs.write("/f", &[100]);
    let old = fs.blocks(file)[0];
    fs.append("/f", old, &[1, 2, 3]).unwrap();
    let Ok(Value::LocatedBlock(offered)) =
        fs.edit(NewStamp { holder: HOLDER.into(), block: old.id })
    else {
        panic!("no stamp")
    };
    let new = offered.block.unwrap();
    assert_eq!(fs.locate(file, 0).unwrap().open_block.unwrap().block, Some(old));

    let update = |block| UpdatePipeline {
        holder: HOLDER.into(),
        block: Some(block),
        pipeline: nodes(&[1, 3]),
    };
    for gen_stamp in [old.gen_stamp, new.gen_stamp + 1] {
        assert_refused(fs.edit(update(Block { gen_stamp, ..new })), InvalidArgument, "stamp");
    }
    fs.edit(update(new)).unwrap();
    assert_eq!(queries::obsolete(fs.read(), &[old]), Ok(vec![]));
    fs.edit(SetOpenLength { file, holder: HOLDER.into(), length: 180 }).unwrap();
    assert_eq!(fs.stat("/f").unwrap().length, 180);

    assert_refused(fs.complete(file, None), InvalidArgument, "last block");
    let block = Block { length: 200, ..new };
    fs.complete(file, Some(block)).unwrap();
    assert_eq!(fs.effects[0], Effect::Finished { block, holders: vec![1, 3] });
    assert_eq!(
        queries::obsolete(fs.read(), &[old, block]),
        Ok(vec![Obsolete::UpTo { id: old.id, gen_stamp: new.gen_stamp - 1 }])
    );
    let [shorter, unfinished] = [199, 0].map(|length| Block { length, ..block });
    assert_eq!(
        queries::obsolete(fs.read(), &[shorter, unfinished]),
        Ok(vec![Obsolete::Outgrown(shorter)])
    );
}

#[test]
fn an_appender_need_not_name_the_block_that_it_found() {
    let mut fs = Sandbox::default();
    let file = fs.write("/f", &[100]);
    let first = fs.blocks(file)[0];
    fs.append("/f", first, &[1]).unwrap();
    fs.complete(file, None).unwrap();

    let appending = fs.append("/f", first, &[]).unwrap();
    assert_eq!((appending.reopened, appending.last), (None, Some(first)));
    let second = fs.add_block(file, None, 5).unwrap();
    assert_eq!(fs.add_block(file, None, 5), Ok(second));
    fs.complete(file, Some(second)).unwrap();
    assert_eq!(fs.blocks(file), [first, second]);
}

#[test]
fn a_cut_inside_a_block_is_a_recovery() {
    let mut fs = Sandbox::default();
    let file = fs.write("/f", &[BLOCK_SIZE, 50, 60, 70]);
    let blocks = fs.blocks(file);
    assert_refused(
        fs.truncate("/f", BLOCK_SIZE + 181, blocks[3]),
        InvalidArgument,
        "cannot be cut",
    );
    assert_eq!(fs.truncate("/f", BLOCK_SIZE + 110, blocks[3]), Ok(true));
    assert_eq!(fs.blocks(file), blocks[..3]);

    for _ in 0..2 {
        assert_eq!(fs.truncate("/f", BLOCK_SIZE + 20, blocks[1]), Ok(false));
    }
    assert_refused(fs.truncate("/f", 0, blocks[0]), FileBusy, "another length");
    assert_eq!(fs.stat("/f").unwrap().length, BLOCK_SIZE + 20);
    assert_eq!(fs.blocks(file), [blocks[0], Block { length: 20, ..blocks[1] }]);
    assert_eq!(fs.locate(file, 0).unwrap().open_block, None);
    fs.recover(file, Block { length: 20, ..blocks[1] }).unwrap();
    assert_eq!(fs.totals("/").space, 3 * (BLOCK_SIZE + 20));
    assert_eq!(fs.truncate("/f", 0, blocks[0]), Ok(true));
    fs.edit(delete("/f", false)).unwrap();
    fs.assert_only_roots_remain();
}

#[test]
fn concat_moves_blocks_and_retires_none() {
    let concat = |sources: &[&str]| Concat {
        target: "/d/a".into(),
        sources: sources.iter().map(ToString::to_string).collect(),
    };
    let mut fs = Sandbox::default();
    let files = [("/d/a", [1, 2]), ("/d/b", [3, 4]), ("/d/c", [5, 6])]
        .map(|(path, sizes)| fs.write(path, &sizes));
    let [a, b, c] = files.map(|file| fs.blocks(file));
    fs.write("/elsewhere", &[1]);
    assert_refused(fs.edit(concat(&["/d/b", "/elsewhere"])), InvalidArgument, "another directory");
    assert_refused(fs.edit(concat(&["/d/b", "/d/b"])), InvalidArgument, "twice");
    assert_refused(fs.edit(concat(&["/d/a"])), InvalidArgument, "same file");

    fs.edit(concat(&["/d/c", "/d/b"])).unwrap();
    assert_eq!(fs.effects, []);
    assert_eq!(fs.blocks(files[0]), [a, c, b].concat());
    assert_eq!(
        fs.totals("/d"),
        Totals { files: 1, directories: 1, length: 21, space: 63, ..<_>::default() }
    );
    for path in ["/d", "/elsewhere"] {
        fs.edit(delete(path, true)).unwrap();
    }
    fs.assert_only_roots_remain();
}

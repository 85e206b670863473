//! Symbolic links, rewritten files and open-unlinked files.

use basalt_proto::namenode::Quota;

use super::*;

pub(super) fn draft_of(sandbox: &Sandbox, file: u64) -> Create {
    let path = format!("/.reserved/.inodes/{file}");
    let rewrites = Some(sandbox.stat(&path).unwrap().version);
    let destination = Some(Destination { path, rewrites, ..Destination::default() });
    Create { destination, atomic: true, ..create("/") }
}

#[test]
fn a_rewrite_follows_its_file_and_changes_only_the_bytes() {
    let mut sandbox = Sandbox::default();
    let file = sandbox.write("/a/f", &[BLOCK_SIZE, 7]);
    sandbox
        .edit(SetAttributes { path: "/a/f".into(), mode: Some(0o600), ..<_>::default() })
        .unwrap();
    let draft = sandbox.open(draft_of(&sandbox, file)).unwrap();
    let block = sandbox.add_block(draft, None, 7).unwrap();
    sandbox.edit(rename("/a/f", "/g", false)).unwrap();
    assert_eq!(sandbox.stat("/g").unwrap().length, BLOCK_SIZE + 7);

    sandbox.complete(draft, Some(block)).unwrap();
    let FileStatus { id, mode, length, rewrites, .. } = sandbox.stat("/g").unwrap();
    assert_eq!((id, mode, length, rewrites), (file, 0o600, 7, 1));
    assert_eq!(sandbox.locate(file, 0).unwrap().blocks[0].block, Some(block));
    assert_eq!((sandbox.totals("/").length, sandbox.count_keys(b'b')), (7, 1));
    for path in ["/a", "/g"] {
        sandbox.edit(delete(path, false)).unwrap();
    }
    sandbox.assert_only_roots_remain();
}

#[test]
fn of_two_rewrites_of_one_version_the_second_is_refused() {
    let mut sandbox = Sandbox::default();
    let file = sandbox.write("/f", &[5]);
    let [first, second] = [(); 2].map(|()| sandbox.open(draft_of(&sandbox, file)).unwrap());
    let block = sandbox.add_block(first, None, 5).unwrap();
    sandbox.complete(first, Some(block)).unwrap();
    assert_refused(sandbox.complete(second, None), ErrorKind::Fenced, "by another writer");
    assert_eq!(sandbox.stat("/f").unwrap().length, 5);
}

#[test]
fn a_kept_file_has_no_name_and_is_read_until_it_is_abandoned() {
    let mut sandbox = Sandbox::default();
    let [deleted, replaced, _] = ["/a", "/b", "/c"].map(|path| sandbox.write(path, &[5]));
    sandbox.edit(Delete { keeper: HOLDER.into(), ..delete("/a", false) }).unwrap();
    sandbox.edit(Rename { keeper: HOLDER.into(), ..rename("/c", "/b", true) }).unwrap();
    sandbox.edit(delete("/b", false)).unwrap();
    assert!(sandbox.names("/").is_empty());
    for file in [deleted, replaced] {
        assert_eq!(sandbox.locate(file, 0).unwrap().blocks.len(), 1);
        assert_refused(sandbox.complete(file, None), ErrorKind::Fenced, "deleted");
        sandbox.edit(Abandon { file, holder: HOLDER.into() }).unwrap();
        assert_refused(sandbox.locate(file, 0), ErrorKind::NotFound, "deleted");
    }
    sandbox.assert_only_roots_remain();
}

#[test]
fn a_link_is_never_taken_for_an_empty_file() {
    let mut sandbox = Sandbox::default();
    let link = MakeLink { path: "/l".into(), target: "../there".into() };
    sandbox.edit(link.clone()).unwrap();
    assert_refused(sandbox.edit(link), ErrorKind::AlreadyExists, "/l");
    let FileStatus { id, link, .. } = sandbox.stat("/l").unwrap();
    assert_eq!(link, "../there");
    assert_refused(sandbox.locate(id, 0), ErrorKind::Unsupported, "symbolic link");
    assert_refused(sandbox.edit(create("/l")), ErrorKind::Unsupported, "symbolic link");
    assert_refused(sandbox.stat("/l/below"), ErrorKind::NotADirectory, "symbolic link");
    sandbox.edit(delete("/l", false)).unwrap();
    sandbox.assert_only_roots_remain();
}

#[test]
fn a_kept_file_is_still_guarded_by_the_directories_that_it_was_in() {
    let mut sandbox = Sandbox::default();
    let [private, public] = ["/private/f", "/public/f"].map(|path| sandbox.write(path, &[5]));
    for (path, mode) in
        [("/private", 0o700), ("/public", 0o755), ("/private/f", 0o644), ("/public/f", 0o644)]
    {
        sandbox
            .edit(SetAttributes { path: path.into(), mode: Some(mode), ..<_>::default() })
            .unwrap();
    }
    for directory in ["/private", "/public"] {
        sandbox
            .edit(Delete { keeper: HOLDER.into(), ..delete(&format!("{directory}/f"), false) })
            .unwrap();
        sandbox.edit(delete(directory, false)).unwrap();
    }
    let stranger = Caller { name: "stranger".into(), ..Caller::default() };
    let locate =
        |file| queries::blocks(sandbox.read(), &stranger, &LocateBlocks { file, ..<_>::default() });
    assert_refused(locate(private), ErrorKind::PermissionDenied, "/private");
    assert_eq!(locate(public).unwrap().found.blocks.len(), 1);
}

#[test]
fn a_delete_or_a_rename_that_names_its_file_spares_any_other() {
    let mut sandbox = Sandbox::default();
    let [only_file, _] = ["/a", "/b"].map(|path| sandbox.write(path, &[5]));
    assert_refused(
        sandbox.edit(Delete { only_file, ..delete("/b", false) }),
        ErrorKind::Fenced,
        "/b",
    );
    for to in ["/b", "/absent"] {
        assert_refused(
            sandbox.edit(Rename { only_file, ..rename("/a", to, true) }),
            ErrorKind::Fenced,
            to,
        );
    }
    sandbox.edit(Rename { only_file, ..rename("/b", "/a", true) }).unwrap();
    assert_eq!(sandbox.names("/"), ["a"]);
}

#[test]
fn a_rewrite_counts_against_a_quota_at_its_files_replication() {
    let mut sandbox = Sandbox::default();
    let file = sandbox.write("/a/f", &[5]);
    let space = Some(Quota { limit: Some(sandbox.totals("/a").space + 1) });
    sandbox.edit(SetQuota { path: "/a".into(), names: None, space }).unwrap();
    let draft =
        sandbox.open(Create { replication: 1, block_size: 6, ..draft_of(&sandbox, file) }).unwrap();
    let block = sandbox.add_block(draft, None, 6).unwrap();
    assert_refused(sandbox.complete(draft, Some(block)), ErrorKind::SpaceQuotaExceeded, "/a");
}

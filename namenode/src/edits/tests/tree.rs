use ErrorKind::*;

use super::*;

#[test]
fn errors_name_the_path_and_the_cause() {
    let mut fs = Sandbox::default();
    fs.write("/a/file", &[1]);
    fs.mkdirs("/empty");
    assert_refused(fs.stat("/a/b"), NotFound, "/a/b: no such file");
    assert_refused(fs.stat("/a/file/x/y"), NotADirectory, "/a/file/x/y: /a/file is a file");
    assert_refused(fs.edit(mkdir("/a/b/c/d", false)), NotFound, "directory /a/b does not exist");
    assert_refused(fs.edit(mkdir("/a/file", true)), AlreadyExists, "/a/file");
    assert_refused(fs.edit(delete("/a", false)), DirectoryNotEmpty, "/a");
    assert_refused(fs.edit(delete("/", true)), InvalidArgument, "root");
    assert_refused(fs.edit(rename("/", "/b", false)), InvalidArgument, "root");
    assert_refused(fs.edit(rename("/a", "/a/b", false)), InvalidArgument, "inside");
    assert_refused(fs.edit(rename("/a", "/empty", false)), AlreadyExists, "/empty");
    assert_refused(fs.edit(rename("/a/file", "/a/file/", true)), AlreadyExists, "itself");
}

#[test]
fn owner_group_mode_and_times_are_recorded() {
    let mut fs = Sandbox::default();
    fs.write("/a/file", &[10]);
    let file = fs.stat("/a/file").unwrap();
    assert_eq!((&*file.owner, &*file.group, file.mode), ("ada", "supergroup", 0o644));
    assert_eq!((file.accessed_ms, file.modified_ms), (1, 3));

    fs.edit(rename("/a/file", "/moved", false)).unwrap();
    assert_eq!(
        fs.stat("/moved").unwrap(),
        FileStatus { name: "moved".into(), changed_ms: 4, ..file }
    );
    assert_eq!(["/", "/a"].map(|path| fs.stat(path).unwrap().modified_ms), [4, 4]);
}

#[test]
fn the_system_directory_is_hidden_and_guarded() {
    let mut fs = Sandbox::default();
    assert!(fs.stat(SYSTEM_DIR).unwrap().is_directory);
    let log = fs.edit_as(&Caller::system(), create("/.basalt/logs/1")).unwrap();
    let file = FileStatus::try_from(log).unwrap().id;
    fs.mkdirs("/mine/.basalt");
    assert_eq!(fs.names("/"), ["mine"]);
    assert_eq!(fs.names("/.basalt"), ["logs"]);
    assert_eq!(fs.totals("/").files, 0);

    let changes: [Op; 8] = [
        mkdir("/.basalt/x", true).into(),
        Create { atomic: true, ..create("//.basalt/x") }.into(),
        delete("/.basalt/logs", true).into(),
        rename("/.basalt/logs", "/x", false).into(),
        rename("/mine", "/.basalt", true).into(),
        StartRecovery { file, replaces: 0 }.into(),
        Abandon { file, holder: HOLDER.into() }.into(),
        Complete { file, holder: HOLDER.into(), last: None }.into(),
    ];
    for change in changes {
        assert_refused(fs.edit(change), PermissionDenied, SYSTEM_DIR);
    }
    assert_refused(
        fs.edit_as(&Caller::system(), delete(SYSTEM_DIR, true)),
        InvalidArgument,
        "root",
    );
}

#[test]
fn a_rename_cannot_push_a_path_past_the_limits() {
    let mut fs = Sandbox::default();
    let deep = format!("/deep{}", "/d".repeat(999));
    let long = format!("/long{}", format!("/{}", "n".repeat(204)).repeat(39));
    assert_eq!(long.len(), 8000);
    for path in [&deep, &long, "/x"] {
        fs.mkdirs(path);
    }
    assert_refused(fs.edit(rename("/deep", "/x/d", false)), InvalidPath, "1000 names deep");
    assert_refused(fs.edit(rename("/long", "/longs", false)), InvalidPath, "8000 bytes");

    // Only the tree's current paths count, and the bound on their extent moves with the tree.
    fs.edit(delete(&deep, false)).unwrap();
    fs.edit(rename("/deep", "/x/d", false)).unwrap();
    fs.mkdirs("/y");
    assert_refused(fs.edit(rename("/x", "/y/x", false)), InvalidPath, "1000 names deep");
    fs.edit(delete("/x", true)).unwrap();
    fs.reclaim_all(500);
    assert_eq!(fs.count_keys(b'e'), 41);
}

#[test]
fn a_big_tree_is_paged_counted_and_reclaimed_in_bounded_steps() {
    let mut fs = Sandbox::default();
    let names: Vec<_> = (0..4500).map(|number| format!("{number:04}")).collect();
    fs.write("/top/big", &[BLOCK_SIZE; 100]);
    for name in &names {
        let op = Some(mkdir(&format!("/top/wide/{name}"), true).into());
        apply(&mut fs.state, 0, Command { caller: Some(superuser()), op, is_patient: false })
            .unwrap();
    }

    let mut listed = Vec::<String>::new();
    loop {
        let page = fs.list("/top/wide", listed.last().map_or("", |name| name), 900);
        assert_eq!(page.entries.len(), 900);
        listed.extend(page.entries.into_iter().map(|entry| entry.name));
        if !page.more {
            break;
        }
    }
    assert_eq!(listed, names);

    let length = 100 * BLOCK_SIZE;
    assert_eq!(
        fs.totals("/top"),
        Totals { files: 1, directories: 4502, length, space: 3 * length, ..<_>::default() }
    );

    fs.edit(delete("/top", true)).unwrap();
    assert!(fs.names("/").is_empty() && fs.effects.contains(&Effect::GarbageQueued));
    assert!(fs.count_keys(b'e') >= 4500 && fs.count_keys(b'f') > 50);
    assert_eq!(fs.reclaim_all(256), 18);
    fs.assert_only_roots_remain();
}

#[test]
fn an_id_names_a_file_wherever_it_is() {
    let mut fs = Sandbox::default();
    let file = fs.write("/a/b/file", &[1]);
    let directory = fs.stat("/a/b").unwrap().id;
    fs.edit(rename("/a", "/z", false)).unwrap();
    fs.mkdirs(&format!("/.reserved/.inodes/{directory}/new"));
    assert_eq!(fs.names("/z/b"), ["file", "new"]);
    assert_eq!(fs.stat(&format!("/.reserved/.inodes/{file}")), fs.stat("/z/b/file"));
    fs.edit(delete("/z", true)).unwrap();
    assert_refused(fs.stat(&format!("/.reserved/.inodes/{file}")), NotFound, "no such file");
    assert_refused(fs.edit(mkdir("/.reserved/.inodes/2/x", true)), PermissionDenied, SYSTEM_DIR);
    assert_refused(fs.edit(mkdir("/.reserved/.inodes/x", true)), InvalidPath, "reserved");
}

#[test]
fn quotas_refuse_growth_and_nothing_else() {
    use basalt_proto::namenode::Quota;
    let limit = |limit| Some(Quota { limit: Some(limit) });
    let mut fs = Sandbox::default();
    fs.write("/q/a/file", &[100]);
    fs.write("/out/big", &[BLOCK_SIZE; 2]);
    fs.edit(SetQuota { path: "/q".into(), names: limit(4), space: limit(3 * BLOCK_SIZE + 300) })
        .unwrap();

    assert_refused(fs.edit(mkdir("/q/b/c", true)), NameQuotaExceeded, "/q has a quota of 4");
    assert_refused(fs.edit(rename("/out/big", "/q/big", false)), SpaceQuotaExceeded, "/q has");
    let atomic = fs.open(Create { atomic: true, ..create("/q/atomic") }).unwrap();
    let first = fs.add_block(atomic, None, 1).unwrap();
    assert_refused(fs.add_block(atomic, Some(first), 1), SpaceQuotaExceeded, "/q has");
    let file = fs.open(create("/q/open")).unwrap();
    let first = fs.add_block(file, None, 1).unwrap();
    assert_refused(fs.add_block(file, Some(first), 1), SpaceQuotaExceeded, "open block as full");
    let more =
        SetAttributes { path: "/q/a/file".into(), replication: Some(4), ..Default::default() };
    assert_refused(fs.edit(more), SpaceQuotaExceeded, "/q has");

    fs.edit(SetQuota { path: "/q".into(), names: limit(1), space: limit(0) }).unwrap();
    fs.complete(file, Some(first)).unwrap();
    fs.edit(rename("/q/a/file", "/q/moved", false)).unwrap();
    fs.edit(delete("/q/a", false)).unwrap();
    assert_eq!(
        fs.totals("/q"),
        Totals { files: 2, directories: 1, length: 101, space: 303, ..<_>::default() }
    );
}

//! Modes, ACLs and extended attributes.

use ErrorKind::*;
use basalt_proto::namenode::{AclChange, AclEntry, AclKind};

use super::*;
use crate::access::{Purpose, READ, SubtreeCheck, WRITE};

fn user(name: &str, groups: &[&str]) -> Caller {
    let groups = groups.iter().map(ToString::to_string).collect();
    Caller { name: name.into(), groups, ..Caller::default() }
}

fn chmod(path: &str, mode: u32) -> SetAttributes {
    SetAttributes { path: path.into(), mode: Some(mode), ..SetAttributes::default() }
}

/// Entries like `u:bob:6`, with a `d` before the kind of a default one.
fn entries(text: &str) -> Vec<AclEntry> {
    let entry = |text: &str| {
        let [kind, name, access] = text.split(':').collect::<Vec<_>>()[..] else {
            panic!("{text}")
        };
        let kinds = [
            ("u", AclKind::User),
            ("g", AclKind::Group),
            ("m", AclKind::Mask),
            ("o", AclKind::Other),
        ];
        let (_, known) = kinds.into_iter().find(|(letter, _)| kind.ends_with(letter)).unwrap();
        AclEntry {
            kind: known.into(),
            name: name.into(),
            access: access.parse().unwrap(),
            is_default: kind.len() > 1,
        }
    };
    text.split_whitespace().map(entry).collect()
}

fn acl(path: &str, change: AclChange, text: &str) -> ChangeAcl {
    ChangeAcl { path: path.into(), change: change.into(), entries: entries(text) }
}

impl Sandbox {
    fn may(&self, caller: &Caller, access: u32, path: &str) -> bool {
        let walk = self.read().walk(&Path::parse(path).unwrap(), caller);
        walk.and_then(|walk| caller.require_on(access, &walk)).is_ok()
    }

    fn rights(&self, path: &str) -> (u32, Vec<AclEntry>) {
        let inode = self.walk(path).unwrap().into_existing().unwrap();
        (inode.mode, inode.acl)
    }
}

#[test]
fn modes_and_the_sticky_bit_are_enforced() {
    let (bob, eve) = (&user("bob", &[]), &user("eve", &["staff"]));
    let mut fs = Sandbox::default();
    fs.mkdirs("/tmp");
    assert_refused(
        fs.edit_as(bob, create("/tmp/a/f")),
        PermissionDenied,
        "no write access to /tmp",
    );
    fs.edit(chmod("/tmp", 0o1777)).unwrap();
    fs.edit_as(bob, create("/tmp/bobs")).unwrap();
    fs.edit_as(eve, create("/tmp/eves")).unwrap();

    let give =
        |owner: &str| SetAttributes { owner: Some(owner.into()), ..chmod("/tmp/eves", 0o644) };
    let refused: [(Op, &str); 6] = [
        (delete("/tmp/bobs", false).into(), "sticky"),
        (rename("/tmp/bobs", "/tmp/mine", false).into(), "sticky"),
        (rename("/tmp/eves", "/tmp/bobs", true).into(), "sticky"),
        (create_with("/tmp/bobs", true, false).into(), "no write access"),
        (chmod("/tmp/bobs", 0o777).into(), "does not own"),
        (give("bob").into(), "superuser"),
    ];
    for (op, cause) in refused {
        assert_refused(fs.edit_as(eve, op), PermissionDenied, cause);
    }
    fs.edit_as(eve, SetAttributes { group: Some("staff".into()), ..give("eve") }).unwrap();
    assert!(fs.may(eve, READ, "/tmp/bobs"));
    fs.edit(chmod("/tmp", 0o776)).unwrap();
    assert!(!fs.may(eve, READ, "/tmp/bobs"));
}

#[test]
fn deleting_a_tree_needs_rights_throughout() {
    let bob = &user("bob", &[]);
    let mut fs = Sandbox::default();
    fs.edit(chmod("/", 0o777)).unwrap();
    for number in 0..300 {
        fs.edit_as(bob, mkdir(&format!("/top/{number:03}"), true)).unwrap();
    }
    fs.mkdirs("/top/299/theirs/inner");
    let subtree_check = |fs: &Sandbox| {
        let mut subtree_check = SubtreeCheck::start(bob, Purpose::Delete, &fs.walk("/top")?)?;
        while !subtree_check.is_done() {
            subtree_check = subtree_check.advance(fs.read(), 7)?;
        }
        Ok(())
    };
    assert_refused(fs.edit_as(bob, delete("/top/299", true)), PermissionDenied, "/top/299/theirs");
    assert_refused(fs.edit_as(bob, delete("/top", true)), Busy, "yet to be checked");
    assert_refused(subtree_check(&fs), PermissionDenied, "/top/299/theirs");

    fs.edit(delete("/top/299/theirs/inner", false)).unwrap();
    subtree_check(&fs).unwrap();
    let surveyed = fs.stat("/top").unwrap().id;
    fs.edit_as(bob, Delete { surveyed, ..delete("/top", true) }).unwrap();
}

#[test]
fn an_acl_is_masked_and_inherited() {
    use AclChange::*;
    let (bob, eve) = (&user("bob", &["staff"]), &user("eve", &["staff"]));
    let mut fs = Sandbox::default();
    fs.mkdirs("/d");
    fs.edit(acl("/d", Modify, "u:bob:5 g:staff:7 du:bob:7")).unwrap();
    let defaults = "du::7 du:bob:7 dg::5 dm::7 do::5";
    assert_eq!(fs.rights("/d"), (0o775, entries(&format!("u:bob:5 g::5 g:staff:7 {defaults}"))));
    assert!(fs.may(eve, WRITE, "/d") && !fs.may(bob, WRITE, "/d"));
    fs.edit(chmod("/d", 0o755)).unwrap();
    assert!(!fs.may(eve, WRITE, "/d"));

    fs.write("/d/e/file", &[]);
    assert_eq!(fs.rights("/d/e/file"), (0o664, entries("u:bob:7 g::5")));
    assert_eq!(fs.rights("/d/e"), (0o755, entries(&format!("u:bob:7 g::5 {defaults}"))));
    for (op, cause) in [
        (acl("/d/e/file", Modify, "du:bob:1"), "only a directory"),
        (acl("/d", RemoveEntries, "m::0"), "mask cannot be removed"),
        (acl("/d", Set, "u::7 o::0"), "required"),
        (acl("/d", Modify, "u:bob:1 u:bob:2"), "twice"),
    ] {
        assert_refused(fs.edit(op), InvalidAcl, cause);
    }
    fs.edit(acl("/d/e/file", RemoveAll, "")).unwrap();
    assert_eq!(fs.rights("/d/e/file"), (0o654, vec![]));
}

#[test]
fn attributes_go_with_their_file() {
    let set = |name: &str, may_replace: bool| ChangeXattr {
        path: "/f".into(),
        name: format!("user.{name}"),
        value: Some(vec![1]),
        may_create: !may_replace,
        may_replace,
    };
    let mut fs = Sandbox::default();
    fs.write("/f", &[]);
    assert_refused(fs.edit(set("0", true)), NoSuchAttribute, "user.0");
    for number in 0..32 {
        fs.edit(set(&number.to_string(), false)).unwrap();
    }
    assert_refused(fs.edit(set("0", false)), AlreadyExists, "user.0");
    assert_refused(fs.edit(set("more", false)), InvalidArgument, "at most 32");
    fs.edit(delete("/f", false)).unwrap();
    fs.assert_only_roots_remain();
}

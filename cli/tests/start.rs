//! Command lines that `basalt start` refuses before it listens or writes.

use std::process::Command;

#[test]
fn a_bad_command_line_is_refused_in_one_line_and_leaves_nothing() {
    for (option, value, named) in [
        ("--set", "namenode.colour=red", "unknown setting namenode.colour"),
        ("--set", "security.hadoop_networks=10.0.0.0/8", "need --cert"),
        ("--set", "security.kerberos_keytab=basalt.keytab", "need --cert"),
        ("--set", "security.proxy_users.hive.users=*", "proxy_users.hive needs hosts"),
        ("--set", "security.proxy_users.hive.user=*", "unknown field `user`"),
        ("--cert", "absent.pem", "absent.pem"),
        ("--host", "192.0.2.1", "--cert, or --insecure"),
        ("--bind", "192.0.2.1", "--cert, or --insecure"),
        ("--config", "absent.toml", "absent.toml"),
        ("--roles", "janitor", "unknown role \"janitor\""),
        ("--host", "0.0.0.0", "wildcard"),
        ("--host", "127.0.0.1:7421", "ports.grpc"),
        ("--join", "not a host", "--join"),
    ] {
        let cwd = tempfile::tempdir().unwrap();
        let mut start = Command::new(env!("CARGO_BIN_EXE_basalt"));
        let output = start.args(["start", option, value]).current_dir(&cwd).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success(), "{option} {value}");
        assert!(error.contains(named) && error.lines().count() == 1, "{error}");
        assert_eq!(cwd.path().read_dir().unwrap().count(), 0);
    }
}

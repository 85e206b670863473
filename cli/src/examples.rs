//! The examples in `--help`.

use clap::Command;

/// A group of commands shows this many of theirs.
const SHOWN_FOR_A_GROUP: usize = 4;

/// The examples, without the leading `basalt`. Each is shown by the command that it runs.
const EXAMPLES: &str = r#"start
fs put report.pdf /docs/
table create people info
scan people --prefix a --limit 10
start --dir /srv/basalt --host a --join a,b,c --cert basalt-certs/nodes/a.pem
certs --nodes a,b,c
certs --users alice,bob
certs --token prometheus --valid 1y
status --wait 30
status --healthy --wait 300
backup /backups/basalt --keep 7
backup /backups/basalt --check
backup s3://offsite/basalt --quick --keep 30
restore /backups/basalt
restore /backups/basalt --path /data/2026 --to /data/2026-restored
restore /backups/basalt --table people --number 12 --force
shell --cluster a,b,c
completions bash
mount ~/basalt
mount /mnt/logs --root /logs --read-only
fs ls -h /docs
fs get -r /photos .
fs rm -r '/logs/2024-*'
fs put -r -p photos /
fs get '/results/part-*' results/
fs cp -r /data/today /archive/2026-06-01
fs cp -rp /data/.snapshot/monday/reports /data/
fs append - /logs/app.log
fs cat '/results/part-*'
fs tail -f -n 100 /logs/app.log
fs ls -R --json /data
fs mkdir -p /data/2026/06
fs mv '/incoming/*.csv' /data/
fs truncate 1MiB /logs/app.log
fs concat /out/all '/out/part-*'
fs stat --blocks /data/big.bin
fs checksum --crc /data/big.bin
fs fsck --verify /data
fs recover-lease /logs/app.log
fs touch /out/_SUCCESS
fs setrep -R 2 /archive
fs chmod -R go-w /data
fs chown -R etl:analysts /data
fs getfattr -n user.source /data/big.bin
fs setfattr -n user.source -v crawl /data/big.bin
fs getfacl /data
fs setfacl -m user:etl:rwx /data
fs du -h '/user/*'
fs quota --space 10TiB /user/etl
fs df
fs snapshot create /data monday
fs snapshot list /data
fs snapshot diff /data monday tuesday
fs snapshot drop /data monday
fs snapshot diff /data monday
fs snapshot list
fs snapshot rename /data monday before-import
fs snapshot allow /user/ann
fs snapshot disallow /user/ann
fs snapshot schedule /data hourly --every 1h --keep 24
fs snapshot unschedule /data hourly
table list
table describe people
table alter people --add history --versions 5
table create events e --ttl 30d --split-at g n t
table grant people alice read,write
table revoke people @interns all
table disable people
table enable people
table truncate people --keep-regions
table drop people
table flush people
table compact people
table split people m
table merge people m
table move people m b
table regions people --json
namespace create app
namespace list
namespace drop app
snapshot create people monday
snapshot list
snapshot clone monday people_monday
snapshot restore monday
snapshot drop monday
put people p1 info:city=Oslo info:zip=0150
put people -e '\x00\x01' 'info:flags=\xff'
append people p1 info:tags=,new
delete people p1 info:zip
incr pages /home stats:views 5
get people p1 p2 --column info:city --json
scan people --reverse --filter "ValueFilter(=, 'binary:Oslo')"
scan people --since 1h
count people
count orders --filter "ColumnValueFilter('f', 'amount', >, 'number:99.5')"
import people people.csv --key id
import flights flights.parquet --key date,flight
export people people.csv --key id
export people - --format jsonl --prefix p
config reference
config hadoop --out conf
config hbase --out conf
bench ycsb-a --time 30s
admin drain d
admin forget d
admin revoke 3fa2c19e7b4d8a06
admin balancer off
admin switch splits off
admin fsimage save today.image
admin fsimage stat today.image
admin fsimage ls today.image /data --json
admin quorum list
admin quorum add d
admin quorum remove c --role master
admin quorum check
admin quorum accept-loss
admin quorum recover --dir /srv/basalt --accept-data-loss
admin upgrade hold
admin upgrade status
admin upgrade finish"#;

/// Gives `command`, which is run by the words in `path`, and all below it their examples.
pub fn attach(command: Command, path: &str) -> Command {
    let shown = if command.has_subcommands() { SHOWN_FOR_A_GROUP } else { usize::MAX };
    let lines = of(path).take(shown).map(|example| format!("\n  basalt {example}"));
    let command = command.after_help(format!("Examples:{}", lines.collect::<String>()));
    command.mut_subcommands(|inner| {
        let path = format!("{path}{} ", inner.get_name());
        attach(inner, &path)
    })
}

fn of(path: &str) -> impl Iterator<Item = &'static str> {
    EXAMPLES.lines().filter(move |line| line.starts_with(path) || *line == path.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_is_accepted() {
        for example in EXAMPLES.lines() {
            let words = shlex::split(&format!("basalt {example}")).unwrap();
            crate::command().try_get_matches_from(words).expect(example);
        }
    }

    #[test]
    fn every_command_has_an_example() {
        let mut commands = vec![crate::command()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().unwrap().to_string();
            assert!(help.contains(&format!(" {}", command.get_name())), "{}", command.get_name());
            commands.extend(command.get_subcommands().cloned());
        }
    }
}

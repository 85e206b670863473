//! Fuzz targets. No input may make one panic, hang or run out of memory.

mod filters;
mod hadoop;
mod handshakes;
mod hbase;
mod kerberos;
mod log;
mod protobuf;
mod rest;
mod secure;
mod servers;
mod store_file;
mod thrift;
mod transfer;
mod zookeeper;

pub struct Target {
    pub name: &'static str,
    /// Sound inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Says whether the input got past the parser, which shows that the seeds are sound.
    pub run: fn(&[u8]) -> bool,
}

pub const TARGETS: [Target; 11] = [
    Target { name: "hadoop-rpc", seeds: hadoop::seeds, run: hadoop::run },
    Target { name: "block-transfer", seeds: transfer::seeds, run: transfer::run },
    Target { name: "hbase-rpc", seeds: hbase::seeds, run: hbase::run },
    Target { name: "zookeeper", seeds: zookeeper::seeds, run: zookeeper::run },
    Target { name: "thrift", seeds: thrift::seeds, run: thrift::run },
    Target { name: "rest", seeds: rest::seeds, run: rest::run },
    Target { name: "handshakes", seeds: handshakes::seeds, run: handshakes::run },
    Target { name: "kerberos-formats", seeds: kerberos::seeds, run: kerberos::run },
    Target { name: "filter-language", seeds: filters::seeds, run: filters::run },
    Target { name: "log", seeds: log::seeds, run: log::run },
    Target { name: "store-file", seeds: store_file::seeds, run: store_file::run },
];

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

/// After its length, in four bytes.
fn framed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// The first line, and the rest.
fn split_line(input: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_target_takes_its_first_seed_and_survives_any_cut_short() {
        // A server's panic would otherwise only close its connection.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::exit(1)
        }));
        for Target { name, seeds, run } in TARGETS {
            let seeds = seeds();
            assert!(run(&seeds[0]), "{name} refuses its first seed");
            assert!(!run(&seeds[0][..3]), "{name} takes a stump");
            for seed in seeds {
                (0..=seed.len())
                    .rev()
                    .step_by(1 + seed.len() / 8)
                    .for_each(|end| _ = run(&seed[..end]));
            }
        }
    }
}

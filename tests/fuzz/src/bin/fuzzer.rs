//! libFuzzer on the target that `BASALT_FUZZ` names. `scripts/fuzz.sh` builds and runs it.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use basalt_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("BASALT_FUZZ").expect("BASALT_FUZZ is set");
    let names = TARGETS.map(|target| target.name);
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| panic!("try {names:?}"))
});

fn prepare() {
    // A data node connects to whichever address its input names.
    let devices = fs::read_to_string("/proc/net/route").expect("this is Linux");
    assert!(devices.lines().count() <= 1, "run it in a network namespace of its own");
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(format!("corpus/seed-{number}"), seed).expect("there is a directory `corpus`");
    }
}

libfuzzer_sys::fuzz_target!(init: prepare(), |input: &[u8]| {
    (TARGET.run)(input);
});

//! Having a build script gives the crate an `OUT_DIR`, by which it finds the `basalt` binary.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
}

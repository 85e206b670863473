use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=protos");
    let descriptors = protox::compile(["raft.proto", "stored.proto"], ["protos"])?;
    Ok(tonic_prost_build::configure().bytes(".").compile_fds(descriptors)?)
}

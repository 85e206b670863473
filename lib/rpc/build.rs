use std::error::Error;

const INCLUDES: [&str; 2] = ["protos", "../../proto/protos"];

fn main() -> Result<(), Box<dyn Error>> {
    INCLUDES.iter().for_each(|directory| println!("cargo::rerun-if-changed={directory}"));
    let builder = tonic_prost_build::configure().extern_path(".basalt.rpc", "::basalt_proto::rpc");
    Ok(builder.compile_fds(protox::compile(["service.proto"], INCLUDES)?)?)
}

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=protos");
    println!("cargo::rerun-if-changed=../proto/protos/block.proto");
    let descriptors =
        protox::compile(["records.proto", "commands.proto"], ["protos", "../proto/protos"])?;
    Ok(tonic_prost_build::configure()
        .extern_path(".basalt.block", "::basalt_proto::block")
        .type_attribute("basalt.commands.Command.op", "#[derive(derive_more::From)]")
        .compile_fds(descriptors)?)
}

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=protos");
    println!("cargo::rerun-if-changed=../proto/protos");
    let descriptors =
        protox::compile(["records.proto", "commands.proto"], ["protos", "../proto/protos"])?;
    Ok(tonic_prost_build::configure()
        .extern_path(".basalt.block", "::basalt_proto::block")
        .extern_path(".basalt.namenode", "::basalt_proto::namenode")
        .type_attribute("basalt.commands.Command.op", "#[derive(derive_more::From)]")
        .compile_fds(descriptors)?)
}

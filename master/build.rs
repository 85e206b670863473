use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=protos");
    println!("cargo::rerun-if-changed=../proto/protos");
    let descriptors = protox::compile(["catalog.proto"], ["protos", "../proto/protos"])?;

    let mut builder = tonic_prost_build::configure()
        .build_client(false)
        .build_server(false)
        .type_attribute("basalt.catalog.Command.op", "#[derive(derive_more::From)]");
    for shared in ["filter", "master", "node", "rpc", "table"] {
        builder =
            builder.extern_path(format!(".basalt.{shared}"), format!("::basalt_proto::{shared}"));
    }
    Ok(builder.compile_fds(descriptors)?)
}

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=protos");
    println!("cargo::rerun-if-changed=../proto/protos");
    let descriptors = protox::compile(["log.proto"], ["protos", "../proto/protos"])?;
    Ok(tonic_prost_build::configure()
        .build_client(false)
        .build_server(false)
        .bytes(".")
        .extern_path(".basalt.table", "::basalt_proto::table")
        .compile_fds(descriptors)?)
}

use std::error::Error;

const FILES: [&str; 10] = [
    "rpc",
    "node",
    "block",
    "transfer",
    "datanode",
    "namenode",
    "filter",
    "table",
    "master",
    "regionserver",
];
const SERVICES: [&str; 5] = ["node", "datanode", "namenode", "master", "regionserver"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=protos");
    let descriptors = protox::compile(FILES.map(|name| format!("{name}.proto")), ["protos"])?;

    let mut builder = prost_build::Config::new();
    builder
        .bytes(["."])
        .boxed(".basalt.table.Mutation.condition")
        .boxed(".basalt.table.Change.builds_on")
        .type_attribute("basalt.rpc.ErrorKind", "#[non_exhaustive]");
    for ordered in ["basalt.table.Sequence", "basalt.table.FileId", "basalt.block.Block"] {
        builder.type_attribute(ordered, "#[derive(PartialOrd, Ord)]");
    }
    for service in SERVICES {
        builder
            .type_attribute(format!("basalt.{service}.Request.op"), "#[derive(derive_more::From)]")
            .type_attribute(
                format!("basalt.{service}.Reply.value"),
                "#[derive(derive_more::From, derive_more::TryInto)]",
            );
    }
    Ok(builder.compile_fds(descriptors)?)
}

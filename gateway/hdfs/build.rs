#[path = "../dispatcher.rs"]
mod dispatcher;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    dispatcher::compile(["hadoop_rpc.proto", "hadoop_files.proto"])
}

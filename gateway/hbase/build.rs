#[path = "../dispatcher.rs"]
mod dispatcher;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    dispatcher::compile(["hbase_rows.proto", "hbase_admin.proto"])
}

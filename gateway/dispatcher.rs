//! The part that the build scripts of `hdfs` and `hbase` share.

use std::error::Error;

use prost_build::{Config, Service, ServiceGenerator};

const INCLUDES: [&str; 2] = ["protos", "../../proto/protos"];

pub fn compile(files: [&str; 2]) -> Result<(), Box<dyn Error>> {
    INCLUDES.iter().for_each(|directory| println!("cargo::rerun-if-changed={directory}"));
    Config::new()
        .bytes(["."])
        .extern_path(".basalt.transfer", "::basalt_proto::transfer")
        .extern_path(".basalt.rpc", "::basalt_proto::rpc")
        .service_generator(Box::new(Dispatcher))
        .compile_fds(protox::compile(files, INCLUDES)?)?;
    Ok(())
}

/// Generates a `dispatch` on `{Service}Call` that routes each `rpc` to its method. The service's
/// definition is thus the only list of what is served, and the compiler checks each method against
/// it.
struct Dispatcher;

impl ServiceGenerator for Dispatcher {
    fn generate(&mut self, service: Service, code: &mut String) {
        let arms = service.methods.iter().map(|method| {
            format!(
                "{:?} => {{
                    let arguments: {} = request.arguments()?;
                    let result: {} = Box::pin(self.{}(arguments)).await?;
                    Ok(prost::Message::encode_length_delimited_to_vec(&result))
                }}",
                method.proto_name, method.input_type, method.output_type, method.name
            )
        });
        *code += &format!(
            "impl super::{}Call<'_> {{
                pub(super) async fn dispatch(
                    &self,
                    request: &super::rpc::Request,
                ) -> super::exception::Outcome<Vec<u8>> {{
                    match request.method.as_str() {{
                        {}
                        other => Err(super::exception::Exception::no_such_method(other)),
                    }}
                }}
            }}",
            service.name,
            arms.collect::<String>()
        );
    }
}

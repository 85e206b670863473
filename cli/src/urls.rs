//! Keeping URLs out of arguments that are local paths.

use std::any::TypeId;
use std::path::PathBuf;

use basalt_node::urls::check_local;
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Arg, Command};

/// Has every argument that is a local path refuse a URL.
pub fn refuse_as_paths(command: Command) -> Command {
    let guard = |argument: Arg| match argument.get_value_parser().type_id()
        == TypeId::of::<PathBuf>()
    {
        true => argument
            .value_parser(PathBufValueParser::new().try_map(|it| check_local(&it).map(|()| it))),
        false => argument,
    };
    command.mut_args(guard).mut_subcommands(refuse_as_paths)
}

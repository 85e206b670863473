//! Telling a URL from a path on this machine.

use std::any::TypeId;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Arg, Command};

/// The scheme and what follows its colon. Hadoop also writes `hdfs:/path`, with one slash.
pub fn split_scheme(typed: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = typed.split_once(':')?;
    let is_scheme = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|it| it.is_ascii_alphanumeric() || "+-.".contains(it));
    (is_scheme && rest.starts_with('/')).then_some((scheme, rest))
}

/// The system would take `hdfs://host/dir` for a relative path, and make a directory called `hdfs:`.
pub fn check_local(path: &Path) -> Result<()> {
    if let Some((scheme, _)) = split_scheme(&path.to_string_lossy()) {
        bail!(
            "this takes a path on this machine, not a URL (write ./{scheme}:/... for a directory so named)"
        );
    }
    Ok(())
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_scheme_before_a_slash_makes_a_url() {
        for url in ["hdfs://a:8020/x", "hdfs:/x", "S3A://bucket", "file:///x"] {
            assert!(check_local(url.as_ref()).is_err(), "{url}");
        }
        for path in ["./hdfs://x", "/a:/b", "run-10:00.log", "10:/x", "a/b:/c", "-"] {
            assert!(check_local(path.as_ref()).is_ok(), "{path}");
        }
    }
}

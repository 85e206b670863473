//! Telling a URL from a path on this machine.

use std::path::Path;

use anyhow::{Result, bail};

/// Splits a URL into its scheme and what follows the colon. Hadoop's `hdfs:/path` counts too.
pub fn split_scheme(typed: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = typed.split_once(':')?;
    let is_scheme = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|it| it.is_ascii_alphanumeric() || "+-.".contains(it));
    (is_scheme && rest.starts_with('/')).then_some((scheme, rest))
}

/// Refuses a URL. The system would take `hdfs://host/dir` for a relative path, and make a directory
/// called `hdfs:`.
pub fn check_local(path: &Path) -> Result<()> {
    if let Some((scheme, _)) = split_scheme(&path.to_string_lossy()) {
        bail!(
            "this takes a path on this machine, not a URL (write ./{scheme}:/... for a directory so named)"
        );
    }
    Ok(())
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

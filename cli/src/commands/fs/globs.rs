//! Patterns in the cluster's paths.

use anyhow::{Context, Result, bail, ensure};
use basalt_client::{ErrorKind, FileSystem};
use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};

use super::names::inside;

const MAX_MATCHES: usize = 1_000_000;
const AS_IN_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// Replaces each pattern with its matches, and fails if it has none.
pub async fn expand_all(fs: &FileSystem, paths: &mut Vec<String>) -> Result<()> {
    for typed in std::mem::take(paths) {
        let matches = matches(fs, &typed).await?;
        ensure!(!matches.is_empty(), "nothing matches {typed}");
        paths.extend(matches);
    }
    Ok(())
}

pub async fn expand_one(fs: &FileSystem, path: &mut String) -> Result<()> {
    match &matches(fs, path).await?[..] {
        [] => bail!("nothing matches {path}"),
        [only] => only.clone_into(path),
        several => bail!("{path} matches {} paths, and this command takes one", several.len()),
    }
    Ok(())
}

/// Returns the matches in name order. A path with no pattern is returned whether or not it exists.
pub async fn matches(fs: &FileSystem, typed: &str) -> Result<Vec<String>> {
    if !is_pattern(typed) || !typed.starts_with('/') {
        return Ok(vec![typed.into()]);
    }
    let (mut found, mut has_matched) = (vec![String::new()], false);
    let mut names = typed.split('/').filter(|name| !name.is_empty()).peekable();
    while let Some(name) = names.next() {
        has_matched |= is_pattern(name);
        let needs_directory = names.peek().is_some() || typed.ends_with('/');
        for directory in std::mem::take(&mut found) {
            let literal = inside(&directory, name);
            // A name that is there is never taken for a pattern.
            if !has_matched || exists(fs, &literal, needs_directory).await? {
                found.push(literal);
            } else if is_pattern(name) {
                search(fs, &inside(&directory, ""), name, needs_directory, &mut found).await?;
            }
        }
    }
    Ok(found)
}

async fn search(
    fs: &FileSystem,
    directory: &str,
    name: &str,
    needs_directory: bool,
    found: &mut Vec<String>,
) -> Result<()> {
    ensure!(!name.contains("**"), "** is not supported in patterns; use -r or -R for whole trees");
    let pattern = Pattern::new(&name.replace("[^", "[!"))
        .with_context(|| format!("{name} is neither a name nor a pattern"))?;
    // A file would list as itself.
    if !exists(fs, directory, true).await? {
        return Ok(());
    }
    let mut entries = fs.list(directory);
    while let Some(entry) = entries.try_next().await? {
        if pattern.matches_with(entry.name(), AS_IN_A_SHELL) && (entry.is_dir() || !needs_directory)
        {
            ensure!(found.len() < MAX_MATCHES, "over {MAX_MATCHES} paths match {name}");
            found.push(entry.path().into());
        }
    }
    Ok(())
}

fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

async fn exists(fs: &FileSystem, path: &str, as_directory: bool) -> Result<bool> {
    match fs.stat(path).await {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(false)
        }
        status => Ok(status?.is_dir() || !as_directory),
    }
}

//! Java's regular expressions, on an engine that takes linear time.
//!
//! The two dialects mostly agree. What they spell differently is translated, and what the engine
//! lacks is refused.

use basalt_proto::{Result, bail, error};
use regex::{Regex, RegexBuilder};

const COMPILED_BYTES: usize = 1 << 20;
const POSIX_CLASSES: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank",
    "Cntrl", "XDigit", "Space",
];
/// Java's `$` also matches before a final line break.
const LINE_BREAK: &str = r"(?:\r\n|[\n\r])?";

/// As in HBase, `.` matches a line break unless the pattern says otherwise.
pub fn compile(java: &str) -> Result<Regex> {
    let mut builder = RegexBuilder::new(&translate(java)?);
    builder.dot_matches_new_line(true).size_limit(COMPILED_BYTES).dfa_size_limit(COMPILED_BYTES);
    builder.build().map_err(|cause| {
        let cause = cause.to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        error!(InvalidArgument, "cannot use the regular expression {java:?}: {cause}")
    })
}

fn translate(java: &str) -> Result<String> {
    let (mut out, mut rest) = (String::new(), java.chars());
    let (mut open_classes, mut after_quantifier) = (0u32, false);
    while let Some(symbol) = rest.next() {
        match symbol {
            '\\' => rest = translate_escape(rest.as_str(), &mut out).chars(),
            '+' if after_quantifier => {
                bail!(
                    InvalidArgument,
                    "cannot use the regular expression {java:?}: it has a possessive quantifier"
                )
            }
            '$' if open_classes == 0 => out.extend([LINE_BREAK, "$"]),
            '~' => out.push_str(r"\~"),
            '[' | ']' => {
                open_classes =
                    open_classes.saturating_add_signed(if symbol == '[' { 1 } else { -1 });
                out.push(symbol);
            }
            _ => out.push(symbol),
        }
        after_quantifier = open_classes == 0 && "*+?}".contains(symbol);
    }
    Ok(out)
}

/// Takes what follows a backslash, and returns what follows the escape.
fn translate_escape<'a>(text: &'a str, out: &mut String) -> &'a str {
    let mut symbols = text.chars();
    let (symbol, rest) = (symbols.next(), symbols.as_str());
    let (translation, rest) =
        match (symbol, rest.strip_prefix('{').and_then(|rest| rest.split_once('}'))) {
            (Some('Q'), _) => {
                let (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
                (regex::escape(quoted), rest)
            }
            (Some(p @ ('p' | 'P')), Some((name, rest))) if POSIX_CLASSES.contains(&name) => {
                (format!("[[:{}{}:]]", if p == 'P' { "^" } else { "" }, name.to_lowercase()), rest)
            }
            (Some(letter @ ('p' | 'P' | 'x')), Some((name, rest))) => {
                (format!(r"\{letter}{{{name}}}"), rest)
            }
            (Some(letter), _) if letter.is_ascii_alphanumeric() => {
                (letter_escape(letter).map_or_else(|| format!(r"\{letter}"), str::to_owned), rest)
            }
            (Some(literal), _) => (regex::escape(&literal.to_string()), rest),
            (None, _) => (r"\".to_owned(), rest),
        };
    out.push_str(&translation);
    rest
}

/// Translates a letter's escape where the dialects differ. Java's classes match only ASCII.
fn letter_escape(letter: char) -> Option<&'static str> {
    Some(match letter {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        'w' => "[[:word:]]",
        'W' => "[[:^word:]]",
        's' => "[[:space:]]",
        'S' => "[[:^space:]]",
        'v' => r"[\n-\r\x85\u2028\u2029]",
        'e' => r"\x1b",
        'Z' => r"(?:\r\n|[\n\r])?\z",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_do_in_java() {
        for (pattern, matching, other) in [
            (r"^\d+$", "12\n", "١٢"),
            (r"a.b", "a\nb", "ab"),
            (r"\Q1+1\E=\w", "1+1=2", "11=2"),
            (r"^\p{Alpha}+\P{Digit}", "ab", "éb"),
            (r"\<a\>", "<a>", "a"),
            (r"^[\d~~$+]\++$", "~+", "a+"),
            (r"(?i)ÉT\p{L}+?", "été", "ete"),
        ] {
            let regex = compile(pattern).unwrap();
            assert!(regex.is_match(matching) && !regex.is_match(other), "{pattern}");
        }
    }

    #[test]
    fn what_cannot_run_in_linear_time_is_refused_by_name() {
        for (pattern, cause) in [
            ("a*+", "possessive"),
            (r"(a)\1", "backreferences"),
            ("a(?=b)", "look-around"),
            ("(a{999}){999}", "size limit"),
        ] {
            let error = compile(pattern).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains('\n'), "{error}");
        }
    }
}

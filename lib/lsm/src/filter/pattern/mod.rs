//! Regular expressions, with the syntax and meaning of Java 17's.
//!
//! Most run on an automaton, in linear time. The rest, such as those with look-around or
//! back-references, run on a backtracking matcher that gives up after a number of steps.

mod automaton;
mod backtrack;
mod classes;
mod syntax;

use basalt_proto::{Result, error};

use self::automaton::Automaton;
use self::backtrack::Program;
use self::syntax::{Anchor, Node};

/// A compiled regular expression. As in HBase, `.` matches a line break unless it says otherwise.
pub struct Pattern {
    source: String,
    automaton: Option<Automaton>,
    program: Program,
}

impl Pattern {
    /// A pattern that may match any part of a text.
    pub fn new(source: &str) -> Result<Self> {
        Self::compile(source, |tree| tree)
    }

    /// A pattern that must match the whole of a text.
    pub fn whole(source: &str) -> Result<Self> {
        let [start, end] = [Anchor::Start, Anchor::End].map(Node::Anchor);
        Self::compile(source, |tree| Node::Sequence(vec![start, tree, end]))
    }

    fn compile(source: &str, wrap: impl FnOnce(Node) -> Node) -> Result<Self> {
        let (tree, groups) = syntax::parse(source).map_err(|cause| {
            error!(InvalidArgument, "cannot use the regular expression {source:?}: {cause}")
        })?;
        let tree = wrap(tree);
        let automaton = Automaton::new(&tree);
        Ok(Self { source: source.to_owned(), automaton, program: Program::new(tree, groups) })
    }

    /// Fails if the answer would take too long to find.
    pub fn is_match(&self, text: &str) -> Result<bool> {
        let quick = self.automaton.as_ref().and_then(|automaton| automaton.is_match(text));
        quick.or_else(|| self.program.is_match(text)).ok_or_else(|| {
            error!(
                InvalidArgument,
                "a text of {} bytes needs too much backtracking for the regular expression {:?}",
                text.len(),
                self.source
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_do_in_java() {
        for (source, matching, other) in [
            (r"^\d+$", "12\n", "١٢"),
            (r"a.b", "a\nb", "ab"),
            (r"(?-s)a.c", "abc", "a\rc"),
            (r"\Q1+1\E=\w", "1+1=2", "11=2"),
            (r"^\p{Alpha}+\P{Digit}", "ab", "éb"),
            (r"\<a\>", "<a>", "a"),
            (r"^[\d~~$+]\++$", "~+", "a+"),
            (r"(?i)^ét", "éT", "ÉT"),
            (r"(?iu)ÉT\p{L}+?", "été", "ete"),
            (r"[[:alpha:]]", ":", "b"),
            (r"(?m)^c", "a\u{2028}c", "ac"),
            (r"(?m)^$", "a\n\n", "a\n"),
            (r"a$\n", "a\n", "a\n\n"),
            (r"\bé", " é", "aé"),
            (r"^(?!.*x)(?=.*b)a", "ab", "abx"),
            (r"(?<=a{1,2})(?<!ba)c", "aac", "bac"),
            (r"^(?<twice>\w+) \k<twice>$", "ab ab", "ab a"),
            (r"^a*+[ab]", "aab", "aa"),
            (r"^(?:a|ab){2,3}?c", "abac", "ac"),
        ] {
            let pattern = Pattern::new(source).unwrap();
            for (text, expected) in [(matching, true), (other, false)] {
                assert_eq!(pattern.is_match(text).unwrap(), expected, "{source} on {text:?}");
                assert_eq!(pattern.program.is_match(text), Some(expected), "{source} on {text:?}");
            }
        }
    }

    #[test]
    fn what_cannot_be_used_is_refused_by_name() {
        for (source, cause) in [
            ("(a", "closing )"),
            ("a)", "never opened"),
            ("[a", "closing ]"),
            ("a**", "nothing to repeat"),
            ("a{3,2}", "count"),
            (r"\p{InGreek}", "InGreek"),
            (r"\X", r"\X"),
            ("(?c)a", "flag"),
            (&"(".repeat(1000), "deep"),
            (&"[".repeat(1000), "deep"),
            (&r"\pL".repeat(1000), "too large"),
        ] {
            let error = Pattern::new(source).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn only_backtracking_gives_up() {
        let long = format!("{}!\n", "a".repeat(100_000));
        let outcome = |source| Pattern::new(source).unwrap().is_match(&long);
        assert!(!outcome("(a+)+$").unwrap());
        assert!(outcome("^(?!.*b)(?:(?!b).)*$").unwrap());
        for source in [r"(a+)+\1b", "(?=.*b)", "(?<=b.*)a"] {
            assert!(outcome(source).unwrap_err().to_string().contains("backtracking"), "{source}");
        }
    }
}

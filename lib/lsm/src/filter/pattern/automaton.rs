//! Matching in linear time, for the patterns and texts on which an automaton gives Java's answer.

use regex_automata::meta::Regex;
use regex_syntax::hir::{self, Hir, Look, Repetition};

use super::backtrack::is_letter_or_digit;
use super::classes::LINE_BREAKS;
use super::syntax::{Anchor, Count, Node, UNBOUNDED};

const COMPILED_BYTES: usize = 1 << 20;

pub struct Automaton {
    regex: Regex,
    exceptions: Exceptions,
}

/// The kinds of text on which the automaton's anchors are not Java's.
#[derive(Default)]
struct Exceptions {
    /// A text that is empty, or ends with a line break.
    empty_last_line: bool,
    /// A text with a line break that is not ASCII.
    unicode_breaks: bool,
    /// A text with a character, such as an accent, that Java does not count as Unicode does in words.
    unusual_words: bool,
}

impl Automaton {
    /// Returns `None` if the pattern needs backtracking, or is too large.
    pub fn new(tree: &Node) -> Option<Self> {
        let mut exceptions = Exceptions::default();
        let hir = exceptions.translate(tree, true)?;
        let config = Regex::config()
            .nfa_size_limit(Some(COMPILED_BYTES))
            .hybrid_cache_capacity(COMPILED_BYTES);
        let regex = Regex::builder().configure(config).build_from_hir(&hir).ok()?;
        Some(Self { regex, exceptions })
    }

    /// Returns `None` for a text on which its answer might not be Java's.
    pub fn is_match(&self, text: &str) -> Option<bool> {
        (!self.exceptions.include(text)).then(|| self.regex.is_match(text))
    }
}

impl Exceptions {
    fn include(&self, text: &str) -> bool {
        let is_unusual = |it| regex_syntax::is_word_character(it) != is_letter_or_digit(it);
        let has = |test: &dyn Fn(char) -> bool| {
            !text.is_ascii() && text.chars().any(|it| !it.is_ascii() && test(it))
        };
        self.empty_last_line && (text.is_empty() || text.ends_with(LINE_BREAKS))
            || self.unicode_breaks && has(&|it| LINE_BREAKS.contains(&it))
            || self.unusual_words && has(&is_unusual)
    }

    /// Translates `node`, and notes its exceptions. `is_last` says that nothing follows it.
    fn translate(&mut self, node: &Node, is_last: bool) -> Option<Hir> {
        Some(match node {
            Node::Class(class) => Hir::class(hir::Class::Unicode(class.clone())),
            // With nothing after it, the usual `$` can consume the line break, and has no exception.
            Node::Anchor(Anchor::LastLineEnd { is_unix: false }) if is_last => {
                regex_syntax::parse(r"(?:(?Rm:$)(?:\r\n?|\n)?|[\x85\u2028\u2029])\z").ok()?
            }
            Node::Anchor(anchor) => Hir::look(self.look(*anchor)),
            Node::Sequence(parts) => {
                let parts = (1..)
                    .zip(parts)
                    .map(|(place, part)| self.translate(part, is_last && place == parts.len()));
                Hir::concat(parts.collect::<Option<_>>()?)
            }
            Node::Choice(branches) => {
                let branches = branches.iter().map(|branch| self.translate(branch, is_last));
                Hir::alternation(branches.collect::<Option<_>>()?)
            }
            Node::Capture(_, body) => self.translate(body, is_last)?,
            Node::Repeat(Count { min, max, .. }, body) => {
                let body = self.translate(body, false)?;
                // Java ends a repetition at its first empty match, even one short of the minimum.
                if *min > 1 && body.properties().minimum_len().is_none_or(|length| length == 0) {
                    return None;
                }
                let max = Some(*max).filter(|&max| max != UNBOUNDED);
                Hir::repetition(Repetition { min: *min, max, greedy: true, sub: body.into() })
            }
            Node::Reference(..) | Node::Enclosed(..) => return None,
        })
    }

    fn look(&mut self, anchor: Anchor) -> Look {
        match anchor {
            Anchor::Start => Look::Start,
            Anchor::End => Look::End,
            Anchor::LastLineEnd { .. } => {
                self.empty_last_line = true;
                Look::End
            }
            Anchor::LineStart { is_unix } => {
                self.empty_last_line = true;
                self.unicode_breaks |= !is_unix;
                if is_unix { Look::StartLF } else { Look::StartCRLF }
            }
            Anchor::LineEnd { is_unix } => {
                self.unicode_breaks |= !is_unix;
                if is_unix { Look::EndLF } else { Look::EndCRLF }
            }
            Anchor::WordBoundary { is_negated, is_unicode } => {
                self.unusual_words |= !is_unicode;
                if is_negated { Look::WordUnicodeNegate } else { Look::WordUnicode }
            }
        }
    }
}

//! Sets of characters, under the names that Java gives them.

pub use regex_syntax::hir::ClassUnicode as Class;
use regex_syntax::hir::{self, ClassUnicodeRange, HirKind};

/// Which letters count as the same.
#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    Exact,
    Ascii,
    Unicode,
}

/// Java takes all of these for one letter, and Unicode's case folding does not.
const FORMS_OF_I: [char; 4] = ['I', 'i', 'İ', 'ı'];
/// What ends a line, unless a pattern asks for Unix's lines.
pub const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

impl Case {
    /// Gives all forms of a letter the same character.
    pub fn fold(self, letter: char) -> char {
        match self {
            Self::Exact => letter,
            Self::Ascii => letter.to_ascii_lowercase(),
            Self::Unicode => {
                let mut upper = letter.to_uppercase();
                let upper = upper.next().filter(|_| upper.len() == 0).unwrap_or(letter);
                upper.to_lowercase().next().unwrap_or(upper)
            }
        }
    }

    /// The code points from `first` to `last`, and their other forms.
    pub fn range(self, first: u32, last: u32) -> Class {
        // No text has a surrogate.
        let first = char::from_u32(first).unwrap_or('\u{E000}');
        let last = char::from_u32(last).unwrap_or('\u{D7FF}');
        let mut class = Class::new((first <= last).then(|| ClassUnicodeRange::new(first, last)));
        match self {
            Self::Exact => {}
            Self::Ascii => {
                let ascii = (first..=last).take_while(char::is_ascii);
                class.union(&of(
                    ascii.flat_map(|it| [it.to_ascii_lowercase(), it.to_ascii_uppercase()])
                ));
            }
            Self::Unicode => {
                class.case_fold_simple();
                if FORMS_OF_I.iter().any(|&form| contains(&class, form)) {
                    class.union(&of(FORMS_OF_I));
                }
            }
        }
        class
    }
}

pub fn of(members: impl IntoIterator<Item = char>) -> Class {
    Class::new(members.into_iter().map(|member| ClassUnicodeRange::new(member, member)))
}

pub fn negated_if(is_negated: bool, mut class: Class) -> Class {
    if is_negated {
        class.negate();
    }
    class
}

#[inline]
pub fn contains(class: &Class, member: char) -> bool {
    let ranges = class.ranges();
    let range = ranges.get(ranges.partition_point(|range| range.end() < member));
    range.is_some_and(|range| range.start() <= member)
}

/// The class that `text` spells in the syntax of the `regex` crate.
pub fn spelled(text: &str) -> Option<Class> {
    match regex_syntax::parse(text).ok()?.into_kind() {
        HirKind::Class(hir::Class::Unicode(class)) => Some(class),
        HirKind::Literal(only) => Some(of(str::from_utf8(&only.0).ok()?.chars())),
        _ => None,
    }
}

/// The class of an escape such as `\d`. A capital letter negates it.
pub fn escaped(letter: char, is_unicode: bool) -> Option<Class> {
    let text = match (letter.to_ascii_lowercase(), is_unicode) {
        ('d', false) => "[0-9]",
        ('s', false) => "[[:space:]]",
        ('w', false) => "[[:word:]]",
        ('d', true) => r"\d",
        ('s', true) => r"\s",
        ('w', true) => r"\w",
        ('h', _) => r"[\t\u180E\p{Zs}]",
        ('v', _) => r"[\n-\r\x85\u2028\u2029]",
        _ => return None,
    };
    Some(negated_if(letter.is_ascii_uppercase(), spelled(text)?))
}

/// The class of `\p{name}`.
pub fn property(name: &str, is_unicode: bool, case: Case) -> Option<Class> {
    let script = |name| format!(r"\p{{sc={name}}}");
    let text = match (name.split_once('='), name.strip_prefix("Is")) {
        (Some((key, value)), _) => match key.to_ascii_lowercase().as_str() {
            "sc" | "script" => script(value),
            "gc" | "general_category" => plain_property(value)?,
            _ => return None,
        },
        (None, Some(name)) => {
            unicode_property(name).or_else(|| plain_property(name)).unwrap_or_else(|| script(name))
        }
        (None, None) => {
            unicode_property(name).filter(|_| is_unicode).or_else(|| plain_property(name))?
        }
    };
    spelled(match text.as_str() {
        exact if case == Case::Exact => exact,
        "[[:lower:]]" | "[[:upper:]]" => "[[:alpha:]]",
        r"\p{gc=Ll}" | r"\p{gc=Lu}" | r"\p{gc=Lt}" => r"\p{gc=LC}",
        r"\p{Lowercase}" | r"\p{Uppercase}" | r"\p{Titlecase_Letter}" => r"\p{Cased}",
        caseless => caseless,
    })
}

/// Spells a name that needs no prefix: a category, a POSIX class in ASCII, or a test of Java's own.
fn plain_property(name: &str) -> Option<String> {
    let text: &str = match name {
        "ASCII" | "Alnum" | "Alpha" | "Blank" | "Cntrl" | "Digit" | "Graph" | "Lower" | "Print"
        | "Punct" | "Space" | "Upper" | "XDigit" => &format!("[[:{}:]]", name.to_lowercase()),
        "all" => r"\p{Any}",
        "L1" => r"[\x00-\xFF]",
        "LD" | "javaLetterOrDigit" => r"[\p{L}\d]",
        "javaDefined" => r"\p{Assigned}",
        "javaISOControl" => r"\p{Cc}",
        "javaMirrored" => r"\p{Bidi_Mirrored}",
        "javaSpaceChar" => r"\p{Z}",
        "javaWhitespace" => r"[\t-\r\x1C-\x1F\p{Z}--\xA0\u2007\u202F]",
        _ if name.len() <= 2 => &format!(r"\p{{gc={name}}}"),
        _ => return unicode_property(name.strip_prefix("java")?),
    };
    Some(text.to_owned())
}

/// Spells a name that follows `Is`: a binary property, or a POSIX class in all of Unicode.
fn unicode_property(name: &str) -> Option<String> {
    let text = match name.to_ascii_lowercase().replace('_', "").as_str() {
        "alpha" | "alphabetic" => r"\p{Alphabetic}",
        "alnum" => r"[\p{Alphabetic}\d]",
        "assigned" => r"\p{Assigned}",
        "blank" => r"[\t\p{Zs}]",
        "cntrl" | "control" => r"\p{Cc}",
        "digit" => r"\d",
        "graph" => r"[^\p{Z}\p{Cc}\p{Cn}]",
        "hexdigit" | "xdigit" => r"[\d\p{Hex_Digit}]",
        "ideographic" => r"\p{Ideographic}",
        "joincontrol" => r"\p{Join_Control}",
        "letter" => r"\p{L}",
        "lower" | "lowercase" => r"\p{Lowercase}",
        "noncharactercodepoint" => r"\p{Noncharacter_Code_Point}",
        "print" => r"[^\p{Zl}\p{Zp}\p{Cc}\p{Cn}]",
        "punct" | "punctuation" => r"\p{P}",
        "space" | "whitespace" => r"\s",
        "titlecase" => r"\p{Titlecase_Letter}",
        "upper" | "uppercase" => r"\p{Uppercase}",
        "word" => r"\w",
        _ => return None,
    };
    Some(text.to_owned())
}

//! Parses Java's syntax into a tree, in which the flags have already had their effect.

use super::classes::{self, Case, Class, LINE_BREAKS, negated_if};

const MAX_DEPTH: usize = 64;
/// The limit on the ranges of all classes together. One Unicode property has hundreds.
const MAX_RANGES: usize = 100_000;
pub const UNBOUNDED: u32 = u32::MAX;

/// The error is the cause, in words.
type Parsed<T> = Result<T, String>;

pub enum Node {
    /// One character of a class.
    Class(Class),
    Anchor(Anchor),
    Sequence(Vec<Node>),
    Choice(Vec<Node>),
    /// Groups are numbered from 0 here.
    Capture(usize, Box<Node>),
    Reference(usize, Case),
    Repeat(Count, Box<Node>),
    Enclosed(Enclosure, Box<Node>),
}

#[derive(Clone, Copy)]
pub enum Anchor {
    Start,
    End,
    LineStart {
        is_unix: bool,
    },
    LineEnd {
        is_unix: bool,
    },
    /// The end, or before a line break that ends the text.
    LastLineEnd {
        is_unix: bool,
    },
    WordBoundary {
        is_negated: bool,
        is_unicode: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Count {
    pub min: u32,
    pub max: u32,
    pub is_greedy: bool,
}

/// A kind of group that is never entered again once it has matched.
#[derive(Clone, Copy)]
pub enum Enclosure {
    Atomic,
    Ahead { is_negated: bool },
    Behind { is_negated: bool },
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    unicode_case: bool,
    unicode_classes: bool,
    multiline: bool,
    unix_lines: bool,
    dot_matches_all: bool,
    comments: bool,
}

impl Flags {
    fn case(self) -> Case {
        match (self.ignores_case, self.unicode_case) {
            (false, _) => Case::Exact,
            (true, false) => Case::Ascii,
            (true, true) => Case::Unicode,
        }
    }

    fn line_breaks(self) -> &'static [char] {
        if self.unix_lines { &['\n'] } else { &LINE_BREAKS }
    }
}

/// What an escape that may be in a class stands for.
enum Member {
    One(u32),
    Many(Class),
}

/// Returns the tree, and how many groups it captures.
pub fn parse(source: &str) -> Parsed<(Node, usize)> {
    let flags = Flags { dot_matches_all: true, ..Flags::default() };
    let mut parser =
        Parser { rest: &unquote(source), flags, groups: Vec::new(), depth: 0, ranges: 0 };
    let tree = parser.choice()?;
    match parser.peek() {
        None => Ok((tree, parser.groups.len())),
        Some(_) => Err("it closes a group that it never opened".into()),
    }
}

/// Replaces each character between `\Q` and `\E` with an escape.
fn unquote(mut source: &str) -> String {
    let mut plain = String::new();
    while let Some((before, after)) = source.split_once('\\') {
        plain.push_str(before);
        let mut symbols = after.chars();
        let escaped = symbols.next();
        source = symbols.as_str();
        if escaped == Some('Q') {
            let quoted;
            (quoted, source) = source.split_once(r"\E").unwrap_or((source, ""));
            plain.extend(quoted.chars().map(|symbol| format!(r"\x{{{:x}}}", symbol as u32)));
        } else {
            plain.push('\\');
            plain.extend(escaped);
        }
    }
    plain + source
}

struct Parser<'a> {
    rest: &'a str,
    flags: Flags,
    /// The name of each group that has been opened, or an empty one.
    groups: Vec<&'a str>,
    depth: usize,
    ranges: usize,
}

impl<'a> Parser<'a> {
    /// The next character that is not white space or a comment, where those are allowed.
    fn peek(&mut self) -> Option<char> {
        while self.flags.comments {
            self.rest = self.rest.trim_start_matches(|it| matches!(it, ' ' | '\t'..='\r'));
            let Some(comment) = self.rest.strip_prefix('#') else { break };
            self.rest = comment.trim_start_matches(|it| !self.flags.line_breaks().contains(&it));
        }
        self.rest.chars().next()
    }

    fn take(&mut self) -> Option<char> {
        self.peek()?;
        self.take_raw()
    }

    fn take_raw(&mut self) -> Option<char> {
        let mut symbols = self.rest.chars();
        let symbol = symbols.next();
        self.rest = symbols.as_str();
        symbol
    }

    fn skip(&mut self, text: &str) -> bool {
        self.peek();
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: char) -> Parsed<&'a str> {
        let (text, rest) = self.rest.split_once(end).ok_or_else(|| lacks(end))?;
        self.rest = rest;
        Ok(text)
    }

    /// Takes digits for as long as their number is within `limit`, and at most `most` of them.
    fn digits(&mut self, radix: u32, most: usize, limit: u32) -> Option<u32> {
        let mut number = None;
        for _ in 0..most {
            let longer = self.peek().and_then(|digit| {
                number.unwrap_or(0u32).checked_mul(radix)?.checked_add(digit.to_digit(radix)?)
            });
            if longer.is_none_or(|longer| longer > limit) {
                break;
            }
            number = longer;
            self.take_raw();
        }
        number
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_DEPTH {
            return Err(format!("groups and classes are at most {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Counts a class against the limit.
    fn counted(&mut self, class: Class) -> Parsed<Class> {
        self.ranges += class.ranges().len();
        if self.ranges > MAX_RANGES { Err("its classes are too large".into()) } else { Ok(class) }
    }

    fn choice(&mut self) -> Parsed<Node> {
        let mut branches = vec![self.sequence()?];
        while self.skip("|") {
            branches.push(self.sequence()?);
        }
        Ok(if branches.len() == 1 { branches.remove(0) } else { Node::Choice(branches) })
    }

    fn sequence(&mut self) -> Parsed<Node> {
        let mut parts = Vec::new();
        while let Some(symbol) = self.peek().filter(|symbol| !"|)".contains(*symbol)) {
            if let Some(atom) = self.atom(symbol)? {
                parts.push(self.repeated(atom)?);
            }
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Node::Sequence(parts) })
    }

    /// Parses what starts with `symbol`. A group that only sets flags gives nothing.
    fn atom(&mut self, symbol: char) -> Parsed<Option<Node>> {
        // A count that follows no atom repeats the empty text.
        if symbol == '{' {
            return Ok(Some(Node::Sequence(Vec::new())));
        }
        self.take_raw();
        let Flags { multiline, unix_lines: is_unix, dot_matches_all, .. } = self.flags;
        Ok(Some(match symbol {
            '(' => return self.nested(Self::group),
            '*' | '+' | '?' => return Err(format!("{symbol} has nothing to repeat")),
            '[' => Node::Class(self.nested(Self::class)?),
            '\\' => self.escape()?,
            '^' if multiline => Node::Anchor(Anchor::LineStart { is_unix }),
            '^' => Node::Anchor(Anchor::Start),
            '$' if multiline => Node::Anchor(Anchor::LineEnd { is_unix }),
            '$' => Node::Anchor(Anchor::LastLineEnd { is_unix }),
            '.' => {
                let others = if dot_matches_all { &[] } else { self.flags.line_breaks() };
                Node::Class(negated_if(true, classes::of(others.iter().copied())))
            }
            _ => Node::Class(self.members(Member::One(symbol.into()))?),
        }))
    }

    fn repeated(&mut self, atom: Node) -> Parsed<Node> {
        let (min, max) = match () {
            () if self.skip("?") => (0, 1),
            () if self.skip("*") => (0, UNBOUNDED),
            () if self.skip("+") => (1, UNBOUNDED),
            () if self.skip("{") => self.count().ok_or("a count in braces is malformed")?,
            () => return Ok(atom),
        };
        let is_greedy = !self.skip("?");
        let repeat = Node::Repeat(Count { min, max, is_greedy }, atom.into());
        let is_possessive = is_greedy && self.skip("+");
        Ok(if is_possessive { Node::Enclosed(Enclosure::Atomic, repeat.into()) } else { repeat })
    }

    fn count(&mut self) -> Option<(u32, u32)> {
        let number = |parser: &mut Self| parser.digits(10, usize::MAX, i32::MAX as u32);
        let min = number(self)?;
        let max = if self.skip(",") { number(self).unwrap_or(UNBOUNDED) } else { min };
        (self.skip("}") && min <= max).then_some((min, max))
    }

    fn group(&mut self) -> Parsed<Option<Node>> {
        let outer = self.flags;
        let enclosures = [
            ("?>", Enclosure::Atomic),
            ("?=", Enclosure::Ahead { is_negated: false }),
            ("?!", Enclosure::Ahead { is_negated: true }),
            ("?<=", Enclosure::Behind { is_negated: false }),
            ("?<!", Enclosure::Behind { is_negated: true }),
        ];
        let node = if let Some((_, kind)) = enclosures.iter().find(|(start, _)| self.skip(start)) {
            Node::Enclosed(*kind, self.choice()?.into())
        } else if self.skip("?<") {
            let name = self.until('>')?;
            let is_name = name.starts_with(|it: char| it.is_ascii_alphabetic())
                && name.chars().all(|it| it.is_ascii_alphanumeric());
            if !is_name || self.groups.contains(&name) {
                return Err(format!("a group cannot be named {name:?}"));
            }
            self.capture(name)?
        } else if self.skip("?") {
            // Flags with no pattern of their own last to the end of the enclosing group.
            if !self.set_flags()? {
                return Ok(None);
            }
            self.choice()?
        } else {
            self.capture("")?
        };
        if !self.skip(")") {
            return Err(lacks(')'));
        }
        self.flags = outer;
        Ok(Some(node))
    }

    fn capture(&mut self, name: &'a str) -> Parsed<Node> {
        let group = self.groups.len();
        self.groups.push(name);
        Ok(Node::Capture(group, self.choice()?.into()))
    }

    /// Says whether a pattern follows the flags.
    fn set_flags(&mut self) -> Parsed<bool> {
        let mut is_on = true;
        loop {
            match self.take().ok_or_else(|| lacks(')'))? {
                'd' => self.flags.unix_lines = is_on,
                'i' => self.flags.ignores_case = is_on,
                'm' => self.flags.multiline = is_on,
                's' => self.flags.dot_matches_all = is_on,
                'u' => self.flags.unicode_case = is_on,
                'x' => self.flags.comments = is_on,
                'U' => (self.flags.unicode_classes, self.flags.unicode_case) = (is_on, is_on),
                '-' if is_on => is_on = false,
                end @ (':' | ')') => return Ok(end == ':'),
                other => return Err(format!("the flag {other:?} is not supported")),
            }
        }
    }

    /// Parses what follows a backslash outside a class.
    fn escape(&mut self) -> Parsed<Node> {
        let Flags { unix_lines: is_unix, unicode_classes: is_unicode, .. } = self.flags;
        if self.rest.starts_with(|it| matches!(it, '1'..='9')) {
            // Further digits count only while they name a group that has been opened.
            let number = self.digits(10, usize::MAX, self.groups.len().max(9) as u32).unwrap_or(1);
            return Ok(Node::Reference(number as usize - 1, self.flags.case()));
        }
        let before = self.rest;
        Ok(match self.take_raw() {
            Some('A' | 'G') => Node::Anchor(Anchor::Start),
            Some('z') => Node::Anchor(Anchor::End),
            Some('Z') => Node::Anchor(Anchor::LastLineEnd { is_unix }),
            Some('b') if self.rest.starts_with("{g") => return Err(unsupported("b{g}")),
            Some(letter @ ('b' | 'B')) => {
                Node::Anchor(Anchor::WordBoundary { is_negated: letter == 'B', is_unicode })
            }
            Some('R') => {
                let pair =
                    Node::Sequence(['\r', '\n'].map(|it| Node::Class(classes::of([it]))).into());
                let single = classes::of(LINE_BREAKS.into_iter().chain(['\x0B', '\x0C']));
                Node::Choice(vec![pair, Node::Class(single)])
            }
            Some('k') if self.skip("<") => {
                let name = self.until('>')?;
                let group = self.groups.iter().position(|it| *it == name && !name.is_empty());
                let group = group.ok_or_else(|| format!("no earlier group is named {name:?}"))?;
                Node::Reference(group, self.flags.case())
            }
            _ => {
                self.rest = before;
                let member = self.escaped_member()?;
                Node::Class(self.members(member)?)
            }
        })
    }

    /// Parses what follows a backslash and stands for characters.
    fn escaped_member(&mut self) -> Parsed<Member> {
        let Flags { unicode_classes: is_unicode, .. } = self.flags;
        let letter = self.take_raw().ok_or("it ends with a backslash")?;
        let code = match letter {
            'a' => Some(0x07),
            'e' => Some(0x1B),
            'f' => Some(0x0C),
            'n' => Some(0x0A),
            'r' => Some(0x0D),
            't' => Some(0x09),
            'c' => self.take().map(|control| u32::from(control) ^ 0x40),
            '0' => self.digits(8, 3, 0xFF),
            'x' if self.skip("{") => {
                self.digits(16, usize::MAX, char::MAX.into()).filter(|_| self.skip("}"))
            }
            'x' => self.hexadecimal(2),
            'u' => self.hexadecimal(4).map(|unit| self.with_low_surrogate(unit)),
            'p' | 'P' => {
                let name = match self.take().ok_or_else(|| lacks('}'))? {
                    '{' => self.until('}')?.to_owned(),
                    only => only.to_string(),
                };
                let class = classes::property(&name, is_unicode, self.flags.case());
                let class = class.ok_or_else(|| unsupported(&format!("{letter}{{{name}}}")))?;
                return Ok(Member::Many(negated_if(letter == 'P', class)));
            }
            _ if letter.is_ascii_alphanumeric() => {
                let class = classes::escaped(letter, is_unicode);
                return class.map(Member::Many).ok_or_else(|| unsupported(&letter.to_string()));
            }
            _ => Some(letter.into()),
        };
        code.map(Member::One).ok_or_else(|| format!(r"an escape \{letter} is malformed"))
    }

    fn hexadecimal(&mut self, digits: usize) -> Option<u32> {
        (0..digits).try_fold(0, |number, _| Some(number * 16 + self.take()?.to_digit(16)?))
    }

    /// Joins a high surrogate with the escape of a low one, if that is next.
    fn with_low_surrogate(&mut self, unit: u32) -> u32 {
        let before = self.rest;
        if (0xD800..0xDC00).contains(&unit)
            && self.skip(r"\u")
            && let Some(low @ 0xDC00..0xE000) = self.hexadecimal(4)
        {
            return 0x10000 + (unit - 0xD800) * 0x400 + (low - 0xDC00);
        }
        self.rest = before;
        unit
    }

    fn members(&mut self, member: Member) -> Parsed<Class> {
        match member {
            Member::One(code) => self.counted(self.flags.case().range(code, code)),
            Member::Many(class) => self.counted(class),
        }
    }

    /// Parses what follows `[`: unions, which `&&` intersects.
    fn class(&mut self) -> Parsed<Class> {
        let is_negated = self.rest.starts_with('^') && self.skip("^");
        let mut unions = Vec::<Class>::new();
        let mut starts_union = true;
        // A bracket that comes first is a member.
        while unions.is_empty() || !self.skip("]") {
            if self.skip("&&") {
                starts_union = true;
                continue;
            }
            let part = if self.skip("[") { self.nested(Self::class)? } else { self.range()? };
            match unions.last_mut().filter(|_| !starts_union) {
                Some(union) => union.union(&part),
                None => unions.push(part),
            }
            starts_union = false;
        }
        let mut class = unions.remove(0);
        unions.iter().for_each(|union| class.intersect(union));
        Ok(negated_if(is_negated, class))
    }

    fn range(&mut self) -> Parsed<Class> {
        let member = self.class_member()?;
        let has_dash = self.peek() == Some('-') && !self.rest[1..].starts_with(['[', ']']);
        let (&Member::One(first), true) = (&member, has_dash) else { return self.members(member) };
        self.take_raw();
        match self.class_member()? {
            Member::One(last) if first <= last => {
                self.counted(self.flags.case().range(first, last))
            }
            _ => Err("a range in a class is malformed".into()),
        }
    }

    fn class_member(&mut self) -> Parsed<Member> {
        match self.take().ok_or_else(|| lacks(']'))? {
            '\\' => self.escaped_member(),
            symbol => Ok(Member::One(symbol.into())),
        }
    }
}

fn lacks(end: char) -> String {
    format!("it lacks a closing {end}")
}

fn unsupported(escape: &str) -> String {
    format!(r"\{escape} is not supported")
}

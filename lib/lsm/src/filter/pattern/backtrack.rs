//! A backtracking matcher that counts every step.
//!
//! The crates that backtrack count only their retreats, and one look-ahead between two of those can
//! read the whole text, so they put no bound on time.

use std::sync::LazyLock;

use super::classes::{self, Case, Class, LINE_BREAKS, contains};
use super::syntax::{Anchor, Count, Enclosure, Node};

/// What one text may take: this many steps, and `STEPS_PER_BYTE` more for each of its bytes.
const STEPS: usize = 10_000_000;
const STEPS_PER_BYTE: usize = 32;
const MAX_FRAMES: usize = 1 << 20;
const UNSET: usize = usize::MAX;
/// A group's registers are where it was opened, and the start and end of what it last captured.
const GROUP_REGISTERS: usize = 3;

static LETTERS_AND_DIGITS: LazyLock<Class> = LazyLock::new(|| known(r"[\p{L}\d]"));
static ACCENTS: LazyLock<Class> = LazyLock::new(|| known(r"\p{Mn}"));

fn known(text: &str) -> Class {
    classes::spelled(text).expect("the class is spelled correctly")
}

pub fn is_letter_or_digit(symbol: char) -> bool {
    contains(&LETTERS_AND_DIGITS, symbol)
}

pub struct Program {
    instructions: Vec<Instruction>,
    groups: usize,
    registers: usize,
}

/// Each goes on to the next unless it says otherwise.
enum Instruction {
    /// A run of characters, which takes one frame however long it is.
    Run(Class, Count),
    Anchor(Anchor),
    /// If what follows fails, goes to the given instruction.
    Fork(usize),
    Jump(usize),
    // These have a group's first register.
    Open(usize),
    Close(usize),
    Reference(usize, Case),
    // These have a loop's first register, which counts its turns. Its second has where the last began.
    Enter(usize),
    Loop {
        register: usize,
        count: Count,
        exit: usize,
    },
    Turn(usize),
    /// Its body follows it up to `exit`, and matches at most `longest` characters.
    Enclosed {
        kind: Enclosure,
        longest: usize,
        exit: usize,
    },
    Accept,
}

impl Program {
    pub fn new(tree: Node, groups: usize) -> Self {
        let registers = groups * GROUP_REGISTERS;
        let mut program = Self { instructions: Vec::new(), groups, registers };
        program.add(tree);
        program.push(Instruction::Accept);
        program
    }

    /// Returns `None` if it gave up.
    pub fn is_match(&self, text: &str) -> Option<bool> {
        let mut matcher = Matcher {
            instructions: &self.instructions,
            text,
            registers: vec![UNSET; self.registers],
            frames: Vec::new(),
            steps_left: STEPS + STEPS_PER_BYTE * text.len(),
        };
        for start in (0..=text.len()).filter(|&at| text.is_char_boundary(at)) {
            if matcher.run(0, start, None).ok()?.is_some() {
                return Some(true);
            }
        }
        Some(false)
    }

    /// Returns the instruction's place.
    fn push(&mut self, instruction: Instruction) -> usize {
        self.instructions.push(instruction);
        self.instructions.len() - 1
    }

    /// Keeps a place for an instruction whose target is not yet known.
    fn reserve(&mut self) -> usize {
        self.push(Instruction::Accept)
    }

    /// Compiles `node`, and returns the most characters that it can match.
    fn add(&mut self, node: Node) -> usize {
        use Instruction::*;
        let (last, longest) = match node {
            Node::Class(class) => (Run(class, Count { min: 1, max: 1, is_greedy: true }), 1),
            Node::Anchor(anchor) => (Anchor(anchor), 0),
            Node::Sequence(parts) => {
                return parts.into_iter().map(|part| self.add(part)).fold(0, usize::saturating_add);
            }
            Node::Choice(branches) => return self.add_choice(branches),
            Node::Capture(group, body) => {
                self.push(Open(group * GROUP_REGISTERS));
                (Close(group * GROUP_REGISTERS), self.add(*body))
            }
            // A group that does not exist has captured nothing.
            Node::Reference(group, _) if group >= self.groups => {
                return self.add(Node::Class(Class::empty()));
            }
            Node::Reference(group, case) => (Reference(group * GROUP_REGISTERS, case), usize::MAX),
            Node::Repeat(count, body) => match *body {
                Node::Class(class) => (Run(class, count), count.max as usize),
                body => return self.add_loop(count, body).saturating_mul(count.max as usize),
            },
            Node::Enclosed(kind, body) => {
                let (place, longest) = (self.reserve(), self.add(*body));
                let exit = self.push(Accept) + 1;
                self.instructions[place] = Enclosed { kind, longest, exit };
                return if matches!(kind, Enclosure::Atomic) { longest } else { 0 };
            }
        };
        self.push(last);
        longest
    }

    fn add_choice(&mut self, mut branches: Vec<Node>) -> usize {
        let (last, mut jumps, mut longest) = (branches.pop(), Vec::new(), 0);
        for branch in branches {
            let fork = self.reserve();
            longest = longest.max(self.add(branch));
            jumps.push(self.reserve());
            self.instructions[fork] = Instruction::Fork(self.instructions.len());
        }
        longest = longest.max(last.map_or(0, |last| self.add(last)));
        for jump in jumps {
            self.instructions[jump] = Instruction::Jump(self.instructions.len());
        }
        longest
    }

    /// Returns the most characters of one turn.
    fn add_loop(&mut self, count: Count, body: Node) -> usize {
        let register = self.registers;
        self.registers += 2;
        self.push(Instruction::Enter(register));
        let head = self.reserve();
        self.push(Instruction::Turn(register));
        let longest = self.add(body);
        let exit = self.push(Instruction::Jump(head)) + 1;
        self.instructions[head] = Instruction::Loop { register, count, exit };
        longest
    }
}

/// What to do when a path fails.
enum Frame {
    Restore {
        register: usize,
        value: usize,
    },
    Resume {
        next: usize,
        at: usize,
    },
    /// The run at `place` ended at `at`, and may change its length by `spare` more characters.
    Adjust {
        place: usize,
        at: usize,
        spare: u32,
    },
}

struct GaveUp;

struct Matcher<'a> {
    instructions: &'a [Instruction],
    text: &'a str,
    registers: Vec<usize>,
    frames: Vec<Frame>,
    steps_left: usize,
}

impl Matcher<'_> {
    fn spend(&mut self, steps: usize) -> Result<(), GaveUp> {
        self.steps_left = self.steps_left.checked_sub(steps).ok_or(GaveUp)?;
        if self.frames.len() > MAX_FRAMES { Err(GaveUp) } else { Ok(()) }
    }

    fn set(&mut self, register: usize, value: usize) {
        let value = std::mem::replace(&mut self.registers[register], value);
        self.frames.push(Frame::Restore { register, value });
    }

    /// Runs from the instruction at `place` to an `Accept`, and returns where the match ends. As in
    /// Java, what a match has captured is never restored.
    fn run(
        &mut self,
        mut place: usize,
        mut at: usize,
        end: Option<usize>,
    ) -> Result<Option<usize>, GaveUp> {
        let base = self.frames.len();
        loop {
            self.spend(1)?;
            if matches!(self.instructions[place], Instruction::Accept)
                && end.is_none_or(|end| end == at)
            {
                self.frames.truncate(base);
                return Ok(Some(at));
            }
            match self.step(place, at)?.or_else(|| self.retreat(base)) {
                Some(next) => (place, at) = next,
                None => return Ok(None),
            }
        }
    }

    /// Runs one instruction, and returns the next one and its position, unless it fails.
    fn step(&mut self, place: usize, at: usize) -> Result<Option<(usize, usize)>, GaveUp> {
        let (instructions, next) = (self.instructions, place + 1);
        let end = match instructions[place] {
            Instruction::Run(ref class, count) => self.take_run(place, at, class, count)?,
            Instruction::Anchor(anchor) => self.holds(anchor, at)?.then_some(at),
            Instruction::Fork(other) => {
                self.frames.push(Frame::Resume { next: other, at });
                Some(at)
            }
            Instruction::Jump(target) => return Ok(Some((target, at))),
            Instruction::Open(register) => {
                self.set(register, at);
                Some(at)
            }
            Instruction::Close(register) => {
                self.set(register + 1, self.registers[register]);
                self.set(register + 2, at);
                Some(at)
            }
            Instruction::Reference(register, case) => self.take_captured(register, case, at)?,
            Instruction::Enter(register) => {
                self.set(register, 0);
                self.set(register + 1, UNSET);
                Some(at)
            }
            Instruction::Loop { register, count, exit } => {
                let (turns, began) = (self.registers[register], self.registers[register + 1]);
                // An empty turn is the last.
                if began == at || turns == count.max as usize {
                    return Ok(Some((exit, at)));
                }
                if turns >= count.min as usize {
                    let (first, second) = if count.is_greedy { (next, exit) } else { (exit, next) };
                    self.frames.push(Frame::Resume { next: second, at });
                    return Ok(Some((first, at)));
                }
                Some(at)
            }
            Instruction::Turn(register) => {
                self.set(register, self.registers[register] + 1);
                self.set(register + 1, at);
                Some(at)
            }
            Instruction::Enclosed { kind, longest, exit } => {
                return Ok(self.take_enclosed(kind, longest, next, at)?.map(|end| (exit, end)));
            }
            // It is the end of a look-behind, at the wrong position.
            Instruction::Accept => None,
        };
        Ok(end.map(|end| (next, end)))
    }

    /// Goes back to the last choice above `base` that has a path left.
    fn retreat(&mut self, base: usize) -> Option<(usize, usize)> {
        while self.frames.len() > base {
            match self.frames.pop()? {
                Frame::Restore { register, value } => self.registers[register] = value,
                Frame::Resume { next, at } => return Some((next, at)),
                Frame::Adjust { place, at, spare } => {
                    let Instruction::Run(class, count) = &self.instructions[place] else {
                        continue;
                    };
                    let end = match count.is_greedy {
                        true => self.text[..at].chars().next_back().map(|it| at - it.len_utf8()),
                        false => (self.text[at..].chars().next())
                            .filter(|&it| contains(class, it))
                            .map(|it| at + it.len_utf8()),
                    };
                    if let Some(end) = end {
                        return Some((place + 1, self.end_run(place, end, spare - 1)));
                    }
                }
            }
        }
        None
    }

    fn take_run(
        &mut self,
        place: usize,
        at: usize,
        class: &Class,
        Count { min, max, is_greedy }: Count,
    ) -> Result<Option<usize>, GaveUp> {
        let wanted = self.text[at..].chars().take(if is_greedy { max } else { min } as usize);
        let members = wanted.take_while(|&it| contains(class, it));
        let (taken, end) =
            members.fold((0, at), |(taken, end), it| (taken + 1, end + it.len_utf8()));
        self.spend(taken as usize)?;
        let spare = if is_greedy { taken } else { max }.saturating_sub(min);
        Ok((taken >= min).then(|| self.end_run(place, end, spare)))
    }

    fn end_run(&mut self, place: usize, at: usize, spare: u32) -> usize {
        if spare > 0 {
            self.frames.push(Frame::Adjust { place, at, spare });
        }
        at
    }

    fn take_captured(
        &mut self,
        register: usize,
        case: Case,
        at: usize,
    ) -> Result<Option<usize>, GaveUp> {
        let (text, range) = (self.text, self.registers[register + 1]..self.registers[register + 2]);
        let Some(captured) = text.get(range) else { return Ok(None) };
        let mut rest = text[at..].chars();
        for wanted in captured.chars() {
            self.spend(1)?;
            if rest.next().is_none_or(|found| case.fold(found) != case.fold(wanted)) {
                return Ok(None);
            }
        }
        Ok(Some(text.len() - rest.as_str().len()))
    }

    fn take_enclosed(
        &mut self,
        kind: Enclosure,
        longest: usize,
        body: usize,
        at: usize,
    ) -> Result<Option<usize>, GaveUp> {
        let (is_found, is_negated) = match kind {
            Enclosure::Atomic => return self.run(body, at, None),
            Enclosure::Ahead { is_negated } => (self.run(body, at, None)?.is_some(), is_negated),
            Enclosure::Behind { is_negated } => {
                let earlier = self.text[..at].char_indices().rev().take(longest);
                let mut is_found = false;
                for start in std::iter::once(at).chain(earlier.map(|(start, _)| start)) {
                    is_found = self.run(body, start, Some(at))?.is_some();
                    if is_found {
                        break;
                    }
                }
                (is_found, is_negated)
            }
        };
        Ok((is_found != is_negated).then_some(at))
    }

    fn holds(&mut self, anchor: Anchor, at: usize) -> Result<bool, GaveUp> {
        let (before, after) = self.text.split_at(at);
        let splits_break = before.ends_with('\r') && after.starts_with('\n');
        Ok(match anchor {
            Anchor::Start => before.is_empty(),
            Anchor::End => after.is_empty(),
            // No line starts at the end of the text.
            Anchor::LineStart { .. } if after.is_empty() => false,
            Anchor::LineStart { is_unix: true } => before.is_empty() || before.ends_with('\n'),
            Anchor::LineStart { .. } => {
                before.is_empty() || before.ends_with(LINE_BREAKS) && !splits_break
            }
            Anchor::LineEnd { .. } | Anchor::LastLineEnd { .. } if after.is_empty() => true,
            Anchor::LineEnd { is_unix: true } => after.starts_with('\n'),
            Anchor::LineEnd { .. } => after.starts_with(LINE_BREAKS) && !splits_break,
            Anchor::LastLineEnd { is_unix: true } => after == "\n",
            Anchor::LastLineEnd { .. } => {
                after == "\r\n" || after.strip_prefix(LINE_BREAKS) == Some("") && !splits_break
            }
            Anchor::WordBoundary { is_negated, is_unicode } => {
                let through_next =
                    after.chars().next().map_or("", |it| &self.text[..at + it.len_utf8()]);
                let is_boundary = self.ends_in_word(before, is_unicode)?
                    != self.ends_in_word(through_next, is_unicode)?;
                is_boundary != is_negated
            }
        })
    }

    fn ends_in_word(&mut self, text: &str, is_unicode: bool) -> Result<bool, GaveUp> {
        if is_unicode {
            return Ok(text.ends_with(regex_syntax::is_word_character));
        }
        // Accents belong to the letter that they follow.
        let bare = text.trim_end_matches(|it| contains(&ACCENTS, it));
        self.spend(text.len() - bare.len())?;
        Ok(bare.ends_with(is_letter_or_digit) || text.ends_with('_'))
    }
}

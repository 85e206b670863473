//! Hadoop's `auth_to_local` rules, which turn a Kerberos principal into a user's name.

use std::sync::LazyLock;

use basalt_proto::{Error, Result, bail, error};
use regex_automata::meta::Regex;
use regex_automata::util::captures::Captures;

use crate::Principal;

/// The limit on a pattern once it is compiled.
const PATTERN_BYTES: usize = 1 << 20;

/// One rule, at the start of the text. As in Hadoop, a part cannot contain its own delimiter.
static GRAMMAR: LazyLock<Regex> = LazyLock::new(|| {
    let grammar = r"(?x) ^ (?:
        DEFAULT
        | RULE: \[ (?<count>[0-9]+) : (?<format>[^\]]*) \]
          (?: \( (?<filter>[^)]*) \) )?
          (?: s/ (?<from>[^/]*) / (?<to>[^/]*) / (?<global>g)? )?
    ) /? (?<lower>L)?";
    Regex::new(grammar).expect("the grammar is well formed")
});

pub struct Rules(Vec<Rule>);

struct Rule {
    text: String,
    /// `DEFAULT` has none.
    template: Option<Template>,
    lowers_case: bool,
}

struct Template {
    components: usize,
    format: Vec<Piece>,
    filter: Option<Regex>,
    substitution: Option<Substitution>,
}

struct Substitution {
    from: Regex,
    to: Vec<Piece>,
    is_global: bool,
}

enum Piece {
    Literal(char),
    /// `$1`, `$2` and so on.
    Reference(usize),
}

pub struct Mapping {
    pub user: String,
    /// Whether the rule spells out the user's name, rather than take it from whoever comes.
    pub is_named: bool,
}

impl Rules {
    /// Takes rules with white space between them, as `hadoop.security.auth_to_local` has them.
    pub fn parse(text: &str) -> Result<Self> {
        let (mut rest, mut rules) = (text.trim(), Vec::new());
        while !rest.is_empty() {
            let mut parts = GRAMMAR.create_captures();
            GRAMMAR.captures(rest, &mut parts);
            let Some(whole) = parts.get_match() else {
                let line = rest.lines().next().unwrap_or_default();
                bail!(
                    InvalidArgument,
                    "{line:?} is neither DEFAULT nor RULE:[N:FORMAT](PATTERN)s/FROM/TO/"
                );
            };
            let (rule, after) = rest.split_at(whole.end());
            rules.push(Rule::new(rule, &parts).map_err(|cause| cause.context(rule))?);
            rest = after.trim_start();
        }
        if rules.is_empty() {
            bail!(InvalidArgument, "there is no rule, so nobody could log in");
        }
        Ok(Self(rules))
    }

    /// Applies the first rule that matches. `DEFAULT` matches only in `own_realm`.
    pub fn map(&self, principal: &Principal, own_realm: &str) -> Result<Mapping> {
        let applied = |rule: &'_ Rule| {
            let user = rule.apply(principal, own_realm)?;
            let follows = |other| rule.apply(&other, own_realm).is_some_and(|it| it != user);
            let is_named = rule.spells(&user) && !lookalikes(principal).any(follows);
            Some(Mapping { user, is_named })
        };
        match self.0.iter().find_map(applied) {
            Some(Mapping { user, .. }) if user.is_empty() || user.contains(['/', '@']) => bail!(
                PermissionDenied,
                "security.auth_to_local turns {principal} into {user:?}, which is not a user's name"
            ),
            Some(mapping) => Ok(mapping),
            None if principal.realm != own_realm => bail!(
                PermissionDenied,
                "{principal} is not of the realm {own_realm}, and no rule of security.auth_to_local matches it"
            ),
            None => {
                bail!(PermissionDenied, "no rule of security.auth_to_local matches {principal}")
            }
        }
    }
}

impl Rule {
    fn new(text: &str, parts: &Captures) -> Result<Self> {
        let part = |name| parts.get_group_by_name(name).map(|span| &text[span.range()]);
        let template = |count: &str| {
            let components =
                count.parse().map_err(|_| error!(InvalidArgument, "N is too large"))?;
            let substitution = |from| {
                let from = compile(from, false)?;
                let to = pieces(part("to").unwrap_or_default(), from.captures_len() - 1)?;
                Ok::<_, Error>(Substitution { from, to, is_global: part("global").is_some() })
            };
            Ok::<_, Error>(Template {
                components,
                format: pieces(part("format").unwrap_or_default(), components)?,
                filter: part("filter").map(|filter| compile(filter, true)).transpose()?,
                substitution: part("from").map(substitution).transpose()?,
            })
        };
        Ok(Self {
            text: text.replace(r"\Q", " ").replace(r"\E", " "),
            template: part("count").map(template).transpose()?,
            lowers_case: part("lower").is_some(),
        })
    }

    fn apply(&self, principal: &Principal, own_realm: &str) -> Option<String> {
        let user = match &self.template {
            Some(template) => template.apply(principal)?,
            None if principal.realm == own_realm => principal.components.first()?.clone(),
            None => return None,
        };
        Some(if self.lowers_case { user.to_lowercase() } else { user })
    }

    fn spells(&self, user: &str) -> bool {
        let is_of_a_name = |it: char| it.is_alphanumeric() || "_-".contains(it);
        self.template.is_some()
            && self.text.match_indices(user).any(|(at, _)| {
                !self.text[..at].ends_with(is_of_a_name)
                    && !self.text[at + user.len()..].starts_with(is_of_a_name)
            })
    }
}

impl Template {
    fn apply(&self, Principal { components, realm }: &Principal) -> Option<String> {
        if components.len() != self.components {
            return None;
        }
        let name = expand(&self.format, |number| match number {
            0 => realm,
            _ => &components[number - 1],
        });
        if self.filter.as_ref().is_some_and(|filter| !filter.is_match(&name)) {
            return None;
        }
        let Some(Substitution { from, to, is_global }) = &self.substitution else {
            return Some(name);
        };
        let (mut result, mut copied) = (String::new(), 0);
        for found in from.captures_iter(&name).take(if *is_global { usize::MAX } else { 1 }) {
            let whole = found.get_match()?;
            result += &name[copied..whole.start()];
            result +=
                &expand(to, |group| found.get_group(group).map_or("", |it| &name[it.range()]));
            copied = whole.end();
        }
        Some(result + &name[copied..])
    }
}

/// The principal with each component in turn respelt, in the same shape. A rule that gives one of
/// these another name copies that component, whatever words its patterns have.
fn lookalikes(principal: &Principal) -> impl Iterator<Item = Principal> {
    let respell = |letter| match letter {
        'b'..='z' | 'B'..='Z' | '1'..='9' => char::from(letter as u8 - 1),
        'a' | 'A' | '0' => char::from(letter as u8 + 1),
        _ => letter,
    };
    (0..principal.components.len()).map(move |at| {
        let mut other = principal.clone();
        other.components[at] = principal.components[at].chars().map(respell).collect();
        other
    })
}

/// Compiles one of Java's patterns. Its `\Q...\E` is common in rules, and the library lacks it.
fn compile(pattern: &str, must_match_all: bool) -> Result<Regex> {
    let mut quoted = pattern.split(r"\Q");
    let mut plain = quoted.next().unwrap_or_default().to_owned();
    for part in quoted {
        let (literal, rest) = part.split_once(r"\E").unwrap_or((part, ""));
        plain = plain + &regex_syntax::escape(literal) + rest;
    }
    let plain = if must_match_all { format!("^(?:{plain})$") } else { plain };
    let limits = Regex::config().nfa_size_limit(Some(PATTERN_BYTES));
    Regex::builder().configure(limits).build(&plain).map_err(|cause| {
        let cause = cause.syntax_error().map_or(cause.to_string(), ToString::to_string);
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        error!(InvalidArgument, "the pattern {pattern:?} cannot be used: {cause}")
    })
}

/// Parses a text in which `$0` to `$highest` stand for something.
fn pieces(text: &str, highest: usize) -> Result<Vec<Piece>> {
    let (mut characters, mut all) = (text.chars(), Vec::new());
    while let Some(character) = characters.next() {
        all.push(match character {
            '\\' => Piece::Literal(characters.next().unwrap_or(character)),
            '$' => match characters.next().and_then(|digit| digit.to_digit(10)) {
                Some(number) if number as usize <= highest => Piece::Reference(number as usize),
                _ => bail!(InvalidArgument, "{text:?} may refer only to $0 up to ${highest}"),
            },
            _ => Piece::Literal(character),
        });
    }
    Ok(all)
}

fn expand<'a>(pieces: &[Piece], value: impl Fn(usize) -> &'a str) -> String {
    pieces.iter().fold(String::new(), |mut text, piece| {
        match piece {
            Piece::Literal(character) => text.push(*character),
            Piece::Reference(number) => text += value(*number),
        }
        text
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: &str = r"
        RULE:[2:$1@$0](nn@A.COM)s/.*/hdfs/
        RULE:[1:$1@$0](.*@\QAD.B.COM\E$)s/@\QAD.B.COM\E$///L
        RULE:[2:$1;$2](^.*;etl$)s/(.*);(.*)/$2_$1/ RULE:[3:$1.$2.$3]s/\./-/g
        RULE:[2:$1;$2](^[a-z]+;root$)s/;root$// RULE:[1:$1@$0](ops@C.COM)s/@.*//
        RULE:[1:$1@$0](.*@KEPT)
        DEFAULT";

    fn map(name: &str) -> Result<(String, bool)> {
        let mapping = Rules::parse(RULES)?.map(&Principal::parse(name)?, "A.COM")?;
        Ok((mapping.user, mapping.is_named))
    }

    #[test]
    fn the_first_rule_that_matches_gives_the_name() {
        for (principal, user, is_named) in [
            ("nn/host@A.COM", "hdfs", true),
            ("Carol@AD.B.COM", "carol", false),
            ("ann/etl@C.COM", "etl_ann", false),
            ("a/b/c@C.COM", "a-b-c", false),
            ("ann@A.COM", "ann", false),
            ("admin/host@A.COM", "admin", false),
            ("root/root@C.COM", "root", false),
            ("ops@C.COM", "ops", true),
            ("DEFAULT@A.COM", "DEFAULT", false),
        ] {
            assert_eq!(map(principal), Ok((user.to_owned(), is_named)), "{principal}");
        }
    }

    #[test]
    fn a_principal_without_a_plain_name_is_refused() {
        for (principal, cause) in [
            ("ann@C.COM", "not of the realm A.COM"),
            ("ann@ADxB.COM", "no rule"),
            ("ann@KEPT", "not a user's name"),
            (r"a\@b@A.COM", "not a principal"),
            ("ann", "not a principal"),
            ("/host@A.COM", "not a principal"),
        ] {
            assert!(map(principal).unwrap_err().to_string().contains(cause), "{principal}");
        }
    }

    #[test]
    fn a_faulty_rule_is_named() {
        for (rules, cause) in [
            ("", "no rule"),
            ("DEFAULT, RULE:[1:$1]", "neither DEFAULT nor"),
            ("RULE:[1:$2]", "only to $0 up to $1"),
            ("RULE:[1:$1]s/a/$1/", "only to $0 up to $0"),
            ("RULE:[1:$1]s/(?!a)//", "look-around"),
        ] {
            let refusal = Rules::parse(rules).err().unwrap().to_string();
            assert!(refusal.contains(cause) && !refusal.contains('\n'), "{rules}: {refusal}");
        }
    }
}

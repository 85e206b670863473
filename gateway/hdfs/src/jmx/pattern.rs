//! JMX's patterns for the names of beans, such as `Hadoop:service=NameNode,name=FS*` and `*:*`.

use glob::Pattern;

const MAX_BYTES: usize = 256;

pub struct NamePattern {
    domain: Pattern,
    properties: Vec<(String, Pattern)>,
    /// The list has a `*`, so a name may have further properties.
    is_open: bool,
}

impl NamePattern {
    pub fn parse(text: &str) -> Option<Self> {
        let (domain, list) = text.split_once(':').filter(|_| text.len() <= MAX_BYTES)?;
        // JMX has only `*` and `?`.
        let glob = |text: &str| Pattern::new(&text.replace('[', "[[]")).ok();
        let property = |pair: &str| {
            let (key, value) = pair.split_once('=')?;
            Some((key.to_owned(), glob(value)?))
        };
        Some(Self {
            domain: glob(domain)?,
            properties: list
                .split(',')
                .filter(|it| *it != "*")
                .map(property)
                .collect::<Option<_>>()?,
            is_open: list.split(',').any(|it| it == "*"),
        })
    }

    pub fn matches(&self, name: &str) -> bool {
        let Some((domain, list)) = name.split_once(':') else { return false };
        let own: Vec<_> = list.split(',').filter_map(|pair| pair.split_once('=')).collect();
        let has = |(key, value): &(String, Pattern)| {
            own.iter().any(|(own_key, own_value)| own_key == key && value.matches(own_value))
        };
        self.domain.matches(domain)
            && self.properties.iter().all(has)
            && (self.is_open || own.len() == self.properties.len())
    }
}

//! Every setting, with its default and what its field's comment says.

use anyhow::{Result, bail};
use documented::DocumentedFields;
use toml::{Table, Value};

use super::{Hbase, Log, Node, Ports, Security, Settings};

const PREAMBLE: &str = r#"# Settings

`basalt config reference` prints this page.

`basalt start` takes settings from a TOML file with `--config FILE`, and then from each `--set SECTION.KEY=VALUE`, where
sizes, times and lists need no quotes. An unknown key is refused with the nearest known one, and so is an absurd value. A
change needs a [restart](operations.md#rolling-restarts). Give every node the same settings, but for ports,
addresses, disks, racks and sizes of memory.

```toml
[regionserver]
memory = "4GiB"

[security]
hadoop_networks = ["10.1.0.0/16"]
```
"#;

pub struct Setting {
    section: &'static str,
    key: &'static str,
    meaning: &'static str,
    pub default: Option<Value>,
}

fn all() -> Vec<Setting> {
    fn of<T: DocumentedFields>(section: &'static str, defaults: &Table) -> Vec<Setting> {
        let setting = |(&key, &meaning)| Setting {
            section,
            key,
            meaning,
            default: defaults[section].get(key).cloned(),
        };
        T::FIELD_NAMES.iter().zip(T::FIELD_DOCS).map(setting).collect()
    }
    let defaults = &Table::try_from(Settings::default()).expect("the defaults can be spelled");
    let sections = [
        of::<Node>("node", defaults),
        of::<Ports>("ports", defaults),
        of::<Security>("security", defaults),
        of::<Log>("log", defaults),
        of::<Hbase>("hbase", defaults),
        of::<basalt_consensus::Config>("consensus", defaults),
        of::<basalt_namenode::Config>("namenode", defaults),
        of::<basalt_datanode::Config>("datanode", defaults),
        of::<basalt_master::Config>("master", defaults),
        of::<basalt_regionserver::Config>("regionserver", defaults),
    ];
    sections.into_iter().flatten().collect()
}

pub fn find(section: &str, key: &str) -> Result<Setting> {
    // The key says more than the section, which may be missing or the wrong one.
    let distance = |it: &Setting| {
        3 * strsim::damerau_levenshtein(key, it.key)
            + strsim::damerau_levenshtein(section, it.section).min(4)
    };
    let nearest = all().into_iter().min_by_key(distance).expect("there are settings");
    if distance(&nearest) > 0 {
        let dot = if section.is_empty() { "" } else { "." };
        bail!(
            "unknown setting {section}{dot}{key}; the nearest is {}.{}",
            nearest.section,
            nearest.key
        );
    }
    Ok(nearest)
}

pub fn markdown() -> String {
    let mut page = PREAMBLE.to_owned();
    for settings in all().chunk_by(|a, b| a.section == b.section) {
        page += &format!(
            "\n## {}\n\n| Key | Default | Meaning |\n|---|---|---|\n",
            settings[0].section
        );
        for Setting { key, meaning, default, .. } in settings {
            let default = match default {
                Some(Value::String(text)) => text.replace(".0 ", ""),
                Some(Value::Array(_) | Value::Table(_)) | None => String::new(),
                Some(other) => other.to_string(),
            };
            page += &format!("| `{key}` | {default} | {} |\n", meaning.replace('\n', " "));
        }
    }
    page
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_page_in_the_docs_is_current() {
        let page = include_str!("../../../docs/settings.md");
        assert!(page == super::markdown(), "run: basalt config reference >docs/settings.md");
    }
}

//! Expands `${VAR}`, `${VAR:-default}` and `${file:PATH}` inside string values.

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::Problem;
use crate::{secrets::Secrets, text::quoted};

/// Where expansions come from.
pub trait Surroundings {
    /// False to leave plugins' `config` as it is written.
    fn expands_config(&self) -> bool {
        true
    }

    fn variable(&mut self, name: &str) -> Option<String>;
    /// Reads a file named relative to the manifest's folder.
    fn file(&mut self, path: &str) -> std::io::Result<String>;
}

struct Expander<'a> {
    surroundings: &'a mut dyn Surroundings,
    secrets: &'a mut Secrets,
    problems: &'a mut Vec<Problem>,
}

pub fn expand(
    table: &mut DeTable<'_>,
    surroundings: &mut dyn Surroundings,
    secrets: &mut Secrets,
    problems: &mut Vec<Problem>,
) {
    Expander { surroundings, secrets, problems }.table(table, &[]);
}

/// Expands one string by itself.
pub fn text(written: &str, surroundings: &mut dyn Surroundings) -> Result<String, String> {
    Expander { surroundings, secrets: &mut Secrets::default(), problems: &mut Vec::new() }.string(written, false)
}

impl Expander<'_> {
    fn table(&mut self, table: &mut DeTable<'_>, path: &[&str]) {
        for (key, value) in table.iter_mut() {
            self.value(value, &[path, &[key.get_ref()]].concat());
        }
    }

    fn value(&mut self, value: &mut Spanned<DeValue<'_>>, path: &[&str]) {
        let span = Some(value.span());
        match value.get_mut() {
            _ if matches!(path, ["plugin", _, "config"]) && !self.surroundings.expands_config() => {}
            DeValue::Table(table) => self.table(table, path),
            DeValue::Array(items) => {
                for item in items.iter_mut() {
                    self.value(item, path);
                }
            }
            DeValue::String(text) if text.contains("${") => {
                let secret = matches!(
                    path,
                    ["nats", ..] | ["plugin", _, "config", ..] | ["route", .., "when" | "type_from" | "order_by"]
                );
                match self.string(text, secret) {
                    Ok(expanded) => *text = expanded.into(),
                    Err(message) => self.problems.push(Problem { message, span }),
                }
            }
            _ => {}
        }
    }

    fn string(&mut self, mut rest: &str, secret: bool) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                rest = after;
                continue;
            }
            let (inside, after) =
                after.split_once('}').ok_or("`${` is never closed; write `$${` for a literal `${`")?;
            expanded.extend([before, &self.lookup(inside, secret)?]);
            rest = after;
        }
        Ok(expanded + rest)
    }

    fn lookup(&mut self, inside: &str, secret: bool) -> Result<String, String> {
        let value = if let Some(path) = inside.strip_prefix("file:") {
            let text =
                self.surroundings.file(path).map_err(|error| format!("cannot read {}: {error}", quoted(path)))?;
            // Editors and `echo` add these; nobody means them.
            text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()
        } else {
            let (name, default) =
                inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
            match (self.surroundings.variable(name), default) {
                (Some(value), Some(default)) if value.is_empty() => return Ok(default.to_owned()),
                (Some(value), _) => value,
                (None, Some(default)) => return Ok(default.to_owned()),
                (None, None) => {
                    return Err(format!(
                        "the variable {} is not set; set it, or write `${{{name}:-default}}`",
                        quoted(name)
                    ));
                }
            }
        };
        if secret {
            self.secrets.add(&value);
        }
        Ok(value)
    }
}

//! Values that are given in place of an experiment file's, on the command line or by a study.
//!
//! A key is a path of names with dots, and a number in it is a place in a list. Two kinds of key take other values with them.
//! The options in a file belong to its method, and its ends of a run are no longer meant once another end is given.

use std::{fmt, str::FromStr};

use toml::{Table, Value};

use crate::{Error, Result, evolution::Method};

const METHOD: &str = "strategy.method";
const ENDS: [&str; 3] = ["generations", "steps", "evaluations"];

#[derive(Clone, Debug)]
pub struct Edit {
    pub key: String,
    pub value: Value,
}

impl Edit {
    pub fn new(key: &str, value: impl Into<Value>) -> Self {
        Self { key: key.into(), value: value.into() }
    }

    /// Its value as a table's cell shows it.
    pub fn label(&self) -> String {
        match &self.value {
            Value::String(text) => text.clone(),
            Value::Table(table) => {
                // The method comes first, and needs no key.
                let (method, options): (Vec<_>, Vec<_>) =
                    flatten("", table).into_iter().partition(|own| own.key == "method");
                Vec::from_iter(method.iter().map(Self::label).chain(options.iter().map(Self::to_string)))
                    .join(" ")
            }
            other => other.to_string(),
        }
    }

    /// A table stands for each of its values, and leaves the file's others as they are. An empty one removes them all.
    fn leaves(&self) -> Vec<Self> {
        match &self.value {
            Value::Table(table) if !table.is_empty() => flatten(&format!("{}.", self.key), table),
            _ => vec![self.clone()],
        }
    }

    fn apply(&self, table: &mut Value) -> Result<()> {
        let mut place = table;
        for part in self.key.split('.') {
            place = match place {
                Value::Table(table) if !part.is_empty() => table.entry(part).or_insert(Table::new().into()),
                Value::Array(items) => {
                    let cause = format!("`{part}` is no place in a list of {}, counted from 0", items.len());
                    part.parse().ok().and_then(|at: usize| items.get_mut(at)).ok_or(Error::Invalid(cause))?
                }
                _ => {
                    return Err(Error::Invalid(format!(
                        "there is nothing called `{part}` in `{}`",
                        self.key
                    )));
                }
            };
        }
        *place = self.value.clone();
        Ok(())
    }
}

impl FromStr for Edit {
    type Err = &'static str;

    /// A value that is not TOML is a word, which thus needs no quotes.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, value) =
            text.split_once('=').ok_or("it must be a key, = and a value, such as strategy.sigma=0.2")?;
        Ok(Self::new(key.trim(), value.trim().parse::<Value>().unwrap_or_else(|_| value.trim().into())))
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, if self.value.is_str() { self.label() } else { self.value.to_string() })
    }
}

/// Each value in `table` and in those within it, with `prefix` before its key.
pub fn flatten(prefix: &str, table: &Table) -> Vec<Edit> {
    table
        .iter()
        .flat_map(|(key, value)| Edit::new(&format!("{prefix}{key}"), value.clone()).leaves())
        .collect()
}

/// The one that `edits` choose, if it exists.
pub fn method(edits: &[Edit]) -> Option<Method> {
    edits.iter().flat_map(Edit::leaves).rfind(|edit| edit.key == METHOD)?.value.as_str()?.parse().ok()
}

/// Of two with one key, the later counts.
pub fn apply(edits: &[Edit], table: &mut Table) -> Result<()> {
    let (chosen, leaves) = (method(edits), Vec::from_iter(edits.iter().flat_map(Edit::leaves)));
    let own = table.get("strategy").and_then(|strategy| strategy.get("method")?.as_str()?.parse().ok());
    if chosen.is_some_and(|chosen| chosen != own.unwrap_or_default()) {
        table.remove("strategy");
    }
    let has_end =
        leaves.iter().any(|edit| edit.key.strip_prefix("budget.").is_some_and(|key| ENDS.contains(&key)));
    if let Some(Value::Table(budget)) = table.get_mut("budget").filter(|_| has_end) {
        budget.retain(|key, _| !ENDS.contains(&key) && key != "target");
    }
    // A name in any letter case becomes the usual one.
    let spelt = chosen.map(|method| Edit::new(METHOD, method.name()));
    let mut whole = Value::Table(std::mem::take(table));
    leaves.iter().chain(&spelt).try_for_each(|edit| edit.apply(&mut whole))?;
    *table = whole.try_into().expect("no key is empty, so it is still a table");
    Ok(())
}

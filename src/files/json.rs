//! The JSON files of a Hugging Face folder, as people and Python write them.
//!
//! Python's bare `NaN` and `Infinity`, which JSON forbids, are read as strings. Values are fetched by key and type, and
//! `null` counts as absent. A key that differs from the wanted one only in case is an error, so that it cannot silently
//! give way to a default.

use neurula_tensor::{Context, Error, Result};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::Asset;

/// A JSON object whose errors name the key. A key that is `null` counts as absent.
#[derive(Clone, Debug, Default, serde::Deserialize)]
pub struct Json(Map<String, Value>);

impl Json {
    pub fn read(asset: &Asset) -> Result<Self> {
        let (text, path) = (asset.text()?, &asset.path);
        let explain =
            |error| super::impostor(text.as_bytes()).unwrap_or(format!("it is not a JSON object: {error}"));
        serde_json::from_str(&quote_non_finite(&text))
            .map_err(|error| Error::Format(explain(error)))
            .in_file(path)
    }

    /// That of a file which may be absent, and then counts as empty.
    pub fn or_empty(asset: Option<Asset>) -> Result<Self> {
        asset.as_ref().map_or_else(|| Ok(Self::default()), Self::read)
    }

    /// The object in text of our own.
    pub fn literal(text: &str) -> Self {
        serde_json::from_str(text).expect("the text is a JSON object")
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.to_owned(), value.into());
    }

    /// With the entries of `other` in place of these, also those that are `null`.
    pub fn overlaid(mut self, other: &Self) -> Self {
        self.0.extend(other.0.clone());
        self
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        if let Some(other) = self.0.keys().find(|other| *other != key && other.eq_ignore_ascii_case(key)) {
            return Err(Error::Format(format!("`{other}` must be spelt `{key}`")));
        }
        let value = self.0.get(key).filter(|value| !value.is_null());
        value
            .map(|value| T::deserialize(value).map_err(|error| Error::Format(format!("`{key}`: {error}"))))
            .transpose()
    }

    pub fn or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.get(key)?.unwrap_or(default))
    }

    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| Error::Missing(format!("`{key}` is missing")))
    }
}

impl From<Json> for Value {
    fn from(json: Json) -> Self {
        Self::Object(json.0)
    }
}

impl std::fmt::Display for Json {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Value::from(self.clone()).fmt(f)
    }
}

/// Python writes `Infinity` and `NaN` bare, which JSON forbids. This makes them strings.
fn quote_non_finite(text: &str) -> String {
    let (mut quoted, mut rest, mut in_string) = (String::with_capacity(text.len()), text, false);
    while let Some(first) = rest.chars().next() {
        let word =
            ["-Infinity", "Infinity", "NaN"].into_iter().find(|word| !in_string && rest.starts_with(word));
        let length = match (word, first) {
            (Some(word), _) => word.len(),
            (None, '\\') => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
            (None, _) => first.len_utf8(),
        };
        let quote = if word.is_some() { "\"" } else { "" };
        quoted.extend([quote, &rest[..length], quote]);
        in_string ^= first == '"';
        rest = &rest[length..];
    }
    quoted
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_bare_infinities_are_quoted() {
        let text = r#"{"a": [-Infinity, NaN], "é \" NaN": Infinity}"#;
        assert_eq!(super::quote_non_finite(text), r#"{"a": ["-Infinity", "NaN"], "é \" NaN": "Infinity"}"#);
    }
}

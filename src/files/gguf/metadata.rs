//! The key-value pairs of a GGUF file.
//!
//! Each value keeps the type that it has in the file, so that it can be written back unchanged, and is converted only
//! when a caller reads it. The metadata of a safetensors file uses the same type, with text values alone.

use std::collections::BTreeMap;

use neurula_tensor::{Error, Result};
use serde::{Serialize, de::DeserializeOwned};

/// A value with the type that it has in the file.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Entry {
    U8(u8),
    I8(i8),
    U16(u16),
    I16(i16),
    U32(u32),
    I32(i32),
    F32(f32),
    Bool(bool),
    Text(String),
    /// Text that is not UTF-8, such as a token that is part of a character.
    Bytes(#[serde(serialize_with = "lossy")] Vec<u8>),
    /// With the type id of its items.
    List(#[serde(serialize_with = "items")] (u32, Vec<Entry>)),
    U64(u64),
    I64(i64),
    F64(f64),
}

fn items<S: serde::Serializer>((_, items): &(u32, Vec<Entry>), serializer: S) -> Result<S::Ok, S::Error> {
    items.serialize(serializer)
}

fn lossy<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&String::from_utf8_lossy(bytes))
}

impl Entry {
    /// The number of its type in the file.
    pub fn type_id(&self) -> u32 {
        match self {
            Self::U8(_) => 0,
            Self::I8(_) => 1,
            Self::U16(_) => 2,
            Self::I16(_) => 3,
            Self::U32(_) => 4,
            Self::I32(_) => 5,
            Self::F32(_) => 6,
            Self::Bool(_) => 7,
            Self::Text(_) | Self::Bytes(_) => 8,
            Self::List(_) => 9,
            Self::U64(_) => 10,
            Self::I64(_) => 11,
            Self::F64(_) => 12,
        }
    }

    pub fn list<T: Clone + Default>(items: &[T], entry: fn(T) -> Self) -> Self {
        Self::List((entry(T::default()).type_id(), items.iter().cloned().map(entry).collect()))
    }
}

/// What a model's file says about it: the key-value pairs of a GGUF, or the text entries of a safetensors file.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Metadata(pub(crate) BTreeMap<String, Entry>);

impl Metadata {
    /// The value of `key` as a `T`, such as `u32`, `f32`, `bool`, `String` or a `Vec` of those. An integer reads
    /// as any number type that can hold it. A value of another kind is an error.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let typed = |entry| serde_json::to_value(entry).and_then(serde_json::from_value);
        self.0.get(key).map(typed).transpose().map_err(|error| Error::Format(format!("`{key}`: {error}")))
    }

    /// As [`Metadata::get`], and an error if there is no such key.
    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| Error::Missing(format!("`{key}` is missing")))
    }

    /// The keys, in alphabetical order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The number of items in the list at `key`, if that is a list.
    pub fn list_length(&self, key: &str) -> Option<usize> {
        if let Entry::List((_, items)) = self.0.get(key)? { Some(items.len()) } else { None }
    }

    /// The entries that mean the same in the other format: text, unless GGUF has a use of its own for the key.
    pub(crate) fn portable(&self) -> Self {
        let is_reserved = |key: &str| ["general.", "split."].iter().any(|start| key.starts_with(start));
        let texts = self.0.iter().filter(|(key, entry)| matches!(entry, Entry::Text(_)) && !is_reserved(key));
        Self(texts.map(|(key, entry)| (key.clone(), entry.clone())).collect())
    }

    pub(crate) fn set(&mut self, key: impl Into<String>, entry: Entry) {
        self.0.insert(key.into(), entry);
    }
}

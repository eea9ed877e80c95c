//! Differences that no tensor shows: a RoPE's base, an activation, a window.
//!
//! Layers are compared by what they compute, so a folder and its GGUF agree although they spell their options differently.
//! Where neurula cannot make layers of a model, the entries of its config stand in.

use std::{collections::BTreeMap, fmt};

use neurula_layers::{Block, Description, Rope, RopeInternals};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Options that decide only how tensors are named, shaped or stored, which the tensors themselves show.
const UNSEEN: [&str; 8] =
    ["weights", "outputs", "vocabulary", "width", "hidden", "inner", "bias", "positions"];
/// What a config or a GGUF calls an option.
const SPELLINGS: [(&str, &str); 3] = [
    ("rope.base", "rope_theta"),
    ("rope.slowing", "rope_scaling or rope_freqs.weight"),
    ("window", "sliding_window"),
];

/// An option that the two sides have set differently. It displays as a sentence.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct OptionDiff {
    /// Its path within a layer, such as `attention.rope.base`, or its key in a config.
    pub option: String,
    /// What `a` and `b` have, as JSON.
    pub values: [String; 2],
    /// The layers that differ so. There are none for the key of a config.
    pub layers: Vec<String>,
}

/// All that decides what a model computes, besides its tensors.
#[derive(Default)]
pub struct Options {
    pub layers: Option<Vec<Block>>,
    /// The entries of a config or of a GGUF's architecture, and which of the two it is.
    pub entries: Option<(&'static str, Value)>,
}

/// Each option by its path.
type Flat = BTreeMap<String, Value>;

/// `prefixes` come off the layers' names. Only layers that `takes` count.
pub fn compare(sides: [Options; 2], prefixes: &[String; 2], takes: &dyn Fn(&str) -> bool) -> Vec<OptionDiff> {
    let [a, b] = match sides {
        [Options { layers: Some(a), .. }, Options { layers: Some(b), .. }] => {
            [(a, 0), (b, 1)].map(|(blocks, side)| {
                let mut layers = BTreeMap::new();
                describe(&blocks, &prefixes[side], &mut layers);
                layers
            })
        }
        [Options { entries: Some(a), .. }, Options { entries: Some(b), .. }] if a.0 == b.0 => {
            [a, b].map(|(_, entries)| BTreeMap::from([(String::new(), (flatten(&entries), false))]))
        }
        _ => return Vec::new(),
    };
    let mut found = BTreeMap::<_, Vec<String>>::new();
    for layer in a.keys().chain(b.keys().filter(|layer| !a.contains_key(*layer))).filter(|layer| takes(layer))
    {
        let [ours, theirs] = match [a.get(layer), b.get(layer)] {
            // A layer with tensors that only one side has is reported by those.
            [Some((_, true)), None] | [None, Some((_, true))] => continue,
            sides => sides.map(|side| side.map(|(options, _)| options.clone()).unwrap_or_default()),
        };
        for option in ours.keys().chain(theirs.keys().filter(|option| !ours.contains_key(*option))) {
            let values = [&ours, &theirs].map(|side| side.get(option).unwrap_or(&Value::Null));
            if !are_alike(values[0], values[1]) {
                let layers = found.entry((spelt(option), values.map(Value::to_string))).or_default();
                layers.extend((!layer.is_empty()).then(|| layer.clone()));
            }
        }
    }
    found.into_iter().map(|((option, values), layers)| OptionDiff { option, values, layers }).collect()
}

fn spelt(option: &str) -> String {
    let other = SPELLINGS.iter().find(|(own, _)| option.ends_with(own));
    other.map_or(option.to_owned(), |(_, other)| format!("{option} ({other})"))
}

/// Adds each of `blocks` by its name, with its options and whether it has tensors.
fn describe(blocks: &[Block], prefix: &str, layers: &mut BTreeMap<String, (Flat, bool)>) {
    for block in blocks {
        // What lies within it is described by itself.
        let mut options = Description::of(block)
            .map(|description| json!(description)["options"].take())
            .unwrap_or_default();
        canonicalize(&mut options);
        let mut flat = flatten(&options);
        flat.insert("kind".into(), block.kind().into());
        let has_tensors = block.weights().iter().next().is_some() || !block.layers().is_empty();
        layers.insert(
            block.name().strip_prefix(prefix).unwrap_or(block.name()).to_owned(),
            (flat, has_tensors),
        );
        describe(block.layers(), prefix, layers);
    }
}

/// Drops what the tensors show, and gives a RoPE's scaling as what it does to each pair.
fn canonicalize(options: &mut Value) {
    let Some(options) = options.as_object_mut() else { return };
    options.retain(|key, _| !UNSEEN.contains(&&**key));
    options.iter_mut().filter(|(key, _)| *key != "rope").for_each(|(_, inner)| canonicalize(inner));
    if let Some(rope) = options.get_mut("rope")
        && let Some(width) = rope["width"].as_u64()
        && let Some(slowing) =
            Rope::deserialize(&*rope).ok().and_then(|rope| rope.slowing(width as usize).ok())
    {
        (rope["scaling"], rope["slowing"]) =
            (Value::Null, slowing.into_iter().map(|factor| factor as f32).collect());
    }
}

fn flatten(value: &Value) -> Flat {
    let Value::Object(entries) = value else { return Flat::from([(String::new(), value.clone())]) };
    let below = |(key, inner): (&String, &Value)| {
        let path = |(rest, value): (String, _)| {
            (if rest.is_empty() { key.clone() } else { format!("{key}.{rest}") }, value)
        };
        Vec::from_iter(flatten(inner).into_iter().map(path))
    };
    entries.iter().flat_map(below).collect()
}

/// A GGUF holds its numbers in f32, and converters work them out in that.
fn are_alike(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| are_alike(a, b))
        }
        _ if a.is_f64() || b.is_f64() => {
            a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| (a - b).abs() <= 1e-6 * a.abs())
        }
        _ => a == b,
    }
}

impl fmt::Display for OptionDiff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// The characters of a value that are shown.
        const SHOWN: usize = 40;
        let [a, b] = self.values.each_ref().map(|value| match value.char_indices().nth(SHOWN) {
            Some((end, _)) => format!("{}…", &value[..end]),
            None => value.clone(),
        });
        write!(f, "{} is {a} in a and {b} in b", self.option)?;
        match &self.layers[..] {
            [] => Ok(()),
            [only] => write!(f, ", in {only}"),
            [first, rest @ ..] => write!(f, ", in {first} and {} more", rest.len()),
        }
    }
}
